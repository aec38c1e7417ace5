//! Decodes Avro and Protobuf values, each by the version that wrote it. `None` always means that a value does not fit.

mod avro;
mod protobuf;

use arrow::datatypes::i256;
use chrono::DateTime;
use esker_types::schema::SchemaType;
use esker_types::shape::{Member, Node, Scalar, Shape, ShapeVersion, Wire};
use esker_types::{StoredRecord, limits};

use super::datum::{DAY_MICROS, Datum, Key, TIMESTAMPS, decimal_text, rfc_3339};
use super::value::Value;

/// How many versions an unstamped value is tried with, since its producer may lag behind the registry.
const TRIED_VERSIONS: usize = 4;
/// What a name costs, as a value that has no column of its type is printed with its names.
const NAME_BYTES_PER_CELL: usize = 8;

/// The members of the record's value, unless that is to be read as JSON.
pub(super) fn decode<'a>(versions: &'a [ShapeVersion], stored: &StoredRecord<'a>) -> Option<Vec<(Key<'a>, Datum<'a>)>> {
    let (value, time) = (stored.record.value?, stored.publish_time);
    let candidates = match stored.record.schema_version {
        Some(stamp) => std::slice::from_ref(versions.iter().rfind(|known| u64::from(known.version) == stamp)?),
        None => &versions[..=versions.iter().rposition(|known| known.created <= time)?],
    };
    let is_stamped = stored.record.schema_version.is_some();
    let in_force = |known: &&ShapeVersion| is_stamped || known.deleted.is_none_or(|deleted| time <= deleted);
    for known in candidates.iter().rev().take_while(in_force).take(TRIED_VERSIONS) {
        let mut decoder = Decoder { shape: &known.shape, cells: Cells::for_value(value.len()), depth: 0 };
        let decoded = match known.shape.encoding {
            SchemaType::Avro => decoder.avro(value),
            SchemaType::Protobuf => decoder.protobuf(value),
            SchemaType::Json | SchemaType::String | SchemaType::Bytes => return None,
        };
        if let Some(Datum::Record(members)) = decoded {
            return Some(members);
        }
    }
    None
}

/// What is left of the work that one value may cause.
pub(super) struct Cells(usize);

impl Cells {
    pub fn for_value(bytes: usize) -> Self {
        Self((limits::CELLS_PER_VALUE + bytes * limits::CELLS_PER_VALUE_BYTE).min(limits::MOST_CELLS_PER_VALUE))
    }

    pub fn spend(&mut self, cells: usize) -> Option<()> {
        self.0 = self.0.checked_sub(cells)?;
        Some(())
    }
}

struct Decoder<'a> {
    shape: &'a Shape,
    cells: Cells,
    depth: usize,
}

impl<'a> Decoder<'a> {
    fn node(&self, index: usize) -> Option<&'a Node> {
        self.shape.nodes.get(index)
    }

    fn deeper<T>(&mut self, decode: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.cells.spend(1).filter(|()| self.depth < limits::SCHEMA_WALK_DEPTH)?;
        self.depth += 1;
        let decoded = decode(self);
        self.depth -= 1;
        decoded
    }

    fn named(&mut self, member: &'a Member, datum: Datum<'a>) -> Option<(Key<'a>, Datum<'a>)> {
        self.cells.spend(member.name.len() / NAME_BYTES_PER_CELL).map(|()| (Key::Member(member), datum))
    }

    fn symbol(&mut self, symbols: &'a [(i32, String)], number: i32) -> Option<Datum<'a>> {
        let (_, symbol) = &symbols[symbols.binary_search_by_key(&number, |(number, _)| *number).ok()?];
        self.cells.spend(symbol.len() / NAME_BYTES_PER_CELL).map(|()| Datum::Plain(Value::Text(symbol)))
    }
}

fn take<'a>(input: &mut &'a [u8], length: u64) -> Option<&'a [u8]> {
    input.split_off(..usize::try_from(length).ok()?)
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// A number that is no date or time that readers can show stays a number.
fn of_integer(of: Scalar, wire: Wire, number: i64) -> Datum<'static> {
    let micros = match wire {
        Wire::ZigZagNanos => return of_instant(number.div_euclid(NANOS), number.rem_euclid(NANOS)),
        Wire::ZigZagMillis => number.saturating_mul(1000),
        _ => number,
    };
    match of {
        Scalar::Date if TIMESTAMPS.contains(&number.saturating_mul(DAY_MICROS)) => Datum::Date(number as i32),
        Scalar::Time if (0..DAY_MICROS).contains(&micros) => Datum::Time(micros),
        Scalar::Timestamp if TIMESTAMPS.contains(&micros) => Datum::Timestamp(micros),
        Scalar::LocalTimestamp if TIMESTAMPS.contains(&micros) => Datum::LocalTimestamp(micros),
        _ => Datum::integer(number),
    }
}

const NANOS: i64 = 1_000_000_000;

/// With digits below the microsecond it is text, which a timestamp column takes rounded and its sibling whole.
fn of_instant(seconds: i64, nanos: i64) -> Datum<'static> {
    let micros = seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000);
    let is_shown = TIMESTAMPS.contains(&micros) && (0..NANOS).contains(&nanos);
    match DateTime::from_timestamp(seconds, nanos as u32).filter(|_| is_shown) {
        Some(_) if nanos % 1000 == 0 => Datum::Timestamp(micros),
        Some(time) => Datum::Text(rfc_3339(time)),
        None => Datum::Text(format!(r#"{{"seconds":{seconds},"nanos":{nanos}}}"#)),
    }
}

fn of_bytes(of: Scalar, bytes: &[u8]) -> Option<Datum<'_>> {
    Some(match of {
        Scalar::Text => Datum::Plain(Value::Text(simdutf8::basic::from_utf8(bytes).ok()?)),
        Scalar::Float => Datum::Plain(Value::Double(f32::from_le_bytes(bytes.try_into().ok()?).into())),
        Scalar::Double => Datum::Plain(Value::Double(f64::from_le_bytes(bytes.try_into().ok()?))),
        Scalar::Decimal { scale, .. } if bytes.len() <= size_of::<i256>() => {
            let mut extended = [if bytes.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 }; 32];
            extended[size_of::<i256>() - bytes.len()..].copy_from_slice(bytes);
            let digits = i256::from_be_bytes(extended);
            let exact = digits.to_i128().map(|digits| Datum::Decimal { digits, scale });
            exact.unwrap_or_else(|| Datum::Text(decimal_text(digits, scale)))
        }
        _ => Datum::Bytes(bytes),
    })
}
