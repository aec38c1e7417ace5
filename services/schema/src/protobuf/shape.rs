//! A Protobuf message as a shape, with a node for each type that it reaches.

use std::collections::HashMap;

use esker_types::limits;
use esker_types::schema::SchemaType;
use esker_types::shape::{Member, Node, Scalar, Shape, Wire};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::ProtobufSchema;

/// Parquet's readers agree on no unsigned type.
const UNSIGNED_64: Scalar = Scalar::Decimal { precision: 20, scale: 0 };

#[derive(Default)]
struct Nodes {
    nodes: Vec<Node>,
    named: HashMap<String, usize>,
    /// Messages that have their place, and not yet their members.
    unfilled: Vec<(usize, MessageDescriptor)>,
}

impl ProtobufSchema {
    pub(crate) fn shape(&self) -> Shape {
        let mut all = Nodes::default();
        let root = all.push(Node::Untyped);
        all.unfilled.push((root, self.0.clone()));
        all.named.insert(self.0.full_name().to_owned(), root);
        while let Some((index, message)) = all.unfilled.pop() {
            let members = message.fields().take(limits::DECLARED_FIELDS).map(|field| all.member(&field));
            all.nodes[index] = Node::Record(members.collect());
        }
        Shape { encoding: SchemaType::Protobuf, nodes: all.nodes, root }
    }
}

impl Nodes {
    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn member(&mut self, field: &FieldDescriptor) -> Member {
        let of = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let [key, value] = [entry.map_entry_key_field(), entry.map_entry_value_field()];
                let map = Node::Map { key: self.of(key.kind()), value: self.of(value.kind()) };
                self.push(map)
            }
            item if field.is_list() => {
                let list = Node::List(self.of(item));
                self.push(list)
            }
            single => self.of(single),
        };
        Member {
            key: field.name().to_owned(),
            name: field.name().to_owned(),
            of,
            aliases: Vec::new(),
            number: Some(field.number()),
            oneof: field.field_descriptor_proto().oneof_index.map(i32::unsigned_abs),
            implicit: !field.supports_presence(),
        }
    }

    fn of(&mut self, kind: Kind) -> usize {
        let (scalar, wire) = match kind {
            Kind::Message(message) => return self.once(message.full_name(), |all| all.message(&message)),
            Kind::Enum(listed) => {
                return self.once(listed.full_name(), |all| {
                    let mut symbols: Vec<_> = listed.values().map(|it| (it.number(), it.name().to_owned())).collect();
                    symbols.sort_by_key(|(number, _)| *number);
                    symbols.dedup_by_key(|(number, _)| *number);
                    all.push(Node::Enum(symbols))
                });
            }
            Kind::Bool => (Scalar::Boolean, Wire::Varint),
            Kind::Int32 => (Scalar::Int32, Wire::Varint),
            Kind::Int64 | Kind::Uint32 => (Scalar::Int64, Wire::Varint),
            Kind::Uint64 => (UNSIGNED_64, Wire::Varint),
            Kind::Sint32 => (Scalar::Int32, Wire::ZigZag),
            Kind::Sint64 => (Scalar::Int64, Wire::ZigZag),
            Kind::Sfixed32 => (Scalar::Int32, Wire::Fixed(4)),
            Kind::Fixed32 => (Scalar::Int64, Wire::Fixed(4)),
            Kind::Sfixed64 => (Scalar::Int64, Wire::Fixed(8)),
            Kind::Fixed64 => (UNSIGNED_64, Wire::Fixed(8)),
            Kind::Float => (Scalar::Float, Wire::Fixed(4)),
            Kind::Double => (Scalar::Double, Wire::Fixed(8)),
            Kind::String => (Scalar::Text, Wire::Delimited),
            Kind::Bytes => (Scalar::Binary, Wire::Delimited),
        };
        self.push(Node::Scalar(scalar, wire))
    }

    fn once(&mut self, name: &str, add: impl FnOnce(&mut Self) -> usize) -> usize {
        if let Some(&known) = self.named.get(name) {
            return known;
        }
        let index = add(self);
        self.named.insert(name.to_owned(), index);
        index
    }

    fn message(&mut self, message: &MessageDescriptor) -> usize {
        let node = match (message.parent_file().name(), message.get_field(1)) {
            ("google/protobuf/timestamp.proto", _) => Node::Scalar(Scalar::Timestamp, Wire::SecondsAndNanos),
            ("google/protobuf/wrappers.proto", Some(value)) => Node::Wrapper(self.of(value.kind())),
            _ => {
                self.unfilled.push((self.nodes.len(), message.clone()));
                Node::Untyped
            }
        };
        self.push(node)
    }
}
