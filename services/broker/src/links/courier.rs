//! Carries a link's errands for all shards of a node, many in one request and many requests at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use esker_types::link::Link;
use esker_types::{ClusterId, Error, Result, TopicName, limits};
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::line::Line;
use super::wire::{Body, Done, Errand, ITEMS, Item, MANIFEST_BYTES, Manifest, Shipment, by_size, malformed};

/// Records that are read and not yet answered. With a round trip of 100 ms, it lets 640 MiB through in a second.
const WINDOW_BYTES: usize = 64 * limits::MIB;
/// A full request has at least half of this, so the window fills before the requests run out.
const REQUEST_BYTES: usize = 2 * limits::MIB;
const REQUESTS_AT_ONCE: usize = 64;
/// An idle link asks this often who answers, and so learns of an outage, its end, and a restore.
const GREET_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Health {
    /// The last cluster that answered.
    pub remote: Option<ClusterId>,
    pub outage: Option<String>,
}

struct Parcel {
    item: Item,
    body: Body,
    weight: usize,
    answer: Answer,
}

struct Answer {
    sender: oneshot::Sender<Result<Done>>,
    _room: Option<OwnedSemaphorePermit>,
}

pub(super) struct Courier {
    pub link: Link,
    /// This cluster's name.
    own: String,
    pub health: watch::Receiver<Health>,
    /// Compressed.
    pub sent_bytes: Counter,
    /// The most that a stretch should hold.
    pub stretch_bytes: usize,
    window: Arc<Semaphore>,
    /// For the topics that are read ahead, each of which buffers several MiB.
    pub long_reads: Semaphore,
    parcels: mpsc::UnboundedSender<Parcel>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(crate) struct Couriers(Mutex<HashMap<String, Weak<Courier>>>);

impl Couriers {
    pub(super) fn get(&self, own: &str, name: &str, link: &Link) -> Arc<Courier> {
        let mut all = self.0.lock();
        all.retain(|_, courier| courier.strong_count() > 0);
        all.get(name).and_then(Weak::upgrade).filter(|courier| courier.link == *link).unwrap_or_else(|| {
            let courier = Arc::new(Courier::start(own, name, link));
            all.insert(name.to_owned(), Arc::downgrade(&courier));
            courier
        })
    }
}

impl Courier {
    fn start(own: &str, name: &str, link: &Link) -> Self {
        let ((parcels, queue), (health, watched)) = (mpsc::unbounded_channel(), watch::channel(Health::default()));
        // Under a rate, no more is read than will soon be sent.
        let most = link.rate.map_or(usize::MAX, |rate| rate.try_into().unwrap_or(usize::MAX)).max(4);
        let (sent_bytes, stretch_bytes) = (Counter::default(), REQUEST_BYTES.min(most / 4));
        let road = Road {
            names: (own.to_owned(), name.to_owned()),
            line: Line::of(link),
            rate: link.rate,
            is_paused: link.is_paused,
            sent_bytes: sent_bytes.clone(),
            health,
        };
        Self {
            link: link.clone(),
            own: own.to_owned(),
            health: watched,
            sent_bytes,
            stretch_bytes,
            window: Arc::new(Semaphore::new(WINDOW_BYTES.min(most.saturating_mul(2)))),
            long_reads: Semaphore::new(4),
            parcels,
            _task: AbortOnDropHandle::new(tokio::spawn(road.run(queue))),
        }
    }

    /// Until it is worth reading records for it. Gives the other cluster.
    pub(super) async fn ready(&self) -> ClusterId {
        let mut health = self.health.clone();
        let is_up = |now: &Health| now.outage.is_none() && now.remote.is_some() && !self.link.is_paused;
        match health.wait_for(is_up).await.ok().and_then(|now| now.remote) {
            Some(remote) => remote,
            None => std::future::pending().await,
        }
    }

    /// A page cannot be divided, so it would not keep to a low rate.
    pub(super) fn takes_pages(&self) -> bool {
        self.stretch_bytes == REQUEST_BYTES
    }

    /// Room for one stretch, to be taken before it is read.
    pub(super) async fn room(&self) -> Option<OwnedSemaphorePermit> {
        self.window.clone().acquire_many_owned(self.stretch_bytes as u32).await.ok()
    }

    /// It is on its way whether or not the answer is awaited.
    pub(super) fn send(
        &self,
        topic: &TopicName,
        errand: Errand,
        body: Body,
        room: Option<OwnedSemaphorePermit>,
    ) -> impl Future<Output = Result<Done>> + use<> {
        let (sender, answered) = oneshot::channel();
        let item = Item { topic: topic.clone(), errand, body_bytes: body.byte_len() as u32 };
        let weight = item.weight(&self.own);
        let room = room.and_then(|mut room| room.split(weight.min(room.num_permits())));
        let _ = self.parcels.send(Parcel { item, body, weight, answer: Answer { sender, _room: room } });
        answered.map(|answer| answer.unwrap_or_else(|_| Err(Error::unavailable("the link has been changed"))))
    }

