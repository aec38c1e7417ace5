//! Creating, growing, describing and deleting topics.

use std::time::Duration;

use esker_types::{ConfigChange, Keep, Result, TopicConfig};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest,
    DeleteTopicsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
};

use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, Refusal, code_of, message_of, text};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
/// How Kafka stores a topic, which is not for a client to say here. Nothing that a client sees depends on them.
const IGNORED_SETTINGS: [&str; 4] = ["min.insync.replicas", "compression.type", "segment.bytes", "segment.ms"];

fn keep<T>(name: &str, value: &str, bound: impl Fn(u64) -> T) -> Outcome<Option<Keep<T>>> {
    match value.parse() {
        Ok(number) => Ok(Some(Keep::UpTo(bound(number)))),
        Err(_) if value == "-1" => Ok(Some(Keep::Forever)),
        Err(_) => Err(Refusal::new(Code::InvalidConfig, format!("{name} must be a number"))),
    }
}

fn config_of(asked: &CreatableTopic) -> Outcome<TopicConfig> {
    let count = if asked.num_partitions == -1 { asked.assignments.len().max(1) as i32 } else { asked.num_partitions };
    let mut config = TopicConfig { partitions: Some(count.max(0) as u32), ..TopicConfig::default() };
    config.check().map_err(|error| Refusal::new(Code::InvalidPartitions, error.message))?;
    for (name, value) in asked.configs.iter().filter_map(|it| Some((it.name.as_str(), it.value.as_deref()?))) {
        match (name, value) {
            ("retention.ms", _) => config.retention.time = keep(name, value, Duration::from_millis)?,
            ("retention.bytes", _) => config.retention.size = keep(name, value, |bytes| bytes)?,
            ("cleanup.policy", "delete") | ("message.timestamp.type", "CreateTime") => {}
            // A compacted topic may hold more than each key's latest record, but never less.
            ("cleanup.policy", "compact") => {}
            _ if IGNORED_SETTINGS.contains(&name) => {}
            _ => return Err(Refusal::new(Code::InvalidConfig, format!("Esker has no setting {name}={value}"))),
        }
    }
    if asked.configs.iter().any(|it| it.name.as_str() == "cleanup.policy" && it.value.as_deref() == Some("compact")) {
        (config.retention.time, config.retention.size) = (Some(Keep::Forever), Some(Keep::Forever));
    }
    config.check().map(|()| config).map_err(|error| Refusal::new(Code::InvalidConfig, error.message))
}

