//! The aggregate that keeps the first row of each group. Queries cannot name it.
//!
//! A row is held in Arrow's row format, whose bytes compare as the row sorts, so the first row is the least.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, StructArray};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::row::{RowConverter, SortField};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, SortExpr, Volatility,
};

/// Takes a row's columns and gives them as a struct. Those to sort by come first; the rest only break ties.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FirstRow {
    fields: Fields,
    order: Vec<SortOptions>,
    signature: Signature,
}

impl FirstRow {
    /// `None` if a column would not come back from the row format as it was.
    pub fn udf(columns: &[FieldRef], order: &[SortExpr]) -> Option<AggregateUDF> {
        let field = |(place, column): (usize, &FieldRef)| Field::clone(column).with_name(Self::field_name(place));
        let function = Self {
            fields: columns.iter().enumerate().map(field).collect(),
            order: order.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first)).collect(),
            signature: Signature::variadic_any(Volatility::Immutable),
        };
        let decoded = function.converter().ok()?.convert_rows([]).ok()?;
        let is_same = decoded.iter().zip(columns).all(|(decoded, column)| decoded.data_type() == column.data_type());
        is_same.then(|| function.into())
    }

    pub fn field_name(place: usize) -> String {
        format!("c{place}")
    }

    fn converter(&self) -> Result<RowConverter> {
        let sort_field = |(place, field): (usize, &FieldRef)| {
            SortField::new_with_options(field.data_type().clone(), self.order.get(place).copied().unwrap_or_default())
        };
        Ok(RowConverter::new(self.fields.iter().enumerate().map(sort_field).collect())?)
    }
}

impl AggregateUDFImpl for FirstRow {
    fn name(&self) -> &str {
        "first_row"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(self.fields.clone()))
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(Arc::new(Field::new_struct(self.name(), self.fields.clone(), false)))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[row]", arguments.name), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("first_row needs groups")
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let (converter, fields) = (self.converter()?, self.fields.clone());
        Ok(Box::new(LeastRows { converter, fields, rows: Vec::new(), row_bytes: 0 }))
    }
}

struct LeastRows {
    converter: RowConverter,
    fields: Fields,
    /// For each group. No row is empty.
    rows: Vec<Vec<u8>>,
    row_bytes: usize,
}

impl LeastRows {
    fn offer<'a>(&mut self, rows: impl Iterator<Item = &'a [u8]>, groups: &[usize], group_count: usize) {
        self.rows.resize(group_count, Vec::new());
        for (row, &group) in rows.zip(groups) {
            let least = &mut self.rows[group];
            if least.is_empty() || row < least.as_slice() {
                self.row_bytes -= least.capacity();
                least.clear();
                least.extend_from_slice(row);
                self.row_bytes += least.capacity();
            }
        }
    }

    fn take(&mut self, groups: EmitTo) -> Vec<Vec<u8>> {
        let rows = groups.take_needed(&mut self.rows);
        self.row_bytes -= rows.iter().map(Vec::capacity).sum::<usize>();
        rows
    }
}

/// It is never planned with a `FILTER`.
impl GroupsAccumulator for LeastRows {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.offer(self.converter.convert_columns(columns)?.iter().map(|row| row.data()), groups, group_count);
        Ok(())
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.offer(state[0].as_binary::<i64>().iter().map(Option::unwrap_or_default), groups, group_count);
        Ok(())
    }

    fn convert_to_state(&self, columns: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(LargeBinaryArray::from_iter_values(self.converter.convert_columns(columns)?.iter()))])
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(LargeBinaryArray::from_iter_values(self.take(groups)))])
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let (rows, parser) = (self.take(groups), self.converter.parser());
        let columns = self.converter.convert_rows(rows.iter().map(|row| parser.parse(row)))?;
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), columns, None)?))
    }

    fn size(&self) -> usize {
        self.row_bytes + self.rows.capacity() * size_of::<Vec<u8>>()
    }
}
