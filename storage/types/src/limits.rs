//! Every limit that a user can meet, each with its reason. `docs/limits.md` lists them.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
pub const GIB: usize = 1024 * MIB;

/// Key, value and headers of one record together. Pulsar's default, so its clients fit.
pub const RECORD_BYTES: usize = 5 * MIB;

/// One request body. A request is all or nothing, so it is held in memory whole.
pub const REQUEST_BYTES: usize = 64 * MIB;

/// Depth of JSON arrays and objects. Readers parse recursively and must not run out of stack.
pub const JSON_NESTING: usize = 128;

/// Each part of a topic's name. Kafka's limit, so its topics fit.
pub const NAME_BYTES: usize = 249;

/// A producer name or an idempotency key. Each is logged with every append that uses it.
pub const LABEL_BYTES: usize = 256;

/// How long a repeated idempotency key gets its first answer. Outlasts any sane retry loop.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_secs(24 * 3600);

/// Fields of a topic that get typed columns. Objects used as maps would otherwise add columns for ever.
pub const TYPED_FIELDS: usize = 200;

/// How long an append may wait for durability before it answers `outcome_unknown`.
pub const APPEND_DEADLINE: Duration = Duration::from_secs(30);

/// How long a replaced Parquet file stays in the bucket. Longer than any query or `files` listing lives.
pub const REPLACED_FILE_GRACE: Duration = Duration::from_secs(3600);

/// Topic names in one page of a listing.
pub const LIST_PAGE: usize = 1000;

/// Topic names hash to this many slots, the unit by which a shard is split. Stored data depends on it.
pub const SLOTS: u16 = 1024;

/// The name of a field that gets a typed column. Names are repeated in every file's footer and checkpoint.
pub const FIELD_NAME_BYTES: usize = 255;

/// Cells in one row of an imported CSV file. The widest sheet that a spreadsheet can save.
pub const CSV_COLUMNS: usize = 16_384;
