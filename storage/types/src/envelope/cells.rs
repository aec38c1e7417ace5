//! Reads single values from a column, whichever of Arrow's many types for them it has. Nothing is cast:
//! a small dictionary or view column can stand for far more bytes than memory holds.

use std::ops::Range;

use arrow::array::{
    Array, AsArray, BinaryArray, BinaryViewArray, FixedSizeBinaryArray, LargeBinaryArray, LargeStringArray,
    StringArray, StringViewArray, StructArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};

use super::{HEADER_NAME, HEADER_VALUE, HEADERS};
use crate::{Error, HeaderList, Result, Timestamp, limits};

fn wrong_type(name: &str, array: &dyn Array, wanted: &str) -> Error {
    let found: String = array.data_type().to_string().chars().take(200).collect();
    Error::invalid(format!("the column {name} is {found}, but must be {wanted}"))
}

/// Also true of a column of the `Null` type, which is how many writers give one that has no values.
fn all_null(array: &dyn Array) -> bool {
    *array.data_type() == DataType::Null || array.null_count() == array.len()
}

#[derive(Default)]
pub(super) enum ByteCells<'a> {
    #[default]
    Absent,
    Binary(&'a BinaryArray),
    LargeBinary(&'a LargeBinaryArray),
    BinaryView(&'a BinaryViewArray),
    Fixed(&'a FixedSizeBinaryArray),
    Text(&'a StringArray),
    LargeText(&'a LargeStringArray),
    TextView(&'a StringViewArray),
    Dictionary {
        keys: Vec<usize>,
        nulls: Option<&'a NullBuffer>,
        values: Box<Self>,
    },
}

impl<'a> ByteCells<'a> {
    pub fn of(name: &str, array: &'a dyn Array) -> Result<Self> {
        let cells = match array.data_type() {
            DataType::Null => Self::Absent,
            DataType::Binary => Self::Binary(array.as_binary()),
            DataType::LargeBinary => Self::LargeBinary(array.as_binary()),
            DataType::BinaryView => Self::BinaryView(array.as_binary_view()),
            DataType::FixedSizeBinary(_) => Self::Fixed(array.as_fixed_size_binary()),
            DataType::Utf8 => Self::Text(array.as_string()),
            DataType::LargeUtf8 => Self::LargeText(array.as_string()),
            DataType::Utf8View => Self::TextView(array.as_string_view()),
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                match Self::of(name, dictionary.values())? {
                    Self::Absent => Self::Absent,
                    values => Self::Dictionary {
                        keys: dictionary.normalized_keys(),
                        nulls: array.nulls(),
                        values: values.into(),
                    },
                }
            }
            _ => return Err(wrong_type(name, array, "binary or text")),
        };
        Ok(if all_null(array) { Self::Absent } else { cells })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a [u8]> {
        match *self {
            Self::Absent => None,
            Self::Binary(array) => array.is_valid(row).then(|| array.value(row)),
            _ => self.get_rare(row),
        }
    }

    fn get_rare(&self, row: usize) -> Option<&'a [u8]> {
        match *self {
            Self::Absent | Self::Binary(_) => self.get(row),
            Self::LargeBinary(array) => array.is_valid(row).then(|| array.value(row)),
            Self::BinaryView(array) => array.is_valid(row).then(|| array.value(row)),
            Self::Fixed(array) => array.is_valid(row).then(|| array.value(row)),
            Self::Text(array) => array.is_valid(row).then(|| array.value(row).as_bytes()),
            Self::LargeText(array) => array.is_valid(row).then(|| array.value(row).as_bytes()),
            Self::TextView(array) => array.is_valid(row).then(|| array.value(row).as_bytes()),
            Self::Dictionary { ref keys, nulls, ref values } => {
                if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                    None
                } else {
                    values.get(keys[row])
                }
            }
        }
    }

    /// `None` also for bytes that are not UTF-8.
    #[inline]
    pub fn text(&self, row: usize) -> Option<&'a str> {
        match *self {
            Self::Text(array) => array.is_valid(row).then(|| array.value(row)),
            _ => str::from_utf8(self.get(row)?).ok(),
        }
    }
}

#[derive(Default)]
pub(super) struct NumberCells<'a> {
    /// Empty if the column is absent.
    values: &'a [i64],
    nulls: Option<&'a NullBuffer>,
}

impl<'a> NumberCells<'a> {
    pub fn of(name: &str, array: &'a dyn Array) -> Result<Self> {
        match array.as_primitive_opt::<Int64Type>() {
            _ if all_null(array) => Ok(Self::default()),
            Some(numbers) => Ok(Self { values: numbers.values(), nulls: array.nulls() }),
            None => Err(wrong_type(name, array, "int64")),
        }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        self.values.get(row).copied().filter(|_| self.nulls.is_none_or(|nulls| nulls.is_valid(row)))
    }
}

#[derive(Default)]
pub(super) struct TimeCells<'a> {
    ticks: NumberCells<'a>,
    unit: Option<TimeUnit>,
}

impl<'a> TimeCells<'a> {
    pub fn of(name: &str, array: &'a dyn Array) -> Result<Self> {
        let unit = match array.data_type() {
            DataType::Null => return Ok(Self::default()),
            DataType::Timestamp(unit, _) => *unit,
            _ => return Err(wrong_type(name, array, "a timestamp")),
        };
        let values = match unit {
            TimeUnit::Second => array.as_primitive::<TimestampSecondType>().values(),
            TimeUnit::Millisecond => array.as_primitive::<TimestampMillisecondType>().values(),
            TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().values(),
            TimeUnit::Nanosecond => array.as_primitive::<TimestampNanosecondType>().values(),
        };
        let ticks = if all_null(array) { NumberCells::default() } else { NumberCells { values, nulls: array.nulls() } };
        Ok(Self { ticks, unit: Some(unit) })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<Timestamp> {
        let ticks = self.ticks.get(row)?;
        Some(Timestamp(match self.unit? {
            TimeUnit::Second => ticks.saturating_mul(1_000_000),
            TimeUnit::Millisecond => ticks.saturating_mul(1000),
            TimeUnit::Microsecond => ticks,
            TimeUnit::Nanosecond => ticks.div_euclid(1000),
        }))
    }
}

#[derive(Default)]
enum Bounds<'a> {
    #[default]
    Absent,
    Small(&'a [i32]),
    Large(&'a [i64]),
}

#[derive(Default)]
pub(super) struct HeaderCells<'a> {
    bounds: Bounds<'a>,
    nulls: Option<&'a NullBuffer>,
    pair_nulls: Option<&'a NullBuffer>,
    names: ByteCells<'a>,
    values: ByteCells<'a>,
}

impl<'a> HeaderCells<'a> {
    pub fn of(array: &'a dyn Array) -> Result<Self> {
        let refuse = || wrong_type(HEADERS, array, "a map, or a list of structs with the fields name and value");
        let (bounds, pairs): (_, &dyn Array) = if let Some(list) = array.as_list_opt::<i32>() {
            (Bounds::Small(list.value_offsets()), list.values())
        } else if let Some(list) = array.as_list_opt::<i64>() {
            (Bounds::Large(list.value_offsets()), list.values())
        } else if let Some(map) = array.as_map_opt() {
            (Bounds::Small(map.value_offsets()), map.entries())
        } else if *array.data_type() == DataType::Null {
            return Ok(Self::default());
        } else {
            return Err(refuse());
        };
        if pairs.is_empty() {
            return Ok(Self::default());
        }
        let pairs: &StructArray = pairs.as_struct_opt().filter(|pairs| pairs.num_columns() == 2).ok_or_else(refuse)?;
        let (names, values) = match array.data_type() {
            DataType::Map(..) => (pairs.column(0), pairs.column(1)),
            _ => pairs.column_by_name(HEADER_NAME).zip(pairs.column_by_name(HEADER_VALUE)).ok_or_else(refuse)?,
        };
        Ok(Self {
            bounds,
            nulls: array.nulls(),
            pair_nulls: pairs.nulls(),
            names: ByteCells::of("_headers.name", names)?,
            values: ByteCells::of("_headers.value", values)?,
        })
    }

    #[inline]
    fn pairs(&self, row: usize) -> Range<usize> {
        match self.bounds {
            Bounds::Absent => 0..0,
            _ if self.nulls.is_some_and(|nulls| nulls.is_null(row)) => 0..0,
            Bounds::Small(bounds) => bounds[row] as usize..bounds[row + 1] as usize,
            Bounds::Large(bounds) => bounds[row] as usize..bounds[row + 1] as usize,
        }
    }

    /// Replaces the contents of `list`.
    #[inline]
    pub fn read(&self, row: usize, list: &mut HeaderList) -> Result<()> {
        list.clear();
        for pair in self.pairs(row) {
            let header = self.names.text(pair).zip(self.values.get(pair));
            let Some((name, value)) = header.filter(|_| self.pair_nulls.is_none_or(|nulls| nulls.is_valid(pair)))
            else {
                return Err(Error::invalid("a header needs a name in UTF-8 and a value, and neither may be null"));
            };
            list.push(name, value);
            if list.as_headers().0.len() > limits::RECORD_BYTES {
                return Err(Error::too_large("the headers alone are over the limit for a record")
                    .with("limit_bytes", limits::RECORD_BYTES as u64));
            }
        }
        Ok(())
    }
}
