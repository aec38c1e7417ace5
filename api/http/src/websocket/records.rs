//! Frames of records, for a reader and for a consumer.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use axum::extract::ws::Message;
use esker_broker::Cursor;
use esker_types::subscription::Delivered;
use esker_types::{Batch, Error, Result, limits};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::encode::arrow::{ArrowWriter, record_columns};
use crate::encode::records::{Encoding, RecordWriter};
use crate::encode::{deliveries, put_json};

/// Keeps a frame well under the 1 MiB that many clients accept by default, unless one record is larger.
pub(super) const FRAME_RECORDS: usize = 1000;
pub(super) const FRAME_BYTES: usize = 128 * limits::KIB;

const OPENING: &[u8] = b"{\"type\":\"records\",\"records\":[";

/// How records are sent: in `json` text frames, or in binary frames that each hold an `arrow` stream.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FrameFormat {
    #[default]
    Json,
    Arrow,
}

pub(super) struct RecordFrames {
    writer: RecordWriter,
    format: FrameFormat,
}

impl RecordFrames {
    pub fn new(encoding: Option<Encoding>, format: Option<FrameFormat>) -> Self {
        Self { writer: RecordWriter::new(encoding.unwrap_or_default()), format: format.unwrap_or_default() }
    }

    /// `cursor` has just given `batch`.
    pub fn of_read(&mut self, batch: &Batch, cursor: &Cursor) -> Result<Message> {
        let (partition, next, incarnation) = (cursor.partition(), cursor.position(), cursor.incarnation());
        if self.format == FrameFormat::Arrow {
            let metadata = [("esker.next", next.to_string()), ("esker.incarnation", incarnation.to_string())];
            return binary(&record_columns(batch, partition)?, metadata.map(|(key, value)| (key.into(), value)).into());
        }
        let mut out = OPENING.to_vec();
        self.writer.list(batch, partition, &mut out);
        out.extend_from_slice(b"],\"next\":");
        put_json(&mut out, &next);
        out.extend_from_slice(format!(",\"incarnation\":{incarnation}}}").as_bytes());
        text(out)
    }

    pub fn of_deliveries(&mut self, part: &Delivered) -> Result<Message> {
        if self.format == FrameFormat::Arrow {
            return binary(&deliveries::columns(part)?, HashMap::new());
        }
        let mut out = OPENING.to_vec();
        deliveries::list(&mut self.writer, part, &mut out);
        out.extend_from_slice(b"]}");
        text(out)
    }
}

fn binary(columns: &RecordBatch, metadata: HashMap<String, String>) -> Result<Message> {
    let mut writer = ArrowWriter::new(&Arc::new((*columns.schema()).clone().with_metadata(metadata)))?;
    let mut chunks = writer.write(columns)?;
    chunks.extend(writer.finish()?);
    Ok(Message::binary(chunks.concat()))
}

fn text(json: Vec<u8>) -> Result<Message> {
    String::from_utf8(json).map(Message::text).map_err(|_| Error::internal("a record's JSON is not UTF-8"))
}
