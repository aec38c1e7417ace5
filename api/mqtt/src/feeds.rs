//! Where a client's messages come from: a cursor for each topic, and a consumer for each shared subscription.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use esker_broker::{Broker, Budget, Session, Subscription};
use esker_types::subscription::{Delivered, Receive};
use esker_types::{Batch, ErrorCode, Position, Result, TopicName, limits};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

const BUDGET: Budget = Budget { records: 256, bytes: 64 * limits::KIB };
const RETRY: Duration = Duration::from_secs(1);

pub(crate) enum Fed {
    /// With the partition that the records are in, and the position after them.
    Read {
        topic: TopicName,
        partition: Option<u32>,
        batch: Batch,
        next: Position,
    },
    Shared {
        filter: Arc<str>,
        subscription: Arc<Subscription>,
        delivered: Delivered,
    },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum FeedKey {
    Topic(TopicName),
    /// By its filter.
    Shared(Arc<str>),
}

/// Each feed has a number, so that what a stopped one has left behind is not taken for its successor's.
type Parcel = (FeedKey, u64, Result<Fed>);

pub(crate) struct Feeds {
    pub has_all_topics: bool,
    running: HashMap<FeedKey, (u64, AbortOnDropHandle<()>)>,
    started: u64,
    sender: mpsc::Sender<Parcel>,
    receiver: mpsc::Receiver<Parcel>,
}

impl Default for Feeds {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { has_all_topics: false, running: HashMap::new(), started: 0, sender, receiver }
    }
}

struct Outlet(FeedKey, u64, mpsc::Sender<Parcel>);

impl Outlet {
    async fn send(&self, fed: Result<Fed>) {
        let _ = self.2.send((self.0.clone(), self.1, fed)).await;
    }
}

impl Feeds {
    fn start<F: Future<Output = ()> + Send + 'static>(&mut self, key: FeedKey, feed: impl FnOnce(Outlet) -> F) {
        self.started += 1;
        let task = tokio::spawn(feed(Outlet(key.clone(), self.started, self.sender.clone())));
        self.running.insert(key, (self.started, AbortOnDropHandle::new(task)));
    }

    pub fn follow(&mut self, broker: &Broker, topic: &TopicName, from: Position) {
        self.start(FeedKey::Topic(topic.clone()), |outlet| follow(broker.clone(), topic.clone(), from, outlet));
    }

    pub fn share(&mut self, filter: &str, session: Session) {
        self.start(FeedKey::Shared(filter.into()), |outlet| share(filter.into(), session, outlet));
    }

    pub fn has(&self, key: &FeedKey) -> bool {
        self.running.contains_key(key)
    }

    pub fn stop(&mut self, key: &FeedKey) {
        self.running.remove(key);
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Fed> {
        loop {
            if let Some((key, number, fed)) = self.receiver.recv().await
                && self.running.get(&key).is_some_and(|(running, _)| *running == number)
            {
                return fed;
            }
        }
    }
}

async fn read_on(
    broker: &Broker,
    topic: &TopicName,
    position: &mut Position,
    outlet: &Outlet,
) -> Result<std::convert::Infallible> {
    let mut cursor = broker.cursor(topic, position.clone(), None).await?;
    *position = cursor.position().0;
    loop {
        let Some(batch) = cursor.next(BUDGET).await? else {
            cursor.wait().await?;
            continue;
        };
        *position = cursor.position().0;
        outlet
            .send(Ok(Fed::Read { topic: topic.clone(), partition: cursor.partition(), batch, next: position.clone() }))
            .await;
    }
}

async fn follow(broker: Broker, topic: TopicName, mut position: Position, outlet: Outlet) {
    loop {
        let Err(error) = read_on(&broker, &topic, &mut position, &outlet).await;
        match error.code {
            // A restore has kept the session's place, and not the records before it.
            ErrorCode::OffsetOutOfRange if error.details.contains_key("restored_end") => position = Position::Latest,
            // Its records have expired, or it has been deleted and may be created anew.
            ErrorCode::OffsetOutOfRange | ErrorCode::NotFound | ErrorCode::InvalidRequest => {
                if std::mem::replace(&mut position, Position::Earliest) == Position::Earliest {
                    sleep(RETRY).await;
                }
            }
            // A filter that begins with a wildcard gets only the topics that its client may read.
            ErrorCode::Forbidden => return,
            code if code.retryable() => sleep(RETRY).await,
            _ => return outlet.send(Err(error)).await,
        }
    }
}

async fn share(filter: Arc<str>, mut session: Session, outlet: Outlet) {
    let request = Receive { max: 16, max_bytes: BUDGET.bytes, wait: Duration::from_secs(20), linger: Duration::ZERO };
    loop {
        match session.receive(request).await {
            Ok(all) => {
                for delivered in all {
                    let subscription = Arc::new(session.subscription().clone());
                    outlet.send(Ok(Fed::Shared { filter: filter.clone(), subscription, delivered })).await;
                }
            }
            Err(error) if error.code.retryable() => sleep(RETRY).await,
            Err(error) => return outlet.send(Err(error)).await,
        }
    }
}
