use std::path::Path;

use anyhow::{Context, Result};
use esker_client::wire::{ConnectorSettings, PositionField, SizeField};
use esker_types::Position;
use esker_types::job::{ConnectorType, JobKind, JobName};
use esker_types::units::parse_size;
use serde_json::Value;

use super::{SharedAction, announce, delete};
use crate::Connection;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  esker connector deploy capture postgres_source postgres://esker@db.example/shop --topic orders \\\n      \
    --set table=public.orders --secret-file password=db.password\n  \
    esker connector deploy uploads files_source s3://acme/incoming --topic orders --set key_field=order_id"
)]
pub struct Connector {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a connector, or replace its settings; it keeps its position
    Deploy(Box<Deploy>),
    #[command(flatten)]
    Shared(SharedAction),
    /// Delete it, with its position
    Delete {
        /// NAME or TENANT/NAMESPACE/NAME
        #[arg(value_parser = named)]
        name: JobName,
        /// Even if its replication slot cannot be dropped
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Deploy {
    /// NAME or TENANT/NAMESPACE/NAME
    #[arg(value_parser = named)]
    name: JobName,
    /// postgres_source, files_source, kafka_source, pulsar_source, postgres_sink, webhook_sink or files_sink
    #[arg(value_name = "TYPE", value_parser = |text: &str| serde_json::from_value::<ConnectorType>(text.replace('-', "_").into()))]
    kind: ConnectorType,
    /// The other side
    #[arg(id = "remote_url", value_name = "URL")]
    url: String,
    /// The topic that a source writes, or a sink reads. A bare name is in the connector's namespace
    #[arg(long)]
    topic: String,
    /// One of its type's settings; may be repeated. A value that is JSON counts as that
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A setting whose text is in a file, such as ca_certificate
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    set_file: Vec<(String, String)>,
    /// A secret, such as password, that is in a file; it is never shown again
    #[arg(long, value_name = "NAME=FILE", value_parser = pair)]
    secret_file: Vec<(String, String)>,
    /// Where a new sink starts: earliest, latest, an offset or a time [default: earliest]
    #[arg(long, value_name = "POSITION")]
    from: Option<Position>,
    /// For what it gives up on [default: NAME-DLQ]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    /// How often a sink offers a record that is refused [default: 3]
    #[arg(long, value_name = "N")]
    max_attempts: Option<u32>,
    /// For its state, such as the names of the files that it has read [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Leave it paused
    #[arg(long)]
    paused: bool,
}

fn named(text: &str) -> esker_types::Result<JobName> {
    JobName::parse(JobKind::Connector, text)
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write a name, = and a value")
}

/// Without a byte order mark, or the line break at its end.
fn from_file((name, path): (String, String)) -> Result<(String, Value)> {
    let bytes = std::fs::read(Path::new(&path)).with_context(|| format!("cannot read {path}"))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(!is_malformed, "{path} is not UTF-8");
    Ok((name, text.trim_end_matches(['\r', '\n']).into()))
}

impl Connector {
    pub async fn run(self) -> Result<()> {
        let client = &self.connection.client()?;
        let flags = match self.action {
            Action::Deploy(flags) => *flags,
            Action::Shared(action) => return action.run(JobKind::Connector, client).await,
            Action::Delete { name, force } => return delete(client, &name, force).await,
        };
        // Quotes stay, as SQL needs them around a table's name.
        let typed =
            |text: String| serde_json::from_str(&text).ok().filter(|it: &Value| !it.is_string()).unwrap_or(text.into());
        let given = flags.set.into_iter().map(|(name, text)| Ok((name, typed(text))));
        let settings = ConnectorSettings {
            kind: flags.kind,
            topic: flags.topic,
            url: flags.url,
            settings: given.chain(flags.set_file.into_iter().map(from_file)).collect::<Result<_>>()?,
            secrets: flags.secret_file.into_iter().map(from_file).collect::<Result<_>>()?,
            from: flags.from.map(PositionField),
            dead_letter_topic: flags.dead_letter_topic,
            max_attempts: flags.max_attempts,
            memory: flags.memory.map(SizeField),
            paused: flags.paused.then_some(true),
        };
        announce(client, &flags.name, client.set_connector(&flags.name, &settings).await?).await
    }
}
