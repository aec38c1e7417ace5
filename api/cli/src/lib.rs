//! The client commands of the esker binary, and the `demo` story.
//!
//! [`import`] turns users' files into records. Results go to standard output, all else to standard error.

mod cluster;
mod connection;
mod consume;
mod demo;
mod fingerprint;
pub mod import;
mod jobs;
mod links;
mod namespace;
mod policies;
mod produce;
mod read;
mod replay;
mod role;
mod schema;
mod sql;
mod subscription;
mod tenant;
mod terminal;
mod topic;
mod topic_settings;

pub use connection::Connection;
pub use demo::demo;

#[derive(clap::Subcommand)]
pub enum ClientCommand {
    /// Append a file of JSON lines, CSV or plain lines to a topic
    Produce(produce::Produce),
    /// Print a topic's records, hot or cold
    Read(read::Read),
    /// Copy records from one topic into another
    Replay(replay::Replay),
    /// Print records from a subscription, and acknowledge them
    Consume(consume::Consume),
    /// Query topics with SQL
    Sql(sql::Sql),
    /// List, create, inspect, offload and delete topics
    Topic(topic::Topic),
    /// Set, print, list and delete the versions of a topic's schema
    Schema(schema::Schema),
    /// Create, inspect, move and delete subscriptions, and send dead letters back
    Subscription(Box<subscription::Subscription>),
    /// Deploy, try, inspect, pause and delete functions, in SQL or WebAssembly
    Function(jobs::Function),
    /// Deploy, inspect, pause and delete connectors, which move records in and out
    Connector(jobs::Connector),
    /// List, create, inspect and delete tenants, and see what they use
    Tenant(tenant::Tenant),
    /// List, create, inspect and delete namespaces, whose policies their topics inherit
    Namespace(namespace::Namespace),
    /// Grant, list and take away rights
    Role(role::Role),
    /// See the cluster, drain a node, split a shard, link it to another
    Cluster(cluster::Cluster),
}

impl ClientCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        terminal::unless_output_closed(match self {
            Self::Produce(command) => command.run().await,
            Self::Read(command) => command.run().await,
            Self::Replay(command) => command.run().await,
            Self::Consume(command) => command.run().await,
            Self::Sql(command) => command.run().await,
            Self::Topic(command) => command.run().await,
            Self::Schema(command) => command.run().await,
            Self::Subscription(command) => command.run().await,
            Self::Function(command) => command.run().await,
            Self::Connector(command) => command.run().await,
            Self::Tenant(command) => command.run().await,
            Self::Namespace(command) => command.run().await,
            Self::Role(command) => command.run().await,
            Self::Cluster(command) => command.run().await,
        })
    }
}
