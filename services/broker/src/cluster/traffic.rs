//! The last minutes' throughput and append latency. Each node keeps its own in memory, and any can add them up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use esker_rpc::{Method, Service};
use esker_types::Timestamp;
use esker_types::usage::Usage;
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Cluster;
use crate::context::Context;

const STEP: Duration = Duration::from_secs(5);
const STEPS_KEPT: i64 = 180;
/// A young cluster shows this many, and not a quarter of an hour of nothing.
const FEWEST_STEPS_SHOWN: i64 = 12;
const CLASSES_PER_DOUBLING: f64 = 8.0;
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

pub struct Traffic {
    pub step: Duration,
    pub silent_nodes: usize,
    /// With their starts, oldest first.
    pub steps: Vec<(Timestamp, TrafficStep)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TrafficStep {
    pub usage: Usage,
    /// How many fell into each class of latency. Unlike quantiles, these can be added.
    appends: BTreeMap<u16, u64>,
}

impl TrafficStep {
    pub fn append_seconds(&self, quantile: f64) -> Option<f64> {
        let mut left = quantile * self.appends.values().sum::<u64>() as f64;
        let (class, _) = self.appends.iter().find(|(_, count)| {
            left -= **count as f64;
            left <= 0.0
        })?;
        Some((f64::from(*class) / CLASSES_PER_DOUBLING).exp2() / 1e6)
    }

    fn add(&mut self, other: Self) {
        self.usage += other.usage;
        other.appends.into_iter().for_each(|(class, count)| *self.appends.entry(class).or_default() += count);
    }
}

/// By their numbers since 1970, which all nodes share.
type Steps = BTreeMap<i64, TrafficStep>;

fn present_step() -> i64 {
    Timestamp::now().0 / STEP.as_micros() as i64
}

#[derive(Default)]
pub(crate) struct RecentTraffic(Mutex<Steps>);

impl RecentTraffic {
    pub(crate) fn note(&self, usage: Usage, append_took: Option<Duration>) {
        let class = append_took.map(|took| ((took.as_micros() as f64).log2() * CLASSES_PER_DOUBLING).ceil() as u16);
        let (now, mut steps) = (present_step(), self.0.lock());
        if !steps.contains_key(&now) {
            steps.retain(|number, _| (now - STEPS_KEPT..now).contains(number));
        }
        let step = steps.entry(now).or_default();
        step.usage += usage;
        class.into_iter().for_each(|class| *step.appends.entry(class).or_default() += 1);
    }
}

#[derive(Serialize, Deserialize)]
struct OwnTraffic;

impl Method for OwnTraffic {
    const ID: u16 = 14;
    type Reply = Steps;
}

pub(crate) fn serve_traffic(service: &mut Service, context: Arc<Context>) {
    service.handle(move |OwnTraffic, _| std::future::ready(context.recent.0.lock().clone()));
}

impl Cluster {
    pub async fn traffic(&self) -> Traffic {
        let (now, roster) = (present_step(), self.broker.context.roster());
        let others = roster.peers.iter().filter(|(node, _)| roster.view.alive.contains_key(node));
        let answers = join_all(others.map(|(_, peer)| timeout(ANSWER_WITHIN, peer.call(&OwnTraffic).reply()))).await;
        let (mut sum, mut silent_nodes) = (self.broker.context.recent.0.lock().clone(), answers.len());
        for steps in answers.into_iter().flatten().flatten() {
            silent_nodes -= 1;
            steps.into_iter().for_each(|(number, step)| sum.entry(number).or_default().add(step));
        }
        let first = sum.keys().next().map_or(now, |first| first - 1).clamp(now - STEPS_KEPT, now - FEWEST_STEPS_SHOWN);
        let dated = |number| (Timestamp(number * STEP.as_micros() as i64), sum.remove(&number).unwrap_or_default());
        Traffic { step: STEP, silent_nodes, steps: (first..now).map(dated).collect() }
    }
}
