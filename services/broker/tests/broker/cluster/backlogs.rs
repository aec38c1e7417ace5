use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use esker_types::{Role, Timestamp, TopicConfig};

use super::nodes::{BROKER, Nodes};
use crate::backlogs::gauges::backlog_series;
use crate::backlogs::set;
use crate::backlogs::ttl::ttl;
use crate::partitions::numbered_by;
use crate::subscriptions::rig::{Queue, shared};
use crate::world::until;

#[tokio::test]
async fn gauges_and_the_ttl_follow_a_shard_through_a_split_and_to_another_broker() {
    let shift = Arc::new(AtomicI64::new(0));
    let clock = shift.clone();
    let clock = Arc::new(move || Timestamp(Timestamp::now().0 + clock.load(Ordering::SeqCst)));
    let mut nodes = Nodes::start(1, |settings| settings.clock = clock).await;
    let broker = nodes.broker(BROKER);
    set(&broker, "t", TopicConfig { partitions: Some(8), ..ttl(1) }).await;
    Queue::on(&broker, "t", "s").with(shared()).await;
    nodes.append(BROKER, "t", numbered_by("p", 0..40)).await;
    broker.cluster().unwrap().split(nodes.shard_of(BROKER, "t").await.id).await.unwrap();
    let second = nodes.add(Role::Broker, "b").await;

    let shared_out_with_backlog = |total: u64| {
        let series = [BROKER, second].map(|index| backlog_series(nodes.node(index)));
        let backlogs: Vec<u64> =
            series.concat().iter().map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        series.iter().all(|own| !own.is_empty()) && (backlogs.len(), backlogs.iter().sum()) == (8, total)
    };
    until(async || shared_out_with_backlog(40)).await;
    shift.store(3_600_000_000, Ordering::SeqCst);
    until(async || shared_out_with_backlog(0)).await;
}
