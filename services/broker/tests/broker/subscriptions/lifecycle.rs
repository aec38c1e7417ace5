use esker_types::subscription::{
    Ack, ChangeMode, Filter, Match, Scope, Skip, SubscriptionChange, SubscriptionSettings, SubscriptionType,
};
use esker_types::{ErrorCode, HeaderList, Position, Record, Timestamp};

use super::rig::*;
use crate::world::{World, at, name, numbered};

#[tokio::test]
async fn each_subscription_starts_where_it_asks_and_keeps_its_own_place() {
    let world = World::new().await;
    world.append("t", &["a", "b"]).await;
    world.shift_clock(7200);
    world.append("t", &["c"]).await;
    let starts = [Position::Earliest, at(1), Position::Time(Timestamp::now().plus(HOUR)), Position::Latest];
    let queue = |index: usize| Queue::on(&world.broker(), "t", &index.to_string());
    for (index, from) in starts.into_iter().enumerate() {
        queue(index).0.configure(&SubscriptionChange { from: Some(from), ..replace(shared()) }).await.unwrap();
    }
    world.append("t", &["d"]).await;
    for index in 0..4 {
        assert_eq!(values(&queue(index).drain("c").await), ["a", "b", "c", "d"][index..]);
    }

    queue(0).0.configure(&SubscriptionChange { from: Some(at(0)), ..replace(shared()) }).await.unwrap();
    assert_eq!(queue(0).stats().await.backlog, 0);
    let past_the_end = SubscriptionChange { from: Some(at(9)), ..replace(shared()) };
    assert_eq!(queue(4).0.configure(&past_the_end).await.unwrap_err().code, ErrorCode::OffsetOutOfRange);

    let (broker, scope) = (world.broker(), Scope::Topic(name("t")));
    let first = broker.subscriptions(&scope, None, 3).await.unwrap();
    let second = broker.subscriptions(&scope, first.next.as_deref(), 3).await.unwrap();
    let listed: Vec<_> = first.subscriptions.iter().chain(&second.subscriptions).map(|it| it.name.as_str()).collect();
    assert_eq!((listed, second.next), (vec!["0", "1", "2", "3"], None));
}

#[tokio::test]
async fn a_seek_starts_afresh_and_no_ack_from_before_it_counts() {
    let mut world = World::new().await;
    world.append("t", &["a", "b", "c"]).await;
    let queue = world.queue().with(shared()).await;
    let before = queue.take("c", 3).await;
    queue.ack(&before[..2]).await;
    queue.0.seek(&at(1)).await.unwrap();
    assert_eq!(queue.0.ack(Ack::Ids(ids(&before))).await.unwrap().len(), 3);
    assert_eq!(queue.0.seek(&at(4)).await.unwrap_err().code, ErrorCode::OffsetOutOfRange);

    drop(queue);
    world.crash_and_restart().await;
    assert_eq!(counted(&world.queue().take("c", 9).await), [("b", 1), ("c", 1)]);
    world.queue().0.seek(&Position::Latest).await.unwrap();
    let stats = world.queue().stats().await;
    assert_eq!((stats.backlog, stats.in_flight, stats.oldest_age), (0, 0, None));
}

#[tokio::test]
async fn a_skip_counts_only_what_was_unacknowledged() {
    let mut world = World::new().await;
    world.append("t", &numbered(0..10, 1)).await;
    let queue = world.queue().with(shared()).await;
    queue.ack(&queue.take("c", 2).await[1..]).await;
    assert_eq!(queue.0.skip(&Skip::Records(3)).await, Ok(3));
    assert_eq!(queue.0.skip(&Skip::To(at(6))).await, Ok(2));
    assert_eq!(queue.0.skip(&Skip::To(at(2))).await, Ok(0));
    drop(queue);
    world.crash_and_restart().await;
    assert_eq!(values(&world.queue().take("c", 1).await), ["6"]);
    assert_eq!(world.queue().0.skip(&Skip::Records(u64::MAX)).await, Ok(4));
    assert_eq!(world.queue().stats().await.counters.skipped, 9);
}

