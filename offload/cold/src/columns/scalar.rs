//! Columns of single values: what each type holds, and arrays of it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder, Float64Builder,
    Int32Builder, Int64Builder, StringBuilder,
};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType,
};
use esker_types::envelope;
use esker_types::shape::Scalar;

use super::datum::Datum;
use super::value::{EXACT_IN_DOUBLE, Value};

/// The most that Arrow's 128 bits and Iceberg allow.
pub(super) const DECIMAL_DIGITS: u8 = 38;

/// Whether a column takes only values of its own type, or any that it can hold without loss.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Own,
    Narrower,
}

pub(super) fn data_type(of: Scalar) -> DataType {
    match of {
        Scalar::Boolean => DataType::Boolean,
        Scalar::Int32 => DataType::Int32,
        Scalar::Int64 => DataType::Int64,
        Scalar::Float => DataType::Float32,
        Scalar::Double => DataType::Float64,
        Scalar::Text => DataType::Utf8,
        Scalar::Binary => DataType::Binary,
        Scalar::Date => DataType::Date32,
        Scalar::Time => DataType::Time64(TimeUnit::Microsecond),
        Scalar::Timestamp => envelope::timestamp_type(),
        Scalar::LocalTimestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        Scalar::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
    }
}

/// A datum as a column has it.
pub(super) enum Cell {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Decimal(i128),
    /// Its bytes, or else its text.
    Spelled,
}

/// `None` if a column of this type does not hold the datum.
pub(super) fn cell(of: Scalar, datum: &Datum<'_>, takes: Takes) -> Option<Cell> {
    use Value::{Boolean, Double, Integer, WideInteger};
    let widens = takes == Takes::Narrower;
    Some(match (of, datum) {
        (Scalar::Boolean, &Datum::Plain(Boolean(truth))) => Cell::Boolean(truth),
        (Scalar::Int32, &Datum::Plain(Integer(number))) => Cell::Integer(i32::try_from(number).ok()?.into()),
        (Scalar::Int32 | Scalar::Int64, &Datum::Plain(Double(number)))
            if widens && number.fract() == 0.0 && number.abs() <= EXACT_IN_DOUBLE as f64 =>
        {
            return cell(of, &Datum::integer(number as i64), takes);
        }
        (Scalar::Float, &Datum::Plain(Double(number))) if f64::from(number as f32) == number || number.is_nan() => {
            Cell::Double(number)
        }
        (Scalar::Double, &Datum::Plain(Double(number))) => Cell::Double(number),
        (Scalar::Double, &Datum::Plain(Integer(number))) => Cell::Double(number as f64),
        (Scalar::Date, &Datum::Date(days)) => Cell::Integer(days.into()),
        (Scalar::Int64, &Datum::Plain(Integer(number) | WideInteger(number)))
        | (Scalar::Time, &Datum::Time(number))
        | (Scalar::Timestamp, &Datum::Timestamp(number))
        | (Scalar::LocalTimestamp, &Datum::LocalTimestamp(number)) => Cell::Integer(number),
        (Scalar::Decimal { precision, scale }, &Datum::Decimal { digits, scale: from }) => {
            Cell::Decimal(rescaled(digits, i32::from(scale) - i32::from(from), precision)?)
        }
        (Scalar::Decimal { precision, scale }, &Datum::Plain(Integer(number) | WideInteger(number))) if widens => {
            Cell::Decimal(rescaled(number.into(), scale.into(), precision)?)
        }
        (Scalar::Text | Scalar::Binary, _) if widens || datum.own_type() == of => Cell::Spelled,
        _ => return None,
    })
}

/// `digits` times ten to the `power`, if that is whole and within `precision`.
pub(super) fn rescaled(digits: i128, power: i32, precision: u8) -> Option<i128> {
    let factor = 10i128.checked_pow(power.unsigned_abs())?;
    let scaled = if power >= 0 { digits.checked_mul(factor) } else { (digits % factor == 0).then(|| digits / factor) };
    scaled.filter(|scaled| scaled.unsigned_abs() < 10u128.pow(precision.into()))
}

