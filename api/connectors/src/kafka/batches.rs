//! The committed records in what a fetch has given for one partition.

use std::collections::HashSet;

use bytes::Buf;
use esker_kafka::wire::records;
use esker_types::{Batch, BatchBuilder, Record, Result, Timestamp, limits};
use kafka_protocol::messages::fetch_response::AbortedTransaction;

const HEAD_BYTES: usize = 61;
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

/// One of Kafka's batches.
pub(super) struct Piece {
    pub partition: i32,
    pub first: i64,
    /// The offset after it.
    pub next: i64,
    pub records: Result<Batch>,
}

fn records_in(whole: &[u8], append_time: Option<i64>) -> Result<Batch> {
    let batch = records::read(whole, &mut (limits::KAFKA_PRODUCE_BYTES * 2))?.batch;
    let Some(millis) = append_time else { return Ok(batch) };
    let (event_time, mut timed) = (Some(Timestamp::from_micros(millis.saturating_mul(1000))?), BatchBuilder::default());
    batch.iter().for_each(|stored| timed.push_copy(&Record { event_time, ..stored.record }));
    Ok(timed.finish())
}

/// A last batch may be cut short, and is left for the next fetch.
pub(super) fn pieces(partition: i32, mut fetched: &[u8], mut aborted: Vec<AbortedTransaction>) -> Vec<Piece> {
    let (mut pieces, mut aborting, mut bytes) = (Vec::new(), HashSet::new(), 0);
    aborted.sort_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
    while bytes < limits::STEP_BYTES
        && let Some(length) = fetched.get(8..12).map(|mut length| length.get_u32() as usize)
        && let Some(whole) = fetched.split_off(..12 + length)
    {
        let first = (&whole[..]).get_i64();
        if whole.len() < HEAD_BYTES || whole[16] != 2 {
            pieces.push(Piece { partition, first, next: first.saturating_add(1), records: records_in(whole, None) });
            continue;
        }
        let (attributes, producer) = ((&whole[21..]).get_i16(), (&whole[43..]).get_i64());
        let next = first.saturating_add(i64::from((&whole[23..]).get_i32()) + 1);
        while let Some(transaction) = aborted.pop_if(|transaction| transaction.first_offset < next) {
            aborting.insert(transaction.producer_id.0);
        }
        let records = if attributes & CONTROL != 0 {
            aborting.remove(&producer);
            Ok(Batch::default())
        } else if attributes & TRANSACTIONAL != 0 && aborting.contains(&producer) {
            Ok(Batch::default())
        } else {
            records_in(whole, (attributes & LOG_APPEND_TIME != 0).then(|| (&whole[35..]).get_i64()))
        };
        bytes += records.as_ref().map_or(0, Batch::byte_len);
        pieces.push(Piece { partition, first, next, records });
    }
    pieces
}
