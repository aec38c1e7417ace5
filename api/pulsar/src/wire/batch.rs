//! A batch's payload is, for each message, a [`Member`] with its size, and then the message's bytes.

use esker_types::{Error, Result, limits};
use prost::Message;

use super::Member;
use super::fields::{Value, fields, take_field, too_many_properties};
use super::frame::put_sized;

/// A [`Member`] and its bytes, read where they lie: decoding it would cost as much as storing it.
#[derive(Clone, Copy, Default)]
pub struct MemberRef<'a> {
    pub key: Option<&'a [u8]>,
    pub key_is_base64: bool,
    pub key_is_null: bool,
    pub ordering_key: Option<&'a [u8]>,
    pub event_time: u64,
    pub sequence_id: Option<u64>,
    pub value: Option<&'a [u8]>,
}

/// Gives `property` the name and the value of each.
#[inline]
pub fn take_member<'a>(batch: &mut &'a [u8], mut property: impl FnMut(&[u8], &[u8])) -> Result<MemberRef<'a>> {
    let short = || Error::invalid("the batch has fewer bytes than its messages need");
    let length = batch.split_off(..4).and_then(|length| length.try_into().ok()).map(u32::from_be_bytes);
    let mut rest = length.and_then(|length| batch.split_off(..length as usize)).ok_or_else(short)?;
    let (mut member, mut size, mut is_null, mut properties) = (MemberRef::default(), 0, false, 0);
    while !rest.is_empty() {
        match take_field(&mut rest)
            .ok_or_else(|| Error::invalid("the metadata of a message in the batch cannot be read"))?
        {
            (1, Value::Bytes(_)) if properties == limits::PULSAR_PROPERTIES => return Err(too_many_properties()),
            (1, Value::Bytes(pair)) => {
                let part = |number| fields(pair).find_map(|(tag, value)| value.bytes().filter(|_| tag == number));
                property(part(1).unwrap_or_default(), part(2).unwrap_or_default());
                properties += 1;
            }
            (2, Value::Bytes(key)) => member.key = Some(key),
            (3, Value::Number(bytes)) => size = bytes,
            (5, Value::Number(millis)) => member.event_time = millis,
            (6, Value::Number(flag)) => member.key_is_base64 = flag != 0,
            (7, Value::Bytes(key)) => member.ordering_key = Some(key),
            (8, Value::Number(id)) => member.sequence_id = Some(id),
            (9, Value::Number(flag)) => is_null = flag != 0,
            (10, Value::Number(flag)) => member.key_is_null = flag != 0,
            _ => {}
        }
    }
    let value = usize::try_from(size).ok().and_then(|size| batch.split_off(..size)).ok_or_else(short)?;
    Ok(MemberRef { value: (!is_null).then_some(value), ..member })
}

pub fn put_member(member: Member, value: &[u8], batch: &mut Vec<u8>) {
    put_sized(batch, |out| Member { size: value.len() as i32, ..member }.encode_raw(out));
    batch.extend_from_slice(value);
}
