//! A copy of the cluster's keys that follows one member's stream of changes.

use std::collections::BTreeMap;
use std::time::Duration;

use esker_types::Result;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use reqwest::Response;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::EtcdStore;
use super::gateway::{Call, Failure, MAX_REPLY_BYTES, TRY_TIMEOUT, oversized, parse, within};
use super::wire::{Changes, EventKind, Range, Streamed};
use crate::Entry;

/// A hung member and an idle one are both silent, so a silence this long is checked with a read.
const CHECK_AFTER: Duration = Duration::from_secs(1);

pub(super) fn watch(store: EtcdStore) -> BoxStream<'static, Result<Vec<Entry>>> {
    let next = |(store, follower): (EtcdStore, Option<Follower>)| async move {
        let follower = match follower {
            None => Follower::start(&store).await?,
            Some(mut follower) => {
                let advanced = follower.advance(&store).await;
                advanced.map_err(|failure| store.gateway.blame(follower.member, &failure))?;
                follower
            }
        };
        Ok(Some((follower.entries.values().cloned().collect(), (store, Some(follower)))))
    };
    stream::try_unfold((store, None), next).boxed()
}

struct Follower {
    member: usize,
    changes: Response,
    /// The start of a line whose end has not come.
    unfinished: Vec<u8>,
    entries: BTreeMap<String, Entry>,
    revision: u64,
}

impl Follower {
    async fn start(store: &EtcdStore) -> Result<Self> {
        let (snapshot, member) = store.gateway.call::<Range>(&Call::repeatable("kv/range", store.span(""))).await?;
        let revision = snapshot.header.revision;
        let mut request = store.span("");
        request["start_revision"] = revision.saturating_add(1).to_string().into();
        let request = json!({ "create_request": request });
        let changes = within(TRY_TIMEOUT, store.gateway.send(member, "watch", &request)).await;
        let changes = changes.map_err(|failure| store.gateway.blame(member, &failure))?;
        let entries = snapshot.kvs.into_iter().map(|found| store.entry(found));
        let entries = entries.map(|entry| (entry.key.clone(), entry)).collect();
        Ok(Self { member, changes, unfinished: Vec::new(), entries, revision })
    }

    /// Returns once at least one more revision has been applied.
    async fn advance(&mut self, store: &EtcdStore) -> Result<(), Failure> {
        let (before, mut behind) = (self.revision, false);
        while self.revision == before {
            match timeout_at(Instant::now() + CHECK_AFTER, self.changes.chunk()).await {
                Ok(chunk) => {
                    let chunk = chunk?.ok_or_else(|| Failure::Unknown("the watch was closed".into()))?;
                    self.receive(store, &chunk)?;
                }
                Err(_) if behind => return Err(Failure::Unknown("the watch has stopped reporting changes".into())),
                Err(_) => behind = self.is_behind(store).await?,
            }
        }
        Ok(())
    }

    /// A put shows as a newer key, and a delete as another count.
    async fn is_behind(&self, store: &EtcdStore) -> Result<bool, Failure> {
        let mut request = store.span("");
        request["keys_only"] = true.into();
        request["min_mod_revision"] = self.revision.saturating_add(1).to_string().into();
        let now: Range = store.gateway.call_member(self.member, &Call::repeatable("kv/range", request)).await?;
        Ok(!now.kvs.is_empty() || now.count != self.entries.len())
    }

    /// Applies whole lines only. etcd never splits a revision over two unless it is asked to.
    fn receive(&mut self, store: &EtcdStore, chunk: &[u8]) -> Result<(), Failure> {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.unfinished.len() + piece.len() > MAX_REPLY_BYTES {
                return Err(oversized());
            }
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line: Streamed<Changes> = parse(&std::mem::take(&mut self.unfinished))?;
                if let Some(refusal) = line.error {
                    return Err(refusal.into());
                }
                self.apply(store, line.result.ok_or_else(|| Failure::Unknown("unreadable watch reply".into()))?)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, store: &EtcdStore, changes: Changes) -> Result<(), Failure> {
        if changes.compact_revision != 0 {
            return Err(Failure::Refused("changes were compacted away before the watch saw them".into()));
        }
        if changes.canceled {
            return Err(Failure::Unknown(format!("the watch was cancelled: {}", changes.cancel_reason)));
        }
        for event in changes.events {
            let entry = store.entry(event.kv);
            if entry.revision.0 < self.revision {
                return Err(Failure::Unknown("the watch went back in time".into()));
            }
            self.revision = entry.revision.0;
            match event.kind {
                EventKind::Put => self.entries.insert(entry.key.clone(), entry),
                EventKind::Delete => self.entries.remove(&entry.key),
            };
        }
        Ok(())
    }
}
