use anyhow::{Result, bail};
use esker_client::Client;
use esker_client::wire::{FileList, HomeRequest, TopicDescription};
use esker_types::tenancy::Inherited;
use esker_types::{ColumnPolicy, ConfigChange, ErrorCode, Keep, Namespace, TopicConfig, TopicInfo, TopicName};

use crate::connection::Connection;
use crate::terminal::{Progress, counted, remark, say, tiers};
use crate::topic_settings::{Settings, in_effect, quota_text, retention_text};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  esker topic list\n  esker topic info orders")]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the names of a namespace's topics
    #[command(after_help = "Example:\n  esker topic list acme/shop")]
    List {
        /// TENANT/NAMESPACE
        #[arg(default_value = "public/default")]
        namespace: Namespace,
    },
    /// Create a topic, unless it exists
    #[command(after_help = "Examples:\n  esker topic create blobs --columns none\n  \
        esker topic create clicks --partitions 8 --retention-time 7d\n  \
        esker topic create clicks --retention-time forever --update\n  \
        esker topic create jobs --retention-acknowledged --ttl 1d --backlog-records 100000")]
    Create {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        settings: Settings,
        /// If the topic exists, change the given settings
        #[arg(long)]
        update: bool,
    },
    /// Show a topic's offsets, sizes and settings
    #[command(after_help = "Example:\n  esker topic info orders --output json")]
    Info(Shown),
    /// Print the URLs of a topic's Parquet files
    #[command(after_help = "Example:\n  esker topic files orders")]
    Files(Shown),
    /// Move all records to the bucket now, and wait until they are there
    #[command(after_help = "Example:\n  esker topic offload orders")]
    Offload(Named),
    /// Erase all records of one key, for good; other records keep their offsets
    #[command(after_help = "Example:\n  esker topic erase customers --key c-17")]
    Erase {
        #[command(flatten)]
        named: Named,
        /// The key, exactly as its records have it
        #[arg(long)]
        key: String,
    },
    /// Print, or move, the one cluster that takes the writes of a replicated topic with key versions
    #[command(after_help = "Example:\n  esker topic home accounts --move-to west")]
    Home {
        #[command(flatten)]
        named: Named,
        /// Ask this of the present home. The new one takes writes once it has every record
        #[arg(long, value_name = "CLUSTER")]
        move_to: Option<String>,
        /// If the present home is lost: ask this of the new one, which then refuses what the old has not sent
        #[arg(long, requires = "move_to")]
        force: bool,
    },
    /// Delete a topic with all its records and files, for good
    #[command(after_help = "Example:\n  esker topic delete orders")]
    Delete(Named),
}

#[derive(clap::Args)]
struct Named {
    /// NAME, or TENANT/NAMESPACE/NAME
    topic: TopicName,
}

#[derive(clap::Args)]
struct Shown {
    /// NAME, or TENANT/NAMESPACE/NAME
    topic: TopicName,
    /// For people or for programs
    #[arg(long, short, value_enum, default_value_t = Form::Text)]
    output: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Form {
    Text,
    Json,
}

impl Topic {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::List { namespace } => list(&client, &namespace).await,
            Action::Create { named, settings, update } => create(&client, &named.topic, settings.into(), update).await,
            Action::Info(Shown { topic, output }) => {
                let info = client.describe(&topic).await?;
                match output {
                    Form::Text => say(described(&info)),
                    Form::Json => say(serde_json::to_string_pretty(&TopicDescription::from(info))?),
                }
            }
            Action::Files(Shown { topic, output }) => {
                let list = client.files(&topic).await?;
                match output {
                    Form::Text => list.files.iter().try_for_each(|file| say(&file.url)),
                    Form::Json => say(serde_json::to_string_pretty(&FileList::from(list))?),
                }
            }
            Action::Home { named, move_to: None, .. } => say(client.home(&named.topic).await?),
            Action::Home { named, move_to: Some(cluster), force } => {
                say(client.move_home(&named.topic, &HomeRequest { cluster, force }).await?)
            }
            Action::Offload(Named { topic }) => {
                let progress = Progress::Waiting.start("Offloading");
                let info = client.offload(&topic).await?;
                drop(progress);
                remark(format!("Offloaded {topic} to {}\n{}", location(&info), tiers(&info)));
                Ok(())
            }
            Action::Erase { named: Named { topic }, key } => {
                let deadline = client.erase(&topic, key.as_bytes()).await?.to_millis_string();
                remark(format!("Erased the key from {topic}; its records will have left every file by {deadline}"));
                Ok(())
            }
            Action::Delete(Named { topic }) => {
                client.delete(&topic).await?;
                remark(format!("Deleted {topic}"));
                Ok(())
            }
        }
    }
}

