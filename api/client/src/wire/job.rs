//! Functions and connectors. In their settings, a bare topic name is in their own namespace.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use esker_types::job::{ConnectorType, ConnectorWork, Job, JobName, SqlWork, WasmWork, Work};
use esker_types::units::format_size;
use esker_types::{Error, Result, limits};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{DurationField, PositionField, SizeField};

/// Give `sql`, or `wasm_base64` and `inputs`. One that is left out takes its default, unless it says otherwise.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FunctionSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "select * from orders where total > 100")]
    pub sql: Option<String>,
    /// A function that has a module keeps it if this is left out. It is never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wasm_base64: Option<String>,
    /// Only for a module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<String>>,
    /// For the results that name no topic of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Where it starts in a new input; `latest` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "earliest")]
    pub from: Option<PositionField>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_topic: Option<String>,
    /// Of each instance: for its module or its open windows, and as much again for its state.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "32MiB")]
    pub memory: Option<SizeField>,
    /// For SQL: how long in event time a window stays open after its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "5m")]
    pub lateness: Option<DurationField>,
    /// For SQL: all windows close once no record has come for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1m")]
    pub idle_timeout: Option<DurationField>,
    /// Any JSON, for the module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_topic: Option<String>,
    /// The module's time for one record.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "1s")]
    pub timeout: Option<DurationField>,
    /// How often the module gets a record before that is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// Left out, it stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectorSettings {
    /// `postgres_source`, `files_source`, `kafka_source`, `pulsar_source`, `postgres_sink`, `webhook_sink` or `files_sink`.
    #[serde(rename = "type")]
    #[schema(value_type = String, example = "postgres_source")]
    pub kind: ConnectorType,
    /// The topic that a source writes, or a sink reads.
    pub topic: String,
    /// The other side.
    pub url: String,
    /// Each type has its own.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub settings: Map<String, Value>,
    /// They are never shown again. Those that are left out stay, unless `url` changes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub secrets: BTreeMap<String, Value>,
    /// Where a new sink starts; `earliest` by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "latest")]
    pub from: Option<PositionField>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letter_topic: Option<String>,
    /// How often a sink offers a record that is refused before that is a dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// For its state, such as the names of the files that it has read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "32MiB")]
    pub memory: Option<SizeField>,
    /// Left out, it stays as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
}

fn refuse_given<const N: usize>(whose: &str, fields: [(&str, bool); N]) -> Result<()> {
    let given = fields.into_iter().find(|(_, is_given)| *is_given);
    given.map_or(Ok(()), |(name, _)| Err(Error::invalid(format!("{name} means nothing to {whose}; leave it out"))))
}

fn job_of(
    name: &JobName,
    work: Work,
    letters: Option<String>,
    attempts: Option<u32>,
    memory: Option<SizeField>,
) -> Result<Job> {
    let job = Job::new(name, work)?;
    Ok(Job {
        dead_letter_topic: letters.map_or(Ok(job.dead_letter_topic), |topic| name.topic(&topic))?,
        max_attempts: attempts.unwrap_or(job.max_attempts),
        memory: memory.map_or(job.memory, |memory| memory.0),
        ..job
    })
}

