//! A `GROUP BY` of which one key is a tumbling window.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Accumulator, Aggregate, Expr, ExprSchemable, col};
use datafusion::physical_expr::aggregate::{LoweredAggregate, LoweredAggregateBuilder};
use esker_types::{Error, Result};

use super::steps::{Formula, evaluate};
use super::{batch_of, failed};

const TIME: &str = "time";

pub(super) struct Grouping {
    pub keys: Vec<Formula>,
    pub aggregates: Vec<LoweredAggregate>,
    /// Of the keys, and then of the aggregates.
    pub names: Vec<String>,
    /// The time that puts a row into its window.
    pub time: Formula,
    time_type: DataType,
    /// From a column of times, the starts of their windows.
    start: Formula,
}

/// `date_bin(WIDTH, TIME [, ORIGIN])` or `date_trunc(UNIT, TIME)`, where only the time depends on the row.
fn as_window(expr: &Expr) -> Option<&ScalarFunction> {
    let call = match expr {
        Expr::Alias(alias) => return as_window(&alias.expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "date_bin" | "date_trunc") => call,
        _ => return None,
    };
    let mut others = call.args.iter().take(1).chain(call.args.iter().skip(2));
    (call.args.len() >= 2 && !others.any(Expr::any_column_refs)).then_some(call)
}

/// Microseconds since 1970.
pub(super) fn micros(times: &ArrayRef) -> Result<Int64Array> {
    let zone = if let DataType::Timestamp(_, zone) = times.data_type() { zone.clone() } else { None };
    let times =
        cast(times, &DataType::Timestamp(TimeUnit::Microsecond, zone)).and_then(|it| cast(&it, &DataType::Int64));
    Ok(times.map_err(failed)?.as_primitive::<Int64Type>().clone())
}

impl Grouping {
    pub fn of(aggregate: &Aggregate, state: &SessionState) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format!("this grouping cannot run on a stream: {why}"));
        let input = aggregate.input.schema();
        let window = aggregate.group_expr.iter().find_map(as_window).ok_or_else(|| {
            refuse("its groups would never be complete; group by date_bin(interval '1 hour', _event_time) too")
        })?;
        let time_type = window.args[1].get_type(input).map_err(failed)?;
        if !matches!(time_type, DataType::Timestamp(..)) {
            return Err(refuse("a window's time must be a timestamp; cast it, as in day::timestamp"));
        }
        let mut start = window.clone();
        start.args[1] = col(TIME);
        let of_time = DFSchema::try_from(Schema::new([Arc::new(Field::new(TIME, time_type.clone(), true))]));
        let formula = |expr: &Expr| state.create_physical_expr(expr.clone(), input).map_err(failed);
        let context = PhysicalPlanningContext::default();
        let lower = |expr| {
            let builder = LoweredAggregateBuilder::new(expr, input, input.inner(), state.execution_props(), &context);
            let lowered = builder.build().map_err(failed)?;
            lowered.aggregate.create_accumulator().map_err(failed).map(|_| lowered)
        };
        Ok(Self {
            keys: aggregate.group_expr.iter().map(formula).collect::<Result<_>>()?,
            aggregates: aggregate.aggr_expr.iter().map(lower).collect::<Result<_>>()?,
            names: aggregate.schema.fields().iter().map(|field| field.name().clone()).collect(),
            time: formula(&window.args[1])?,
            time_type,
            start: of_time
                .and_then(|it| state.create_physical_expr(Expr::ScalarFunction(start), &it))
                .map_err(failed)?,
        })
    }

    pub fn new_accumulators(&self) -> Result<Vec<Box<dyn Accumulator>>> {
        self.aggregates.iter().map(|lowered| lowered.aggregate.create_accumulator().map_err(failed)).collect()
    }

    /// Both in microseconds.
    pub fn starts_of(&self, times: Int64Array) -> Result<Int64Array> {
        let zone = if let DataType::Timestamp(_, zone) = &self.time_type { zone.clone() } else { None };
        let times =
            cast(&times, &DataType::Timestamp(TimeUnit::Microsecond, zone)).and_then(|it| cast(&it, &self.time_type));
        micros(&evaluate(&self.start, &batch_of([(&TIME.to_owned(), times.map_err(failed)?)])?)?)
    }
}
