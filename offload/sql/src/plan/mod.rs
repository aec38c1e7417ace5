//! From a query's text to a plan that can run.

mod binary_text;
mod cancellation;
mod first_row;
mod functions;
mod implied_casts;
mod json;
mod names;
mod planned;
mod quotas;
mod row_number;
mod session;
mod show_tables;
mod statement;
mod streaming;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::sql::parser::Statement;
use esker_cold::ColdReader;
use esker_cold::query::Tables;
use esker_types::{Error, Namespace, Result, TopicName};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::metrics::Scanned;
use crate::observed::ObservedTopics;
use crate::scan::{FileUsage, ScanResources, TopicTable};
use crate::{SqlConfig, errors};
use names::{Mention, Spellings};
pub(crate) use planned::Planned;
use quotas::QuotaPools;
use show_tables::ShowTables;
pub(crate) use statement::check_length;
pub(crate) use streaming::{StreamPlan, Streaming};

pub(crate) struct Planner {
    config: SqlConfig,
    pool: Arc<dyn MemoryPool>,
    template: OnceCell<SessionState>,
    quotas: QuotaPools,
    pub observed: ObservedTopics,
    resources: ScanResources,
}

impl Planner {
    pub fn new(reader: ColdReader, config: SqlConfig, scanned: Scanned) -> Self {
        Self {
            pool: session::memory_pool(&config),
            template: OnceCell::new(),
            quotas: QuotaPools::default(),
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

    pub async fn plan(&self, sql: &str, tables: &dyn Tables, cancelled: &CancellationToken) -> Result<Planned> {
        let mut statement = statement::parse(sql)?;
        let (state, plan, usages) = if let Some(show) = ShowTables::of(&statement)? {
            (self.template().await?.clone(), show.plan(tables).await?, Vec::new())
        } else {
            let (state, usages) = self.bind(&mut statement, tables).await?;
            let plan = state.statement_to_plan(statement).await.map_err(errors::of_planning)?;
            (state, plan, usages)
        };
        Planned::new(state, &plan, usages, cancelled).map_err(errors::of_planning)
    }

    async fn template(&self) -> Result<&SessionState> {
        let start = async || session::template(&self.config, self.pool());
        let template = self.template.get_or_try_init(start).await;
        template.map_err(|error| Error::internal(format!("SQL cannot start: {error}")))
    }

    /// Takes one snapshot of each topic that the statement names.
    async fn bind(
        &self,
        statement: &mut Statement,
        tables: &dyn Tables,
    ) -> Result<(SessionState, Vec<Arc<FileUsage>>)> {
        let explained = matches!(statement, Statement::Explain(_));
        let mut found = HashMap::new();
        let mut mentions = Vec::new();
        for mention in Mention::all(statement)? {
            mentions.push((self.find(&mention, tables, explained, &mut found).await?, mention));
        }
        let quotas = found.values().flatten().flat_map(|table| table.quotas.clone()).collect();
        let mut usages: Vec<_> = found.values().flatten().filter_map(TopicTable::usage).collect();
        usages.sort_by(|one, other| one.topic().cmp(other.topic()));
        let columns: Vec<_> = mentions.iter().flat_map(|(table, _)| table.schema().fields().to_vec()).collect();
        let statement = statement::inner(statement)?;
        let mut spellings = Spellings::new(statement, &columns);
        spellings.apply(statement);
        json::bind_before_concatenation(statement);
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
        let template = self.template().await?;
        let named = named.into_iter().map(|(name, table)| (name.into(), Arc::new(table) as Arc<dyn TableProvider>));
        let pool = self.quotas.admit(quotas, self.pool(), &self.config)?;
        Ok((session::with_tables(template, named, pool).map_err(errors::of_planning)?, usages))
    }

    async fn find(
        &self,
        mention: &Mention,
        tables: &dyn Tables,
        explained: bool,
        found: &mut HashMap<TopicName, Option<TopicTable>>,
    ) -> Result<TopicTable> {
        let names = mention.topics()?;
        for name in &names {
            if !found.contains_key(name) {
                let table = match tables.snapshot(name).await? {
                    Some(snapshot) => {
                        Some(TopicTable::open(name, snapshot, &self.observed, &self.resources, explained).await?)
                    }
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
