//! Functions and connectors as they are stored. Postcard is positional, so a change here needs a new version of notes.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::name::check_part;
use crate::units::{format_exact_duration, format_size};
use crate::{Error, Namespace, Position, Result, TopicName, limits, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JobKind {
    Function,
    Connector,
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Function { "function" } else { "connector" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobName {
    pub kind: JobKind,
    pub namespace: Namespace,
    name: String,
}

impl JobName {
    pub fn new(kind: JobKind, namespace: Namespace, name: &str) -> Result<Self> {
        check_part(&kind.to_string(), name)?;
        if name.len() > limits::JOB_NAME_BYTES {
            return Err(Error::invalid(format!("a {kind}'s name may have {} characters", limits::JOB_NAME_BYTES)));
        }
        Ok(Self { kind, namespace, name: name.to_owned() })
    }

    /// Takes `tenant/namespace/name`, or a bare name in `public/default`.
    pub fn parse(kind: JobKind, text: &str) -> Result<Self> {
        match text.rsplit_once('/') {
            Some((namespace, name)) => Self::new(kind, namespace.parse()?, name),
            None => Self::new(kind, Namespace::default(), text),
        }
    }

    pub fn local_name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// A topic as the job names it: a bare name is in its own namespace.
    pub fn topic(&self, text: &str) -> Result<TopicName> {
        self.namespace.resolve(text)
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.path())
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub inputs: Vec<TopicName>,
    pub output: Option<TopicName>,
    /// Where it starts in an input that it has not had before.
    pub from: Position,
    pub parallelism: u32,
    pub max_attempts: u32,
    pub dead_letter_topic: TopicName,
    /// Of each instance: for its module or its windows, and as much again for its state.
    pub memory: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Sql(SqlWork),
    Wasm(WasmWork),
    Connector(ConnectorWork),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SqlWork {
    pub query: String,
    pub lateness: Duration,
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WasmWork {
    /// JSON.
    pub config: String,
    pub log_topic: TopicName,
    /// For one record.
    pub timeout: Duration,
}

/// It has secrets, and so no `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ConnectorWork {
    pub kind: ConnectorType,
    pub url: String,
    /// A JSON object.
    pub settings: String,
    pub secrets: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectorType {
    PostgresSource,
    FilesSource,
    KafkaSource,
    PulsarSource,
    PostgresSink,
    WebhookSink,
    FilesSink,
}

impl ConnectorType {
    pub fn is_source(self) -> bool {
        !matches!(self, Self::PostgresSink | Self::WebhookSink | Self::FilesSink)
    }
}

impl Job {
    /// With the defaults, and neither input nor output.
    pub fn new(name: &JobName, work: Work) -> Result<Self> {
        Ok(Self {
            work,
            inputs: Vec::new(),
            output: None,
            from: Position::Latest,
            parallelism: 1,
            max_attempts: 3,
            dead_letter_topic: name.topic(&format!("{}-DLQ", name.name))?,
            memory: limits::JOB_MEMORY,
        })
    }

    pub fn targets(&self) -> impl Iterator<Item = &TopicName> {
        let log = if let Work::Wasm(wasm) = &self.work { Some(&wasm.log_topic) } else { None };
        self.output.iter().chain([&self.dead_letter_topic]).chain(log)
    }

    pub fn reads(&self, topic: &TopicName) -> bool {
        self.inputs.iter().any(|input| overlap(input, topic))
    }

    pub fn check(&self) -> Result<()> {
        let within = |is_within: bool, rule: String| if is_within { Ok(()) } else { Err(Error::invalid(rule)) };
        let (instances, inputs, memory) = (limits::JOB_INSTANCES, limits::JOB_INPUTS, limits::JOB_MEMORY_RANGE);
        within((1..=instances).contains(&self.parallelism), format!("parallelism must be from 1 to {instances}"))?;
        within((1..=10).contains(&self.max_attempts), "max_attempts must be from 1 to 10".into())?;
        within(self.inputs.len() <= inputs, format!("it may have {inputs} inputs"))?;
        let (least, most) = (format_size(*memory.start()), format_size(*memory.end()));
        within(memory.contains(&self.memory), format!("memory must be from {least} to {most}"))?;
        if let Work::Wasm(WasmWork { config, timeout, .. }) = &self.work {
            let (spans, bytes) = (limits::WASM_TIMEOUT_RANGE, limits::JOB_SETTINGS_BYTES);
            let (least, most) = (format_exact_duration(*spans.start()), format_exact_duration(*spans.end()));
            within(spans.contains(timeout), format!("timeout must be from {least} to {most}"))?;
            within(config.len() <= bytes, format!("config may have {}", format_size(bytes as u64)))?;
        }
        for (index, input) in self.inputs.iter().enumerate() {
            let is_new = !self.inputs[..index].iter().any(|earlier| overlap(earlier, input));
            within(is_new, format!("the input {} is given twice", quoted(input.as_str())))?;
        }
        self.targets().find(|target| self.reads(target)).map_or(Ok(()), |target| Err(own_input(target)))
    }
}

fn overlap(one: &TopicName, other: &TopicName) -> bool {
    one == other || one.parent().as_ref() == Some(other) || other.parent().as_ref() == Some(one)
}

pub fn own_input(topic: &TopicName) -> Error {
    Error::invalid(format!("it would write to {topic}, which it reads, and so never end"))
}

/// Whose rights a job has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub subject: String,
    /// When its token was made, in seconds since 1970, so that a revocation stops the job too.
    pub issued_at: Option<f64>,
    pub is_admin: bool,
}
