//! How a job fares, and what a function has in its state.

use std::collections::BTreeMap;

use bytes::Bytes;
use esker_broker::Broker;
use esker_types::function::{COUNTER, State, Tally, VALUE};
use esker_types::job::{JobKind, JobName};
use esker_types::{Error, Namespace, NodeId, Result, limits, unless_missing};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::inputs;
use crate::ledger::TALLY;
use crate::{Entry, Jobs};

const REPORTS_AT_ONCE: usize = 8;

/// A job is in the last of these that any of its instances is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Running,
    Starting,
    Failing,
    Paused,
    Deleting,
}

pub struct InstanceReport {
    pub condition: Condition,
    pub worker: Option<NodeId>,
    pub error: Option<String>,
    pub backlog: u64,
    pub tally: Tally,
}

pub struct Report {
    pub entry: Entry,
    pub instances: Vec<InstanceReport>,
}

/// A counter is the sum over all instances. A value is that of the first which has one.
#[derive(Default)]
pub struct StateEntry {
    pub value: Option<Bytes>,
    pub counter: Option<i64>,
}

pub(crate) fn note_row(entries: &mut BTreeMap<Bytes, StateEntry>, key: &[u8], value: Bytes) {
    let Some((kind @ (&VALUE | &COUNTER), key)) = key.split_first() else { return };
    let entry = entries.entry(Bytes::copy_from_slice(key)).or_default();
    match value[..].try_into().map(i64::from_le_bytes) {
        Ok(number) if *kind == COUNTER => entry.counter = Some(entry.counter.unwrap_or(0).saturating_add(number)),
        _ => _ = entry.value.get_or_insert(value),
    }
}

impl Jobs {
    async fn instance_report(&self, entry: &Entry, number: u32, worker: Option<NodeId>) -> Result<InstanceReport> {
        let mut note = self.status_note(entry, number)?;
        let status = note.read().await?.filter(|it| it.revision == entry.revision && Some(it.worker) == worker);
        let (condition, error) = match status.map(|status| status.error.clone()) {
            _ if entry.is_deleting => (Condition::Deleting, None),
            _ if entry.is_paused => (Condition::Paused, None),
            _ if worker.is_none() => (Condition::Failing, Some("every broker has --worker=false".to_owned())),
            None => (Condition::Starting, None),
            Some(None) => (Condition::Running, None),
            Some(error) => (Condition::Failing, error),
        };
        // Before the tally, so that a backlog of 0 comes with the whole of that.
        let mut backlog = 0;
        for (lane, _) in inputs::lanes_of(&self.root, &entry.job.inputs).await? {
            let place = unless_missing(inputs::subscription(&self.root, entry, number, &lane)?.place().await)?;
            backlog += place.map_or(0, |(place, _)| place.stats.backlog);
        }
        let tally = self.state_store(entry, number)?.get(&State::meta_key(TALLY)).await?;
        let tally = tally.map(|json| serde_json::from_slice(&json)).transpose();
        let tally = tally.map_err(|error| Error::damaged(error.to_string()))?.unwrap_or_default();
        Ok(InstanceReport { condition, worker: worker.filter(|_| entry.is_wanted()), error, backlog, tally })
    }

    async fn report(&self, entry: Entry) -> Result<Report> {
        let workers = self.placement(&entry);
        let report = |number| self.instance_report(&entry, number, workers.get(number as usize).copied());
        Ok(Report { instances: try_join_all((0..entry.job.parallelism).map(report)).await?, entry })
    }

    pub async fn describe(&self, caller: &Broker, name: &JobName) -> Result<Report> {
        caller.check_may_see_jobs(&name.namespace)?;
        self.report(self.entry(name).await?).await
    }

    pub async fn list(&self, caller: &Broker, kind: JobKind, namespace: &Namespace) -> Result<Vec<Report>> {
        caller.check_may_see_jobs(namespace)?;
        let mut entries = self.entries(&format!("{namespace}/")).await?;
        entries.retain(|entry| entry.name.kind == kind);
        stream::iter(entries).map(|entry| self.report(entry)).buffered(REPORTS_AT_ONCE).try_collect().await
    }

    /// The first keys that begin with `prefix`.
    pub async fn state(
        &self,
        caller: &Broker,
        name: &JobName,
        (prefix, after): (&[u8], Option<&[u8]>),
        limit: usize,
    ) -> Result<BTreeMap<Bytes, StateEntry>> {
        caller.check_may_see_jobs(&name.namespace)?;
        let (entry, limit, mut entries) = (self.entry(name).await?, limit.min(limits::LIST_PAGE + 1), BTreeMap::new());
        for (number, kind) in (0..entry.job.parallelism).flat_map(|number| [(number, VALUE), (number, COUNTER)]) {
            let row_key = |key: &[u8]| [&[kind], key].concat();
            let store = self.state_store(&entry, number)?;
            let rows = store.scan(&row_key(prefix), after.map(row_key).as_deref(), limit).await?;
            rows.into_iter().for_each(|(key, value)| note_row(&mut entries, &key, value));
            entries = entries.into_iter().take(limit).collect();
        }
        Ok(entries)
    }
}
