use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use esker_client::wire::{SchemaDescription, SchemaList};
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaType};
use esker_types::{TopicName, limits};

use crate::connection::Connection;
use crate::terminal::{remark, say, table, wrong_usage};
use crate::topic::Form;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  esker schema set orders order.json\n  esker schema get orders")]
pub struct Schema {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a version, if it is compatible, and print its number
    #[command(after_help = "Examples:\n  esker schema set orders order.avsc --compatibility full\n  \
        esker schema set orders shop.proto --message Order\n  esker schema set logs --type string\n\n\
        To have records checked against it: esker topic create orders --validate --update")]
    Set {
        /// NAME, or TENANT/NAMESPACE/NAME
        topic: TopicName,
        /// The definition, or - for standard input
        file: Option<PathBuf>,
        /// json, avro, protobuf or string [default: by the file's ending, .json, .avsc or .proto]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<SchemaType>,
        /// The Protobuf message that values are [default: the file's first]
        #[arg(long, value_name = "NAME")]
        message: Option<String>,
        /// backward, forward or full, each also with _transitive; or none [default: as it is, at first backward]
        #[arg(long, value_name = "RULE")]
        compatibility: Option<Compatibility>,
    },
    /// Print a version's definition
    #[command(after_help = "Example:\n  esker schema get orders --version 2")]
    Get {
        #[command(flatten)]
        shown: Shown,
        /// [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Show the versions
    #[command(after_help = "Example:\n  esker schema list orders")]
    List(Shown),
    /// Delete every version, for good
    #[command(after_help = "Example:\n  esker schema delete orders")]
    Delete {
        /// NAME, or TENANT/NAMESPACE/NAME
        topic: TopicName,
    },
}

#[derive(clap::Args)]
struct Shown {
    /// NAME, or TENANT/NAMESPACE/NAME
    topic: TopicName,
    /// For people or for programs
    #[arg(long, short, value_enum, default_value_t = Form::Text)]
    output: Form,
}

impl Schema {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::Set { topic, file, kind, message, compatibility } => {
                let definition = SchemaDefinition { message, ..definition(file.as_deref(), kind)? };
                say(client.set_schema(&topic, &definition, compatibility).await?.version)
            }
            Action::Get { shown: Shown { topic, output }, version } => {
                let schema = client.schema(&topic, version).await?;
                match output {
                    Form::Text => say(schema.definition.text.trim_end()),
                    Form::Json => say(serde_json::to_string_pretty(&SchemaDescription::try_from(schema)?)?),
                }
            }
            Action::List(Shown { topic, output }) => {
                let list = SchemaList::from(client.schema_versions(&topic).await?);
                match output {
                    Form::Text => {
                        let rows =
                            list.versions.into_iter().map(|one| vec![one.version.to_string(), one.kind, one.created]);
                        say(table(&[("version", true), ("type", false), ("created", false)], rows))
                    }
                    Form::Json => say(serde_json::to_string_pretty(&list)?),
                }
            }
            Action::Delete { topic } => {
                client.delete_schema(&topic).await?;
                remark(format!("Deleted the schema of {topic}"));
                Ok(())
            }
        }
    }
}

fn definition(file: Option<&Path>, kind: Option<SchemaType>) -> Result<SchemaDefinition> {
    let Some(file) = file else {
        let string = kind
            .filter(|kind| matches!(kind, SchemaType::String | SchemaType::Bytes))
            .map(|kind| SchemaDefinition::new(kind, ""));
        return string.ok_or_else(|| wrong_usage("name the definition's file, or - for standard input"));
    };
    let kind = match (kind, file.extension().and_then(|ending| ending.to_str())) {
        (Some(kind), _) => kind,
        (None, Some("json")) => SchemaType::Json,
        (None, Some("avsc")) => SchemaType::Avro,
        (None, Some("proto")) => SchemaType::Protobuf,
        _ => return Err(wrong_usage("say with --type whether it is json, avro or protobuf")),
    };
    let text = read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(SchemaDefinition::new(kind, text.trim_start_matches('\u{feff}')))
}

fn read(file: &Path) -> Result<String> {
    let input: Box<dyn Read> = if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    input.take(limits::SCHEMA_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= limits::SCHEMA_BYTES,
        "a schema may have {} KiB at most",
        limits::SCHEMA_BYTES / limits::KIB
    );
    String::from_utf8(bytes).context("it is not UTF-8")
}
