//! An Avro schema as a shape, with a node for each of its types.

use esker_types::schema::SchemaType;
use esker_types::shape::{self, Member, Node, Scalar, Wire};

use super::{AvroSchema, Field, Logical, Shape, Type};

/// The digits of a 256-bit number. A decimal with more stays bytes.
const DECIMAL_DIGITS: u64 = 76;

impl AvroSchema {
    pub(crate) fn shape(&self) -> shape::Shape {
        let map_key = self.types.len();
        let mut nodes: Vec<_> = self.types.iter().map(|one| node(one, map_key)).collect();
        nodes.push(Node::Scalar(Scalar::Text, Wire::Delimited));
        let is_record = |&of: &usize| matches!(nodes[of], Node::Record(_));
        let has_members = match &nodes[self.root] {
            Node::Union(branches) => branches.iter().any(is_record),
            _ => is_record(&self.root),
        };
        let mut root = self.root;
        if !has_members {
            // A record of one member has just the bytes of that member.
            let value = Member { key: "value".into(), name: "value".into(), of: root, ..Member::default() };
            root = nodes.len();
            nodes.push(Node::Record(vec![value]));
        }
        shape::Shape { encoding: SchemaType::Avro, nodes, root }
    }
}

fn node(of: &Type, map_key: usize) -> Node {
    match &of.shape {
        Shape::Primitive(name) => primitive(name, of.logical.as_ref()),
        Shape::Fixed(size) => Node::Scalar(of_bytes(of.logical.as_ref()), Wire::Fixed(*size)),
        Shape::Enum { symbols, .. } => Node::Enum((0..).zip(symbols.iter().cloned()).collect()),
        Shape::Record(fields) => Node::Record(fields.iter().map(member).collect()),
        Shape::Array(item) => Node::List(*item),
        Shape::Map(value) => Node::Map { key: map_key, value: *value },
        Shape::Union(branches) => Node::Union(branches.clone()),
    }
}

fn member(Field { name, aliases, of, .. }: &Field) -> Member {
    Member { key: name.clone(), name: name.clone(), of: *of, aliases: aliases.clone(), ..Member::default() }
}

/// As Avro asks, a logical type that is unknown or does not suit the type under it is ignored.
fn primitive(name: &str, logical: Option<&Logical>) -> Node {
    let logical_name = if let Some(Logical::Other(name)) = logical { name.as_str() } else { "" };
    let (scalar, wire) = match (name, logical_name) {
        ("boolean", _) => (Scalar::Boolean, Wire::Fixed(1)),
        ("int", "date") => (Scalar::Date, Wire::ZigZag),
        ("int", "time-millis") => (Scalar::Time, Wire::ZigZagMillis),
        ("int", _) => (Scalar::Int32, Wire::ZigZag),
        ("long", "time-micros") => (Scalar::Time, Wire::ZigZag),
        ("long", "timestamp-millis") => (Scalar::Timestamp, Wire::ZigZagMillis),
        ("long", "timestamp-micros") => (Scalar::Timestamp, Wire::ZigZag),
        ("long", "timestamp-nanos") => (Scalar::Timestamp, Wire::ZigZagNanos),
        ("long", "local-timestamp-millis") => (Scalar::LocalTimestamp, Wire::ZigZagMillis),
        ("long", "local-timestamp-micros") => (Scalar::LocalTimestamp, Wire::ZigZag),
        ("long", _) => (Scalar::Int64, Wire::ZigZag),
        ("float", _) => (Scalar::Float, Wire::Fixed(4)),
        ("double", _) => (Scalar::Double, Wire::Fixed(8)),
        ("bytes", _) => (of_bytes(logical), Wire::Delimited),
        ("string", _) => (Scalar::Text, Wire::Delimited),
        _ => return Node::Untyped,
    };
    Node::Scalar(scalar, wire)
}

fn of_bytes(logical: Option<&Logical>) -> Scalar {
    match logical {
        Some(&Logical::Decimal { precision: precision @ 1..=DECIMAL_DIGITS, scale }) if scale <= precision => {
            Scalar::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        _ => Scalar::Binary,
    }
}
