//! `SHOW TABLES`: the topics of one namespace.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::catalog::MemTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, ShowStatementIn, ShowStatementOptions};
use esker_cold::query::Tables;
use esker_types::{Error, Namespace, Result, TopicName};

use crate::errors;

/// The namespace as it is written, and as it is with unquoted parts in lower case.
pub(super) struct ShowTables([Namespace; 2]);

impl ShowTables {
    /// `None` for any other statement.
    pub fn of(statement: &Statement) -> Result<Option<Self>> {
        let Statement::Statement(statement) = statement else { return Ok(None) };
        let ast::Statement::ShowTables { terse, history, extended, full, external, show_options } = &**statement else {
            return Ok(None);
        };
        let ShowStatementOptions { show_in, starts_with: None, limit: None, limit_from: None, filter_position: None } =
            show_options
        else {
            return Err(usage());
        };
        match show_in {
            _ if *terse || *history || *extended || *full || *external => Err(usage()),
            None => Ok(Some(Self(Default::default()))),
            Some(ShowStatementIn { parent_type: None, parent_name: Some(name), .. }) => {
                let lowered = |it: &Ident| it.quote_style.map_or_else(|| it.value.to_lowercase(), |_| it.value.clone());
                Ok(Some(Self([namespace_of(name, |it| it.value.clone())?, namespace_of(name, lowered)?])))
            }
            Some(_) => Err(usage()),
        }
    }

    pub async fn plan(&self, tables: &dyn Tables) -> Result<LogicalPlan> {
        let [written, lowered] = &self.0;
        let mut topics = tables.names(written).await?;
        if topics.is_empty() && lowered != written {
            topics = tables.names(lowered).await?;
        }
        listing(&topics).map_err(errors::of_planning)
    }
}

fn usage() -> Error {
    Error::invalid("write SHOW TABLES, or SHOW TABLES FROM tenant.namespace")
}

fn namespace_of(name: &ObjectName, spell: impl Fn(&Ident) -> String) -> Result<Namespace> {
    let parts: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident().map(&spell)).collect();
    match parts.as_deref() {
        Some([both]) if both.contains('/') => both.parse(),
        Some([namespace]) => Namespace::new(Namespace::default().tenant(), namespace),
        Some([tenant, namespace]) => Namespace::new(tenant, namespace),
        _ => Err(usage()),
    }
}

fn listing(topics: &[TopicName]) -> datafusion::error::Result<LogicalPlan> {
    let names = StringArray::from_iter_values(topics.iter().map(TopicName::local_name));
    let batch = RecordBatch::try_from_iter([("name", Arc::new(names) as ArrayRef)])?;
    let table = MemTable::try_new(batch.schema(), vec![vec![batch]])?;
    LogicalPlanBuilder::scan("tables", provider_as_source(Arc::new(table)), None)?.build()
}
