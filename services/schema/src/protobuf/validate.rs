//! Checks bytes against a message in the wire format. Unknown fields pass, as in every Protobuf reader.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::ProtobufSchema;
use crate::text::utf8;
use crate::walk::{Checked, Fault, Walk, require};
use crate::wire::{take, varint};

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;
const FIXED_32: u64 = 5;

impl ProtobufSchema {
    pub(crate) fn validate(&self, mut value: &[u8], walk: &mut Walk) -> Checked {
        fields(Some(&self.0), None, &mut value, walk)
    }
}

fn wire_type(field: &FieldDescriptor) -> u64 {
    match field.kind() {
        _ if field.is_group() => GROUP_START,
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => FIXED_64,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => FIXED_32,
        Kind::String | Kind::Bytes | Kind::Message(_) => DELIMITED,
        _ => VARINT,
    }
}

/// Reads to the end of the input, or of the `group` with that number.
fn fields(message: Option<&MessageDescriptor>, group: Option<u32>, input: &mut &[u8], walk: &mut Walk) -> Checked {
    walk.deeper(|walk| {
        let mut missing = Vec::new();
        if let Some(message) = message.filter(|message| message.parent_file_descriptor_proto().syntax() != "proto3") {
            walk.spend(message.fields().len())?;
            missing.extend(message.fields().filter(FieldDescriptor::is_required));
        }
        while !input.is_empty() || group.is_some() {
            let tag = varint(input)?;
            let (number, wire) = ((tag >> 3) as u32, tag & 7);
            require(number > 0 && tag >> 32 == 0, || "a field number is out of range")?;
            if wire == GROUP_END && group == Some(number) {
                break;
            }
            walk.spend(missing.len())?;
            missing.retain(|field| field.number() != number);
            match message.and_then(|message| message.get_field(number)) {
                Some(field) => known(&field, wire, input, walk).map_err(|fault| fault.under(field.name()))?,
                None if wire == GROUP_START => fields(None, Some(number), input, walk)?,
                None => payload(wire, input).map(drop).map_err(|fault| fault.under(number))?,
            }
        }
        missing.first().map_or(Ok(()), |field| Err(Fault::new("it is required, and missing").under(field.name())))
    })
}

fn payload<'a>(wire: u64, input: &mut &'a [u8]) -> Checked<&'a [u8]> {
    match wire {
        VARINT => varint(input).map(|_| &[][..]),
        FIXED_64 => take(input, 8),
        FIXED_32 => take(input, 4),
        DELIMITED => varint(input).and_then(|length| take(input, length)),
        _ => Err(Fault::new(format!("wire type {wire} has no place here"))),
    }
}

fn known(field: &FieldDescriptor, wire: u64, input: &mut &[u8], walk: &mut Walk) -> Checked {
    let expected = wire_type(field);
    if wire == DELIMITED && field.is_list() && matches!(expected, VARINT | FIXED_32 | FIXED_64) {
        let mut packed = payload(wire, input)?;
        while !packed.is_empty() {
            payload(expected, &mut packed)?;
        }
        return Ok(());
    }
    require(wire == expected, || format!("expected {:?}, found wire type {wire}", field.kind()))?;
    match field.kind() {
        Kind::Message(inner) if wire == GROUP_START => fields(Some(&inner), Some(field.number()), input, walk),
        Kind::Message(inner) => fields(Some(&inner), None, &mut payload(wire, input)?, walk),
        Kind::String => utf8(payload(wire, input)?).map(drop),
        _ => payload(wire, input).map(drop),
    }
}