#[tokio::test]
async fn nothing_of_a_deleted_subscription_or_topic_shows_in_its_successor() {
    let world = World::new().await;
    world.append("t", &["a", "b"]).await;
    let queue = world.queue().with(shared()).await;
    let old = queue.take("c", 2).await;
    queue.ack(&old[..1]).await;
    let delete = async {
        queue.until_consumers(2).await;
        queue.0.delete().await.unwrap();
    };
    let (waited, ()) = tokio::join!(queue.try_take("waiter", waiting(1)), delete);
    assert_eq!(waited.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(queue.0.delete().await.unwrap_err().code, ErrorCode::NotFound);

    let queue = queue.with(shared()).await;
    assert_eq!(queue.0.ack(Ack::Ids(ids(&old))).await.unwrap_err().code, ErrorCode::InvalidRequest);
    assert_eq!(counted(&queue.take("c", 9).await), [("a", 1), ("b", 1)]);

    world.broker().delete(&name("t")).await.unwrap();
    world.append("t", &["new"]).await;
    assert_eq!(queue.0.describe().await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(counted(&queue.with(shared()).await.take("c", 9).await), [("new", 1)]);
}

#[tokio::test]
async fn a_refused_change_leaves_the_settings_and_creates_no_topic() {
    let world = World::new().await;
    let queue = world.queue().with(shared()).await;
    let config = queue.0.describe().await.unwrap().config;
    let bad_regex = Some(Some(Filter { key: Some(Match::Regex("a(".into())), headers: Vec::new() }));
    for (settings, cause) in [
        (SubscriptionSettings { filter: bad_regex, ..shared() }, "not a valid regex"),
        (SubscriptionSettings { max_deliveries: Some(Some(0)), ..shared() }, "at least 1"),
        (SubscriptionSettings { ack_timeout: Some(HOUR * 1_000_000), ..shared() }, "ack_timeout"),
        (SubscriptionSettings { max_per_key: Some(Some(1)), ..shared() }, "key_shared"),
    ] {
        for target in [&queue, &Queue::on(&world.broker(), "other", "s")] {
            let error = target.0.configure(&replace(settings.clone())).await.unwrap_err();
            assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
        }
    }
    let own = replace(SubscriptionSettings { dead_letter_topic: Some(Some(name("t"))), ..shared() });
    let other_type = SubscriptionChange { mode: ChangeMode::Ensure, ..replace(of_type(SubscriptionType::Failover)) };
    for change in [own, other_type] {
        assert_eq!(queue.0.configure(&change).await.unwrap_err().code, ErrorCode::InvalidRequest);
    }
    assert_eq!(queue.0.describe().await.unwrap().config, config);
    assert_eq!(world.broker().describe(&name("other")).await.unwrap_err().code, ErrorCode::NotFound);
}

#[tokio::test]
async fn a_filter_passes_only_matching_records_and_the_rest_are_no_backlog() {
    let world = World::new().await;
    let (mut eu, mut us) = (HeaderList::default(), HeaderList::default());
    eu.push("region", b"eu");
    us.push("region", b"us");
    let given = [(Some("o-1"), &eu), (Some("o-2"), &us), (Some("x-3"), &eu), (None, &eu), (Some("o-5"), &eu)];
    let record = |(key, headers): (Option<&'static str>, _)| Record {
        key: key.map(str::as_bytes),
        headers: HeaderList::as_headers(headers),
        ..Record::of_value(b"v")
    };
    world.send(batch_of(given.map(record))).await;
    world.append("t", &numbered(0..20_000, 1)).await;
    let headers = vec![("region".into(), Match::OneOf(vec!["eu".into()]))];
    let filter = Some(Some(Filter { key: Some(Match::Prefix("o-".into())), headers }));
    let queue = world.queue().with(SubscriptionSettings { filter, ..shared() }).await;
    assert_eq!(offsets(&queue.drain("c").await), [0, 4]);
    assert_eq!(queue.stats().await.backlog, 0);
}

#[tokio::test]
async fn the_figures_follow_what_consumers_do_and_survive_a_crash() {
    let mut world = World::new().await;
    world.append("t", &numbered(0..10, 1)).await;
    world.shift_clock(600);
    let queue = world.queue().with(shared()).await;
    let got = queue.take("c", 5).await;
    queue.ack(&got[1..3]).await;
    queue.nack(&got[..1], None).await;
    queue.take("c", 1).await;
    drop(queue);
    world.crash_and_restart().await;
    let info = world.queue().0.describe().await.unwrap();
    let (stats, counters) = (info.stats, info.stats.counters);
    assert_eq!((stats.backlog, stats.in_flight, info.consumers[0].in_flight), (8, 3, 3));
    assert_eq!((counters.delivered, counters.redeliveries, counters.acked), (6, 1, 2));
    assert!((600..900).contains(&stats.oldest_age.unwrap().as_secs()), "{stats:?}");
}
