//! Copies a topic of Pulsar from its beginning. It reads without a subscription, since its position commits with its
//! records here.

mod connection;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use esker_jobs::{Fetched, Setup, Source};
use esker_pulsar::wire::{Delivery, Flow, MessageId, Subscribe, Success};
use esker_types::function::State;
use esker_types::{Batch, BatchBuilder, Record, Result, Timestamp, limits};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::connection::{Connection, Service, address};
use crate::net::{self, Dialer};
use crate::{FETCH_RECORDS, Reach, settings};

const POSITIONS: &str = "pulsar";
const PERMITS: u32 = 2000;
/// Each may have megabytes.
const ENTRIES_AHEAD: usize = 16;
const GATHER: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(30);

/// A ledger and an entry.
type Id = (i64, i64);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    topic: String,
    ca_certificate: Option<String>,
}

struct Entry {
    partition: String,
    id: Id,
    published: Option<Timestamp>,
    records: Result<Batch>,
}

pub(crate) struct PulsarSource {
    service: Service,
    topic: String,
    readers: JoinSet<()>,
    looked: Option<Instant>,
    sender: mpsc::Sender<Result<Entry>>,
    entries: mpsc::Receiver<Result<Entry>>,
    next: Option<Entry>,
}

/// Brokers differ in whether they begin with `last` or after it. With an index in its batch, all begin with it.
async fn subscribe(service: &Service, partition: &str, last: Option<Id>) -> Result<Connection> {
    let ((ledger, entry), mut connection) = (last.unwrap_or((-1, -1)), service.broker_of(partition).await?);
    let subscribe = Subscribe {
        topic: partition.to_owned(),
        subscription: format!("esker-{}", esker_types::ObjectId::random()),
        request: 2,
        is_durable: Some(false),
        start: Some(MessageId { ledger, entry, batch_index: last.map(|_| 0), ..<_>::default() }),
        may_create_topic: Some(false),
        ..<_>::default()
    };
    connection.ask::<Success>(&subscribe).await.map(|_| connection)
}

async fn follow(
    service: Service,
    partition: String,
    last: Option<Id>,
    sender: &mpsc::Sender<Result<Entry>>,
) -> Result<()> {
    let (mut connection, mut used) = (subscribe(&service, &partition, last).await?, PERMITS);
    loop {
        if used >= PERMITS / 2 {
            connection.send(&Flow { consumer: 0, permits: std::mem::take(&mut used) }).await?;
        }
        let (Delivery { id, .. }, frame) = connection.expect().await?;
        let (id, payload) = ((id.ledger, id.entry), frame.payload()?);
        used = used.saturating_add(payload.metadata.batch_size.unwrap_or(1).max(1) as u32);
        if Some(id) > last {
            let published = Timestamp::from_micros((payload.metadata.publish_time as i64).saturating_mul(1000)).ok();
            let entry =
                Entry { partition: partition.clone(), id, published, records: esker_pulsar::records_of(payload).await };
            if sender.send(Ok(entry)).await.is_err() {
                return Ok(());
            }
        }
    }
}

impl PulsarSource {
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let (Settings { topic, ca_certificate }, url) = (settings::read(setup, &["token"])?, setup.work.url.clone());
        let tls = address(&url)?.2.then(|| net::tls(ca_certificate.as_deref())).transpose()?;
        let (dialer, token) =
            (Dialer { reach: reach.clone(), tls: tls.map(Into::into) }, settings::secret(setup, "token"));
        let service = Service { dialer, url, token: token.map(str::to_owned) };
        let topic = match topic {
            _ if topic.contains("://") => topic,
            _ if topic.contains('/') => format!("persistent://{topic}"),
            _ => format!("persistent://public/default/{topic}"),
        };
        subscribe(&service, &service.partitions_of(&topic).await?[0], None).await?;
        let (sender, entries) = mpsc::channel(ENTRIES_AHEAD);
        Ok(Self { service, topic, readers: JoinSet::new(), looked: None, sender, entries, next: None })
    }

    async fn follow_new_partitions(&mut self, positions: &BTreeMap<String, Id>) -> Result<()> {
        self.looked = Some(Instant::now());
        for partition in self.service.partitions_of(&self.topic).await?.into_iter().skip(self.readers.len()) {
            let (service, sender, last) =
                (self.service.clone(), self.sender.clone(), positions.get(&partition).copied());
            self.readers.spawn(async move {
                if let Err(error) = follow(service, partition, last, &sender).await {
                    let _ = sender.send(Err(error)).await;
                }
            });
        }
        Ok(())
    }
}

#[async_trait]
impl Source for PulsarSource {
    async fn read(&mut self, state: &mut State) -> Result<Fetched> {
        let mut positions: BTreeMap<String, Id> = state.meta(POSITIONS)?.unwrap_or_default();
        if self.looked.is_none_or(|looked| looked.elapsed() > LOOK_FOR_PARTITIONS) {
            self.follow_new_partitions(&positions).await?;
        }
        let (mut records, mut rejected, mut until) =
            (BatchBuilder::default(), Vec::new(), Instant::now() + LONGEST_WAIT);
        while records.byte_len() < limits::STEP_BYTES && Instant::now() < until {
            if self.next.is_none() {
                self.next = timeout(until - Instant::now(), self.entries.recv()).await.ok().flatten().transpose()?;
            }
            let fits = |next: &mut Entry| {
                records.is_empty() || records.len() + next.records.as_ref().map_or(0, Batch::len) <= FETCH_RECORDS
            };
            let Some(Entry { partition, id, published, records: batch }) = self.next.take_if(fits) else { break };
            match batch {
                Ok(batch) => batch.iter().for_each(|stored| {
                    records.push_copy(&Record { event_time: stored.record.event_time.or(published), ..stored.record });
                }),
                Err(fault) => rejected.push((format!("{partition} {}:{}", id.0, id.1), fault.message)),
            }
            positions.insert(partition, id);
            until = until.min(Instant::now() + GATHER);
        }
        state.set_meta(POSITIONS, &positions)?;
        Ok(Fetched { records: records.finish(), rejected })
    }
}
