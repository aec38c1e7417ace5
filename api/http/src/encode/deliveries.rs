//! Records that a subscription has delivered: each as in a read, with its topic, delivery count and ack id.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use esker_client::wire::delivery_columns::{ACK_ID, DELIVERY, TOPIC};
use esker_types::subscription::{Delivered, Stamp};
use esker_types::{Result, envelope};
use utoipa::ToSchema;

use super::arrow::unencodable;
use super::records::{RecordSchema, RecordWriter, likely_bytes};
use super::{put_json, put_number};

#[derive(ToSchema)]
#[schema(as = Delivery)]
#[expect(dead_code, reason = "describes for OpenAPI what `list` writes")]
pub(crate) struct DeliverySchema {
    #[serde(flatten)]
    record: RecordSchema,
    /// For a partition that was reached through its parent, the parent.
    topic: String,
    /// 1 the first time that the record is delivered.
    delivery: u32,
    /// Names this delivery in an ack, a nack or an extension.
    ack_id: String,
}

/// The same deliveries in order, in pieces within both bounds.
pub(crate) fn pieces(parts: Vec<Delivered>, records: usize, bytes: usize) -> impl Iterator<Item = Delivered> + Send {
    parts.into_iter().flat_map(move |Delivered { topic, partition, batch, stamps, issuer }| {
        let mut stamps = stamps.into_iter();
        batch.chunks(records, bytes).map(move |batch| {
            let stamps = stamps.by_ref().take(batch.len()).collect();
            Delivered { topic: topic.clone(), partition, batch, stamps, issuer: issuer.clone() }
        })
    })
}

/// As [`esker_types::subscription::AckId`] is displayed, without the cost of formatting the issuer for each record.
fn put_ack_id(out: &mut Vec<u8>, stamp: &Stamp, issuer: &str) {
    for number in [stamp.offset.0, stamp.delivery.into(), stamp.serial.into()] {
        put_number(out, number);
        out.push(b'.');
    }
    out.extend_from_slice(issuer.as_bytes());
}

/// JSON objects with commas between them.
pub(crate) fn list(writer: &mut RecordWriter, part: &Delivered, out: &mut Vec<u8>) {
    let issuer = part.issuer.to_string();
    let mut topic = b",\"topic\":".to_vec();
    put_json(&mut topic, part.topic.as_str());
    out.reserve(likely_bytes(&part.batch) + part.stamps.len() * (topic.len() + issuer.len() + 48));
    for (index, (stored, stamp)) in part.batch.iter().zip(&part.stamps).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        writer.unclosed(&stored, part.partition, out);
        out.extend_from_slice(&topic);
        out.extend_from_slice(b",\"delivery\":");
        put_number(out, stamp.delivery.into());
        out.extend_from_slice(b",\"ack_id\":\"");
        put_ack_id(out, stamp, &issuer);
        out.extend_from_slice(b"\"}");
    }
}

pub(crate) fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let added = [
            Field::new(envelope::PARTITION, DataType::Int32, true),
            Field::new(TOPIC, DataType::Utf8, false),
            Field::new(DELIVERY, DataType::Int64, false),
            Field::new(ACK_ID, DataType::Utf8, false),
        ];
        Arc::new(Schema::new(
            envelope::read_schema().fields().iter().cloned().chain(added.map(Arc::new)).collect::<Vec<_>>(),
        ))
    });
    SCHEMA.clone()
}

pub(crate) fn columns(part: &Delivered) -> Result<RecordBatch> {
    let (_, mut arrays, rows) = envelope::to_arrow(&part.batch, &envelope::read_schema())?.into_parts();
    let issuer = part.issuer.to_string();
    let mut ack_ids = Vec::with_capacity(rows * (issuer.len() + 20));
    let bounds = OffsetBuffer::from_lengths(part.stamps.iter().map(|stamp| {
        let start = ack_ids.len();
        put_ack_id(&mut ack_ids, stamp, &issuer);
        ack_ids.len() - start
    }));
    let partition = part.partition.map(|number| Int32Array::from_value(number as i32, rows));
    let added: [ArrayRef; 4] = [
        Arc::new(partition.unwrap_or_else(|| Int32Array::new_null(rows))),
        Arc::new(StringArray::new_repeated(part.topic.as_str(), rows)),
        Arc::new(Int64Array::from_iter_values(part.stamps.iter().map(|stamp| stamp.delivery.into()))),
        Arc::new(StringArray::try_new(bounds, ack_ids.into(), None).map_err(unencodable)?),
    ];
    arrays.extend(added);
    RecordBatch::try_new(schema(), arrays).map_err(unencodable)
}
