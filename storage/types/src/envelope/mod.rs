//! Records as Arrow columns: the same in Parquet, in SQL and on the wire.

mod cells;
mod from_arrow;
mod to_arrow;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};

pub use from_arrow::{push_from_arrow, stored_from_arrow};
pub use to_arrow::{batches_to_arrow, to_arrow};

pub const OFFSET: &str = "_offset";
pub const PUBLISH_TIME: &str = "_publish_time";
pub const EVENT_TIME: &str = "_event_time";
pub const KEY: &str = "_key";
pub const VALUE: &str = "_value";
pub const HEADERS: &str = "_headers";
pub const KEY_VERSION: &str = "_key_version";
pub const PRODUCER: &str = "_producer";
pub const SEQUENCE: &str = "_sequence";
pub const DELIVER_AT: &str = "_deliver_at";
pub const SCHEMA_VERSION: &str = "_schema_version";
pub const ORIGIN_CLUSTER: &str = "_origin_cluster";
pub const ORIGIN_OFFSET: &str = "_origin_offset";
pub const ORIGIN_PUBLISH_TIME: &str = "_origin_publish_time";
pub const TRANSACTION: &str = "_transaction";
pub const PROTOCOL: &str = "_protocol";
/// Only in appends.
pub const EXPECTED_VERSION: &str = "_expected_version";
/// Only in reads and tables of a partitioned topic.
pub const PARTITION: &str = "_partition";
/// Only in files that several topics share.
pub const TOPIC: &str = "_topic";

const HEADER_NAME: &str = "name";
const HEADER_VALUE: &str = "value";
const UTC: &str = "UTC";

/// The metadata key from which Parquet takes a field's id. Envelope ids are below 100 and never change.
pub const FIELD_ID_KEY: &str = "PARQUET:field_id";

fn field(id: u8, name: &str, data_type: DataType, nullable: bool) -> Field {
    Field::new(name, data_type, nullable).with_metadata(HashMap::from([(FIELD_ID_KEY.to_owned(), id.to_string())]))
}

/// The type of every time in the envelope.
pub fn timestamp_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

/// The columns that users see. A record without headers has an empty list.
pub fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let header =
            vec![field(51, HEADER_NAME, DataType::Utf8, false), field(52, HEADER_VALUE, DataType::Binary, false)];
        let element = field(50, "element", DataType::Struct(header.into()), false);
        Arc::new(Schema::new(vec![
            field(1, OFFSET, DataType::Int64, false),
            field(2, PUBLISH_TIME, timestamp_type(), false),
            field(3, EVENT_TIME, timestamp_type(), true),
            field(4, KEY, DataType::Binary, true),
            field(5, VALUE, DataType::Binary, true),
            field(6, HEADERS, DataType::List(element.into()), false),
            field(7, KEY_VERSION, DataType::Int64, true),
            field(8, PRODUCER, DataType::Utf8, true),
            field(9, SEQUENCE, DataType::Int64, true),
        ]))
    });
    SCHEMA.clone()
}

/// [`schema`], then the reserved columns: everything that a record can hold.
pub fn full_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let reserved = [
            field(10, DELIVER_AT, timestamp_type(), true),
            field(11, SCHEMA_VERSION, DataType::Int64, true),
            field(12, ORIGIN_CLUSTER, DataType::Utf8, true),
            field(13, ORIGIN_OFFSET, DataType::Int64, true),
            field(14, TRANSACTION, DataType::Binary, true),
            field(15, PROTOCOL, DataType::Binary, true),
            field(17, ORIGIN_PUBLISH_TIME, timestamp_type(), true),
        ];
        Arc::new(Schema::new(schema().fields().iter().cloned().chain(reserved.map(Arc::new)).collect::<Vec<_>>()))
    });
    SCHEMA.clone()
}

/// What reads and SQL give: [`schema`], the time of a delayed record, and where a replicated one began.
pub fn read_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let mut fields = full_schema().fields().to_vec();
        fields.retain(|field| ![SCHEMA_VERSION, TRANSACTION, PROTOCOL].contains(&field.name().as_str()));
        Arc::new(Schema::new(fields))
    });
    SCHEMA.clone()
}

/// The topic's id in hexadecimal.
pub fn topic_field() -> Field {
    field(16, TOPIC, DataType::Utf8, false)
}
