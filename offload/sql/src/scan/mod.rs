//! A topic as a table, and the scan of it.
//!
//! A scan is cut into [`pieces`], each read either from a typed file's [`columns`] or as [`records`].

mod columns;
mod exec;
mod layout;
mod pieces;
mod predicate;
mod records;
mod statistics;
mod usage;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use esker_cold::ColdReader;
use esker_cold::columns::ShownField;
use esker_cold::query::{MemoryQuota, TablePart, TableSnapshot};
use esker_types::envelope::PARTITION;
use esker_types::{ColumnPolicy, Result, TopicName, envelope, limits};

use crate::errors;
use crate::metrics::Scanned;
use crate::observed::ObservedTopics;
use exec::TopicScanExec;
use layout::Layout;
use predicate::Predicate;
pub(crate) use usage::FileUsage;

pub(crate) const BATCH_ROWS: usize = 8192;
pub(crate) const BATCH_BYTES: usize = limits::MIB;

#[derive(Clone)]
pub(crate) struct ScanResources {
    pub reader: ColdReader,
    pub scanned: Scanned,
    pub threads: usize,
}

/// One snapshot of a topic.
#[derive(Clone)]
pub(crate) struct TopicTable {
    name: TopicName,
    pub quotas: Vec<MemoryQuota>,
    parts: Arc<[TablePart]>,
    layout: Arc<Layout>,
    resources: ScanResources,
    /// Only for `EXPLAIN`.
    usage: Option<Arc<FileUsage>>,
}

/// What the pieces of one scan share.
struct Scan {
    table: TopicTable,
    layout: Layout,
    predicate: Option<Predicate>,
    /// Rows after which a piece may stop.
    limit: Option<usize>,
    /// One partition yields all rows in order. Its pieces then filter for themselves, so as to do it in parallel.
    ordered: bool,
}

impl TopicTable {
    pub async fn open(
        name: &TopicName,
        mut snapshot: TableSnapshot,
        observed: &ObservedTopics,
        resources: &ScanResources,
        explained: bool,
    ) -> Result<Self> {
        let mut resources = resources.clone();
        let usage = explained.then(|| Arc::new(FileUsage::new(name, &snapshot.parts)));
        if let Some(usage) = &usage {
            resources.reader = resources.reader.counting(&usage.tally);
            snapshot.parts.iter_mut().for_each(|part| part.records = part.records.counting(&usage.tally));
        }
        let mut columns = Vec::new();
        if snapshot.policy != ColumnPolicy::None {
            for part in &snapshot.parts {
                columns.push(observed.columns(part).await?);
            }
        }
        let typed = ShownField::union(&columns);
        // Field ids mean nothing to a query, and DataFusion refuses to mix columns whose metadata differs.
        let plain = |field: &Arc<Field>| Field::new(field.name(), field.data_type().clone(), field.is_nullable());
        let mut fields: Vec<_> = envelope::read_schema().fields().iter().map(plain).collect();
        if snapshot.parts.iter().any(|part| part.partition.is_some()) {
            fields.push(Field::new(PARTITION, DataType::Int32, false));
        }
        fields.extend(typed.iter().map(|shown| plain(&shown.field())));
        let layout = Arc::new(Layout::new(Arc::new(Schema::new(fields)), typed));
        Ok(Self { name: name.clone(), quotas: snapshot.quotas, parts: snapshot.parts.into(), layout, resources, usage })
    }

    pub fn usage(&self) -> Option<Arc<FileUsage>> {
        self.usage.clone()
    }

    pub fn name(&self) -> &TopicName {
        &self.name
    }
}

impl fmt::Debug for TopicTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.name, f)
    }
}

#[async_trait]
impl TableProvider for TopicTable {
    fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let layout = projection.map_or_else(|| Ok((*self.layout).clone()), |columns| self.layout.project(columns))?;
        let predicate = Predicate::new(session, filters, &layout)?;
        let partitions = session.config().target_partitions();
        let limit = limit.filter(|_| filters.is_empty());
        let scan = Scan { table: self.clone(), layout, predicate, limit, ordered: partitions == 1 };
        let pieces = pieces::cut(&scan).await.map_err(errors::carry)?;
        if let Some(usage) = &self.usage {
            usage.expect(&self.parts, &pieces);
        }
        Ok(Arc::new(TopicScanExec::new(scan, pieces, partitions)))
    }
}
