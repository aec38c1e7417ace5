//! Fields are matched by number. A change is safe if no written value is lost or read as another.

use std::collections::{HashMap, HashSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::ProtobufSchema;
use crate::walk::{Checked, Walk, require};

type Seen = HashSet<(String, String)>;

impl ProtobufSchema {
    pub(crate) fn reads(&self, writer: &Self, walk: &mut Walk) -> Checked {
        messages(&self.0, &writer.0, &mut Seen::new(), walk)
    }
}

fn messages(reader: &MessageDescriptor, writer: &MessageDescriptor, seen: &mut Seen, walk: &mut Walk) -> Checked {
    let pair = (reader.full_name().to_owned(), writer.full_name().to_owned());
    walk.spend(pair.0.len() + pair.1.len())?;
    if !seen.insert(pair) {
        return Ok(());
    }
    // For each of the reader's oneofs, where the writer has its first member.
    let mut homes = HashMap::new();
    reader.fields().try_for_each(|ours| {
        let checked = walk.deeper(|walk| {
            let theirs = writer.get_field(ours.number());
            let is_written = theirs.as_ref().is_some_and(FieldDescriptor::is_required);
            require(!ours.is_required() || is_written, || "it is required by the reader, but not by the writer")?;
            let moved = writer.get_field_by_name(ours.name()).filter(|named| named.number() != ours.number());
            require(moved.is_none(), || "its number has changed")?;
            let Some(theirs) = theirs else { return Ok(()) };
            if let Some(oneof) = ours.field_descriptor_proto().oneof_index {
                let home = theirs.field_descriptor_proto().oneof_index.ok_or(theirs.number());
                let is_exclusive = *homes.entry(oneof).or_insert(home) == home;
                require(is_exclusive, || "the reader has it in a oneof with a field that the writer may also set")?;
            }
            fields(&ours, &theirs, seen, walk)
        });
        checked.map_err(|fault| fault.under(ours.name()))
    })
}

fn fields(ours: &FieldDescriptor, theirs: &FieldDescriptor, seen: &mut Seen, walk: &mut Walk) -> Checked {
    let form = |field: &FieldDescriptor| (field.is_list(), field.is_map(), field.is_group());
    require(form(ours) == form(theirs), || "only one of the two is repeated, a map or a group")?;
    match (theirs.kind(), ours.kind()) {
        (Kind::Message(from), Kind::Message(to)) => messages(&to, &from, seen, walk),
        (Kind::Enum(_) | Kind::Int32, Kind::Enum(_) | Kind::Int32 | Kind::Int64)
        | (Kind::Uint32, Kind::Uint64 | Kind::Int64)
        | (Kind::Sint32, Kind::Sint64)
        | (Kind::String, Kind::Bytes) => Ok(()),
        (from, to) => require(from == to, || format!("the writer's {from:?} cannot be read as {to:?}")),
    }
}
