//! Plans a query that is to run on a stream: one `SELECT` on one topic.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{SchemaError, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem, SetExpr, TableAlias, TableFactor, visit_expressions};
use esker_types::{Error, Namespace, Result, TopicName, envelope, limits};

use super::names::Spellings;
use super::{Planner, implied_casts, json, session, statement};
use crate::errors;

/// What the topic is called while it is planned.
const TABLE: &str = "input";
/// In place of a `*`, whose bytes need not pass through the plan.
const NOTHING: &str = "_nothing";

fn refuse<T>(what: &str, why: &str) -> Result<T> {
    Err(Error::invalid(format!("{what} cannot run on a stream: {why}")))
}

pub(crate) struct Streaming {
    statement: ast::Statement,
    pub inputs: [TopicName; 2],
    /// Whether it selects `*`.
    keeps_value: bool,
}

pub(crate) struct StreamPlan {
    pub state: SessionState,
    pub plan: LogicalPlan,
    /// The columns that it names, and that the topic has yet to get. They follow the others, and are NULL.
    pub awaited: Vec<FieldRef>,
    pub keeps_value: bool,
}

impl StreamPlan {
    pub fn is_filler(column: &str) -> bool {
        column == NOTHING
    }
}

fn only_select(statement: &mut ast::Statement) -> Result<&mut ast::Select> {
    let ast::Statement::Query(query) = statement else { return refuse("this statement", "write a SELECT") };
    if query.order_by.is_some() {
        return refuse("ORDER BY", "a stream has no last record");
    } else if query.limit_clause.is_some() || query.fetch.is_some() {
        return refuse("LIMIT", "a function goes on until it is paused");
    } else if query.with.is_some() || !query.pipe_operators.is_empty() {
        return refuse("WITH, or a pipe,", "write one SELECT, or chain two functions");
    }
    match &mut *query.body {
        SetExpr::Select(select) if select.distinct.is_some() => {
            refuse("DISTINCT", "it would keep every row for ever; group by a window instead")
        }
        SetExpr::Select(select) if select.projection.is_empty() => {
            refuse("a SELECT of nothing", "select * or some columns")
        }
        SetExpr::Select(select) => Ok(select),
        _ => refuse("UNION, or any body but one SELECT,", "several functions can write to one topic"),
    }
}

fn check_expression(expr: &ast::Expr) -> Result<()> {
    match expr {
        ast::Expr::Subquery(_) | ast::Expr::InSubquery { .. } | ast::Expr::Exists { .. } => {
            refuse("a subquery", "a function sees one record at a time")
        }
        ast::Expr::Function(function) if function.over.is_some() => {
            refuse("OVER", "it needs all rows; group by date_bin(interval '1 hour', _event_time) instead")
        }
        _ => Ok(()),
    }
}

fn topic_of(name: &ast::ObjectName, own: &Namespace, in_lower_case: bool) -> Result<TopicName> {
    match object_name_to_table_reference(name.clone(), in_lower_case).map_err(errors::of_planning)? {
        TableReference::Bare { table } => own.resolve(&table),
        TableReference::Partial { schema, table } => TopicName::new(own.tenant(), &schema, &table),
        TableReference::Full { catalog, schema, table } => TopicName::new(&catalog, &schema, &table),
    }
}

