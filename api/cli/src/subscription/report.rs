//! Subscriptions as people read them.

use std::time::Duration;

use esker_client::wire::FilterSettings;
use esker_types::subscription::{
    Backoff, Counters, MemberInfo, Scope, Selection, SubscriptionConfig, SubscriptionInfo, SubscriptionStats,
};
use esker_types::units::format_exact_duration;
use indicatif::HumanCount;

use super::short_name;
use crate::terminal::{counted, printable, table};

const FIGURES: [(&str, bool); 5] =
    [("Backlog", true), ("In flight", true), ("Delayed", true), ("Oldest", true), ("Redeliveries", true)];

fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

/// In its two largest units.
fn age(span: Option<Duration>) -> String {
    let Some(span) = span else { return "-".to_owned() };
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

fn figures(stats: &SubscriptionStats) -> [String; 5] {
    let SubscriptionStats { backlog, in_flight, delayed, oldest_age, counters } = *stats;
    [number(backlog), number(in_flight), number(delayed), age(oldest_age), number(counters.redeliveries)]
}

pub(super) fn overview(subscriptions: &[SubscriptionInfo]) -> String {
    let row = |SubscriptionInfo { subscription, config, stats, consumers, .. }: &SubscriptionInfo| {
        let names =
            [short_name(&subscription.scope), subscription.name.as_str(), config.kind.name()].map(str::to_owned);
        names.into_iter().chain(figures(stats)).chain([number(consumers.len() as u64)]).collect()
    };
    let names = [("Topic", false), ("Subscription", false), ("Type", false)];
    table(&[&names[..], &FIGURES, &[("Consumers", true)]].concat(), subscriptions.iter().map(row))
}

pub(super) fn described(info: &SubscriptionInfo) -> String {
    let SubscriptionInfo { subscription, created, config, stats, consumers, topics } = info;
    let Counters { delivered, redeliveries, acked, dead_lettered, skipped } = stats.counters;
    let (owner, only) = match (&subscription.scope, &topics[..]) {
        (Scope::Topic(topic), [only]) if only.topic == *topic => ("Topic", Some(only)),
        (Scope::Topic(_), _) => ("Topic", None),
        (Scope::Namespace(_), _) => ("Namespace", None),
    };
    let place = only.map(|only| format!(", from offset {}", only.next_offset)).unwrap_or_default();
    let mut lines = vec![
        ("Subscription", subscription.name.to_string()),
        (owner, subscription.scope.to_string()),
        ("Type", config.kind.to_string()),
        ("Backlog", counted(stats.backlog, "record") + &place),
        ("In flight", number(stats.in_flight)),
        ("Delayed", number(stats.delayed)),
        ("Oldest", age(stats.oldest_age)),
        ("Delivered", number(delivered)),
        ("Redeliveries", number(redeliveries)),
        ("Acknowledged", number(acked)),
        ("Dead letters", number(dead_lettered)),
        ("Skipped", number(skipped)),
    ];
    lines.extend(settings(config));
    lines.push(("Created", created.to_millis_string()));
    lines.extend(consumers.iter().map(|consumer| {
        let state = if consumer.active { "" } else { ", not active" };
        ("Consumer", format!("{}: {} in flight{state}", consumer.name, number(consumer.in_flight)))
    }));
    let lines = lines.into_iter().map(|(label, value)| format!("{label:<18}{}", printable(&value)));
    let members = (only.is_none() && !topics.is_empty()).then(|| members(topics));
    lines.chain(members).collect::<Vec<_>>().join("\n")
}

fn settings(config: &SubscriptionConfig) -> impl Iterator<Item = (&'static str, String)> {
    let span = format_exact_duration;
    let filter = config.filter.clone().and_then(|filter| serde_json::to_string(&FilterSettings::from(filter)).ok());
    let pattern = if let Some(Selection::Pattern(pattern)) = &config.selection { Some(pattern.clone()) } else { None };
    let all = [
        ("Ack timeout", Some(span(config.ack_timeout))),
        ("Consumer timeout", Some(span(config.consumer_timeout))),
        ("Max deliveries", config.max_deliveries.map(|most| number(most.into()))),
        ("Dead-letter topic", config.dead_letter_topic.clone().map(String::from)),
        ("Backoff", config.backoff.map(|Backoff { min, max }| format!("{}..{}", span(min), span(max)))),
        ("Replicated", config.is_replicated.then(|| "yes".to_owned())),
        ("Max per key", config.max_per_key.map(|most| number(most.into()))),
        ("Filter", filter),
        ("Pattern", pattern),
    ];
    all.into_iter().filter_map(|(label, value)| Some((label, value?)))
}

fn members(topics: &[MemberInfo]) -> String {
    let row = |MemberInfo { topic, next_offset, stats }: &MemberInfo| {
        [topic.local_name().to_owned(), next_offset.to_string()].into_iter().chain(figures(stats)).collect()
    };
    table(&[&[("Topic", false), ("Next offset", true)][..], &FIGURES].concat(), topics.iter().map(row))
}
