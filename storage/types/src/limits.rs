//! Every limit that a user can meet, each with its reason. `docs/limits.md` lists them.

use std::ops::RangeInclusive;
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

/// Further fields, nested ones included, that a topic's schemas give columns. Each costs every file and every row.
pub const DECLARED_FIELDS: usize = 1000;

/// Levels of structs, lists and maps in a typed column. What lies deeper is JSON text.
pub const COLUMN_NESTING: usize = 16;

/// Cells that one value may fill, and more for each of its bytes. Empty items of a wide type would otherwise let a few
/// bytes take gigabytes.
pub const CELLS_PER_VALUE: usize = 4096;
pub const CELLS_PER_VALUE_BYTE: usize = 16;
pub const MOST_CELLS_PER_VALUE: usize = 2 * MIB;

/// How long an append may wait for durability before it answers `outcome_unknown`.
pub const APPEND_DEADLINE: Duration = Duration::from_secs(30);

/// How long a replaced Parquet file stays in the bucket. Longer than any query or `files` listing lives.
pub const REPLACED_FILE_GRACE: Duration = Duration::from_secs(3600);

/// Erasures of a topic whose files are not yet rewritten. Every read of the topic carries the list.
pub const PENDING_ERASURES: usize = 1000;

/// How long a file keeps its expired records while they are under half of it. Spares rewriting it as each expires.
pub const PARTLY_EXPIRED_FILE: Duration = Duration::from_secs(24 * 3600);

/// Partitions of one topic. A position holds an offset for each, and must fit a URL and an event's id.
pub const PARTITIONS: u32 = 256;

/// Records in one append to a partitioned topic. Its answer places each of them, and is held whole.
pub const PARTITIONED_APPEND_RECORDS: usize = 100_000;

/// Records in one append to a topic with key versions. Their keys' rows are held in memory together, and the shard
/// sequences nothing else while it counts them up.
pub const VERSIONED_APPEND_RECORDS: usize = 10_000;

/// Records in one ack, nack or extension: the most that one receive gives. They are logged as one step.
pub const ACK_RECORDS: usize = PAGE_RECORDS;

/// A transaction's timeout, unless it gives one. Pulsar's and Kafka's default.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

/// The longest timeout. Until then, an abandoned transaction holds its keys and the records that it acknowledged.
pub const TRANSACTION_LIFE: Duration = Duration::from_secs(3600);

/// Topics, partitions and subscriptions in one transaction. Their list is one row, which each that joins rewrites.
pub const TRANSACTION_PARTS: usize = 1024;

/// A transaction's records for one topic or partition, and the appends that bring them. Its commit logs them as one.
pub const TRANSACTION_BYTES: usize = REQUEST_BYTES;
pub const TRANSACTION_APPENDS: usize = 100_000;

/// Records that a cumulative ack in a transaction may cover, though they were never delivered. As a bitmap, 250 KiB.
pub const TRANSACTION_SPAN: u64 = 1 << 30;

/// Transactions, and their parts, that are open on one shard. Each has a timer in memory.
pub const OPEN_TRANSACTIONS: usize = 100_000;

/// The state of a Kafka group, an MQTT session or an AMQP exchange, which each change writes whole; and its name.
pub const NOTE_BYTES: usize = MIB;
pub const NOTE_NAME_BYTES: usize = KIB;

/// A Kafka produce request, as it comes and once decompressed. Clients send 1 MB by default.
pub const KAFKA_PRODUCE_BYTES: usize = 16 * MIB;
/// Any other request, which takes many times its size once it is parsed.
pub const KAFKA_REQUEST_BYTES: usize = MIB;
/// Topics, partitions or groups in one request, and headers in one record.
pub const KAFKA_ITEMS: usize = 10_000;

/// Each is tried on every record of its topic.
pub const MQTT_FILTERS: usize = 256;

/// RabbitMQ's defaults.
pub const AMQP_FRAME_BYTES: usize = 128 * KIB;
pub const AMQP_CHANNELS: u16 = 2047;
/// On one connection.
pub const AMQP_CONSUMERS: usize = 10_000;

/// Links to other clusters. Each reads every replicated record, and holds a window of them in memory.
pub const LINKS: usize = 32;

/// An ack timeout, an extension or a nack's delay. A longer one is likelier a mistaken unit than a plan.
pub const SUBSCRIPTION_SPAN: Duration = Duration::from_secs(366 * 24 * 3600);

/// Topics and partitions of one subscription. A receive asks each of them.
pub const SUBSCRIPTION_TOPICS: usize = 1024;

/// Consumers of one subscription. Each that joins or leaves a key-shared one moves its keys.
pub const SUBSCRIPTION_CONSUMERS: usize = 10_000;

/// The text in a subscription's filter, or of its pattern. Every record is checked against it.
pub const FILTER_BYTES: usize = 16 * KIB;

/// Headers that a filter names, for the same reason.
pub const FILTER_HEADERS: usize = 16;

/// A compiled regex. It bounds the time that one byte of a key can take.
pub const REGEX_BYTES: usize = MIB;

