//! Some records of one topic inside a log entry, and how to read them back.

use std::ops::Range;

use bytes::Bytes;
use esker_replication::{EntryPart, Read};
use esker_types::{Batch, EntryId, Error, Offset, Producer, Result, SegmentId, ShardId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Bookie;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HotRun {
    pub segment: u64,
    pub entry: EntryId,
    /// Where the batch's body lies in the entry.
    pub bytes: Range<u32>,
    /// CRC-32 of the body, computed by the broker before it was sent anywhere.
    pub checksum: u32,
    pub offsets: Range<Offset>,
    pub publish_time: Timestamp,
    pub producer: Option<Producer>,
}

impl HotRun {
    pub fn byte_len(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// For a body that has not left the broker's memory.
    pub fn decode_trusted(&self, body: Bytes) -> Result<Batch> {
        Batch::decode(body, self.offsets.start, self.publish_time, self.producer.clone())
    }

    fn decode(&self, segment: SegmentId, body: Bytes) -> Result<Batch> {
        if body.len() != self.bytes.len() || crc32fast::hash(&body) != self.checksum {
            let (entry, Range { start, end }) = (self.entry, &self.offsets);
            let what = format!("offsets {start} to {end}, in entry {entry} of segment {segment}");
            return Err(Error::damaged(format!("the journal's copy of {what}, fails its checksum")));
        }
        self.decode_trusted(body)
    }
}

/// One buffer for each part, or an error.
pub async fn read_parts(bookie: &dyn Bookie, read: Read) -> Result<Vec<Bytes>> {
    let wanted = read.parts.len();
    let parts = bookie.read(read).await.map_err(|error| Error::unavailable(error.to_string()))?;
    if parts.len() != wanted {
        return Err(Error::internal(format!("the bookie answered {} of {wanted} parts", parts.len())));
    }
    Ok(parts)
}

/// Reads and verifies runs that all lie in one segment.
pub async fn read_runs(bookie: &dyn Bookie, shard: ShardId, runs: &[HotRun], cache: bool) -> Result<Vec<Batch>> {
    let Some(first) = runs.first() else { return Ok(Vec::new()) };
    let segment = SegmentId { shard, number: first.segment };
    let parts = runs.iter().map(|run| EntryPart { entry: run.entry, bytes: Some(run.bytes.clone()) }).collect();
    let bodies = read_parts(bookie, Read { segment, parts, cache }).await?;
    runs.iter().zip(bodies).map(|(run, body)| run.decode(segment, body)).collect()
}
