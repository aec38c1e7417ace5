//! What the binary encodings of Avro and Protobuf share.

use crate::walk::{Checked, Fault};

pub(crate) fn take<'a>(input: &mut &'a [u8], length: u64) -> Checked<&'a [u8]> {
    let taken = usize::try_from(length).ok().and_then(|length| input.split_off(..length));
    taken.ok_or_else(|| Fault::new("the value ends too early"))
}

pub(crate) fn varint(input: &mut &[u8]) -> Checked<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = take(input, 1)?[0];
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && (shift < 63 || byte < 2) {
            return Ok(number);
        }
    }
    Err(Fault::new("an integer has more than 64 bits"))
}