/// The reason of a nack. It becomes a header of each record that the nack makes a dead letter.
pub const REASON_BYTES: usize = KIB;

/// Subscriptions in one broker's `/metrics`, once for each topic. Each makes seven series, which a scraper must store.
pub const REPORTED_SUBSCRIPTIONS: usize = 10_000;

/// All tenants, namespaces and policies, as JSON. They are one value in etcd, which takes 1.5 MiB by default.
pub const TENANCY_BYTES: usize = MIB;

/// One tenant's part of that, past which only an admin of the cluster can add to it.
pub const TENANT_BYTES: usize = 64 * KIB;

/// Pools of bookies. Each takes [`SLOTS`] of the 16-bit slot numbers.
pub const POOLS: u16 = 63;

/// The default for connections of clients to one node. Each holds buffers, and a file descriptor.
pub const CONNECTIONS: usize = 10_000;

/// A request's line and headers, or a Pulsar client's first frame. They are buffered before anyone is authenticated.
pub const GREETING_BYTES: usize = 64 * KIB;

/// Queries of a tenant or namespace with a quota on SQL's memory that run at once, so that others get a turn.
pub const SQL_QUERIES_UNDER_QUOTA: usize = SQL_RUNNING_QUERIES / 4;

/// A Pulsar batch or message once it is decompressed. It is held in memory whole.
pub const PULSAR_ENTRY_BYTES: usize = 16 * MIB;

/// Messages in a Pulsar batch. They are delivered, and may be acknowledged, as one.
pub const PULSAR_BATCH_MESSAGES: usize = ACK_RECORDS;

/// Properties of a Pulsar message. Each costs far more memory than the bytes that it arrives in.
pub const PULSAR_PROPERTIES: usize = 10_000;

/// A Pulsar command, less its payload. Room for an ack of a hundred thousand ids.
pub const PULSAR_COMMAND_BYTES: usize = 2 * MIB;

/// The chunks of a Pulsar message that are stored side by side. They wait for the last, in the memory for requests.
pub const PULSAR_CHUNKED_BYTES: usize = 25 * MIB;

/// Producers and consumers on one Pulsar connection. Each is a task, with a heartbeat.
pub const PULSAR_CLIENTS: usize = 50_000;

/// Topic names in one page of a listing.
pub const LIST_PAGE: usize = 1000;

/// Topic names hash to this many slots in each pool, the unit by which a shard is split. Stored data depends on it.
pub const SLOTS: u16 = 1024;

/// The name of a field that gets a typed column. Names are repeated in every file's footer and checkpoint.
pub const FIELD_NAME_BYTES: usize = 255;

/// Cells in one row of an imported CSV file. The widest sheet that a spreadsheet can save.
pub const CSV_COLUMNS: usize = 16_384;

/// A schema's definition. Each is a row of its shard, and is parsed by every broker that validates with it.
pub const SCHEMA_BYTES: usize = 128 * KIB;

/// Levels of brackets in a definition. Parsers recurse over them.
pub const SCHEMA_NESTING: usize = 64;

/// Versions that a topic has at once. Their list is one row, and a transitive check reads them all.
pub const SCHEMA_VERSIONS: usize = 256;

/// Different regular expressions in a JSON Schema. Each may compile to a mebibyte.
pub const SCHEMA_PATTERNS: usize = 32;

/// Levels that validation, or a comparison of schemas, may descend. Both recurse.
pub const SCHEMA_WALK_DEPTH: usize = 256;

/// Steps that validation may take for each byte of a value and of its schema. Alternatives within a recursive
/// schema, and arrays of empty items, would otherwise let a few bytes take for ever.
pub const SCHEMA_STEPS_PER_VALUE_BYTE: usize = 256;
pub const SCHEMA_STEPS_PER_SCHEMA_BYTE: usize = 16;

/// Steps in comparing two schemas, whose references can make the pairs to compare grow exponentially.
pub const SCHEMA_COMPARISON_STEPS: usize = 16 * MIB;

/// A JSON body that holds no records: settings, or a query. Far more than either needs.
pub const DOCUMENT_BYTES: usize = MIB;

/// How long a request body may pause. It holds a share of the memory that other requests wait for.
pub const BODY_PAUSE: Duration = Duration::from_secs(10);

/// The slowest average upload, in bytes per second, so that a trickle cannot hold that share for ever.
pub const BODY_MIN_RATE: usize = 16 * KIB;

/// How long a connection may take to send its next request's headers. Longer than clients keep one idle.
pub const CONNECTION_IDLE: Duration = Duration::from_secs(120);

/// How long a client may take no byte of an answer. Its cursor or query holds memory meanwhile.
pub const READER_PAUSE: Duration = Duration::from_secs(600);

/// Record batches and dictionaries in one Arrow request. Each costs memory however few rows it has.
pub const ARROW_MESSAGES: usize = 16_384;

/// The description at the head of one Arrow message. A schema of the envelope takes about a kilobyte.
pub const ARROW_METADATA_BYTES: usize = MIB;

