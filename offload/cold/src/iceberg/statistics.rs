//! What a manifest says of one file, from its footer. A figure that any row group lacks is left out, since readers
//! skip files on the strength of these.

use std::collections::{BTreeMap, BTreeSet};

use parquet::basic::ConvertedType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;

/// Parquet cuts bounds to 64 bytes, but keeps an upper bound whole if it cannot be rounded up.
const LONGEST_BOUND: usize = 128;

pub(super) struct FileStatistics {
    /// By field id.
    pub columns: BTreeMap<i32, ColumnStatistics>,
    /// Where each row group begins.
    pub split_offsets: Vec<i64>,
}

#[derive(Default)]
pub(super) struct ColumnStatistics {
    pub bytes: Option<i64>,
    /// Nulls included.
    pub values: i64,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    /// In Iceberg's encoding of single values.
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl FileStatistics {
    pub fn of(footer: &ParquetMetaData, field_ids: &BTreeSet<i32>) -> Self {
        let (groups, rows) = (footer.row_groups(), footer.file_metadata().num_rows());
        // A column that is newer than the file reads as null.
        let absent = || ColumnStatistics { values: rows, nulls: Some(rows), ..ColumnStatistics::default() };
        let mut columns: BTreeMap<_, _> = field_ids.iter().map(|&id| (id, absent())).collect();
        for (leaf, descriptor) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let info = descriptor.self_type().get_basic_info();
            if let Some(column) = info.has_id().then(|| columns.get_mut(&info.id())).flatten() {
                *column = ColumnStatistics::of(&groups.iter().map(|group| group.column(leaf)).collect::<Vec<_>>());
            }
        }
        let starts = groups.iter().filter_map(|group| group.columns().first());
        Self { columns, split_offsets: starts.map(|chunk| chunk.byte_range().0 as i64).collect() }
    }
}

impl ColumnStatistics {
    fn of(chunks: &[&ColumnChunkMetaData]) -> Self {
        let total = |count: fn(&Statistics) -> Option<u64>| {
            chunks.iter().map(|chunk| Some(count(chunk.statistics()?)? as i64)).sum::<Option<i64>>()
        };
        let with_values = chunks
            .iter()
            .filter(|chunk| chunk.statistics().and_then(Statistics::null_count_opt) != Some(chunk.num_values() as u64));
        let ranges: Option<Vec<_>> = with_values.map(|chunk| range(chunk)).collect();
        let widest = ranges.into_iter().flatten().reduce(|(lower, upper), (min, max)| {
            (if min < lower { min } else { lower }, if max > upper { max } else { upper })
        });
        let (lower, upper) = widest.map(|(lower, upper)| (lower.encode(), upper.encode())).unzip();
        Self {
            bytes: Some(chunks.iter().map(|chunk| chunk.compressed_size()).sum()),
            values: chunks.iter().map(|chunk| chunk.num_values()).sum(),
            nulls: total(Statistics::null_count_opt),
            nans: total(Statistics::nan_count_opt),
            lower,
            upper,
        }
    }
}

#[derive(PartialEq, PartialOrd)]
enum Bound<'a> {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Its digits, without the point.
    Decimal(i128),
    Bytes(&'a [u8]),
}

/// A bound that Parquet has cut short still holds: it rounds an upper one up, and keeps text valid.
fn range(chunk: &ColumnChunkMetaData) -> Option<(Bound<'_>, Bound<'_>)> {
    let is_decimal = chunk.column_descr().converted_type() == ConvertedType::DECIMAL;
    let decimals = |min: i128, max: i128| (Bound::Decimal(min), Bound::Decimal(max));
    Some(match chunk.statistics()? {
        Statistics::Int32(of) if is_decimal => decimals((*of.min_opt()?).into(), (*of.max_opt()?).into()),
        Statistics::Int64(of) if is_decimal => decimals((*of.min_opt()?).into(), (*of.max_opt()?).into()),
        Statistics::FixedLenByteArray(of) if is_decimal => {
            decimals(big_endian(of.min_bytes_opt()?)?, big_endian(of.max_bytes_opt()?)?)
        }
        Statistics::Boolean(of) => (Bound::Boolean(*of.min_opt()?), Bound::Boolean(*of.max_opt()?)),
        Statistics::Int32(of) => (Bound::Int(*of.min_opt()?), Bound::Int(*of.max_opt()?)),
        Statistics::Int64(of) => (Bound::Long(*of.min_opt()?), Bound::Long(*of.max_opt()?)),
        Statistics::Float(of) => {
            let (min, max) = ordered((*of.min_opt()?).into(), (*of.max_opt()?).into())?;
            (Bound::Float(min as f32), Bound::Float(max as f32))
        }
        Statistics::Double(of) => {
            let (min, max) = ordered(*of.min_opt()?, *of.max_opt()?)?;
            (Bound::Double(min), Bound::Double(max))
        }
        Statistics::ByteArray(of) => {
            let [min, max] = [of.min_bytes_opt(), of.max_bytes_opt()]
                .map(|bound| bound.filter(|bound| bound.len() <= LONGEST_BOUND).map(Bound::Bytes));
            (min?, max?)
        }
        _ => return None,
    })
}

/// Iceberg puts -0 below 0, and takes no NaN for a bound.
fn ordered(min: f64, max: f64) -> Option<(f64, f64)> {
    (min <= max).then_some((if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max }))
}

fn big_endian(bytes: &[u8]) -> Option<i128> {
    let (&first, rest) = bytes.split_first().filter(|_| bytes.len() <= size_of::<i128>())?;
    Some(rest.iter().fold(i128::from(first as i8), |number, &byte| number << 8 | i128::from(byte)))
}

impl Bound<'_> {
    fn encode(&self) -> Vec<u8> {
        match *self {
            Self::Boolean(truth) => vec![truth.into()],
            Self::Int(number) => number.to_le_bytes().into(),
            Self::Long(number) => number.to_le_bytes().into(),
            Self::Decimal(digits) => {
                // As few bytes as keep the sign.
                let repeated_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() } - 1;
                digits.to_be_bytes()[repeated_bits as usize / 8..].into()
            }
            Self::Float(number) => number.to_le_bytes().into(),
            Self::Double(number) => number.to_le_bytes().into(),
            Self::Bytes(bytes) => bytes.into(),
        }
    }
}
