use std::time::Duration;

use esker_types::subscription::SubscriptionType::{Exclusive, Failover, KeyShared, Shared};
use esker_types::subscription::{
    Backoff, ChangeMode, ConsumerName, Filter, Match, Nack, Receive, Scope, Selection, SubscriptionChange,
    SubscriptionConfig, SubscriptionName, SubscriptionRef, SubscriptionSettings as Settings, SubscriptionType,
};
use esker_types::{ErrorCode, Namespace, Result, TopicName, limits};

const SECOND: Duration = Duration::from_secs(1);

fn topic(name: &str) -> TopicName {
    name.parse().unwrap()
}

fn on(name: &str) -> Scope {
    Scope::Topic(topic(name))
}

fn apply(
    scope: Scope,
    mode: ChangeMode,
    current: Option<&SubscriptionConfig>,
    set: impl FnOnce(&mut Settings),
) -> Result<SubscriptionConfig> {
    let mut change = SubscriptionChange { mode, ..SubscriptionChange::default() };
    set(&mut change.settings);
    change.applied_to(&SubscriptionRef { scope, name: "work".parse().unwrap() }, current)
}

fn create(scope: Scope, set: impl FnOnce(&mut Settings)) -> Result<SubscriptionConfig> {
    apply(scope, ChangeMode::Replace, None, set)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
}

#[test]
fn replacing_resets_merging_keeps_and_ensuring_changes_nothing() {
    let current = SubscriptionConfig { kind: KeyShared, max_per_key: Some(1), ..SubscriptionConfig::default() };
    let change = |mode| apply(on("jobs"), mode, Some(&current), |it| it.ack_timeout = Some(SECOND)).unwrap();
    assert_eq!(change(ChangeMode::Replace), SubscriptionConfig { ack_timeout: SECOND, ..<_>::default() });
    assert_eq!(change(ChangeMode::Merge), SubscriptionConfig { ack_timeout: SECOND, ..current.clone() });
    assert_eq!(change(ChangeMode::Ensure), current);

    let switched_off = apply(on("jobs"), ChangeMode::Merge, Some(&current), |it| it.max_per_key = Some(None));
    assert_eq!(switched_off.unwrap().max_per_key, None);
    let other_type = apply(on("jobs"), ChangeMode::Ensure, Some(&current), |it| it.kind = Some(Shared));
    assert_refused(other_type, "key_shared, not shared");
    assert_eq!(apply(on("jobs"), ChangeMode::Merge, None, |_| ()).unwrap_err().code, ErrorCode::NotFound);
}

#[test]
fn settings_out_of_range_are_refused_by_name() {
    type Set = fn(&mut Settings);
    let cases: [(Set, &str); 10] = [
        (|it| it.ack_timeout = Some(Duration::ZERO), "ack_timeout must be from 1ms"),
        (|it| it.ack_timeout = Some(Duration::MAX), "ack_timeout must be from"),
        (|it| it.consumer_timeout = Some(Duration::from_millis(99)), "consumer_timeout must be from 100ms"),
        (|it| it.max_deliveries = Some(Some(0)), "max_deliveries must be at least 1"),
        (|it| it.max_per_key = Some(Some(0)), "max_per_key must be at least 1"),
        (|it| it.max_per_key = Some(Some(1)), "needs the type key_shared"),
        (|it| it.backoff = Some(Some(Backoff { min: Duration::ZERO, max: SECOND })), "min must be from 1ms"),
        (|it| it.backoff = Some(Some(Backoff { min: 2 * SECOND, max: SECOND })), "max must be from 2s"),
        (|it| it.filter = Some(Some(Filter { key: Some(Match::OneOf(vec![])), headers: vec![] })), "empty list"),
        (|it| it.selection = Some(Selection::Pattern(".*".into())), "only a namespace's"),
    ];
    cases.into_iter().for_each(|(set, cause)| assert_refused(create(on("jobs"), set), cause));
}

#[test]
fn an_empty_filter_is_none_and_a_large_one_is_refused() {
    let with = |key_bytes: Option<usize>, headers| {
        let key = key_bytes.map(|bytes| Match::Prefix("k".repeat(bytes)));
        let filter = Filter { key, headers: vec![("h".into(), Match::Prefix(String::new())); headers] };
        create(on("jobs"), |it| it.filter = Some(Some(filter))).map(|it| it.filter.is_some()).map_err(|it| it.code)
    };
    let (bytes, headers) = (limits::FILTER_BYTES, limits::FILTER_HEADERS);
    assert_eq!([with(None, 0), with(Some(bytes), 0), with(None, headers)], [Ok(false), Ok(true), Ok(true)]);
    assert_eq!([with(Some(bytes + 1), 0), with(None, headers + 1)], [Err(ErrorCode::TooLarge); 2]);
}

