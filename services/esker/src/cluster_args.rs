//! The flags that name a cluster, shared by `serve` and `restore`, and those that make a node part of it.

use std::sync::Arc;

use anyhow::{Context, bail};
use clap::Args;
use esker_broker::Joining;
use esker_metadata::{EtcdStore, MetadataStore, SHARDS_CREATED_AT_ONCE};
use esker_replication::Quorum;
use esker_types::Role;
use tokio::net::TcpListener;

const HEADING: &str = "Cluster";

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct ClusterArgs {
    /// etcd://HOST:PORT[,HOST:PORT…]; without it, a node is standalone
    #[arg(long, env = "ESKER_METADATA", value_name = "URL")]
    metadata: Option<String>,

    /// Keeps clusters that share one etcd apart
    #[arg(long, env = "ESKER_CLUSTER", value_name = "NAME", default_value = "default")]
    cluster: String,

    /// For a new cluster: how many bookies get each record
    #[arg(long, env = "ESKER_WRITE_QUORUM", value_name = "N", default_value = "3")]
    write_quorum: usize,

    /// For a new cluster: how many must have synced it before it is acknowledged
    #[arg(long, env = "ESKER_ACK_QUORUM", value_name = "N", default_value = "2")]
    ack_quorum: usize,
}

impl ClusterArgs {
    /// `None` for a standalone node.
    pub fn store_and_quorum(&self) -> anyhow::Result<Option<(Arc<dyn MetadataStore>, Quorum)>> {
        let Some(url) = &self.metadata else { return Ok(None) };
        Ok(Some((Arc::new(EtcdStore::new(url, &self.cluster)?), Quorum::new(self.write_quorum, self.ack_quorum)?)))
    }
}

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct MemberArgs {
    /// What this node does
    #[arg(long, env = "ESKER_ROLES", value_name = "ROLES", value_delimiter = ',', default_value = "broker,bookie")]
    roles: Vec<Role>,

    /// Address for the other nodes. It has no authentication: keep it on a private network
    #[arg(long, env = "ESKER_INTERNAL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7070")]
    internal_listen: String,

    /// The host under which the other nodes reach this one [default: that of --internal-listen]
    #[arg(long, env = "ESKER_ADVERTISE", value_name = "HOST")]
    advertise: Option<String>,

    /// A record's copies go to bookies in different zones
    #[arg(long, env = "ESKER_ZONE", value_name = "NAME", default_value = "default")]
    zone: String,

    /// For a new cluster: how many shards it starts with, and so how many brokers it can keep busy
    #[arg(long, env = "ESKER_SHARDS", value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=i64::from(SHARDS_CREATED_AT_ONCE)))]
    shards: u16,
}

impl MemberArgs {
    /// `None` for a standalone node.
    pub async fn joining(self, cluster: &ClusterArgs) -> anyhow::Result<Option<Joining>> {
        let Self { roles, internal_listen, advertise, zone, shards } = self;
        let Some((metadata, quorum)) = cluster.store_and_quorum()? else {
            if !(roles.contains(&Role::Broker) && roles.contains(&Role::Bookie)) {
                bail!("a node with one role needs a cluster: add --metadata etcd://HOST:PORT");
            }
            return Ok(None);
        };
        let cannot_listen =
            || format!("cannot listen on {internal_listen}; choose another address with --internal-listen");
        let listener = TcpListener::bind(&internal_listen).await.with_context(cannot_listen)?;
        let bound = listener.local_addr()?;
        let address = match advertise {
            Some(host) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]:{}", bound.port()),
            Some(host) if host.is_empty() || host.contains([':', '/', ' ']) => {
                bail!(
                    "--advertise takes a host name or IP address alone, not {host:?}; the port is that of --internal-listen"
                )
            }
            Some(host) => format!("{host}:{}", bound.port()),
            None if bound.ip().is_unspecified() => bail!("other nodes cannot reach {bound}: add --advertise HOST"),
            None => bound.to_string(),
        };
        Ok(Some(Joining { metadata, roles, zone, listener, address, quorum, shards }))
    }
}