impl FunctionSettings {
    /// Also gives the module, if it has one.
    pub fn into_job(self, name: &JobName) -> Result<(Job, Option<Bytes>)> {
        let work = if let Some(query) = self.sql {
            let of_module = [
                ("wasm_base64", self.wasm_base64.is_some()),
                ("inputs", self.inputs.is_some()),
                ("config", self.config.is_some()),
                ("log_topic", self.log_topic.is_some()),
                ("timeout", self.timeout.is_some()),
                ("max_attempts", self.max_attempts.is_some()),
            ];
            refuse_given("a function with sql", of_module)?;
            if self.output.is_none() && !query.to_lowercase().contains(esker_types::envelope::TOPIC) {
                return Err(Error::invalid("give an output, or select a column named _topic"));
            }
            let (lateness, idle_timeout) =
                (self.lateness.map(|it| it.0).unwrap_or_default(), self.idle_timeout.map(|it| it.0));
            Work::Sql(SqlWork { query, lateness, idle_timeout })
        } else if self.inputs.as_ref().is_none_or(Vec::is_empty) {
            return Err(Error::invalid("give sql, or else wasm_base64 and inputs"));
        } else {
            refuse_given(
                "a module",
                [("lateness", self.lateness.is_some()), ("idle_timeout", self.idle_timeout.is_some())],
            )?;
            Work::Wasm(WasmWork {
                config: self.config.map_or_else(|| "{}".into(), |config| config.to_string()),
                log_topic: name.topic(&self.log_topic.unwrap_or_else(|| format!("{}-log", name.local_name())))?,
                timeout: self.timeout.map_or(limits::WASM_TIMEOUT, |timeout| timeout.0),
            })
        };
        let mut job = job_of(name, work, self.dead_letter_topic, self.max_attempts, self.memory)?;
        job.inputs = self.inputs.iter().flatten().map(|input| name.topic(input)).collect::<Result<_>>()?;
        job.output = self.output.map(|output| name.topic(&output)).transpose()?;
        (job.from, job.parallelism) = (self.from.map_or(job.from, |from| from.0), self.parallelism.unwrap_or(1));
        // The `base64` command breaks its lines.
        let module =
            self.wasm_base64.map(|text| BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()));
        let module =
            module.transpose().map_err(|error| Error::invalid(format!("wasm_base64 is not base64: {error}")))?;
        Ok((job, module.map(Bytes::from)))
    }

    pub fn of(job: &Job) -> Self {
        let shared = Self {
            output: job.output.as_ref().map(ToString::to_string),
            from: Some(PositionField(job.from.clone())),
            parallelism: Some(job.parallelism),
            dead_letter_topic: Some(job.dead_letter_topic.to_string()),
            memory: Some(SizeField(job.memory)),
            ..Self::default()
        };
        match &job.work {
            Work::Sql(SqlWork { query, lateness, idle_timeout }) => {
                let (lateness, idle_timeout) = (Some(DurationField(*lateness)), idle_timeout.map(DurationField));
                Self { sql: Some(query.clone()), lateness, idle_timeout, ..shared }
            }
            Work::Wasm(WasmWork { config, log_topic, timeout }) => Self {
                inputs: Some(job.inputs.iter().map(ToString::to_string).collect()),
                config: serde_json::from_str(config).ok(),
                log_topic: Some(log_topic.to_string()),
                timeout: Some(DurationField(*timeout)),
                max_attempts: Some(job.max_attempts),
                ..shared
            },
            Work::Connector(_) => shared,
        }
    }
}

impl ConnectorSettings {
    pub fn into_job(self, name: &JobName) -> Result<Job> {
        // The parser's own message would repeat a secret that is no string.
        let secret = |(name, value): (String, Value)| match value {
            Value::String(secret) => Ok((name, secret)),
            _ => Err(Error::invalid("each of secrets must be a string")),
        };
        let secrets: BTreeMap<_, _> = self.secrets.into_iter().map(secret).collect::<Result<_>>()?;
        let (kind, settings, most) = (self.kind, Value::from(self.settings).to_string(), limits::JOB_SETTINGS_BYTES);
        if self.url.len() + settings.len() + secrets.values().map(String::len).sum::<usize>() > most {
            return Err(Error::too_large(format!("url, settings and secrets may have {}", format_size(most as u64))));
        }
        let work = Work::Connector(ConnectorWork { kind, url: self.url, settings, secrets });
        let (job, topic) =
            (job_of(name, work, self.dead_letter_topic, self.max_attempts, self.memory)?, name.topic(&self.topic)?);
        if kind.is_source() {
            refuse_given("a source", [("from", self.from.is_some()), ("max_attempts", self.max_attempts.is_some())])?;
            return Ok(Job { output: Some(topic), ..job });
        }
        Ok(Job { inputs: vec![topic], from: self.from.map_or(esker_types::Position::Earliest, |from| from.0), ..job })
    }

    /// Without its secrets.
    pub fn of(job: &Job, work: &ConnectorWork) -> Self {
        let is_sink = !work.kind.is_source();
        Self {
            kind: work.kind,
            topic: job.inputs.iter().chain(&job.output).map(ToString::to_string).collect(),
            url: work.url.clone(),
            settings: serde_json::from_str(&work.settings).unwrap_or_default(),
            secrets: BTreeMap::new(),
            from: is_sink.then(|| PositionField(job.from.clone())),
            dead_letter_topic: Some(job.dead_letter_topic.to_string()),
            max_attempts: is_sink.then_some(job.max_attempts),
            memory: Some(SizeField(job.memory)),
            paused: None,
        }
    }
}
