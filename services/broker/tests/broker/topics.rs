use std::time::Duration;

use esker_types::{ColumnPolicy, ConfigChange, ErrorCode, Namespace, Offset, Position, TopicConfig};

use crate::world::*;

#[tokio::test]
async fn a_deleted_topic_loses_its_objects_and_its_successor_sees_nothing_old() {
    let mut world = World::new().await;
    world.broker().append(&name("t"), sequenced("p", 0, &["old cold"])).await.unwrap();
    world.offload("t").await;
    world.append("t", &["old hot"]).await;
    assert_eq!(world.read("t").await, ["old cold", "old hot"]);
    let mut follower = world.broker().cursor(&name("t"), Position::Latest, None).await.unwrap();

    let broker = world.broker();
    let (waited, deleted) = tokio::join!(follower.wait(), async move { broker.delete(&name("t")).await });
    assert_eq!((waited.unwrap_err().code, deleted), (ErrorCode::NotFound, Ok(())));
    until(async || world.parquet().await.is_empty()).await;

    let again = world.broker().append(&name("t"), sequenced("p", 0, &["new"])).await.unwrap();
    assert_eq!((again.first_offset, again.duplicates), (Some(Offset(0)), 0));
    assert_eq!(follower.next(ANY).await.unwrap_err().code, ErrorCode::NotFound);
    drop(follower);
    world.offload("t").await;
    world.crash_and_restart().await;
    assert_eq!(world.read("t").await, ["new"]);
}

#[tokio::test]
async fn a_deletion_cut_short_by_a_crash_is_finished_after_it() {
    let mut world = World::new().await;
    world.append("t", &["a"]).await;
    world.offload("t").await;
    world.faults.pause();
    world.broker().delete(&name("t")).await.unwrap();
    world.cut_power().await;
    world.faults.heal();
    assert_eq!(world.parquet().await.len(), 1);
    world.start().await.unwrap();
    until(async || world.parquet().await.is_empty()).await;
}

#[tokio::test]
async fn a_shared_file_stays_until_its_last_topic_has_left_it() {
    let world = World::with(|settings| settings.segment_age = Duration::from_secs(3600)).await;
    for topic in ["a", "b", "c", "other/ns/alone"] {
        world.append(topic, &[topic]).await;
    }
    world.offload("other/ns/alone").await;
    let shared = async || world.parquet().await.iter().filter(|path| !path.starts_with("topics/")).count();
    assert_eq!((world.parquet().await.len(), shared().await), (2, 1));

    world.broker().delete(&name("a")).await.unwrap();
    world.offload("b").await;
    assert_eq!((world.read("c").await, shared().await), (vec!["c".to_owned()], 1));
    world.broker().delete(&name("c")).await.unwrap();
    until(async || shared().await == 0).await;
    assert_eq!(world.read("b").await, ["b"]);
}

#[tokio::test]
async fn a_listing_pages_through_checkpointed_and_recent_topics_in_order() {
    let world = World::new().await;
    for topic in numbered(0..12, 2).iter().map(String::as_str).chain(["public/default2/x"]) {
        world.append(topic, &["v"]).await;
    }
    world.offload("00").await;
    world.faults.only_operations(&[esker_cold::Operation::Put]);
    world.faults.pause();
    for topic in numbered(2..9, 2) {
        world.broker().delete(&name(&topic)).await.unwrap();
    }
    for topic in ["05", "Z", "a.b"] {
        world.append(topic, &["v"]).await;
    }
    let mut names = Vec::new();
    loop {
        let page = world.broker().list(&Namespace::default(), names.last(), 2).await.unwrap();
        assert_eq!(page.topics.len(), 2);
        names.extend(page.topics);
        if !page.more {
            break;
        }
    }
    assert_eq!(names, ["00", "01", "05", "09", "10", "11", "Z", "a.b"].map(name));
}

#[tokio::test]
async fn a_configuration_survives_a_crash_and_merging_needs_a_topic() {
    let mut world = World::new().await;
    let config = TopicConfig { columns: Some(ColumnPolicy::None), ..TopicConfig::default() };
    let missing = world.broker().configure(&name("t"), ConfigChange::Merge(config.clone())).await;
    assert_eq!(missing.unwrap_err().code, ErrorCode::NotFound);
    world.broker().configure(&name("t"), ConfigChange::Replace(config.clone())).await.unwrap();
    world.crash_and_restart().await;
    let merged = world.broker().configure(&name("t"), ConfigChange::Merge(TopicConfig::default())).await.unwrap();
    assert_eq!(merged.config, config);
}
