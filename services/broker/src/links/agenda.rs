//! Which of a shard's topics a link has to look at. A topic is on it from a write until that has been sent, so an
//! idle one costs nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use esker_types::link::{Link, LinkLag};
use esker_types::tenancy::{Group, Tenancy};
use esker_types::{Result, Timestamp, TopicName};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::courier::Courier;
use super::sends::{Behind, Sender};
use crate::Broker;
use crate::shard::{Shard, is_moving};
use crate::state::backlog_rows::Listed;
use crate::state::row::{Change, Row, successor};
use crate::state::rows::TopicHead;

const TOPICS_AT_ONCE: usize = 256;
const ROWS_PER_STEP: usize = 1024;
/// Writes that come within this are looked at together.
const GATHER: Duration = Duration::from_millis(5);
/// A subscription's position is sent no more often than this.
const POSITIONS_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Entry {
    /// It is waiting for its turn, or having it.
    is_taken: bool,
    has_positions: bool,
    behind: Option<Behind>,
    failure: Option<String>,
}

#[derive(Default)]
struct Topics {
    entries: HashMap<TopicName, Entry>,
    /// Those of the entries that have changed since they were looked at.
    stirred: HashSet<TopicName>,
    /// Those whose subscriptions have moved.
    consumed: HashSet<TopicName>,
}

impl Topics {
    fn stir(&mut self, name: TopicName) -> &mut Entry {
        self.stirred.insert(name.clone());
        self.entries.entry(name).or_default()
    }
}

pub(crate) struct Agenda {
    pub link: String,
    pub(super) courier: Arc<Courier>,
    /// Each says whether it is replicated over this link. A namespace overrules its tenant.
    groups: BTreeMap<String, bool>,
    topics: Mutex<Topics>,
    wakeup: Notify,
    is_listing: AtomicBool,
}

impl Agenda {
    fn covers(&self, name: &TopicName) -> bool {
        !name.is_temporary() && self.groups.get(name.namespace_text()).or(self.groups.get(name.tenant())) == Some(&true)
    }

    pub(super) fn stir(&self, names: impl IntoIterator<Item = TopicName>) {
        for name in names.into_iter().filter(|name| self.covers(name)) {
            self.topics.lock().stir(name);
            self.wakeup.notify_one();
        }
    }

    pub(crate) fn note_written(&self, changes: &[Change]) {
        self.stir(changes.iter().filter_map(|change| TopicHead::name_in(&change.key)));
    }

    pub(crate) fn note_consumed(&self, name: &TopicName) {
        if self.covers(name) {
            self.topics.lock().consumed.insert(name.clone());
        }
    }

    pub(crate) fn lag(&self, now: Timestamp) -> LinkLag {
        let Topics { entries, consumed, .. } = &*self.topics.lock();
        let behind = || entries.values().filter_map(|entry| entry.behind);
        let others = consumed.iter().filter(|name| !entries.contains_key(*name)).count();
        let failure = entries.iter().find_map(|(name, entry)| Some(format!("{name}: {}", entry.failure.as_ref()?)));
        LinkLag {
            topics: ((entries.len() + others) as u64).max(self.is_listing.load(Ordering::Relaxed).into()),
            records: behind().map(|behind| behind.records).sum(),
            age: behind().filter_map(|behind| behind.since).map(|since| now.since(since)).max().unwrap_or_default(),
            outage: self.courier.health.borrow().outage.clone(),
            failure,
        }
    }

    async fn run(self: Arc<Self>, shard: Arc<Shard>, broker: Broker) {
        let sender = Sender { shard: &shard, broker: &broker, agenda: &self };
        let (turns, waiting) = mpsc::unbounded_channel();
        tokio::join!(
            self.list_continually(&shard),
            self.survey_continually(sender, turns),
            self.stir_consumed(),
            self.take_turns(sender, waiting)
        );
    }

