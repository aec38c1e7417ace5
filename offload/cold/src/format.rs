//! What Esker adds to plain Parquet, and how it encodes each column. See `docs/formats/parquet.md`.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use esker_types::envelope;
use esker_types::limits::KIB;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::{FileMetaData, KeyValue, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::FileKind;

const VERSION: u32 = 1;
const VERSION_KEY: &str = "esker.format";
const CHECKSUMS_KEY: &str = "esker.block_checksums";

/// The unit of checksums, fetches and the cache. Stored data depends on it.
pub const BLOCK_BYTES: usize = 64 * KIB;

pub const ROW_GROUP_ROWS: usize = 128 * 1024;
pub const PAGE_ROWS: usize = 8192;
/// Before compression. The least that a read of one record decodes.
pub const PAGE_BYTES: usize = 256 * KIB;
/// Every read of a row group decodes its dictionaries.
const DICTIONARY_BYTES: usize = 128 * KIB;

/// The envelope and then `extra`. `_value` ends the envelope so that one request fetches all its small columns.
pub fn file_schema(extra: Vec<FieldRef>) -> SchemaRef {
    let mut fields = envelope::full_schema().fields().to_vec();
    fields.sort_by_key(|field| field.name() == envelope::VALUE);
    fields.extend(extra);
    Arc::new(Schema::new(fields))
}

pub fn properties(kind: FileKind) -> WriterProperties {
    let by_offset = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(Some(vec![KeyValue::new(VERSION_KEY.into(), VERSION.to_string())]))
        .set_sorting_columns((!kind.is_shared()).then(|| vec![by_offset]))
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1).unwrap_or_default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::Page)
        .set_column_dictionary_enabled(envelope::VALUE.into(), false)
        .set_column_encoding(envelope::VALUE.into(), Encoding::PLAIN)
        .set_column_statistics_enabled(envelope::VALUE.into(), EnabledStatistics::None)
        // The writer folds each filter down to the keys that its row group turns out to have.
        .set_bloom_filter_for_dictionary_encoded_chunks(true)
        .set_column_bloom_filter_max_ndv(envelope::KEY.into(), ROW_GROUP_ROWS as u64)
        .set_column_bloom_filter_fpp(envelope::KEY.into(), 0.01);
    for rising in
        [envelope::OFFSET, envelope::PUBLISH_TIME, envelope::EVENT_TIME, envelope::SEQUENCE, envelope::ORIGIN_OFFSET]
    {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

/// The parquet crate writes no page checksums, and those would not cover page headers or bloom filters.
pub fn checksums_entry(checksums: &[u32]) -> KeyValue {
    KeyValue::new(CHECKSUMS_KEY.into(), checksums.iter().map(|checksum| format!("{checksum:08x}")).collect::<String>())
}

/// The checksum of each block, or why this version cannot read the file.
pub fn checksums(metadata: &FileMetaData) -> Result<Vec<u32>, String> {
    let entry = |key: &str| {
        let found = metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == key);
        found.and_then(|entry| entry.value.as_deref()).ok_or_else(|| format!("its footer has no {key}"))
    };
    let version = entry(VERSION_KEY)?;
    if version.parse() != Ok(VERSION) {
        return Err(format!("it has format version {version}, and this Esker reads only {VERSION}; upgrade Esker"));
    }
    let parse = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let parsed: Option<_> = entry(CHECKSUMS_KEY)?.as_bytes().chunks(8).map(parse).collect();
    parsed.ok_or_else(|| format!("its {CHECKSUMS_KEY} is malformed"))
}
