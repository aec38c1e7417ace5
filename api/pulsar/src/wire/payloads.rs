//! What describes a message, a batch and a schema. Keys and properties are bytes, as clients do not check their text.

use bytes::Bytes;

messages! {
    Property {
        1 name: Bytes = bytes = "bytes" required;
        2 value: Bytes = bytes = "bytes" required;
    }

    /// Of an entry: a single message, a chunk of one, or a batch.
    Metadata {
        1 producer_name: String = string required;
        2 sequence_id: u64 = uint64 required;
        3 publish_time: u64 = uint64 required;
        4 properties: Vec<Property> = message repeated;
        6 key: Option<Bytes> = bytes = "bytes" optional;
        8 compression: Option<i32> = int32 optional;
        9 uncompressed_size: Option<u32> = uint32 optional;
        /// Given exactly on a batch.
        11 batch_size: Option<i32> = int32 optional;
        12 event_time: Option<u64> = uint64 optional;
        /// Messages of their own, which only clients look into.
        13 encryption_keys: Vec<Bytes> = bytes = "bytes" repeated;
        14 encryption_algorithm: Option<Bytes> = bytes = "bytes" optional;
        15 encryption_parameter: Option<Bytes> = bytes = "bytes" optional;
        16 schema_version: Option<Bytes> = bytes = "bytes" optional;
        17 key_is_base64: Option<bool> = bool optional;
        18 ordering_key: Option<Bytes> = bytes = "bytes" optional;
        19 deliver_at: Option<i64> = int64 optional;
        20 marker: Option<i32> = int32 optional;
        22 transaction: Option<u64> = uint64 optional;
        25 value_is_null: Option<bool> = bool optional;
        26 chunked_id: Option<Bytes> = bytes = "bytes" optional;
        27 chunks: Option<i32> = int32 optional;
        28 chunked_size: Option<i32> = int32 optional;
        29 chunk: Option<i32> = int32 optional;
        30 key_is_null: Option<bool> = bool optional;
    }

    /// Of one message in a batch.
    Member {
        1 properties: Vec<Property> = message repeated;
        2 key: Option<Bytes> = bytes = "bytes" optional;
        3 size: i32 = int32 required;
        4 is_compacted_out: Option<bool> = bool optional;
        5 event_time: Option<u64> = uint64 optional;
        6 key_is_base64: Option<bool> = bool optional;
        7 ordering_key: Option<Bytes> = bytes = "bytes" optional;
        8 sequence_id: Option<u64> = uint64 optional;
        9 value_is_null: Option<bool> = bool optional;
        10 key_is_null: Option<bool> = bool optional;
    }

    /// Clients read the ledger and the entry as signed.
    MessageId {
        1 ledger: i64 = int64 required;
        2 entry: i64 = int64 required;
        3 partition: Option<i32> = int32 optional;
        4 batch_index: Option<i32> = int32 optional;
        /// A bit for each message of the batch, set if it is not acknowledged.
        5 unacked: Vec<i64> = int64 repeated packed = false;
        6 batch_size: Option<i32> = int32 optional;
    }

    Schema {
        1 name: Bytes = bytes = "bytes" required;
        3 data: Bytes = bytes = "bytes" required;
        4 kind: i32 = int32 required;
        5 properties: Vec<Property> = message repeated;
    }
}
