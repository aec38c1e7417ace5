//! Decodes the answer to a receive.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use esker_types::{Error, HeaderList, Offset, Result, StoredRecord, Timestamp, TopicName, envelope};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::ack_id::{AckId, Holdings};
use crate::decode::{ArrowDecoder, Decoder, take_partition};
use crate::wire::{delivery_columns, media};

/// A record that is in flight at a consumer. Its key and value share a buffer with the rest of its batch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// For a partition that was reached through its parent, the parent.
    pub topic: TopicName,
    pub partition: Option<u32>,
    pub offset: Offset,
    pub publish_time: Timestamp,
    pub key: Option<Bytes>,
    /// The exact bytes. `None` is a tombstone.
    pub value: Option<Bytes>,
    pub headers: HeaderList,
    pub event_time: Option<Timestamp>,
    pub deliver_at: Option<Timestamp>,
    /// How many times the subscription has delivered the record, from 1.
    pub delivery: u32,
    pub ack_id: AckId,
}

impl Delivery {
    /// The last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.as_headers().filter(|(given, _)| *given == name).last().map(|(_, value)| value)
    }
}

/// A delivery in the server's JSON form.
#[derive(Clone, Debug)]
pub struct JsonDelivery {
    /// One object, without a line break.
    pub json: Bytes,
    pub ack_id: AckId,
}

impl AsRef<AckId> for Delivery {
    fn as_ref(&self) -> &AckId {
        &self.ack_id
    }
}

impl AsRef<AckId> for JsonDelivery {
    fn as_ref(&self) -> &AckId {
        &self.ack_id
    }
}

/// A form in which a receive gives its records.
pub(super) trait Decode: Sized {
    const MEDIA_TYPE: &'static str;

    fn decode(body: Bytes, holdings: &Holdings) -> Result<Vec<Self>>;
}

impl Decode for Delivery {
    const MEDIA_TYPE: &'static str = media::ARROW;

    fn decode(mut body: Bytes, holdings: &Holdings) -> Result<Vec<Self>> {
        let (mut decoder, mut deliveries) = (ArrowDecoder::default(), Vec::new());
        while !body.is_empty() {
            if let Some(columns) = decoder.columns(&mut body)? {
                add_rows(columns, holdings, &mut deliveries)?;
            }
        }
        if decoder.is_complete() { Ok(deliveries) } else { Err(Error::internal("it is cut short")) }
    }
}

/// The rows are all of one topic or partition.
fn add_rows(mut columns: RecordBatch, holdings: &Holdings, deliveries: &mut Vec<Delivery>) -> Result<()> {
    let partition = take_partition(&mut columns);
    let lacks = |name| Error::internal(format!("it lacks the column {name}"));
    let texts =
        |name| columns.column_by_name(name).and_then(|cells| cells.as_string_opt::<i32>()).ok_or_else(|| lacks(name));
    let counts =
        columns.column_by_name(delivery_columns::DELIVERY).and_then(|cells| cells.as_primitive_opt::<Int64Type>());
    let counts = counts.ok_or_else(|| lacks(delivery_columns::DELIVERY))?.values();
    let (topic, ids) =
        (texts(delivery_columns::TOPIC)?.value(0).parse::<TopicName>()?, texts(delivery_columns::ACK_ID)?);
    let batch = envelope::stored_from_arrow(&columns)?;
    let records: Vec<_> = batch.iter().collect();
    let ids = holdings.issue(records.iter().enumerate().map(|(row, stored)| (ids.value(row), stored.offset)));
    deliveries.reserve(records.len());
    for ((&StoredRecord { offset, publish_time, record }, ack_id), count) in records.iter().zip(ids).zip(counts) {
        let mut headers = HeaderList::default();
        record.headers.for_each(|(name, value)| headers.push(name, value));
        deliveries.push(Delivery {
            topic: topic.clone(),
            partition,
            offset,
            publish_time,
            key: record.key.map(|key| batch.body().slice_ref(key)),
            value: record.value.map(|value| batch.body().slice_ref(value)),
            headers,
            event_time: record.event_time,
            deliver_at: record.deliver_at,
            delivery: *count as u32,
            ack_id,
        });
    }
    Ok(())
}

impl Decode for JsonDelivery {
    const MEDIA_TYPE: &'static str = media::JSON;

    fn decode(body: Bytes, holdings: &Holdings) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            records: Vec<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Named<'a> {
            ack_id: &'a str,
            offset: Offset,
        }
        let malformed = |error: serde_json::Error| Error::internal(error.to_string());
        let Answer { records } = serde_json::from_slice(&body).map_err(malformed)?;
        let named = records.iter().map(|record| serde_json::from_str(record.get()).map_err(malformed));
        let named = named.collect::<Result<Vec<Named<'_>>>>()?;
        let ids = holdings.issue(named.iter().map(|named| (named.ack_id, named.offset)));
        let lines = records.iter().map(|record| body.slice_ref(record.get().as_bytes()));
        Ok(lines.zip(ids).map(|(json, ack_id)| Self { json, ack_id }).collect())
    }
}