    async fn take_turns(&self, sender: Sender<'_>, mut waiting: mpsc::UnboundedReceiver<TopicName>) {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(name) = waiting.recv(), if running.len() < TOPICS_AT_ONCE => running.push(self.take_turn(sender, name)),
                Some(()) = running.next() => {}
                else => return,
            }
        }
    }

    /// Goes through all topics at the start, and again whenever another cluster answers, as after a restore.
    async fn list_continually(&self, shard: &Shard) {
        let mut health = self.courier.health.clone();
        loop {
            let remote = health.borrow_and_update().remote;
            self.is_listing.store(true, Ordering::Relaxed);
            while self.list(shard).await.is_err() {
                sleep(RETRY).await;
            }
            self.is_listing.store(false, Ordering::Relaxed);
            if health.wait_for(|now| now.remote != remote).await.is_err() {
                return;
            }
        }
    }

    async fn list(&self, shard: &Shard) -> Result<()> {
        let groups = self.groups.iter().filter(|(_, is_replicated)| **is_replicated);
        let mut ranges: Vec<_> =
            groups.map(|(name, _)| TopicHead::in_group(&Group::Tenant(name.clone())).bytes).collect();
        ranges.extend((!ranges.is_empty()).then(|| Listed::in_slots(&shard.slots)));
        for mut keys in ranges {
            loop {
                let rows = shard.scan_acknowledged(keys.clone(), ROWS_PER_STEP).await?;
                let Some((last, _)) = rows.last() else { break };
                keys.start = successor(last);
                for (key, value) in &rows {
                    match TopicHead::name_in(key) {
                        Some(name) => self.stir(Some(name).filter(|name| shard.owns(name))),
                        None => self.note_consumed(&Listed::decode(value)?.name),
                    }
                }
                // So that topics with nothing to send leave the agenda as fast as they come.
                while self.topics.lock().stirred.len() > ROWS_PER_STEP {
                    sleep(GATHER).await;
                }
            }
        }
        Ok(())
    }

    async fn stir_consumed(&self) {
        loop {
            sleep(POSITIONS_EVERY).await;
            let mut topics = self.topics.lock();
            for name in std::mem::take(&mut topics.consumed) {
                topics.stir(name).has_positions = true;
                self.wakeup.notify_one();
            }
        }
    }

    /// Needs nothing of the other cluster, so that the lag is known during an outage.
    async fn survey_continually(&self, sender: Sender<'_>, turns: mpsc::UnboundedSender<TopicName>) {
        loop {
            self.wakeup.notified().await;
            let stirred = std::mem::take(&mut self.topics.lock().stirred);
            let mut running = FuturesUnordered::new();
            for name in stirred {
                running.push(self.survey(sender, name, &turns));
                if running.len() == TOPICS_AT_ONCE / 4 {
                    running.next().await;
                }
            }
            while running.next().await.is_some() {}
            sleep(GATHER).await;
        }
    }

    async fn survey(&self, sender: Sender<'_>, name: TopicName, turns: &mpsc::UnboundedSender<TopicName>) {
        let earlier = self.topics.lock().entries.get(&name).and_then(|entry| entry.behind);
        // If it cannot be told, the turn meets the error and reports it.
        let behind = sender.behind(&name, earlier).await.unwrap_or(Some(earlier.unwrap_or_default()));
        let Topics { entries, stirred, .. } = &mut *self.topics.lock();
        let Some(entry) = entries.get_mut(&name) else { return };
        entry.behind = behind;
        if behind.is_some() || entry.has_positions {
            if !std::mem::replace(&mut entry.is_taken, true) {
                let _ = turns.send(name);
            }
        } else if !entry.is_taken && !stirred.contains(&name) {
            entries.remove(&name);
        }
    }

    async fn take_turn(&self, sender: Sender<'_>, name: TopicName) {
        let remote = self.courier.ready().await;
        let take = |entry: &mut Entry| (std::mem::take(&mut entry.has_positions), entry.failure.is_some());
        let (has_positions, has_failed) = self.topics.lock().entries.get_mut(&name).map(take).unwrap_or_default();
        let turn = async {
            sender.send_topic(&name, remote, has_failed).await?;
            if has_positions { sender.send_positions(&name, remote).await } else { Ok(false) }
        };
        let outcome = turn.await;
        let failure =
            outcome.as_ref().err().filter(|error| !is_moving(error) && self.courier.health.borrow().outage.is_none());
        if let Some(error) = failure.filter(|_| !has_failed) {
            tracing::warn!(link = self.link, topic = %name, %error, "replicating a topic failed and will be repeated");
        }
        self.topics.lock().entries.entry(name.clone()).or_default().failure = failure.map(ToString::to_string);
        if outcome.is_err() {
            sleep(RETRY).await;
        }
        let mut topics = self.topics.lock();
        let entry = topics.stir(name);
        entry.is_taken = false;
        entry.has_positions |= outcome.unwrap_or(has_positions);
        self.wakeup.notify_one();
    }
}

fn groups_of(tenancy: &Tenancy, link: &String) -> BTreeMap<String, bool> {
    let groups = tenancy.groups().filter_map(|(group, policies)| Some((group, policies.replicate_to.as_ref()?)));
    groups.map(|(group, links)| (group.as_str().to_owned(), links.contains(link))).collect()
}

/// Keeps one task for each link, which starts anew when the link or its namespaces change.
pub(crate) async fn replicate_continually(shard: Arc<Shard>, broker: Broker) {
    let (context, mut running) = (&shard.context, Vec::<(Arc<Agenda>, AbortOnDropHandle<()>)>::new());
    let mut roster = context.roster.clone();
    loop {
        let tenancy = roster.borrow_and_update().view.tenancy.clone();
        let is_as = |agenda: &Agenda, link: &Link| {
            agenda.courier.link == *link && agenda.groups == groups_of(&tenancy, &agenda.link)
        };
        running.retain(|(agenda, _)| tenancy.links.get(&agenda.link).is_some_and(|link| is_as(agenda, link)));
        shard.memory.lock().agendas = running.iter().map(|(agenda, _)| agenda.clone()).collect();
        for (name, link) in &tenancy.links {
            if running.iter().all(|(agenda, _)| agenda.link != *name) {
                let agenda = Arc::new(Agenda {
                    link: name.clone(),
                    courier: context.couriers.get(&context.settings.cluster, name, link),
                    groups: groups_of(&tenancy, name),
                    topics: Mutex::default(),
                    wakeup: Notify::new(),
                    is_listing: AtomicBool::new(true),
                });
                // First, so that no write falls between the listing and the watching.
                shard.memory.lock().agendas.push(agenda.clone());
                let task = tokio::spawn(agenda.clone().run(shard.clone(), broker.clone()));
                running.push((agenda, AbortOnDropHandle::new(task)));
            }
        }
        shard.links_serial.send_replace(Some(tenancy.serial));
        if roster.wait_for(|now| now.view.tenancy.serial != tenancy.serial).await.is_err() {
            return;
        }
    }
}