/// Records in one page of a read. A page is gathered before it is sent; a stream has no such limit.
pub const PAGE_RECORDS: usize = 100_000;

/// Stored bytes in one page of a read, for the same reason.
pub const PAGE_BYTES: usize = 16 * MIB;

/// How long a read waits for a first record. Proxies drop a request that stays silent much longer.
pub const PAGE_WAIT: Duration = Duration::from_secs(300);

/// One WebSocket message. It is buffered before memory can be reserved; the largest record fits as base64.
pub const WEBSOCKET_MESSAGE_BYTES: usize = 8 * MIB;

/// Unanswered frames on one WebSocket. Past it the server stops reading until the client takes answers.
pub const WEBSOCKET_IN_FLIGHT: usize = 1024;

/// How long a WebSocket's consumer may send nothing, not even a pong. If its host is gone, others must take over.
pub const CONSUMER_SILENCE: Duration = Duration::from_secs(90);

/// The text of one SQL query. Room for a list of some thousand keys.
pub const SQL_BYTES: usize = 256 * KIB;

/// Names, keywords and operators in one query; literals and commas are free. Bounds the depth of its syntax tree.
pub const SQL_TERMS: usize = 10_000;

/// Depth of parentheses and of nested types in a query. Parsing and planning recurse over both.
pub const SQL_NESTING: usize = 64;

/// Depth of a SQL expression, where each operator of a chain is a level. Planning recurses over it.
pub const SQL_EXPRESSION_DEPTH: usize = 256;

/// `BETWEEN`, `coalesce` and their like inside one another. Planning copies their operand, so each doubles the work.
pub const SQL_COPYING_DEPTH: usize = 10;

/// `SELECT`s and tables in one query, counting a `WITH` query each time it is used. Planning cannot be interrupted.
pub const SQL_RELATIONS: usize = 200;

/// What `repeat`, `replace` and their like may make of one batch of rows. The SQL memory pool does not see it.
pub const SQL_FUNCTION_BYTES: usize = 32 * MIB;

/// Queries that run at once. Each holds read buffers outside the SQL memory pool.
pub const SQL_RUNNING_QUERIES: usize = 16;

/// How long a query waits for its turn before it answers `throttled`.
pub const SQL_QUEUE_WAIT: Duration = Duration::from_secs(30);

/// The default time limit of a query, so that a forgotten one or a stalled client gives its turn back.
pub const SQL_TIMEOUT: Duration = Duration::from_secs(600);

/// Disk for the sorts and groupings that outgrow SQL's memory. It may be the journal's disk.
pub const SQL_SPILL_BYTES: u64 = 8 * GIB as u64;

/// A query result that a client holds whole, to lay it out as a table. Other output forms are streamed.
pub const TABLE_RESULT_BYTES: usize = 16 * MIB;

/// The name of a function or connector. Those of its subscriptions and topics are made from it.
pub const JOB_NAME_BYTES: usize = 200;

/// Functions and connectors of one tenant. Every worker holds the list of all.
pub const JOBS: usize = 256;

/// Instances of one job, and the topics that it names. Each instance has a subscription on every partition of those.
pub const JOB_INSTANCES: u32 = 32;
pub const JOB_INPUTS: usize = 32;

/// A module's config, or a connector's settings with its secrets. They are part of that list.
pub const JOB_SETTINGS_BYTES: usize = 64 * KIB;

/// An instance's memory, unless it is given. A module from Rust starts with a little over 1 MiB.
pub const JOB_MEMORY: u64 = 32 * MIB as u64;
pub const JOB_MEMORY_RANGE: RangeInclusive<u64> = 2 * MIB as u64..=GIB as u64;

/// A WebAssembly module. It is one row, and its compilation cannot be interrupted.
pub const WASM_MODULE_BYTES: usize = 4 * MIB;

/// The time for one record. It is counted in ticks of 10 ms, and an instance cannot stop before it is over.
pub const WASM_TIMEOUT: Duration = Duration::from_secs(1);
pub const WASM_TIMEOUT_RANGE: RangeInclusive<Duration> = Duration::from_millis(20)..=Duration::from_secs(10);

/// A step of a job takes no further record once it has this much output, or has changed this much state.
pub const STEP_BYTES: usize = 8 * MIB;

/// What one record may add to either. With [`STEP_BYTES`], it fits a transaction.
pub const CALL_BYTES: usize = 16 * MIB;

/// Lines that a module may log for one record, and the length of each.
pub const WASM_LOG_LINES: usize = 100;
pub const WASM_LOG_LINE_BYTES: usize = 4 * KIB;

/// A key and a value of a job's state, which are a row of a shard. The key has room for an object's path.
pub const STATE_KEY_BYTES: usize = 2 * KIB;
pub const STATE_VALUE_BYTES: usize = MIB;

/// Records that a function is tried on, and the time that this may take. The answer is held whole.
pub const TRIAL_RECORDS: usize = 1000;
pub const TRIAL_TIME: Duration = Duration::from_secs(10);
