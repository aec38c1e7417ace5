//! Keeps this node's lease, and its view of the cluster, up to date.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use esker_bookie::LocalBookie;
use esker_metadata::{ClusterView, Lease, Metadata, NodeRecord};
use esker_types::{Error, ErrorCode, Result};
use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// How long a hung or cut-off node keeps its shards. One whose process has ended loses them at once.
const LEASE: Duration = Duration::from_secs(3);
const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Membership {
    pub view: Arc<ClusterView>,
    /// Until then no other broker can have claimed a shard that `view` gives to this one.
    pub trusted_until: Instant,
    /// When this node last got a new lease after losing one.
    pub rejoined_at: Option<Instant>,
    pub store_failing: bool,
}

impl Membership {
    pub(crate) fn untrusted(view: ClusterView) -> Self {
        Self { view: Arc::new(view), trusted_until: Instant::now(), rejoined_at: None, store_failing: false }
    }

    /// Whether the metadata store seems to be away.
    pub(crate) fn is_stale(&self) -> bool {
        self.store_failing || Instant::now() + LEASE / 2 > self.trusted_until
    }
}

pub(crate) struct Registration {
    pub metadata: Metadata,
    pub record: NodeRecord,
    pub membership: watch::Sender<Membership>,
    pub bookie: Option<LocalBookie>,
    /// Fires when the node is to take no more work.
    pub stopping: CancellationToken,
}

impl Registration {
    /// Runs until `leave` fires. Fails only if the metadata store now holds another cluster.
    pub(crate) async fn maintain(mut self, leave: CancellationToken) -> Result<()> {
        let mut lease = None;
        while let Some(Err(error)) = leave.run_until_cancelled(self.session(&mut lease)).await {
            if error.code == ErrorCode::InvalidRequest {
                return Err(error);
            }
            if self.membership.send_if_modified(|membership| !std::mem::replace(&mut membership.store_failing, true)) {
                tracing::warn!(%error, "cannot keep this node's lease; open segments go on taking writes");
            }
            sleep(RETRY).await;
        }
        if let Some(lease) = lease {
            let _ = timeout(LEASE, self.metadata.store.revoke(lease)).await;
        }
        Ok(())
    }

    /// From half full until a quarter full, so that the answer does not flap.
    fn is_crowded(&self) -> bool {
        let divisor = if self.record.crowded { 4 } else { 2 };
        self.bookie.as_ref().map(LocalBookie::usage).is_some_and(|usage| usage.disk_bytes > usage.capacity / divisor)
    }

    async fn session(&mut self, held: &mut Option<Lease>) -> Result<Infallible> {
        let (store, cluster) = (self.metadata.store.clone(), self.membership.borrow().view.cluster.id);
        let current = self.metadata.existing_view().await?;
        if current.cluster.id != cluster {
            return Err(Error::invalid("the metadata store now holds another cluster, restored or created anew"));
        }
        let (mut renewed_at, mut rejoined_at) = (Instant::now(), self.membership.borrow().rejoined_at);
        let lease = match *held {
            Some(lease) if store.renew(lease).await? => lease,
            lost => {
                rejoined_at = lost.map(|_| Instant::now());
                *held.insert(store.grant(LEASE).await?)
            }
        };
        self.metadata.register(&self.record, lease).await?;

        // A view from after the registration comes first: only it can show what was claimed during a lapse.
        let mut views = self.metadata.watch();
        let mut view = views.next().await;
        loop {
            let current = view.take().ok_or_else(|| Error::unavailable("the watch has ended"))??;
            if !current.alive.contains_key(&self.record.id) {
                self.membership.send_modify(|membership| membership.trusted_until = Instant::now());
                return Err(Error::unavailable("this node's registration has lapsed"));
            }
            let trusted_until = renewed_at + LEASE;
            self.membership.send_replace(Membership {
                view: Arc::new(current),
                trusted_until,
                rejoined_at,
                store_failing: false,
            });
            view = loop {
                tokio::select! {
                    biased;
                    () = self.stopping.cancelled(), if !self.record.stopping => {
                        self.record.stopping = true;
                        self.metadata.register(&self.record, lease).await?;
                    }
                    () = sleep_until(renewed_at + RENEW_EVERY) => {
                        let asked_at = Instant::now();
                        if !store.renew(lease).await? {
                            return Err(Error::unavailable("this node's lease has run out"));
                        }
                        renewed_at = asked_at;
                        self.membership.send_modify(|membership| membership.trusted_until = asked_at + LEASE);
                        if self.record.crowded != self.is_crowded() {
                            self.record.crowded = !self.record.crowded;
                            self.metadata.register(&self.record, lease).await?;
                        }
                        // However slow renewals are, a waiting view gets its turn between two of them.
                        if let Some(next) = futures::FutureExt::now_or_never(views.next()) {
                            break next;
                        }
                    }
                    next = views.next() => break next,
                }
            };
        }
    }
}
