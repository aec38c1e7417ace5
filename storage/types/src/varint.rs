//! LEB128 integers and length-prefixed bytes. Readers give `None` on truncated input.

#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put(out, ((value << 1) ^ (value >> 63)) as u64);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Flags and lengths have one or two bytes, and take no call.
#[inline(always)]
pub fn take(input: &mut &[u8]) -> Option<u64> {
    let (value, length) = match **input {
        [only @ ..0x80, ..] => (only.into(), 1),
        [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
        _ => long(input)?,
    };
    *input = input.get(length..)?;
    Some(value)
}

/// With its length.
fn long(input: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline(always)]
pub fn take_signed(input: &mut &[u8]) -> Option<i64> {
    take(input).map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
}

#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take(input)?).ok()?;
    input.split_off(..length)
}

#[inline]
pub(crate) fn take_text<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(take_bytes(input)?).ok()
}
