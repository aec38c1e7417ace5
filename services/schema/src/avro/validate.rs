//! Checks that bytes are exactly one datum in Avro's binary encoding.

use super::{AvroSchema, Shape};
use crate::text::utf8;
use crate::walk::{Checked, Fault, Walk, require};
use crate::wire::{take, varint};

fn long(input: &mut &[u8]) -> Checked<i64> {
    varint(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn bytes<'a>(input: &mut &'a [u8]) -> Checked<&'a [u8]> {
    let length = u64::try_from(long(input)?).map_err(|_| Fault::new("a length is negative"))?;
    take(input, length)
}

fn choice<'a, T>(among: &'a [T], what: &str, input: &mut &[u8]) -> Checked<&'a T> {
    let index = long(input)?;
    let chosen = usize::try_from(index).ok().and_then(|index| among.get(index));
    chosen.ok_or_else(|| Fault::new(format!("there is no {what} {index}")))
}

fn primitive(name: &str, input: &mut &[u8]) -> Checked {
    match name {
        "boolean" => require(take(input, 1)?[0] < 2, || "a boolean is 0 or 1"),
        "int" => require(i32::try_from(long(input)?).is_ok(), || "an int has more than 32 bits"),
        "long" => long(input).map(drop),
        "float" => take(input, 4).map(drop),
        "double" => take(input, 8).map(drop),
        "bytes" => bytes(input).map(drop),
        "string" => utf8(bytes(input)?).map(drop),
        _ => Ok(()),
    }
}

/// Calls `item` with the index of each item of an array or map.
fn blocks(input: &mut &[u8], mut item: impl FnMut(u64, &mut &[u8]) -> Checked) -> Checked {
    let mut index = 0;
    loop {
        let count = long(input)?;
        if count == 0 {
            return Ok(());
        }
        let (size, before) = (if count < 0 { Some(long(input)?) } else { None }, input.len());
        for _ in 0..count.unsigned_abs() {
            item(index, input)?;
            index += 1;
        }
        require(size.is_none_or(|size| size == (before - input.len()) as i64), || "a block's size is wrong")?;
    }
}

impl AvroSchema {
    pub(crate) fn validate(&self, mut value: &[u8], walk: &mut Walk) -> Checked {
        self.datum(self.root, &mut value, walk)?;
        require(value.is_empty(), || format!("{} more bytes follow the Avro datum", value.len()))
    }

    fn datum(&self, of: usize, input: &mut &[u8], walk: &mut Walk) -> Checked {
        walk.deeper(|walk| match &self.types[of].shape {
            Shape::Primitive(name) => primitive(name, input),
            Shape::Fixed(size) => take(input, *size).map(drop),
            Shape::Enum { symbols, .. } => choice(symbols, "enum symbol", input).map(drop),
            Shape::Union(branches) => self.datum(*choice(branches, "union branch", input)?, input, walk),
            Shape::Record(fields) => fields
                .iter()
                .try_for_each(|field| self.datum(field.of, input, walk).map_err(|fault| fault.under(&field.name))),
            Shape::Array(of) => {
                blocks(input, |index, input| self.datum(*of, input, walk).map_err(|fault| fault.under(index)))
            }
            Shape::Map(of) => blocks(input, |_, input| {
                let key = utf8(bytes(input)?)?;
                self.datum(*of, input, walk).map_err(|fault| fault.under(key))
            }),
        })
    }
}