/// The value in a row that is not null. `None` for a type that no column has.
pub(super) fn datum_at(array: &dyn Array, row: usize) -> Option<Datum<'_>> {
    let micros = || array.as_primitive::<TimestampMicrosecondType>().value(row);
    Some(match array.data_type() {
        DataType::Boolean => Datum::Plain(Value::Boolean(array.as_boolean().value(row))),
        DataType::Int32 => Datum::integer(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Datum::integer(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => Datum::Plain(Value::Double(array.as_primitive::<Float32Type>().value(row).into())),
        DataType::Float64 => Datum::Plain(Value::Double(array.as_primitive::<Float64Type>().value(row))),
        DataType::Utf8 => Datum::Plain(Value::Text(array.as_string::<i32>().value(row))),
        DataType::Binary => Datum::Bytes(array.as_binary::<i32>().value(row)),
        DataType::Date32 => Datum::Date(array.as_primitive::<Date32Type>().value(row)),
        DataType::Time64(TimeUnit::Microsecond) => {
            Datum::Time(array.as_primitive::<Time64MicrosecondType>().value(row))
        }
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => Datum::Timestamp(micros()),
        DataType::Timestamp(TimeUnit::Microsecond, None) => Datum::LocalTimestamp(micros()),
        DataType::Decimal128(_, scale) => {
            Datum::Decimal { digits: array.as_primitive::<Decimal128Type>().value(row), scale: *scale as u8 }
        }
        _ => return None,
    })
}

pub(super) struct ScalarBuilder {
    of: Scalar,
    values: Values,
    /// For decoding and printing.
    buffer: String,
}

enum Values {
    Boolean(BooleanBuilder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
}

impl ScalarBuilder {
    pub fn new(of: Scalar, rows: usize) -> Self {
        let values = match of {
            Scalar::Boolean => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            Scalar::Int32 | Scalar::Date => Values::Int32(Int32Builder::with_capacity(rows)),
            Scalar::Int64 | Scalar::Time | Scalar::Timestamp | Scalar::LocalTimestamp => {
                Values::Int64(Int64Builder::with_capacity(rows))
            }
            Scalar::Float => Values::Float(Float32Builder::with_capacity(rows)),
            Scalar::Double => Values::Double(Float64Builder::with_capacity(rows)),
            Scalar::Decimal { .. } => Values::Decimal(Decimal128Builder::with_capacity(rows)),
            Scalar::Text => Values::Text(StringBuilder::with_capacity(rows, rows)),
            Scalar::Binary => Values::Binary(BinaryBuilder::with_capacity(rows, rows)),
        };
        Self { of, values, buffer: String::new() }
    }

    /// A short cut for the commonest values in the commonest columns. It appends nothing if it gives false.
    #[inline]
    pub fn append_common(&mut self, value: Value<'_>) -> bool {
        match (&mut self.values, value) {
            (Values::Boolean(column), Value::Boolean(truth)) => column.append_value(truth),
            (Values::Int64(column), Value::Integer(number)) if self.of == Scalar::Int64 => column.append_value(number),
            (Values::Double(column), Value::Integer(number)) => column.append_value(number as f64),
            (Values::Double(column), Value::Double(number)) => column.append_value(number),
            (Values::Text(column), Value::Text(text)) => column.append_value(text),
            (_, Value::Null) => self.append_null(),
            _ => return false,
        }
        true
    }

    /// Appends null, and gives false, if the column cannot hold the datum.
    pub fn append(&mut self, datum: &Datum<'_>) -> bool {
        match (&mut self.values, cell(self.of, datum, Takes::Narrower), datum) {
            (Values::Boolean(column), Some(Cell::Boolean(truth)), _) => column.append_value(truth),
            (Values::Int32(column), Some(Cell::Integer(number)), _) => column.append_value(number as i32),
            (Values::Int64(column), Some(Cell::Integer(number)), _) => column.append_value(number),
            (Values::Float(column), Some(Cell::Double(number)), _) => column.append_value(number as f32),
            (Values::Double(column), Some(Cell::Double(number)), _) => column.append_value(number),
            (Values::Decimal(column), Some(Cell::Decimal(digits)), _) => column.append_value(digits),
            (Values::Binary(column), _, Datum::Bytes(bytes)) => column.append_value(bytes),
            (Values::Binary(column), ..) => column.append_value(datum.text(&mut self.buffer)),
            (Values::Text(column), ..) => column.append_value(datum.text(&mut self.buffer)),
            _ => {
                self.append_null();
                return false;
            }
        }
        true
    }

    #[inline]
    pub fn append_null(&mut self) {
        match &mut self.values {
            Values::Boolean(column) => column.append_null(),
            Values::Int32(column) => column.append_null(),
            Values::Int64(column) => column.append_null(),
            Values::Float(column) => column.append_null(),
            Values::Double(column) => column.append_null(),
            Values::Decimal(column) => column.append_null(),
            Values::Text(column) => column.append_null(),
            Values::Binary(column) => column.append_null(),
        }
    }

    pub fn finish(self) -> ArrayRef {
        let data_type = data_type(self.of);
        match (self.values, self.of) {
            (Values::Int32(mut column), Scalar::Date) => Arc::new(column.finish().reinterpret_cast::<Date32Type>()),
            (Values::Int64(mut column), Scalar::Time) => {
                Arc::new(column.finish().reinterpret_cast::<Time64MicrosecondType>())
            }
            (Values::Int64(mut column), Scalar::Timestamp | Scalar::LocalTimestamp) => {
                Arc::new(column.finish().reinterpret_cast::<TimestampMicrosecondType>().with_data_type(data_type))
            }
            (Values::Decimal(mut column), _) => Arc::new(column.finish().with_data_type(data_type)),
            (Values::Boolean(mut column), _) => Arc::new(column.finish()),
            (Values::Int32(mut column), _) => Arc::new(column.finish()),
            (Values::Int64(mut column), _) => Arc::new(column.finish()),
            (Values::Float(mut column), _) => Arc::new(column.finish()),
            (Values::Double(mut column), _) => Arc::new(column.finish()),
            (Values::Text(mut column), _) => Arc::new(column.finish()),
            (Values::Binary(mut column), _) => Arc::new(column.finish()),
        }
    }
}

/// The narrowest type that holds the values of both. `wide_integers` is whether either has any.
pub(super) fn wider(one: Scalar, other: Scalar, wide_integers: bool) -> Scalar {
    use Scalar::{Binary, Decimal, Double, Float, Int32, Int64, Text};
    let whole_and_scale = |of| match of {
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => None,
    };
    match (one, other) {
        _ if one == other => one,
        (Int32 | Int64, Int32 | Int64) => Int64,
        (Int32 | Int64 | Float | Double, Int32 | Int64 | Float | Double) if !wide_integers => Double,
        (Binary, _) | (_, Binary) => Binary,
        _ => whole_and_scale(one)
            .zip(whole_and_scale(other))
            .map(|(one, other)| (one.0.max(other.0), one.1.max(other.1)))
            .filter(|(whole, scale)| whole + scale <= DECIMAL_DIGITS)
            .map_or(Text, |(whole, scale)| Decimal { precision: whole + scale, scale }),
    }
}
