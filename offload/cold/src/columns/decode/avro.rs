//! Avro's binary encoding.

use esker_types::shape::{Node, Scalar, Wire};

use super::{Decoder, of_bytes, of_integer, take, varint, zigzag};
use crate::columns::datum::{Datum, Key};
use crate::columns::value::Value;

fn long(input: &mut &[u8]) -> Option<i64> {
    varint(input).map(zigzag)
}

fn bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::try_from(long(input)?).ok()?;
    take(input, length)
}

fn blocks<'a, T>(input: &mut &'a [u8], mut item: impl FnMut(&mut &'a [u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut items = Vec::new();
    loop {
        let count = long(input)?;
        if count == 0 {
            return Some(items);
        }
        if count < 0 {
            let _block_bytes = long(input)?;
        }
        for _ in 0..count.unsigned_abs() {
            items.push(item(input)?);
        }
    }
}

fn scalar<'a>(of: Scalar, wire: Wire, input: &mut &'a [u8]) -> Option<Datum<'a>> {
    match (of, wire) {
        (Scalar::Boolean, _) => {
            input.split_off_first().filter(|&&byte| byte < 2).map(|&byte| Datum::Plain(Value::Boolean(byte == 1)))
        }
        (_, Wire::Fixed(size)) => of_bytes(of, take(input, size)?),
        (_, Wire::Delimited) => of_bytes(of, bytes(input)?),
        _ => Some(of_integer(of, wire, long(input)?)),
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn avro(&mut self, mut value: &'a [u8]) -> Option<Datum<'a>> {
        self.datum(self.shape.root, &mut value).filter(|_| value.is_empty())
    }

    fn datum(&mut self, of: usize, input: &mut &'a [u8]) -> Option<Datum<'a>> {
        self.deeper(|this| match this.node(of)? {
            Node::Untyped => Some(Datum::NULL),
            Node::Scalar(of, wire) => scalar(*of, *wire, input),
            Node::Enum(symbols) => this.symbol(symbols, long(input)?.try_into().ok()?),
            Node::Union(branches) => this.datum(*branches.get(usize::try_from(long(input)?).ok()?)?, input),
            Node::Record(members) => {
                let mut decoded = Vec::with_capacity(members.len());
                for member in members {
                    let datum = this.datum(member.of, input)?;
                    decoded.push(this.named(member, datum)?);
                }
                Some(Datum::Record(decoded))
            }
            Node::List(item) => blocks(input, |input| this.datum(*item, input)).map(Datum::List),
            Node::Map { value, .. } => {
                let entry = |input: &mut &'a [u8]| {
                    let key = simdutf8::basic::from_utf8(bytes(input)?).ok()?;
                    Some((Key::Text(key.into()), this.datum(*value, input)?))
                };
                blocks(input, entry).map(Datum::Map)
            }
            Node::Opaque | Node::Wrapper(_) => None,
        })
    }
}
