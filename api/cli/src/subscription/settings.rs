//! A subscription's settings as flags.

use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use esker_client::wire::FilterSettings;
use esker_types::subscription::{Backoff, Filter, Scope, Selection, SubscriptionSettings, SubscriptionType};
use esker_types::units::parse_duration;
use esker_types::{Error, TopicName};

use crate::terminal::wrong_usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub(super) struct Settings {
    /// How records are divided among consumers [default: shared]
    #[arg(long = "type", value_name = "TYPE", value_parser = type_parser())]
    kind: Option<SubscriptionType>,
    /// Deliver a record again if it is not acknowledged within this [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ack_timeout: Option<Duration>,
    /// Give no further records to a consumer that is silent for this long [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    consumer_timeout: Option<Duration>,
    /// Move a record to the dead-letter topic after this many deliveries
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_deliveries: Option<u32>,
    /// Where dead letters go [default: TOPIC-NAME-DLQ]
    #[arg(long, value_name = "TOPIC")]
    dead_letter_topic: Option<TopicName>,
    /// The delay after a nack, doubling with each delivery, such as 1s..5m
    #[arg(long, value_name = "MIN..MAX", value_parser = backoff)]
    backoff: Option<Backoff>,
    /// With key_shared, the most records of one key in flight
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_per_key: Option<u32>,
    /// Deliver only what matches, such as '{"key":{"prefix":"eu-"},"headers":{"kind":["a","b"]}}'
    #[arg(long, value_name = "JSON", value_parser = filter)]
    filter: Option<Filter>,
    /// For a namespace's subscription: its topics
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', conflicts_with = "pattern")]
    topics: Vec<String>,
    /// For a namespace's subscription: every topic whose whole name matches, now or later
    #[arg(long, value_name = "REGEX")]
    pattern: Option<String>,
    /// Give its position to the clusters that get its topics
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    replicated: Option<bool>,
}

/// The settings that can be switched off.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Optional {
    MaxDeliveries,
    DeadLetterTopic,
    Backoff,
    MaxPerKey,
    Filter,
}

pub(crate) fn type_parser() -> impl TypedValueParser<Value = SubscriptionType> {
    use SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
    let names = [Exclusive, Failover, Shared].map(|kind| PossibleValue::new(kind.name()));
    let names = names.into_iter().chain([PossibleValue::new(KeyShared.name()).alias("key-shared")]);
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

fn backoff(text: &str) -> Result<Backoff, Error> {
    let (min, max) = text.split_once("..").ok_or_else(|| Error::invalid("write MIN..MAX, such as 1s..5m"))?;
    Ok(Backoff { min: parse_duration(min)?, max: parse_duration(max)? })
}

fn filter(text: &str) -> serde_json::Result<Filter> {
    serde_json::from_str::<FilterSettings>(text).map(Filter::from)
}

impl Settings {
    pub fn resolve(self, scope: &Scope, unset: &[Optional]) -> Result<SubscriptionSettings> {
        fn switch<T>(given: Option<T>, is_unset: bool) -> Result<Option<Option<T>>> {
            match (given, is_unset) {
                (Some(_), true) => Err(wrong_usage("a setting cannot be both given and named in --unset")),
                (None, true) => Ok(Some(None)),
                (given, false) => Ok(given.map(Some)),
            }
        }
        let topic = |name: &String| scope.namespace().resolve(name);
        let topics = self.topics.iter().map(topic).collect::<Result<Vec<_>, _>>().map_err(wrong_usage)?;
        let listed = (!topics.is_empty()).then_some(Selection::Topics(topics));
        let selection = listed.or(self.pattern.map(Selection::Pattern));
        if let (Scope::Topic(topic), Some(_)) = (scope, &selection) {
            let namespace = topic.namespace();
            return Err(wrong_usage(format!(
                "with --topics or --pattern, give a namespace such as {namespace} in place of the topic"
            )));
        }
        Ok(SubscriptionSettings {
            kind: self.kind,
            ack_timeout: self.ack_timeout,
            consumer_timeout: self.consumer_timeout,
            max_deliveries: switch(self.max_deliveries, unset.contains(&Optional::MaxDeliveries))?,
            dead_letter_topic: switch(self.dead_letter_topic, unset.contains(&Optional::DeadLetterTopic))?,
            backoff: switch(self.backoff, unset.contains(&Optional::Backoff))?,
            max_per_key: switch(self.max_per_key, unset.contains(&Optional::MaxPerKey))?,
            filter: switch(self.filter, unset.contains(&Optional::Filter))?,
            selection,
            keeps_bundles: None,
            is_replicated: self.replicated,
        })
    }
}
