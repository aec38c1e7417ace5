//! An Arrow stream of envelope columns. Its size is known, and reserved, before each step that expands it.

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch, downcast_dictionary_array};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use esker_types::{Batch, BatchBuilder, Error, Result, envelope, limits};

use super::arrow_frames::Frames;
use super::by_size;
use crate::failure::{over_limit, quoted};
use crate::request::Share;

/// A stream whose framing and schema are sound.
pub(crate) struct ArrowBody(Frames);

impl ArrowBody {
    pub async fn open(body: Bytes) -> Result<Self> {
        by_size(body.len(), || Frames::split(body)).await.map(Self)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    pub async fn decode(self, share: &mut Share) -> Result<Batch> {
        let Self(frames) = self;
        let known = envelope::read_schema();
        let is_known = |name: &str| name == envelope::EXPECTED_VERSION || known.column_with_name(name).is_some();
        if let Some(field) = frames.schema.fields().iter().find(|field| !is_known(field.name())) {
            let name = quoted(field.name());
            return Err(Error::invalid(format!(
                "{name} is not a column of a record: use _value, _key, _event_time, _deliver_at, _headers and _expected_version"
            )));
        }

        share.grow_to(frames.unpacked_bytes).await?;
        let (batches, bytes) = by_size(share.bytes(), || {
            let batches = frames.decode()?;
            let bytes = batches.iter().map(record_bytes).fold(0, usize::saturating_add);
            Ok((batches, bytes))
        })
        .await?;
        if bytes > limits::REQUEST_BYTES {
            return Err(over_limit("the request, once unpacked,", limits::REQUEST_BYTES));
        }

        share.grow_to(bytes).await?;
        by_size(bytes, move || {
            // With room for the lengths and times, so that the records are copied only once.
            let framing: usize = batches.iter().map(|batch| batch.num_rows() * 4 * batch.num_columns()).sum();
            let mut builder = BatchBuilder::with_capacity(bytes + framing.min(bytes));
            batches.iter().try_for_each(|batch| envelope::push_from_arrow(batch, &mut builder))?;
            Ok(builder.finish())
        })
        .await
    }
}

/// The least that the rows take as records.
fn record_bytes(batch: &RecordBatch) -> usize {
    let supplied = [envelope::KEY, envelope::VALUE, envelope::HEADERS];
    let columns = supplied.into_iter().filter_map(|name| batch.column_by_name(name));
    columns.map(|column| expanded_bytes(column)).fold(batch.num_rows(), usize::saturating_add)
}

fn expanded_bytes(array: &dyn Array) -> usize {
    fn spanned<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
        offsets.first().zip(offsets.last()).map_or(0, |(first, last)| (*last - *first).as_usize())
    }
    match array.data_type() {
        DataType::Binary => spanned(array.as_binary::<i32>().value_offsets()),
        DataType::Utf8 => spanned(array.as_string::<i32>().value_offsets()),
        DataType::List(_) => expanded_bytes(array.as_list::<i32>().values()),
        DataType::LargeList(_) => expanded_bytes(array.as_list::<i64>().values()),
        DataType::Map(..) => expanded_bytes(array.as_map().entries()),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|part| expanded_bytes(part)).fold(array.len(), usize::saturating_add)
        }
        DataType::Dictionary(..) => downcast_dictionary_array! {
            // Reading a dictionary column also takes a machine word for each row.
            array => array.keys_iter().fold(0, |total: usize, key| {
                let value = key.map_or(0, |key| cell_bytes(array.values(), key));
                total.saturating_add(value.max(size_of::<usize>()))
            }),
            _ => 0,
        },
        DataType::Null => 0,
        _ => (0..array.len()).map(|row| cell_bytes(array, row)).fold(0, usize::saturating_add),
    }
}

fn cell_bytes(array: &dyn Array, row: usize) -> usize {
    match array.data_type() {
        _ if array.is_null(row) => 0,
        DataType::Binary => array.as_binary::<i32>().value(row).len(),
        DataType::LargeBinary => array.as_binary::<i64>().value(row).len(),
        DataType::BinaryView => array.as_binary_view().value(row).len(),
        DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row).len(),
        DataType::Utf8 => array.as_string::<i32>().value(row).len(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row).len(),
        _ => 0,
    }
}
