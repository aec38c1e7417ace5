//! Holds tenants and namespaces to their quotas, and counts what they use.
//!
//! The node that takes a request decides alone, by its `meters`. The nodes `exchange` their readings a few times a
//! second, which makes a quota one for the whole cluster, and save the traffic for `billing`.

mod billing;
mod exchange;
mod meters;

use std::sync::Arc;
use std::time::Duration;

use esker_rpc::Service;
use esker_types::tenancy::lineage;
use esker_types::usage::{Resource, Usage};
use esker_types::{Batch, Namespace, Result, TopicName};

use self::meters::Flow;
pub(crate) use self::meters::Meters;
use crate::context::Context;
use crate::{Broker, Budget};

/// A stream waits this much longer than it must, so that single requests get a turn too.
const COURTESY: Duration = Duration::from_millis(250);
/// A stream looks this often whether its quota has been raised.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The timer is too coarse for a shorter wait, and small requests are not to have one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

pub(crate) type Holdings = Vec<(Namespace, Usage)>;

/// Counts as one of its namespace's connections until it is dropped.
pub struct Connection {
    context: Arc<Context>,
    namespace: Namespace,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.context.meters.disconnect(self.namespace.as_str());
    }
}

pub(crate) fn serve(service: &mut Service, broker: &Broker) {
    exchange::serve(service, broker.context.clone());
    billing::serve(service, broker.clone());
}

pub(crate) async fn keep_books(broker: Broker) {
    tokio::join!(
        exchange::count_continually(&broker),
        exchange::listen_continually(&broker.context),
        billing::save_continually(&broker)
    );
}

impl Broker {
    /// For a producer, a consumer or a reader that stays.
    pub fn connect(&self, namespace: &Namespace) -> Result<Connection> {
        self.require_any("connect", namespace)?;
        self.context.admit(namespace.as_str(), &[Resource::Connections], Usage::of([(Resource::Connections, 1)]))?;
        Ok(Connection { context: self.context.clone(), namespace: namespace.clone() })
    }
}

impl Context {
    /// Counts `wanted`, unless any of `resources` is at its quota.
    fn admit(&self, namespace: &str, resources: &[Resource], wanted: Usage) -> Result<()> {
        let admitted = self.meters.admit(&self.roster().view.tenancy, namespace, resources, wanted);
        admitted.map_err(|excess| {
            self.metrics.over_quota.inc();
            excess.into()
        })
    }

    pub(crate) fn admit_topics(&self, beside: &TopicName, count: u64) -> Result<()> {
        let resources = if count > 0 { &[Resource::Topics][..] } else { &[] };
        self.admit(beside.namespace_text(), resources, Usage::of([(Resource::Topics, count)]))
    }

    /// With no records, it only tells whether an append would pass.
    pub(crate) fn admit_records(&self, topic: &TopicName, records: &Batch) -> Result<()> {
        let resources = [Resource::BytesIn, Resource::RecordsIn, Resource::Storage];
        let amounts = [records.byte_len(), records.len(), records.byte_len()].map(|amount| amount as u64);
        self.admit(topic.namespace_text(), &resources, Usage::of(resources.into_iter().zip(amounts)))
    }

    async fn await_turn(&self, namespace: &str, flow: Flow, amounts: [usize; 2]) {
        let turn = self.meters.take_turn(&self.roster().view.tenancy, namespace, flow, amounts);
        if let Some(begins) = turn.filter(|begins| *begins > tokio::time::Instant::now() + SHORTEST_PAUSE) {
            tokio::time::sleep_until(begins).await;
        }
    }

    /// Spreads a burst of appends that have been admitted.
    pub(crate) async fn pace_append(&self, topic: &TopicName, records: &Batch) {
        self.await_turn(topic.namespace_text(), Flow::In, [records.byte_len(), records.len()]).await;
    }

    pub(crate) fn admit_read(&self, namespace: &str) -> Result<()> {
        self.admit(namespace, &Resource::OUT, Usage::default())
    }

    /// How long the namespace's readers have to wait, if at all.
    pub(crate) fn read_delay(&self, namespace: &str) -> Option<Duration> {
        let admitted = self.meters.admit(&self.roster().view.tenancy, namespace, &Resource::OUT, Usage::default());
        admitted.err().map(|excess| excess.wait)
    }

    /// Waits until the namespace may be read, and cuts `budget` to a second's quota. Cancel-safe.
    pub(crate) async fn pace_read(&self, namespace: &str, budget: Budget) -> Budget {
        while let Some(delay) = self.read_delay(namespace) {
            tokio::time::sleep(delay.min(LONGEST_PAUSE) + COURTESY).await;
        }
        self.await_turn(namespace, Flow::Out, [0; 2]).await;
        let tenancy = &self.roster().view.tenancy;
        let within = |resource, asked: usize| {
            let quotas = lineage(namespace).into_iter().filter_map(|group| tenancy.own_policies(group).quota(resource));
            quotas.fold(asked as u64, |most, quota| most.min(quota.max(1))) as usize
        };
        Budget {
            records: within(Resource::RecordsOut, budget.records),
            bytes: within(Resource::BytesOut, budget.bytes),
        }
    }

    pub(crate) fn note_read(&self, namespace: &str, records: &Batch) {
        let read = Usage::of(Resource::OUT.into_iter().zip([records.byte_len() as u64, records.len() as u64]));
        let _ = self.admit(namespace, &[], read);
        self.meters.take_turn(&self.roster().view.tenancy, namespace, Flow::Out, [records.byte_len(), records.len()]);
        self.meters.bill(namespace, read);
        self.recent.note(read, None);
    }
}
