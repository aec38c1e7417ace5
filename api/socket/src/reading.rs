//! Reads for protocols that keep only a message's place, and need its record again.

use esker_broker::{Broker, Budget};
use esker_types::{Batch, ErrorCode, Offset, Position, Result, TopicName};

/// The record alone in a batch, or `None` if it or its topic is gone.
pub async fn read_one(broker: &Broker, holder: &TopicName, offset: Offset) -> Result<Option<Batch>> {
    let (from, to) = (Position::Offset(offset), Position::Offset(offset.next()));
    let reading = async { broker.cursor(holder, from, Some(to)).await?.next(Budget { records: 1, bytes: 1 }).await };
    match reading.await {
        Err(error) if matches!(error.code, ErrorCode::NotFound | ErrorCode::OffsetOutOfRange) => Ok(None),
        batch => batch,
    }
}
