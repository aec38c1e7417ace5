//! The scalar functions, with a bound on those whose result can be far larger than their arguments.
//! No memory pool sees what a function allocates.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use esker_types::units::format_size;
use esker_types::{Error, limits};

use crate::errors;

/// The first four build arrays of any length; `range` and `generate_series` remain as tables, which stream.
/// The last two take types of any width and depth.
const REMOVED: [&str; 6] = ["range", "generate_series", "array_repeat", "array_resize", "arrow_cast", "arrow_try_cast"];

/// A constant is copied to every row, so a larger one is left to be computed, and bounded, with the rows.
const CONSTANT_BYTES: f64 = 1024.0;

pub(super) fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    let mut functions = SessionStateDefaults::default_scalar_functions();
    functions.retain(|function| !REMOVED.contains(&function.name()));
    for function in &mut functions {
        let growth = match function.name() {
            "repeat" => Growth::Repeat,
            "lpad" | "rpad" => Growth::Pad,
            "replace" | "regexp_replace" => Growth::Replace,
            "array_to_string" => Growth::Join,
            _ => continue,
        };
        *function = Arc::new(Bounded { inner: function.clone(), growth }.into());
    }
    functions.extend(super::json::functions());
    functions
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    Repeat,
    Pad,
    Replace,
    Join,
}

impl Growth {
    /// About the most bytes that a row's result can take, given each argument's number or length.
    fn bytes(self, size: impl Fn(usize) -> f64) -> f64 {
        match self {
            Self::Repeat | Self::Join => size(0) * size(1),
            Self::Pad => size(1),
            Self::Replace => (size(0) + 1.0) * size(2).max(1.0),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    inner: Arc<ScalarUDF>,
    growth: Growth,
}

impl Bounded {
    fn estimates(&self, arguments: &[ColumnarValue], rows: usize) -> Result<Vec<f64>> {
        let sizes = arguments.iter().map(sizes).collect::<Result<Vec<_>>>()?;
        // A constant has one size for all rows.
        let size = |argument: usize, row: usize| sizes.get(argument).and_then(|it| it.get(row).or(it.first())).copied();
        Ok((0..rows).map(|row| self.growth.bytes(|argument| size(argument, row).unwrap_or(0.0))).collect())
    }

    fn check(&self, bytes: f64) -> Result<()> {
        let limit = limits::SQL_FUNCTION_BYTES as u64;
        if bytes > limit as f64 {
            let message = format!("{}() could make over {} from one batch of rows", self.name(), format_size(limit));
            return Err(errors::carry(Error::too_large(message).with("limit_bytes", limit)));
        }
        Ok(())
    }

    /// Estimates can be far too high, so count what each row really makes.
    fn invoke_by_row(&self, call: &ScalarFunctionArgs, estimates: &[f64]) -> Result<ColumnarValue> {
        let (mut results, mut made) = (Vec::new(), 0.0);
        for (row, &estimate) in estimates.iter().enumerate() {
            self.check(made + estimate)?;
            let of_row = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(array) => ColumnarValue::Array(array.slice(row, 1)),
                constant => constant.clone(),
            };
            let one_row =
                ScalarFunctionArgs { args: call.args.iter().map(of_row).collect(), number_rows: 1, ..call.clone() };
            let result = self.inner.invoke_with_args(one_row)?;
            made += sizes(&result)?.iter().sum::<f64>();
            results.push(result.into_array(1)?);
        }
        Ok(ColumnarValue::Array(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
    }
}

/// A number's value, a string's bytes, or the items of a list and of the lists in it.
fn sizes(argument: &ColumnarValue) -> Result<Vec<f64>> {
    let array = match argument {
        ColumnarValue::Array(array) => array.clone(),
        ColumnarValue::Scalar(constant) => constant.to_array()?,
    };
    if let Some(lists) = array.as_list_opt::<i32>() {
        let items = |list: ArrayRef| match list.data_type() {
            DataType::List(_) => Ok(sizes(&ColumnarValue::Array(list))?.iter().sum()),
            _ => Ok(list.len() as f64),
        };
        return lists.iter().map(|list| list.map_or(Ok(0.0), items)).collect();
    }
    let numbers = if array.data_type().is_numeric() || array.data_type().is_null() { array } else { length(&array)? };
    let numbers = cast(&numbers, &DataType::Float64)?;
    Ok(numbers.as_primitive::<Float64Type>().iter().map(|size| size.unwrap_or(0.0).max(0.0)).collect())
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn should_evaluate_const(&self, arguments: &[&ScalarValue]) -> bool {
        let arguments: Vec<_> = arguments.iter().map(|&constant| ColumnarValue::Scalar(constant.clone())).collect();
        self.estimates(&arguments, 1).is_ok_and(|bytes| bytes[0] <= CONSTANT_BYTES)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let estimates = self.estimates(&call.args, call.number_rows.max(1))?;
        match self.check(estimates.iter().sum()) {
            Ok(()) => self.inner.invoke_with_args(call),
            Err(_) => self.invoke_by_row(&call, &estimates),
        }
    }
}
