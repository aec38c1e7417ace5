//! An entry is what Pulsar sends and numbers as one: a message, a chunk or a batch. Each message of it is a record.

mod envelope;
mod incoming;
mod outgoing;
mod records;

pub(crate) use self::envelope::Envelope;
pub use self::incoming::records_of;
pub(crate) use self::incoming::{Incoming, weight_of};
pub(crate) use self::outgoing::{Outgoing, entries, member_of};
pub(crate) use self::records::push_message;