impl Streaming {
    pub fn parse(sql: &str, namespace: &Namespace) -> Result<Self> {
        statement::check_length(sql)?;
        let Statement::Statement(mut statement) = statement::parse(sql)? else {
            return refuse("EXPLAIN", "write a SELECT");
        };
        let check =
            |expr: &ast::Expr| check_expression(expr).err().map_or(ControlFlow::Continue(()), ControlFlow::Break);
        if let ControlFlow::Break(error) = visit_expressions(&*statement, check) {
            return Err(error);
        }
        let select = only_select(&mut statement)?;
        let [ast::TableWithJoins { relation, joins }] = &mut select.from[..] else {
            return refuse("a query on no topic, or on several,", "name one after FROM");
        };
        if !joins.is_empty() {
            return refuse("JOIN", "it would keep both sides for ever");
        }
        let TableFactor::Table { name, alias, args: None, .. } = relation else {
            return refuse("a subquery or a table function", "name a topic after FROM");
        };
        let inputs = [topic_of(name, namespace, false)?, topic_of(name, namespace, true)?];
        let written = name.0.last().and_then(|part| part.as_ident()).cloned().unwrap_or_else(|| Ident::new(TABLE));
        alias.get_or_insert(TableAlias { explicit: true, name: written, columns: Vec::new(), at: None });
        *name = Ident::with_quote('"', TABLE).into();
        let mut keeps_value = false;
        for item in &mut select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item {
                if !options.to_string().is_empty() {
                    return refuse("* with EXCLUDE, REPLACE or the like", "list the columns");
                }
                let offset = ast::Expr::Identifier(Ident::new(envelope::OFFSET));
                (*item, keeps_value) = (SelectItem::ExprWithAlias { expr: offset, alias: Ident::new(NOTHING) }, true);
            }
        }
        Ok(Self { statement: *statement, inputs, keeps_value })
    }
}

fn check_timeless(plan: &LogicalPlan) -> Result<()> {
    let mut clock = None;
    let mut note = |expr: &Expr| {
        if let Expr::ScalarFunction(call) = expr
            && call.args.is_empty()
            && call.func.signature().volatility == Volatility::Stable
        {
            clock = Some(format!("{}()", call.name()));
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note))).map_err(errors::of_planning)?;
    clock.map_or(Ok(()), |clock| refuse(&clock, "it would stay at the function's start; use _publish_time"))
}

fn missing_column(error: &DataFusionError) -> Option<&str> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    if let SchemaError::FieldNotFound { field, .. } = &**cause { Some(&field.name) } else { None }
}

impl Planner {
    /// With `may_await`, a column that is not among `columns` is taken for one that later records will have.
    pub async fn plan_stream(&self, query: &Streaming, columns: &[FieldRef], may_await: bool) -> Result<StreamPlan> {
        let (template, mut awaited) = (self.template().await?, Vec::<FieldRef>::new());
        loop {
            let (columns, mut statement) = ([columns, &awaited].concat(), query.statement.clone());
            Spellings::new(&statement, &columns).apply(&mut statement);
            json::bind_before_concatenation(&mut statement);
            implied_casts::add(&mut statement, &columns);
            let table = Arc::new(EmptyTable::new(Arc::new(Schema::new(columns.clone()))));
            let tables = [(TableReference::bare(TABLE), table as _)].into_iter();
            let state = session::with_tables(template, tables, None).map_err(errors::of_planning)?;
            let plan = match state.statement_to_plan(Statement::Statement(Box::new(statement))).await {
                Ok(plan) => plan,
                Err(error) => {
                    let is_new = |name: &&str| !name.starts_with('_') && columns.iter().all(|it| it.name() != name);
                    match missing_column(&error).filter(is_new).filter(|_| awaited.len() < limits::TYPED_FIELDS) {
                        Some(name) if may_await => awaited.push(Arc::new(Field::new(name, DataType::Null, true))),
                        Some(name) => {
                            let hint = format!("for a field that is yet to come, write _value->>'{name}'");
                            return Err(Error::invalid(format!("{}; {hint}", errors::of_planning(error))));
                        }
                        None => return Err(errors::of_planning(error)),
                    }
                    continue;
                }
            };
            check_timeless(&plan)?;
            // The other rules would rearrange the plan for a scan that can skip columns and rows.
            let simplifier = Optimizer::with_rules(vec![Arc::new(SimplifyExpressions::new())]);
            let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {});
            let plan =
                plan.and_then(|plan| simplifier.optimize(plan, &state, |_, _| {})).map_err(errors::of_planning)?;
            return Ok(StreamPlan { state, plan, awaited, keeps_value: query.keeps_value });
        }
    }
}