    pub(super) async fn ask(&self, topic: &TopicName, errand: Errand) -> Result<Done> {
        self.send(topic, errand, Body::default(), None).await
    }
}

/// One request, and those who wait for its answer.
struct Load {
    packed: Result<Shipment>,
    /// The memory that it takes where it arrives.
    weight: usize,
    answers: Vec<Answer>,
}

struct Road {
    /// This cluster's and the other's.
    names: (String, String),
    line: Result<Line>,
    rate: Option<u64>,
    is_paused: bool,
    sent_bytes: Counter,
    health: watch::Sender<Health>,
}

impl Road {
    async fn run(self, queue: mpsc::UnboundedReceiver<Parcel>) {
        if self.is_paused {
            return;
        }
        let gathered = stream::unfold((queue, Duration::ZERO), |(mut queue, patience)| async move {
            let parcels = gather(&mut queue, patience).await;
            Some((parcels, (queue, GREET_EVERY)))
        });
        let free_at = Mutex::new(Instant::now());
        gathered
            .map(|parcels| self.pack(parcels))
            .buffered(2)
            .then(|load| {
                let bytes = load.packed.as_ref().map_or(0, Shipment::byte_len);
                let takes =
                    self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(bytes as f64 / rate as f64));
                let mut free_at = free_at.lock();
                let begins = Instant::now().max(*free_at);
                *free_at = begins + takes;
                async move {
                    if !takes.is_zero() {
                        sleep_until(begins).await;
                    }
                    load
                }
            })
            .for_each_concurrent(REQUESTS_AT_ONCE, |load| self.deliver(load))
            .await;
    }

    async fn pack(&self, parcels: Vec<Parcel>) -> Load {
        let weight = parcels.iter().map(|parcel| parcel.weight).sum::<usize>();
        let (items, (bodies, answers)): (_, (Vec<_>, _)) =
            parcels.into_iter().map(|Parcel { item, body, answer, .. }| (item, (body, answer))).unzip();
        let manifest = Manifest { from: self.names.0.clone(), to: self.names.1.clone(), items };
        let weight = weight + postcard::experimental::serialized_size(&manifest).unwrap_or(0);
        let to_compress = bodies.iter().map(|body| body.plain.len()).sum();
        Load { packed: by_size(to_compress, move || Shipment::pack(&manifest, &bodies)).await, weight, answers }
    }

    async fn deliver(&self, Load { packed, weight, answers }: Load) {
        let receipt = async {
            let packed = packed?;
            let bytes = packed.byte_len() as u64;
            let receipt = self.line.as_ref().map_err(Error::clone)?.post(packed, weight).await?;
            self.sent_bytes.inc_by(bytes);
            Ok::<_, Error>(receipt)
        };
        let receipt = receipt.await;
        let outage = receipt.as_ref().err().map(Error::to_string);
        self.health.send_if_modified(|health| {
            match (&health.outage, &outage) {
                (None, Some(error)) => tracing::warn!(link = self.names.1, error, "a link is down, and will catch up"),
                (Some(_), None) => tracing::info!(link = self.names.1, "a link is up again"),
                _ => {}
            }
            let now = Health { remote: receipt.as_ref().map_or(health.remote, |it| Some(it.cluster)), outage };
            std::mem::replace(health, now.clone()) != now
        });
        let mut outcomes = receipt.map(|receipt| receipt.outcomes.into_iter());
        for Answer { sender, .. } in answers {
            let outcome = outcomes.as_mut().map_err(|error| error.clone());
            let _ = sender
                .send(outcome.and_then(|all| all.next().unwrap_or_else(|| Err(malformed("an answer is missing")))));
        }
    }
}

/// What has come, up to one request's worth. Without any within `patience`, the request is a greeting.
async fn gather(queue: &mut mpsc::UnboundedReceiver<Parcel>, patience: Duration) -> Vec<Parcel> {
    let (mut parcels, mut weight, mut item_bytes) = (Vec::new(), 0, 0);
    let mut next = timeout(patience, queue.recv()).await.ok().flatten();
    while let Some(parcel) = next {
        weight += parcel.weight;
        item_bytes += postcard::experimental::serialized_size(&parcel.item).unwrap_or(0);
        parcels.push(parcel);
        let has_room = weight < REQUEST_BYTES / 2 && item_bytes < MANIFEST_BYTES / 4 && parcels.len() < ITEMS;
        next = has_room.then(|| queue.try_recv().ok()).flatten();
    }
    parcels
}