#[test]
fn dead_letters_have_a_default_topic_and_never_go_to_their_own() {
    let limited = |scope| create(scope, |it| it.max_deliveries = Some(Some(3))).map(|it| it.dead_letter_topic);
    assert_eq!(limited(on("a/b/jobs")).unwrap(), Some(topic("a/b/jobs-work-DLQ")));
    assert_refused(limited(on(&"x".repeat(245))), "give a dead_letter_topic");
    for (own, dead) in [("jobs", "jobs"), ("jobs", "jobs-partition-0"), ("jobs-partition-0", "jobs")] {
        assert_refused(create(on(own), |it| it.dead_letter_topic = Some(Some(topic(dead)))), "its own subscription");
    }
}

#[test]
fn a_namespaces_subscription_needs_topics_of_that_namespace() {
    let over = |names: Option<Vec<&str>>| {
        create(Scope::Namespace(Namespace::default()), |it| {
            it.selection = names.map(|names| Selection::Topics(names.into_iter().map(topic).collect()));
            it.max_deliveries = Some(Some(3));
        })
    };
    assert_eq!(over(Some(vec!["a", "b"])).unwrap().dead_letter_topic, Some(topic("work-DLQ")));
    assert_refused(over(None), "needs topics or a pattern");
    assert_refused(over(Some(vec![])), "from 1 to");
    assert_refused(over(Some(vec!["a"; limits::SUBSCRIPTION_TOPICS + 1])), "from 1 to");
    assert_refused(over(Some(vec!["a", "other/place/b"])), "other/place/b is not in");
    assert_refused(over(Some(vec!["a", "work-DLQ"])), "its own subscription");
}

#[test]
fn a_backoff_doubles_up_to_its_max() {
    let backoff = Backoff { min: SECOND, max: 10 * SECOND };
    assert_eq!([1, 2, 3, 4, 5, u32::MAX].map(|count| backoff.after(count).as_secs()), [1, 2, 4, 8, 10, 10]);
}

#[test]
fn types_and_names_are_read_or_refused_with_the_cause() {
    let kinds = ["exclusive", "failover", "shared", "key_shared", "key-shared"].map(|text| text.parse().unwrap());
    assert_eq!([Exclusive, Failover, Shared, KeyShared, KeyShared], kinds);
    assert_refused("Shared".parse::<SubscriptionType>(), "use exclusive, failover, shared or key_shared");
    assert_refused("@work".parse::<SubscriptionName>(), "'@'");
    assert_eq!("worker 1 (eu)".parse::<ConsumerName>().unwrap().as_str(), "worker 1 (eu)");
    for text in ["", "..", "a\nb", &"x".repeat(limits::LABEL_BYTES + 1)] {
        assert_refused(text.parse::<ConsumerName>(), "not a valid consumer name");
    }
}

#[test]
fn a_receive_or_a_nack_past_a_limit_is_refused_by_name() {
    let (max, max_bytes, wait) = (limits::PAGE_RECORDS, limits::PAGE_BYTES, limits::PAGE_WAIT);
    let largest = Receive { max, max_bytes, wait, linger: wait };
    largest.check().unwrap();
    assert_refused(Receive { max: 0, ..largest }.check(), "max must");
    assert_refused(Receive { max: max + 1, ..largest }.check(), "max must");
    assert_refused(Receive { max_bytes: max_bytes + 1, ..largest }.check(), "max_bytes must");
    assert_refused(Receive { wait: wait + SECOND, ..largest }.check(), "wait may");
    assert_refused(Receive { linger: wait + SECOND, ..largest }.check(), "linger may");

    let nack = |delay, bytes| Nack { delay: Some(delay), reason: Some("x".repeat(bytes)) }.check();
    nack(limits::SUBSCRIPTION_SPAN, limits::REASON_BYTES).unwrap();
    assert_refused(nack(limits::SUBSCRIPTION_SPAN + SECOND, 0), "delay must");
    assert_refused(nack(SECOND, limits::REASON_BYTES + 1), "a reason may");
}
