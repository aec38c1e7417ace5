//! The filters and projections of a plan, run one batch at a time, keeping track of where each row came from.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use esker_types::{Error, Result};

use super::grouping::Grouping;
use super::{batch_of, failed};
use crate::plan::StreamPlan;

pub(super) type Formula = Arc<dyn PhysicalExpr>;

pub(super) fn evaluate(formula: &Formula, rows: &RecordBatch) -> Result<ArrayRef> {
    formula.evaluate(rows).and_then(|value| value.into_array(rows.num_rows())).map_err(failed)
}

/// A condition on a column that has only been null is of no type.
pub(super) fn test(condition: &Formula, rows: &RecordBatch) -> Result<BooleanArray> {
    Ok(cast(&evaluate(condition, rows)?, &DataType::Boolean).map_err(failed)?.as_boolean().clone())
}

enum Step {
    Filter(Formula),
    Project(Vec<(String, Formula)>),
}

#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

pub(super) struct Passed {
    pub batch: RecordBatch,
    /// For each row, the one that it was at first.
    pub origins: UInt32Array,
}

impl Steps {
    pub fn run(&self, mut batch: RecordBatch) -> Result<Passed> {
        let mut origins = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
        for step in &self.0 {
            if origins.is_empty() {
                break;
            }
            batch = match step {
                Step::Filter(condition) => {
                    let passes = test(condition, &batch)?;
                    origins = filter(&origins, &passes).map_err(failed)?.as_primitive().clone();
                    filter_record_batch(&batch, &passes).map_err(failed)?
                }
                Step::Project(columns) => {
                    let columns = columns.iter().map(|(name, formula)| Ok((name, evaluate(formula, &batch)?)));
                    batch_of(columns.collect::<Result<Vec<_>>>()?)?
                }
            };
        }
        Ok(Passed { batch, origins })
    }
}

pub(super) struct Chain {
    pub before: Steps,
    /// With the steps after it.
    pub grouping: Option<(Grouping, Steps)>,
    /// Has the names of all the table's columns that it reads.
    pub used: HashSet<String>,
}

impl Chain {
    pub fn of(StreamPlan { state, plan, .. }: &StreamPlan) -> Result<Self> {
        let mut chain = Self { before: Steps::default(), grouping: None, used: HashSet::new() };
        let nodes: Vec<_> = std::iter::successors(Some(plan), |node| node.inputs().first().copied()).collect();
        for (node, input) in nodes.iter().zip(&nodes[1..]).rev() {
            let formula = |expr: &Expr| state.create_physical_expr(expr.clone(), input.schema()).map_err(failed);
            for expr in node.expressions() {
                chain.used.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
            }
            let steps = chain.grouping.as_mut().map_or(&mut chain.before, |(_, after)| after);
            match node {
                LogicalPlan::SubqueryAlias(_) => {}
                LogicalPlan::Filter(filter) => steps.0.push(Step::Filter(formula(&filter.predicate)?)),
                LogicalPlan::Projection(projection) => {
                    let named = projection.schema.fields().iter().zip(&projection.expr);
                    let columns = named.map(|(field, expr)| Ok((field.name().clone(), formula(expr)?)));
                    steps.0.push(Step::Project(columns.collect::<Result<_>>()?));
                }
                LogicalPlan::Aggregate(aggregate) if chain.grouping.is_none() => {
                    chain.grouping = Some((Grouping::of(aggregate, state)?, Steps::default()));
                }
                other => {
                    let step = other.display().to_string();
                    let step = step.split(':').next().unwrap_or_default().to_lowercase();
                    return Err(Error::invalid(format!(
                        "{step} cannot run on a stream: a function filters, projects, and groups by windows"
                    )));
                }
            }
        }
        Ok(chain)
    }
}