impl Connection<'_> {
    /// Gives its number of partitions.
    async fn create_topic(&self, asked: &CreatableTopic, is_trial: bool) -> Outcome<u32> {
        let (topic, config) = (self.topic(&asked.name)?, config_of(asked)?);
        let count = config.partitions.unwrap_or(1);
        let is_new = match is_trial {
            true => self.broker.partitions(&topic).await?.is_none(),
            false => self.broker.create(&topic, config).await?,
        };
        is_new.then_some(count).ok_or_else(|| Refusal::new(Code::TopicAlreadyExists, format!("{topic} exists already")))
    }

    pub async fn create_topics(&mut self, request: CreateTopicsRequest, _: &Asked) -> Result<CreateTopicsResponse> {
        check_items(request.topics.len())?;
        let mut results = Vec::new();
        for asked in request.topics {
            let created = self.create_topic(&asked, request.validate_only).await;
            let result = CreatableTopicResult::default().with_name(asked.name).with_replication_factor(1);
            let result = result.with_error_code(code_of(&created)).with_error_message(message_of(&created));
            results.push(result.with_num_partitions(created.map_or(-1, |count| count as i32)));
        }
        Ok(CreateTopicsResponse::default().with_topics(results))
    }

    async fn grow(&self, asked: &CreatePartitionsTopic, is_trial: bool) -> Outcome {
        let (topic, count) = (self.topic(&asked.name)?, asked.count.max(0) as u32);
        let config = TopicConfig { partitions: Some(count), ..TopicConfig::default() };
        let refused = |message: String| Refusal::new(Code::InvalidPartitions, message);
        config.check().map_err(|error| refused(error.message))?;
        match self.count_partitions(&topic).await? {
            0 => Err(refused(format!("{topic} was not created with partitions, so it cannot get any"))),
            present if present >= count => Err(refused(format!("{topic} has {present} partitions already"))),
            _ if is_trial => Ok(()),
            _ => Ok(self.broker.configure(&topic, ConfigChange::Merge(config)).await.map(drop)?),
        }
    }

    pub async fn create_partitions(
        &mut self,
        request: CreatePartitionsRequest,
        _: &Asked,
    ) -> Result<CreatePartitionsResponse> {
        check_items(request.topics.len())?;
        let mut results = Vec::new();
        for asked in request.topics {
            let grown = self.grow(&asked, request.validate_only).await;
            let result = CreatePartitionsTopicResult::default().with_name(asked.name);
            results.push(result.with_error_code(code_of(&grown)).with_error_message(message_of(&grown)));
        }
        Ok(CreatePartitionsResponse::default().with_results(results))
    }

    pub async fn delete_topics(&mut self, request: DeleteTopicsRequest, _: &Asked) -> Result<DeleteTopicsResponse> {
        check_items(request.topic_names.len())?;
        let mut results = Vec::new();
        for name in request.topic_names {
            let deleted: Outcome = async { Ok(self.broker.delete(&self.topic(&name)?).await?) }.await;
            let result = DeletableTopicResult::default().with_name(Some(name));
            results.push(result.with_error_code(code_of(&deleted)).with_error_message(message_of(&deleted)));
        }
        Ok(DeleteTopicsResponse::default().with_responses(results))
    }

    async fn settings_of(&self, resource: &DescribeConfigsResource) -> Outcome<Vec<(&'static str, String)>> {
        match resource.resource_type {
            TOPIC_RESOURCE => {}
            BROKER_RESOURCE => return Ok(Vec::new()),
            _ => return Err(Refusal::new(Code::InvalidRequest, "only topics have settings here")),
        }
        let info = self.broker.describe(&self.topic(&resource.resource_name)?).await?;
        let retention = info.inherited.under(&info.config).retention;
        let shown = |bound: Option<u128>| bound.map_or_else(|| "-1".to_owned(), |bound| bound.to_string());
        Ok(vec![
            ("retention.ms", shown(retention.max_age().map(|age| age.as_millis()))),
            ("retention.bytes", shown(retention.max_bytes().map(u128::from))),
            ("cleanup.policy", "delete".to_owned()),
            ("message.timestamp.type", "CreateTime".to_owned()),
            ("max.message.bytes", esker_types::limits::RECORD_BYTES.to_string()),
        ])
    }

    pub async fn describe_configs(
        &mut self,
        request: DescribeConfigsRequest,
        _: &Asked,
    ) -> Result<DescribeConfigsResponse> {
        check_items(request.resources.len())?;
        let mut results = Vec::new();
        for resource in request.resources {
            let (settings, keys) = (self.settings_of(&resource).await, resource.configuration_keys.unwrap_or_default());
            let result = DescribeConfigsResult::default().with_resource_type(resource.resource_type);
            let result = result.with_error_code(code_of(&settings)).with_error_message(message_of(&settings));
            let wanted =
                settings.into_iter().flatten().filter(|(name, _)| keys.is_empty() || keys.contains(&text(*name)));
            let configs = wanted.map(|(name, value)| {
                let setting =
                    DescribeConfigsResourceResult::default().with_name(text(name)).with_value(Some(text(value)));
                setting.with_read_only(true).with_config_source(SET_ON_TOPIC)
            });
            results.push(result.with_resource_name(resource.resource_name).with_configs(configs.collect()));
        }
        Ok(DescribeConfigsResponse::default().with_results(results))
    }
}
