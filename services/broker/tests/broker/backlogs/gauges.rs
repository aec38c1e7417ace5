use esker_broker::Node;

use super::{HOUR, ack, send_delayed, set, subscribe};
use crate::retention::hours;
use crate::subscriptions::several_topics::{in_namespace, matching};
use crate::world::{World, metrics_page, name, numbered, until};

/// Of a topic's own subscription.
pub fn gauge(node: &Node, figure: &str, topic: &str, subscription: &str) -> Option<u64> {
    let labels = format!(r#"topic="public/default/{topic}",subscription="{subscription}",scope="topic""#);
    let series = format!("subscription_{figure}{{{labels}}} ");
    metrics_page(node).lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
}

pub async fn until_gauge(node: &Node, figure: &str, topic: &str, subscription: &str, value: Option<u64>) {
    until(async || gauge(node, figure, topic, subscription) == value).await;
}

pub fn backlog_series(node: &Node) -> Vec<String> {
    let page = metrics_page(node);
    let mut series: Vec<_> = page.lines().filter(|line| line.starts_with("subscription_backlog{")).collect();
    series.sort();
    series.into_iter().map(Into::into).collect()
}

#[tokio::test]
async fn every_figure_is_there_after_a_restart_without_loading_idle_subscriptions() {
    let mut world = World::new().await;
    let queue = subscribe(&world, "t", "s").await;
    subscribe(&world, "empty", "s").await;
    send_delayed(&world, "later", 720).await;
    world.append("t", &numbered(1..10, 1)).await;
    queue.nack(&queue.take("c", 2).await, None).await;
    assert_eq!(queue.take("c", 3).await.len(), 3);
    until_gauge(world.node(), "in_flight", "t", "s", Some(3)).await;
    ack(&queue, 1..4).await;
    drop(queue);
    world.offload("t").await;
    world.crash_and_restart().await;
    world.shift_clock(5 * HOUR);

    until_gauge(world.node(), "backlog", "t", "s", Some(7)).await;
    let figures = |topic| {
        ["in_flight", "delayed", "redeliveries", "oldest_age_seconds"].map(|of| gauge(world.node(), of, topic, "s"))
    };
    until(async || figures("t")[3].is_some_and(|age| age / 3600 == 5)).await;
    assert_eq!(figures("t")[..3], [0, 1, 2].map(Some));
    assert_eq!(figures("empty"), [Some(0); 4]);
    world.append("t", &["more"]).await;
    until_gauge(world.node(), "backlog", "t", "s", Some(8)).await;
    assert_eq!(world.metric("subscriptions_loaded"), 0);

    set(&world.broker(), "t", esker_types::TopicConfig { retention: hours(1), ..<_>::default() }).await;
    until_gauge(world.node(), "backlog", "t", "s", Some(1)).await;
    until(async || figures("t")[3].is_some_and(|age| age < 3600)).await;
}

#[tokio::test]
async fn deliveries_time_out_after_a_restart_although_no_consumer_returns() {
    let mut world = World::new().await;
    world.append("t", &["a"]).await;
    subscribe(&world, "t", "s").await.take("c", 1).await;
    world.crash_and_restart().await;
    until_gauge(world.node(), "in_flight", "t", "s", Some(1)).await;
    world.shift_clock(2 * HOUR);
    until_gauge(world.node(), "in_flight", "t", "s", Some(0)).await;
}

#[tokio::test]
async fn each_subscription_has_series_of_its_own_until_it_or_its_topic_is_deleted() {
    let world = World::new().await;
    let (topic, subscription) = ("a=b:c.d", "e-f_g=");
    world.append(topic, &["a"]).await;
    let own = subscribe(&world, topic, subscription).await;
    in_namespace(&world.broker(), subscription).with(matching(".*")).await;
    let series = ["namespace", "topic"].map(|scope| {
        format!(r#"subscription_backlog{{topic="public/default/a=b:c.d",subscription="e-f_g=",scope="{scope}"}} 1"#)
    });
    until(async || backlog_series(world.node()) == series).await;
    own.0.delete().await.unwrap();
    until(async || backlog_series(world.node()) == series[..1]).await;
    world.broker().delete(&name(topic)).await.unwrap();
    world.append(topic, &["anew"]).await;
    until(async || backlog_series(world.node()).is_empty()).await;
}

#[tokio::test]
async fn series_stop_at_the_cap_which_is_reported_and_deleted_topics_make_room() {
    let world = World::with(|settings| settings.reported_subscriptions = 2).await;
    for topic in ["a", "b", "c", "d"] {
        subscribe(&world, topic, "s").await;
    }
    let shown = || (backlog_series(world.node()).len(), world.metric("subscription_metrics_truncated"));
    until(async || shown() == (2, 1)).await;
    let (reported, left_out): (Vec<_>, _) =
        ["a", "b", "c", "d"].into_iter().partition(|topic| gauge(world.node(), "backlog", topic, "s").is_some());
    for topic in reported {
        world.broker().delete(&name(topic)).await.unwrap();
    }
    for topic in left_out {
        until_gauge(world.node(), "backlog", topic, "s", Some(0)).await;
    }
    until(async || shown() == (2, 0)).await;
}
