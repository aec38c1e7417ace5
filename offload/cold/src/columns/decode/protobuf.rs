//! Protobuf's wire format. A field may occur many times: the last scalar counts, and messages are merged.

use std::collections::HashMap;

use esker_types::limits;
use esker_types::shape::{Member, Node, Scalar, Wire};

use super::{Decoder, of_bytes, of_instant, take, varint, zigzag};
use crate::columns::datum::{Datum, Key};
use crate::columns::value::Value;

const GROUP_END: u64 = 4;

#[derive(Clone, Copy)]
enum Payload<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    /// Also what lies inside a group.
    Delimited(&'a [u8]),
}

/// One occurrence of the field with that number.
type Occurrence<'a> = (u32, Payload<'a>);

fn occurrence<'a>(tag: u64, input: &mut &'a [u8], groups: usize) -> Option<Occurrence<'a>> {
    let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0)?;
    let payload = match tag & 7 {
        0 => Payload::Varint(varint(input)?),
        1 => Payload::Fixed(take(input, 8)?),
        2 => Payload::Delimited(varint(input).and_then(|length| take(input, length))?),
        3 if groups < limits::SCHEMA_WALK_DEPTH => {
            let start = *input;
            loop {
                let (inside, inner) = (start.len() - input.len(), varint(input)?);
                if inner == tag & !7 | GROUP_END {
                    break Payload::Delimited(&start[..inside]);
                }
                occurrence(inner, input, groups + 1)?;
            }
        }
        5 => Payload::Fixed(take(input, 4)?),
        _ => return None,
    };
    Some((number, payload))
}

/// The fields of the messages that `parts` hold, in the order in which they were written.
fn inside<'a>(parts: &[Occurrence<'a>]) -> Option<Vec<Occurrence<'a>>> {
    let mut found = Vec::new();
    for (_, part) in parts {
        let Payload::Delimited(mut input) = *part else { return None };
        while !input.is_empty() {
            let tag = varint(&mut input)?;
            found.push(occurrence(tag, &mut input, 0)?);
        }
    }
    Some(found)
}

fn sorted_inside<'a>(parts: &[Occurrence<'a>]) -> Option<Vec<Occurrence<'a>>> {
    let mut found = inside(parts)?;
    found.sort_by_key(|(number, _)| *number);
    Some(found)
}

/// Those of `sorted` that have the number.
fn numbered<'s, 'a>(sorted: &'s [Occurrence<'a>], number: u32) -> &'s [Occurrence<'a>] {
    &sorted[sorted.partition_point(|it| it.0 < number)..sorted.partition_point(|it| it.0 <= number)]
}