/// Prints names as other commands take them.
async fn list(client: &Client, namespace: &Namespace) -> Result<()> {
    let name = if *namespace == Namespace::default() { TopicName::local_name } else { TopicName::as_str };
    let mut after = None;
    loop {
        let mut page = client.list(namespace, after.as_ref()).await?;
        page.topics.iter().try_for_each(|topic| say(name(topic)))?;
        if page.topics.is_empty() && after.is_none() {
            remark(format!("There is no topic in {namespace}"));
        }
        after = page.topics.pop().filter(|_| page.more);
        if after.is_none() {
            return Ok(());
        }
    }
}

async fn create(client: &Client, topic: &TopicName, config: TopicConfig, update: bool) -> Result<()> {
    match client.describe(topic).await {
        Err(error) if error.code == ErrorCode::NotFound => {
            client.configure(topic, ConfigChange::Replace(config)).await?;
            remark(format!("Created {topic}"));
        }
        Err(error) => return Err(error.into()),
        Ok(info) if !would_change(&info, &config, update)? => {
            remark(format!("{topic} exists already, and is left as it is"));
        }
        Ok(_) if update => {
            client.configure(topic, ConfigChange::Merge(config)).await?;
            remark(format!("Updated {topic}"));
        }
        Ok(_) => bail!("{topic} exists already, with other settings; add --update to change them"),
    }
    Ok(())
}

/// An update also stores a setting that changes nothing today, since it holds against the namespace's later ones.
fn would_change(info: &TopicInfo, given: &TopicConfig, update: bool) -> Result<bool> {
    let merged = ConfigChange::Merge(given.clone()).applied_to(&info.config)?;
    let effect = |own| in_effect(&info.inherited.under(own));
    Ok(effect(&merged) != effect(&info.config) || (update && Inherited::of(&merged) != Inherited::of(&info.config)))
}

fn location(info: &TopicInfo) -> &str {
    if info.partitions.is_empty() { &info.location } else { "a folder for each partition" }
}

fn holdings(info: &TopicInfo) -> String {
    match info.end_offset.0.saturating_sub(info.start_offset.0) {
        count if !info.partitions.is_empty() => {
            format!("{} in {}", counted(count, "record"), counted(info.partitions.len() as u64, "partition"))
        }
        0 => format!("none; the next offset is {}", info.end_offset),
        count => format!("{}, offsets {} to {}", counted(count, "record"), info.start_offset, info.end_offset.0 - 1),
    }
}

fn described(info: &TopicInfo) -> String {
    let effective = info.inherited.under(&info.config);
    let columns = match effective.columns.unwrap_or_default() {
        ColumnPolicy::Auto => "auto",
        ColumnPolicy::None => "none",
    };
    let lines = [
        ("Topic", info.name.to_string()),
        ("Holds", holdings(info)),
        ("Tiers", tiers(info)),
        ("Location", location(info).to_owned()),
        ("Columns", columns.to_owned()),
        ("Layout", effective.layout.unwrap_or_default().name().to_owned()),
        ("Versions", if info.config.has_key_versions() { "per key" } else { "none" }.to_owned()),
        ("Validates", if effective.validates() { "yes" } else { "no" }.to_owned()),
        ("Retention", retention_text(&effective.retention)),
        ("TTL", effective.ttl.unwrap_or(Keep::Forever).to_string()),
        ("Quota", quota_text(&info.config.backlog_quota)),
        ("Created", info.created.to_millis_string()),
        ("Id", info.id.to_string()),
    ];
    let restored = (info.incarnation > 0).then(|| ("Restored", format!("this is incarnation {}", info.incarnation)));
    let partitions =
        info.partitions.iter().map(|of| ("Partition", format!("{}: {}", of.name.local_name(), holdings(of))));
    let lines = lines.into_iter().chain(restored).chain(partitions);
    lines.map(|(label, value)| format!("{label:<10}{value}")).collect::<Vec<_>>().join("\n")
}
