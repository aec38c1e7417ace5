//! Clears erased records off this node's disk, whenever a shard has finished with some in the bucket.

use std::time::Duration;

use esker_bookie::LocalBookie;
use esker_cold::ColdReader;
use tokio::sync::watch;

use crate::cluster::Membership;

const RETRY: Duration = Duration::from_secs(5);

/// A node that starts cannot know what it has missed, so it takes the latest call for a new one.
pub(super) async fn wipe_on_call(
    mut membership: watch::Receiver<Membership>,
    cold: ColdReader,
    bookie: Option<LocalBookie>,
) {
    let mut served = None;
    while let Ok(called) = membership.wait_for(|now| now.view.wipe != served).await.map(|now| now.view.wipe) {
        bookie.iter().for_each(LocalBookie::wipe);
        while let Err(error) = cold.wipe().await {
            tracing::warn!(%error, "wiping the cache failed and will be repeated");
            tokio::time::sleep(RETRY).await;
        }
        served = called;
    }
}
