//! Schemas reduced to what typed columns need. `esker-schema` makes these, and `esker-cold` decodes values by them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::schema::SchemaType;

/// One version of a topic's schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShapeVersion {
    pub version: u32,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub shape: Arc<Shape>,
}

/// Types that refer to each other by index, perhaps in cycles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub encoding: SchemaType,
    pub nodes: Vec<Node>,
    pub root: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    /// Calls for no column: null, or in JSON any value.
    Untyped,
    /// A JSON object or array, of whose contents nothing is said.
    Opaque,
    Scalar(Scalar, Wire),
    /// The symbols, in the order of their numbers.
    Enum(Vec<(i32, String)>),
    /// Avro's members are in the order of their bytes, and Protobuf's in that of their numbers.
    Record(Vec<Member>),
    List(usize),
    Map {
        key: usize,
        value: usize,
    },
    /// Any of these; in JSON, perhaps several at once.
    Union(Vec<usize>),
    /// A Protobuf message that stands for its one field.
    Wrapper(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Stays the same when a version renames the member.
    pub key: String,
    pub name: String,
    pub of: usize,
    pub aliases: Vec<String>,
    /// This and the rest are Protobuf's.
    pub number: Option<u32>,
    pub oneof: Option<u32>,
    /// Whether an absent value is zero or empty, and not null.
    pub implicit: bool,
}

/// The type of a column of single values. Stored by position: add new types at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scalar {
    Boolean,
    Int64,
    Double,
    Text,
    Int32,
    Float,
    Binary,
    Date,
    Time,
    Timestamp,
    /// Without a time zone.
    LocalTimestamp,
    Decimal {
        precision: u8,
        scale: u8,
    },
}

/// How a scalar is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wire {
    Json,
    Varint,
    /// A time in it counts microseconds.
    ZigZag,
    ZigZagMillis,
    ZigZagNanos,
    Fixed(u64),
    Delimited,
    /// `google.protobuf.Timestamp`.
    SecondsAndNanos,
}

impl Shape {
    /// Roughly what it takes in memory.
    pub fn byte_len(&self) -> usize {
        let inside = |node: &Node| match node {
            Node::Enum(symbols) => symbols.iter().map(|symbol| size_of_val(symbol) + symbol.1.len()).sum(),
            Node::Record(members) => members.iter().map(|it| size_of_val(it) + it.key.len() + it.name.len()).sum(),
            Node::Union(branches) => size_of_val(&branches[..]),
            _ => 0,
        };
        self.nodes.iter().map(|node| size_of_val(node) + inside(node)).sum()
    }
}
