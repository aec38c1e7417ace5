//! From a query's text to a plan that can run.

mod binary_text;
mod cancellation;
mod functions;
mod implied_casts;
mod names;
mod session;
mod statement;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;
use esker_cold::ColdReader;
use esker_cold::query::Tables;
use esker_types::{Error, Namespace, Result, TopicName};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::metrics::Scanned;
use crate::observed::ObservedTopics;
use crate::scan::{ScanResources, TopicTable};
use crate::{SqlConfig, errors};
use names::{Mention, Spellings};
pub(crate) use statement::check_length;

pub(crate) struct Planner {
    config: SqlConfig,
    pool: Arc<dyn MemoryPool>,
    template: OnceCell<SessionState>,
    observed: ObservedTopics,
    resources: ScanResources,
}

impl Planner {
    pub fn new(reader: ColdReader, config: SqlConfig, scanned: Scanned) -> Self {
        Self {
            pool: session::memory_pool(&config),
            template: OnceCell::new(),
            observed: ObservedTopics::default(),
            resources: ScanResources { reader, scanned, threads: config.threads },
            config,
        }
    }

    pub fn config(&self) -> &SqlConfig {
        &self.config
    }

    pub fn pool(&self) -> Arc<dyn MemoryPool> {
        self.pool.clone()
    }

    pub async fn plan(
        &self,
        sql: &str,
        tables: &dyn Tables,
        cancelled: &CancellationToken,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let mut statement = statement::parse(sql)?;
        let state = self.bind(&mut statement, tables).await?;
        physical_plan(state, statement, cancelled).await.map_err(errors::of_planning)
    }

    /// Takes one snapshot of each topic that the statement names.
    async fn bind(&self, statement: &mut Statement, tables: &dyn Tables) -> Result<SessionState> {
        let mut found = HashMap::new();
        let mut mentions = Vec::new();
        for mention in Mention::all(statement)? {
            mentions.push((self.find(&mention, tables, &mut found).await?, mention));
        }
        let columns: Vec<_> = mentions.iter().flat_map(|(table, _)| table.schema().fields().to_vec()).collect();
        let statement = statement::inner(statement)?;
        let mut spellings = Spellings::new(statement, columns.iter().map(|column| column.name().clone()));
        spellings.apply(statement);
        implied_casts::add(statement, &columns);

        let (mut named, default) = (HashMap::new(), Namespace::default());
        for (table, mut mention) in mentions {
            mention.respell(&mut spellings);
            let reference = mention.reference()?.resolve(default.tenant(), default.name());
            if let Some(other) = named.insert(reference, table.clone())
                && other.name() != table.name()
            {
                let (one, other) = (table.name(), other.name());
                return Err(Error::invalid(format!(
                    "{one} and {other} differ only in case: put both in double quotes"
                )));
            }
        }
        let start = async || session::template(&self.config, self.pool());
        let template = self.template.get_or_try_init(start).await;
        let template = template.map_err(|error| Error::internal(format!("SQL cannot start: {error}")))?;
        let named = named.into_iter().map(|(name, table)| (name.into(), Arc::new(table) as Arc<dyn TableProvider>));
        session::with_tables(template, named).map_err(errors::of_planning)
    }

    async fn find(
        &self,
        mention: &Mention,
        tables: &dyn Tables,
        found: &mut HashMap<TopicName, Option<TopicTable>>,
    ) -> Result<TopicTable> {
        let names = mention.topics()?;
        for name in &names {
            if !found.contains_key(name) {
                let table = match tables.snapshot(name).await? {
                    Some(snapshot) => Some(TopicTable::open(name, snapshot, &self.observed, &self.resources).await?),
                    None => None,
                };
                found.insert(name.clone(), table);
            }
            if let Some(table) = &found[name] {
                return Ok(table.clone());
            }
        }
        let dotted = names[0].namespace() != Namespace::default();
        let hint = if dotted { "; a topic with a dot in its name needs double quotes" } else { "" };
        Err(Error::not_found(format!("there is no topic {}{hint}", names[0])))
    }
}

async fn physical_plan(
    mut state: SessionState,
    statement: Statement,
    cancelled: &CancellationToken,
) -> datafusion::error::Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
    let plan = state.statement_to_plan(statement).await?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    read_only.verify_plan(&plan)?;
    let plan = cancellation::check_in_conditions(state.optimize(&plan)?, cancelled)?;
    if lists_rows(&plan) {
        // With one partition nothing reorders rows, and the scan reads ahead on the other threads itself.
        state.config_mut().options_mut().execution.target_partitions = 1;
    }
    let plan = state.query_planner().create_physical_plan(&plan, &state).await?;
    Ok((plan, state.task_ctx()))
}

/// Whether the plan only picks rows of one table, which should then come in offset order.
fn lists_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Explain(_)
        | LogicalPlan::Analyze(_) => plan.inputs().into_iter().all(lists_rows),
        _ => false,
    }
}