/// Without a payload, the type's zero.
fn scalar(of: Scalar, wire: Wire, payload: Option<Payload<'_>>) -> Option<Datum<'_>> {
    let bits = match (wire, payload) {
        (Wire::Delimited, None) => return of_bytes(of, &[]),
        (Wire::Delimited, Some(Payload::Delimited(bytes))) => return of_bytes(of, bytes),
        (_, None) => 0,
        (Wire::Varint, Some(Payload::Varint(bits))) => bits,
        (Wire::ZigZag, Some(Payload::Varint(bits))) => zigzag(bits) as u64,
        (Wire::Fixed(size), Some(Payload::Fixed(bytes))) if bytes.len() as u64 == size => {
            bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
        }
        _ => return None,
    };
    Some(match of {
        Scalar::Boolean => Datum::Plain(Value::Boolean(bits != 0)),
        Scalar::Int32 => Datum::integer((bits as i32).into()),
        Scalar::Float => Datum::Plain(Value::Double(f32::from_bits(bits as u32).into())),
        Scalar::Double => Datum::Plain(Value::Double(f64::from_bits(bits))),
        Scalar::Decimal { .. } => Datum::Decimal { digits: bits.into(), scale: 0 },
        _ => Datum::integer(bits as i64),
    })
}

impl<'a> Decoder<'a> {
    pub(super) fn protobuf(&mut self, value: &'a [u8]) -> Option<Datum<'a>> {
        self.field(self.shape.root, &[(0, Payload::Delimited(value))])
    }

    /// The value of a field that has these occurrences; with none, its zero.
    fn field(&mut self, of: usize, all: &[Occurrence<'a>]) -> Option<Datum<'a>> {
        let last = |all: &[Occurrence<'a>]| all.last().map(|(_, payload)| *payload);
        let integer = |all: &[Occurrence<'a>]| match last(all) {
            Some(Payload::Varint(bits)) => Some(bits as i64),
            other => other.is_none().then_some(0),
        };
        self.deeper(|this| match this.node(of)? {
            Node::Scalar(_, Wire::SecondsAndNanos) => {
                let inside = sorted_inside(all)?;
                Some(of_instant(integer(numbered(&inside, 1))?, integer(numbered(&inside, 2))?))
            }
            Node::Scalar(of, wire) => scalar(*of, *wire, last(all)),
            Node::Enum(symbols) => {
                let number = integer(all)? as i32;
                this.symbol(symbols, number).or_else(|| Some(Datum::Text(number.to_string())))
            }
            Node::Wrapper(value) => {
                let inside = sorted_inside(all)?;
                this.field(*value, numbered(&inside, 1))
            }
            Node::Record(members) => this.message(members, all),
            Node::List(item) => this.items(*item, all).map(Datum::List),
            Node::Map { key, value } => {
                let entry = |entry: &Occurrence<'a>| {
                    let inside = sorted_inside(&[*entry])?;
                    let key = match this.field(*key, numbered(&inside, 1))? {
                        Datum::Plain(Value::Text(text)) => text.into(),
                        other => other.text(&mut String::new()).to_owned().into(),
                    };
                    Some((Key::Text(key), this.field(*value, numbered(&inside, 2))?))
                };
                all.iter().map(entry).collect::<Option<_>>().map(Datum::Map)
            }
            Node::Untyped | Node::Opaque | Node::Union(_) => None,
        })
    }

    fn message(&mut self, members: &'a [Member], parts: &[Occurrence<'a>]) -> Option<Datum<'a>> {
        let mut inside = inside(parts)?;
        let oneof_of = |number| members[members.binary_search_by_key(&Some(number), |it| it.number).ok()?].oneof;
        let chosen: HashMap<_, _> =
            inside.iter().filter_map(|&(number, _)| Some((oneof_of(number)?, number))).collect();
        inside.sort_by_key(|(number, _)| *number);
        self.cells.spend(members.len() / limits::CELLS_PER_VALUE_BYTE)?;
        let mut decoded = Vec::new();
        for member in members {
            let all = numbered(&inside, member.number?);
            let is_chosen = || member.oneof.is_none_or(|oneof| chosen.get(&oneof) == member.number.as_ref());
            if member.implicit || (!all.is_empty() && is_chosen()) {
                let datum = self.field(member.of, all)?;
                decoded.push(self.named(member, datum)?);
            }
        }
        Some(Datum::Record(decoded))
    }

    /// Numbers may come packed, one by one, or both.
    fn items(&mut self, of: usize, all: &[Occurrence<'a>]) -> Option<Vec<Datum<'a>>> {
        let packed = match self.node(of)? {
            Node::Enum(_) => Some(Wire::Varint),
            Node::Scalar(_, wire @ (Wire::Varint | Wire::ZigZag | Wire::Fixed(_))) => Some(*wire),
            _ => None,
        };
        let mut items = Vec::new();
        for &(number, payload) in all {
            let (Some(wire), Payload::Delimited(mut input)) = (packed, payload) else {
                items.push(self.field(of, &[(number, payload)])?);
                continue;
            };
            while !input.is_empty() {
                let item = match wire {
                    Wire::Fixed(size) => Payload::Fixed(take(&mut input, size)?),
                    _ => Payload::Varint(varint(&mut input)?),
                };
                items.push(self.field(of, &[(number, item)])?);
            }
        }
        Some(items)
    }
}
