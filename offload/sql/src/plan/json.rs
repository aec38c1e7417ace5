//! The JSON functions, and the operators `->` and `->>` that stand for two of them.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::sql::sqlparser::ast::BinaryOperator::{self, Arrow, LongArrow, StringConcat};
use datafusion::sql::sqlparser::ast::{Expr, Statement, Value, visit_expressions_mut};
use esker_cold::columns::JsonFunction::{self, ArrayLength, Extract, ExtractString, Type, Valid};
use esker_cold::columns::{JsonPath, JsonPaths};

use crate::errors::carry;

pub(super) fn functions() -> [Arc<ScalarUDF>; 5] {
    [Extract, ExtractString, ArrayLength, Type, Valid].map(|function| Arc::new(udf(function)))
}

fn udf(function: JsonFunction) -> ScalarUDF {
    Json { function, signature: Signature::user_defined(Volatility::Immutable) }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Json {
    function: JsonFunction,
    signature: Signature,
}

impl ScalarUDFImpl for Json {
    fn name(&self) -> &str {
        match self.function {
            Extract => "json_extract",
            ExtractString => "json_extract_string",
            ArrayLength => "json_array_length",
            Type => "json_type",
            Valid => "json_valid",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let (counts, paths) = match self.function {
            Extract | ExtractString => (2..=2, " and a path, a field's name or an index"),
            ArrayLength | Type => (1..=2, " and perhaps a path"),
            Valid => (1..=1, ""),
        };
        let coerce = |(place, given): (usize, &DataType)| match (place, given) {
            (_, given) if given.is_string() || given.is_null() => Some(DataType::Utf8),
            (0, given) if given.is_binary() => Some(DataType::Binary),
            // A field that was JSON text until a schema declared it.
            (0, DataType::Struct(_) | DataType::List(_) | DataType::Map(..)) => Some(given.clone()),
            // A field that is an object in later records may have held only these so far.
            (0, DataType::Int64 | DataType::Float64 | DataType::Boolean) => Some(DataType::Utf8),
            (1, given) if given.is_integer() => Some(DataType::Int64),
            (1, given) if given.is_binary() => Some(DataType::Utf8),
            _ => None,
        };
        match types.iter().enumerate().map(coerce).collect() {
            Some(coerced) if counts.contains(&types.len()) => Ok(coerced),
            _ => plan_err!("{} takes JSON as text or binary{paths}", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.function.result_type())
    }

    /// Refuses a bad path even if no row ever gets to it.
    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        if let Some(Some(ScalarValue::Utf8(Some(path)))) = arguments.scalar_arguments.get(1) {
            path.parse::<JsonPath>().map_err(carry)?;
        }
        Ok(Arc::new(Field::new(self.name(), self.function.result_type(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let documents = as_json(&call.args[0].to_array(call.number_rows)?)?;
        let of_rows;
        let paths = match call.args.get(1) {
            None => JsonPaths::Same(JsonPath::default()),
            Some(ColumnarValue::Scalar(ScalarValue::Utf8(Some(path)))) => JsonPaths::Same(path.parse().map_err(carry)?),
            Some(ColumnarValue::Scalar(ScalarValue::Int64(Some(index)))) => JsonPaths::Same(JsonPath::item(*index)),
            Some(paths) => {
                of_rows = paths.to_array(documents.len())?;
                of_rows.as_primitive_opt().map_or_else(|| JsonPaths::Texts(of_rows.as_string()), JsonPaths::Indexes)
            }
        };
        Ok(ColumnarValue::Array(self.function.apply(documents.as_binary(), &paths).map_err(carry)?))
    }
}

fn as_json(documents: &ArrayRef) -> Result<ArrayRef> {
    if !documents.data_type().is_nested() {
        return Ok(cast(documents, &DataType::Binary)?);
    }
    let (field, options) = (Arc::new(Field::new("", documents.data_type().clone(), true)), EncoderOptions::default());
    let mut encoder = make_encoder(&field, documents, &options)?;
    let json = (0..documents.len()).map(|row| {
        let mut json = Vec::new();
        documents.is_valid(row).then(|| encoder.encode(row, &mut json)).map(|()| json)
    });
    Ok(Arc::new(json.collect::<BinaryArray>()))
}

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let function = match expr.op {
            Arrow => Extract,
            LongArrow => ExtractString,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(udf(function).call(vec![expr.left, expr.right])))
    }
}

/// The parser reads `v->>'a' || 'b'` as `v->>'ab'`, which would quietly give NULL.
pub(super) fn bind_before_concatenation(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expr| {
        *expr = match std::mem::replace(expr, Expr::value(Value::Null)) {
            Expr::BinaryOp { left, op: op @ (Arrow | LongArrow), right } => bind(*left, op, *right),
            other => other,
        };
        ControlFlow::<()>::Continue(())
    });
}

fn bind(document: Expr, arrow: BinaryOperator, path: Expr) -> Expr {
    let (left, op, right) = match (document, path) {
        (document, Expr::BinaryOp { left, op: StringConcat, right }) => {
            (bind(document, arrow, *left), StringConcat, *right)
        }
        (Expr::BinaryOp { left, op: StringConcat, right }, path) => (*left, StringConcat, bind(*right, arrow, path)),
        (document, path) => (document, arrow, path),
    };
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}
