use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use esker_client::wire::{DurationField, FunctionSettings, PositionField, SizeField};
use esker_types::Position;
use esker_types::job::{JobKind, JobName};
use esker_types::units::{parse_duration, parse_size};

use super::{SharedAction, announce, delete};
use crate::Connection;
use crate::terminal::{counted, remark, say};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  esker function deploy big --sql 'select * from orders where total > 100' --output big-orders\n  \
    esker function try words --wasm split.wasm --input lines --output words\n  esker function state words"
)]
pub struct Function {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a function, or replace its settings; it keeps its position and its state
    Deploy {
        /// NAME or TENANT/NAMESPACE/NAME
        #[arg(value_parser = named)]
        name: JobName,
        #[command(flatten)]
        flags: Box<Flags>,
        /// Where it starts in a new input: earliest, latest, an offset or a time [default: latest]
        #[arg(long, value_name = "POSITION")]
        from: Option<Position>,
        /// Leave it paused
        #[arg(long)]
        paused: bool,
    },
    /// Print what it would write for some records of its input, and store nothing; without flags, the deployed one
    Try {
        /// NAME or TENANT/NAMESPACE/NAME
        #[arg(value_parser = named)]
        name: JobName,
        #[command(flatten)]
        flags: Box<Flags>,
        /// Where the sample begins
        #[arg(long, value_name = "POSITION", default_value = "earliest")]
        from: Position,
        /// How many records it has
        #[arg(long, value_name = "N", default_value_t = 10)]
        limit: usize,
    },
    #[command(flatten)]
    Shared(SharedAction),
    /// Print its values and counters, as JSON lines
    State {
        /// NAME or TENANT/NAMESPACE/NAME
        #[arg(value_parser = named)]
        name: JobName,
        /// Only the keys that begin so
        prefix: Option<String>,
    },
    /// Delete it, with its position and its state
    Delete {
        /// NAME or TENANT/NAMESPACE/NAME
        #[arg(value_parser = named)]
        name: JobName,
    },
}

#[derive(clap::Args)]
struct Flags {
    /// One SELECT on one topic
    #[arg(long, value_name = "QUERY", conflicts_with_all = ["wasm", "input"])]
    sql: Option<String>,
    /// A module that is built with the SDK
    #[arg(long, value_name = "FILE", requires = "input")]
    wasm: Option<PathBuf>,
    /// A topic that the module reads; may be repeated. A bare name is in the function's namespace
    #[arg(long, value_name = "TOPIC")]
    input: Vec<String>,
    /// For the results that name no topic of their own
    #[arg(long, value_name = "TOPIC")]
    output: Option<String>,
    /// Instances, which divide the keys among them [default: 1]
    #[arg(long, value_name = "N")]
    parallelism: Option<u32>,
    /// For the records that fail, or come late [default: NAME-DLQ]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<String>,
    /// For each instance's module or open windows, and as much again for its state [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// How long in event time a window stays open after its end [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "SQL")]
    lateness: Option<Duration>,
    /// Close all windows once no record has come for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "SQL")]
    idle_timeout: Option<Duration>,
    /// What the module gets as its config
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<serde_json::Value>(text), help_heading = "WebAssembly")]
    config: Option<serde_json::Value>,
    /// For the lines that it logs [default: NAME-log]
    #[arg(long, value_name = "TOPIC", help_heading = "WebAssembly")]
    log_topic: Option<String>,
    /// Its time for one record [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "WebAssembly")]
    timeout: Option<Duration>,
    /// How often it gets a record before that is a dead letter [default: 3]
    #[arg(long, value_name = "N", help_heading = "WebAssembly")]
    max_attempts: Option<u32>,
}

fn named(text: &str) -> esker_types::Result<JobName> {
    JobName::parse(JobKind::Function, text)
}

impl Flags {
    fn into_settings(self) -> Result<FunctionSettings> {
        let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
        Ok(FunctionSettings {
            sql: self.sql,
            wasm_base64: self.wasm.map(read).transpose()?.map(|module| BASE64_STANDARD.encode(module)),
            inputs: Some(self.input).filter(|inputs| !inputs.is_empty()),
            output: self.output,
            parallelism: self.parallelism,
            dead_letter_topic: self.dead_letter_topic,
            memory: self.memory.map(SizeField),
            lateness: self.lateness.map(DurationField),
            idle_timeout: self.idle_timeout.map(DurationField),
            config: self.config,
            log_topic: self.log_topic,
            timeout: self.timeout.map(DurationField),
            max_attempts: self.max_attempts,
            ..FunctionSettings::default()
        })
    }
}

impl Function {
    pub async fn run(self) -> Result<()> {
        let client = &self.connection.client()?;
        match self.action {
            Action::Deploy { flags, .. } if flags.sql.is_none() && flags.input.is_empty() => {
                Err(crate::terminal::wrong_usage("give --sql, or else --wasm and --input"))
            }
            Action::Deploy { name, flags, from, paused } => {
                let (from, paused) = (from.map(PositionField), paused.then_some(true));
                let deployed =
                    client.set_function(&name, &FunctionSettings { from, paused, ..flags.into_settings()? }).await?;
                announce(client, &name, deployed).await
            }
            Action::Try { name, flags, from, limit } => {
                let settings =
                    Some(flags.into_settings()?).filter(|given| serde_json::json!(given) != serde_json::json!({}));
                let trial = client.try_function(&name, settings.as_ref(), &from, limit).await?;
                for output in &trial.outputs {
                    let records: Vec<&serde_json::value::RawValue> = serde_json::from_str(output.records.get())?;
                    records.iter().try_for_each(|record| {
                        say(format!(r#"{{"topic":"{}",{}"#, output.topic, &record.get()[1..]))
                    })?;
                }
                trial.state.iter().try_for_each(|entry| say(serde_json::json!({"state": entry})))?;
                let (read, written) = (counted(trial.figures.read, "record"), counted(trial.figures.written, "result"));
                remark(format!(
                    "{read} gave {written} and {}; nothing was stored",
                    counted(trial.figures.dead_lettered, "dead letter")
                ));
                Ok(())
            }
            Action::Shared(action) => action.run(JobKind::Function, client).await,
            Action::State { name, prefix } => {
                let mut after = None;
                loop {
                    let page =
                        client.function_state(&name, prefix.as_deref().unwrap_or_default(), after.as_deref()).await?;
                    page.entries.iter().try_for_each(|entry| say(serde_json::json!(entry)))?;
                    let Some(next) = page.next else { return Ok(()) };
                    after = Some(next);
                }
            }
            Action::Delete { name } => delete(client, &name, false).await,
        }
    }
}
