//! Walks a Protobuf message's fields without decoding them.

use bytes::Bytes;
use esker_types::{Error, Result, limits, varint};
use prost::Message;

pub(super) enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// `None` for a field that is cut short, or is a group.
#[inline]
pub(super) fn take_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = varint::take(message)?;
    let length = match key & 7 {
        0 => return Some((key >> 3, Value::Number(varint::take(message)?))),
        1 => 8,
        2 => usize::try_from(varint::take(message)?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, Value::Bytes(message.split_off(..length)?)))
}

pub(super) fn fields(mut message: &[u8]) -> impl Iterator<Item = (u64, Value<'_>)> {
    std::iter::from_fn(move || take_field(&mut message))
}

pub(super) fn too_many_properties() -> Error {
    Error::too_large(format!("a message may have {} properties", limits::PULSAR_PROPERTIES))
}

/// The last of that number, as Protobuf has it.
pub(super) fn number_in(message: &[u8], field: u64) -> Option<u64> {
    let number =
        |(tag, value)| if let (true, Value::Number(number)) = (tag == field, value) { Some(number) } else { None };
    fields(message).filter_map(number).last()
}

/// For metadata, where two bytes can stand for a property.
pub(super) fn decode_bounded<M: Message + Default>(mut bytes: Bytes) -> Result<M> {
    const OTHER_FIELDS: usize = 64;
    let unreadable = |error| Error::invalid(format!("a message's metadata cannot be read: {error}"));
    let (mut message, mut count) = (M::default(), 0);
    while !bytes.is_empty() {
        count += 1;
        if count > limits::PULSAR_PROPERTIES + OTHER_FIELDS {
            return Err(too_many_properties());
        }
        let (tag, wire_type) = prost::encoding::decode_key(&mut bytes).map_err(unreadable)?;
        message.merge_field(tag, wire_type, &mut bytes, <_>::default()).map_err(unreadable)?;
    }
    Ok(message)
}
