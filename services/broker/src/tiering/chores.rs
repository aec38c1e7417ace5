//! Work on one topic's files that someone wants before its next review. The maintenance task does it, a step at a time.

use esker_types::{Error, Result, TopicName};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::erasure::erase_some;
use super::key_index::{Effort, index_some};
use super::merge::{Merges, Scope};
use crate::shard::{Shard, moving};
use crate::state::rows::{TopicHead, TopicRef};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Moves its runs in shared files to files of its own, and purges its expired records.
    Promote,
    Erase,
    Index(Effort),
}

pub(super) struct Request {
    name: TopicName,
    topic: TopicRef,
    chore: Chore,
    waiting: Vec<oneshot::Sender<Result<()>>>,
}

impl Shard {
    /// The chore is done whether or not anyone waits for it, unless the shard closes.
    pub(super) fn request(&self, name: &TopicName, topic: TopicRef, chore: Chore) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        let mut requests = self.tiering.chores.lock();
        match requests.iter_mut().find(|request| request.topic == topic && request.chore == chore) {
            Some(same) => same.waiting.push(done),
            None => requests.push(Request { name: name.clone(), topic, chore, waiting: vec![done] }),
        }
        self.tiering.maintenance_wakeup.notify_one();
        outcome
    }

    /// `unfinished` says what is still so if it takes too long.
    pub(super) async fn wait_for(
        &self,
        name: &TopicName,
        topic: TopicRef,
        chore: Chore,
        unfinished: &str,
    ) -> Result<()> {
        let outcome = timeout(6 * self.context.settings.patience, self.request(name, topic, chore));
        self.unless_stopped(outcome).await?.map_err(|_| Error::unavailable(unfinished))?.map_err(|_| moving())?
    }

    /// `None` if the topic has been deleted.
    pub(super) async fn living_head(&self, name: &TopicName, topic: TopicRef) -> Result<Option<TopicHead>> {
        Ok(self.inspect(|memory| memory.get(&TopicHead::key(name))).await?.filter(|head| head.topic == topic))
    }
}

/// Takes one step of each, so that a long one holds up no other.
pub(super) async fn do_chores(shard: &Shard) {
    let requests = std::mem::take(&mut *shard.tiering.chores.lock());
    for mut request in requests {
        match step(shard, &request).await {
            Ok(true) => {
                request.waiting.retain(|waiter| !waiter.is_closed());
                let mut requests = shard.tiering.chores.lock();
                match requests.iter_mut().find(|it| it.topic == request.topic && it.chore == request.chore) {
                    Some(same) => same.waiting.append(&mut request.waiting),
                    None => requests.push(request),
                }
                shard.tiering.maintenance_wakeup.notify_one();
            }
            outcome => request.waiting.into_iter().for_each(|waiter| _ = waiter.send(outcome.clone().map(drop))),
        }
    }
}

/// Says whether there may be more to do.
async fn step(shard: &Shard, Request { name, topic, chore, .. }: &Request) -> Result<bool> {
    let Some(head) = shard.living_head(name, *topic).await? else { return Ok(false) };
    match *chore {
        Chore::Promote => {
            let mut merges = Merges::default();
            merges.consider(shard, name, &head, Scope::SharedRuns).await?;
            merges.carry_out_all(shard).await.map(|()| false)
        }
        Chore::Erase => erase_some(shard, name, &head).await,
        Chore::Index(effort) => index_some(shard, *topic, effort).await,
    }
}
