//! The column types, and arrays of them.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::value::{Value, unescape};

/// Stored by position: add new types at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ColumnType {
    Boolean,
    Int64,
    Double,
    Text,
}

impl ColumnType {
    pub const ALL: [Self; 4] = [Self::Boolean, Self::Int64, Self::Double, Self::Text];

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int64 => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8,
        }
    }
}

pub(super) enum Builder {
    Boolean(BooleanBuilder),
    Int64(Int64Builder),
    Double(Float64Builder),
    /// With a buffer for decoding and printing.
    Text(StringBuilder, String),
}

impl Builder {
    pub fn new(column_type: ColumnType, rows: usize) -> Self {
        match column_type {
            ColumnType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            ColumnType::Int64 => Self::Int64(Int64Builder::with_capacity(rows)),
            ColumnType::Double => Self::Double(Float64Builder::with_capacity(rows)),
            ColumnType::Text => Self::Text(StringBuilder::with_capacity(rows, rows), String::new()),
        }
    }

    /// Appends `value` if this type stores it, and otherwise nothing.
    #[inline]
    pub fn append(&mut self, value: Value<'_>) -> bool {
        match (self, value) {
            (Self::Boolean(column), Value::Boolean(truth)) => column.append_value(truth),
            (Self::Int64(column), Value::Integer(number) | Value::WideInteger(number)) => column.append_value(number),
            (Self::Double(column), Value::Integer(number)) => column.append_value(number as f64),
            (Self::Double(column), Value::Double(number)) => column.append_value(number),
            (Self::Text(column, _), Value::Text(text)) => column.append_value(text),
            (Self::Text(column, buffer), Value::Escaped(text)) => column.append_value(unescape(text, buffer)),
            _ => return false,
        }
        true
    }

    /// Like `append`, but takes null, and as text takes anything. A number prints the same whichever sibling it
    /// was stored in.
    #[inline]
    pub fn append_widened(&mut self, value: Value<'_>) -> bool {
        if let Value::Null = value {
            self.append_null();
            return true;
        }
        if self.append(value) {
            return true;
        }
        let Self::Text(column, buffer) = self else { return false };
        buffer.clear();
        let printed = match value {
            Value::Boolean(truth) => write!(buffer, "{truth}"),
            Value::Integer(number) | Value::WideInteger(number) => write!(buffer, "{number}"),
            Value::Double(number) if number == 0.0 || (1e-7..1e21).contains(&number.abs()) => {
                write!(buffer, "{number}")
            }
            Value::Double(number) => write!(buffer, "{number:e}"),
            Value::Null | Value::Text(_) | Value::Escaped(_) => Ok(()),
        };
        column.append_value(buffer);
        printed.is_ok()
    }

    #[inline]
    pub fn append_null(&mut self) {
        match self {
            Self::Boolean(column) => column.append_null(),
            Self::Int64(column) => column.append_null(),
            Self::Double(column) => column.append_null(),
            Self::Text(column, _) => column.append_null(),
        }
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Boolean(mut column) => Arc::new(column.finish()),
            Self::Int64(mut column) => Arc::new(column.finish()),
            Self::Double(mut column) => Arc::new(column.finish()),
            Self::Text(mut column, _) => Arc::new(column.finish()),
        }
    }
}
