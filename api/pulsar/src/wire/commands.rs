//! The commands, in the order of a client's life.

use bytes::Bytes;

use super::{MessageId, Schema};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerError {
    Unknown = 0,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    /// Clients look the topic up again, and retry.
    ServiceNotReady = 6,
    Checksum = 9,
    UnsupportedVersion = 10,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ConsumerNotFound = 13,
    ProducerBusy = 16,
    InvalidTopicName = 17,
    IncompatibleSchema = 18,
    CoordinatorNotFound = 20,
    InvalidTransactionStatus = 21,
    NotAllowed = 22,
    TransactionConflict = 23,
    TransactionNotFound = 24,
    ProducerFenced = 25,
}

messages! {
    Connect = 2 {
        1 client_version: String = string required;
        3 credentials: Option<Vec<u8>> = bytes optional;
        4 protocol_version: Option<i32> = int32 optional;
    }
    Connected = 3 {
        1 server_version: String = string required;
        2 protocol_version: Option<i32> = int32 optional;
        3 max_message_size: Option<i32> = int32 optional;
        4 features: Option<Features> = message optional;
    }
    Features {
        5 answers_without_creating: Option<bool> = bool optional;
    }
    Ping = 18 {}
    Pong = 19 {}
    Success = 13 {
        1 request: u64 = uint64 required;
    }
    Failure = 14 {
        1 request: u64 = uint64 required;
        2 error: i32 = int32 required;
        3 message: String = string required;
    }

    GetPartitions = 21 {
        1 topic: String = string required;
        2 request: u64 = uint64 required;
        6 may_create: Option<bool> = bool optional;
    }
    Partitions = 22 {
        1 partitions: Option<u32> = uint32 optional;
        2 request: u64 = uint64 required;
        /// An enum of two values on the wire.
        3 has_failed: Option<bool> = bool optional;
        4 error: Option<i32> = int32 optional;
        5 message: Option<String> = string optional;
    }
    Lookup = 23 {
        1 topic: String = string required;
        2 request: u64 = uint64 required;
    }
    LookedUp = 24 {
        1 url: Option<String> = string optional;
        2 tls_url: Option<String> = string optional;
        /// 1 is to connect, and 2 a failure.
        3 outcome: Option<i32> = int32 optional;
        4 request: u64 = uint64 required;
        5 is_authoritative: Option<bool> = bool optional;
        6 error: Option<i32> = int32 optional;
        7 message: Option<String> = string optional;
        8 is_behind_service_url: Option<bool> = bool optional;
    }
    GetTopics = 32 {
        1 request: u64 = uint64 required;
        2 namespace: String = string required;
        /// Persistent, non-persistent, all.
        3 mode: Option<i32> = int32 optional;
    }
    Topics = 33 {
        1 request: u64 = uint64 required;
        2 topics: Vec<String> = string repeated;
    }
    GetSchema = 34 {
        1 request: u64 = uint64 required;
        2 topic: String = string required;
        3 version: Option<Bytes> = bytes = "bytes" optional;
    }
    SchemaFound = 35 {
        1 request: u64 = uint64 required;
        2 error: Option<i32> = int32 optional;
        3 message: Option<String> = string optional;
        4 schema: Option<Schema> = message optional;
        5 version: Option<Bytes> = bytes = "bytes" optional;
    }
    GetOrCreateSchema = 39 {
        1 request: u64 = uint64 required;
        2 topic: String = string required;
        3 schema: Schema = message required;
    }
    SchemaRegistered = 40 {
        1 request: u64 = uint64 required;
        2 error: Option<i32> = int32 optional;
        3 message: Option<String> = string optional;
        4 version: Option<Bytes> = bytes = "bytes" optional;
    }

    OpenProducer = 5 {
        1 topic: String = string required;
        2 producer: u64 = uint64 required;
        3 request: u64 = uint64 required;
        4 name: Option<String> = string optional;
        7 schema: Option<Schema> = message optional;
        8 reconnections: Option<u64> = uint64 optional;
        9 is_named_by_user: Option<bool> = bool optional;
        /// Shared, exclusive, waiting for exclusive, exclusive with fencing.
        10 access: Option<i32> = int32 optional;
        11 topic_epoch: Option<u64> = uint64 optional;
        13 initial_subscription: Option<String> = string optional;
    }
    ProducerOpened = 17 {
        1 request: u64 = uint64 required;
        2 name: String = string required;
        3 last_sequence_id: Option<i64> = int64 optional;
        /// Always given, as Java's client reads it unasked.
        4 schema_version: Bytes = bytes = "bytes" required;
        5 topic_epoch: Option<u64> = uint64 optional;
        6 is_ready: Option<bool> = bool optional;
    }
    Publish = 6 {
        1 producer: u64 = uint64 required;
        2 sequence_id: u64 = uint64 required;
        6 highest_sequence_id: Option<u64> = uint64 optional;
    }
    Receipt = 7 {
        1 producer: u64 = uint64 required;
        2 sequence_id: u64 = uint64 required;
        3 id: Option<MessageId> = message optional;
        4 highest_sequence_id: Option<u64> = uint64 optional;
    }
    PublishFailed = 8 {
        1 producer: u64 = uint64 required;
        2 sequence_id: u64 = uint64 required;
        3 error: i32 = int32 required;
        4 message: String = string required;
    }
    CloseProducer = 15 {
        1 producer: u64 = uint64 required;
        2 request: u64 = uint64 required;
    }

    Subscribe = 4 {
        1 topic: String = string required;
        2 subscription: String = string required;
        /// Exclusive, shared, failover, key-shared.
        3 kind: i32 = int32 required;
        4 consumer: u64 = uint64 required;
        5 request: u64 = uint64 required;
        6 name: Option<String> = string optional;
        8 is_durable: Option<bool> = bool optional;
        9 start: Option<MessageId> = message optional;
        11 reads_compacted: Option<bool> = bool optional;
        12 schema: Option<Schema> = message optional;
        /// An enum of two values on the wire.
        13 starts_at_earliest: Option<bool> = bool optional;
        14 is_replicated: Option<bool> = bool optional;
        15 may_create_topic: Option<bool> = bool optional;
        16 rollback_seconds: Option<u64> = uint64 optional;
        17 key_sharing: Option<KeySharing> = message optional;
        19 epoch: Option<u64> = uint64 optional;
    }
    KeySharing {
        /// An enum of two values on the wire.
        1 is_sticky: bool = bool required;
        3 ranges: Vec<KeyRange> = message repeated;
    }
    KeyRange {
        1 first: i32 = int32 required;
        2 last: i32 = int32 required;
    }
    Flow = 11 {
        1 consumer: u64 = uint64 required;
        2 permits: u32 = uint32 required;
    }
    Delivery = 9 {
        1 consumer: u64 = uint64 required;
        2 id: MessageId = message required;
        3 redeliveries: Option<u32> = uint32 optional;
        4 unacked: Vec<i64> = int64 repeated packed = false;
        5 epoch: Option<u64> = uint64 optional;
    }
    Acknowledge = 10 {
        1 consumer: u64 = uint64 required;
        /// An enum of two values on the wire.
        2 is_cumulative: bool = bool required;
        3 ids: Vec<MessageId> = message repeated;
        6 transaction: Option<u64> = uint64 optional;
        /// Given if it wants an answer.
        8 request: Option<u64> = uint64 optional;
    }
    Acknowledged = 38 {
        1 consumer: u64 = uint64 required;
        4 error: Option<i32> = int32 optional;
        5 message: Option<String> = string optional;
        6 request: Option<u64> = uint64 optional;
    }
    Redeliver = 20 {
        1 consumer: u64 = uint64 required;
        /// None means all.
        2 ids: Vec<MessageId> = message repeated;
        3 epoch: Option<u64> = uint64 optional;
    }
    ActiveConsumerChange = 31 {
        1 consumer: u64 = uint64 required;
        2 is_active: Option<bool> = bool optional;
    }
    Seek = 28 {
        1 consumer: u64 = uint64 required;
        2 request: u64 = uint64 required;
        3 id: Option<MessageId> = message optional;
        4 publish_time: Option<u64> = uint64 optional;
    }
    GetLastId = 29 {
        1 consumer: u64 = uint64 required;
        2 request: u64 = uint64 required;
    }
    LastId = 30 {
        1 last: MessageId = message required;
        2 request: u64 = uint64 required;
        3 acknowledged_through: Option<MessageId> = message optional;
    }
    GetConsumerStats = 25 {
        1 request: u64 = uint64 required;
        4 consumer: u64 = uint64 required;
    }
    ConsumerStats = 26 {
        1 request: u64 = uint64 required;
        2 error: Option<i32> = int32 optional;
        3 message: Option<String> = string optional;
        7 name: Option<String> = string optional;
        8 permits: Option<u64> = uint64 optional;
        9 unacked: Option<u64> = uint64 optional;
        13 kind: Option<String> = string optional;
        15 backlog: Option<u64> = uint64 optional;
    }
    Unsubscribe = 12 {
        1 consumer: u64 = uint64 required;
        2 request: u64 = uint64 required;
        3 is_forced: Option<bool> = bool optional;
    }
    CloseConsumer = 16 {
        1 consumer: u64 = uint64 required;
        2 request: u64 = uint64 required;
    }

    /// How each command of a transaction begins.
    TransactionRequest {
        1 request: u64 = uint64 required;
        /// The low half of its id or, for a new one, its timeout.
        2 subject: Option<u64> = uint64 optional;
    }
    EndTransaction = 56 {
        1 request: u64 = uint64 required;
        2 transaction: Option<u64> = uint64 optional;
        /// An enum of two values on the wire.
        4 aborts: Option<bool> = bool optional;
    }
    /// To each of them, under the number after the command's.
    TransactionAnswer {
        1 request: u64 = uint64 required;
        2 transaction: Option<u64> = uint64 optional;
        /// The high half of the id.
        3 coordinator: Option<u64> = uint64 optional;
        4 error: Option<i32> = int32 optional;
        5 message: Option<String> = string optional;
    }
}
