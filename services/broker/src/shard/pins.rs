//! Loads many rows at once, and holds them in memory however small the row cache is.

use bytes::Bytes;
use esker_types::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::Shard;

const LOADS_AT_ONCE: usize = 64;

/// Its rows stay in memory, and up to date, until it is dropped.
pub(super) struct Pins<'a> {
    shard: &'a Shard,
    keys: Vec<Bytes>,
}

impl Drop for Pins<'_> {
    fn drop(&mut self) {
        let mut memory = self.shard.memory.lock();
        self.keys.iter().for_each(|key| memory.layers.unpin(key));
    }
}

impl Shard {
    pub(super) async fn pin(&self, keys: Vec<Bytes>) -> Result<Pins<'_>> {
        let mut missing: Vec<Bytes> = {
            let mut memory = self.memory.lock();
            keys.iter().filter(|key| memory.layers.pin(key)).cloned().collect()
        };
        let pins = Pins { shard: self, keys };
        // Neighbours share the checkpoint's blocks.
        missing.sort_unstable();
        let load = |key: Bytes| async move {
            let found = self.checkpoint.get_bytes(&key).await?;
            self.memory.lock().layers.fill_pin(&key, found);
            Ok(())
        };
        stream::iter(missing).map(Ok).try_for_each_concurrent(LOADS_AT_ONCE, load).await.map(|()| pins)
    }
}
