//! Keeps a table in step with a topic: a JSON object is an upsert, and a tombstone a delete.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use esker_broker::Budget;
use esker_jobs::{Pace, Setup, Sink};
use esker_types::function::Lane;
use esker_types::{Batch, Error, Record, Result, limits, quoted};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::table::{Table, listed};
use super::{OPERATION, SECRETS, Session, connect, failed};
use crate::{Reach, settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    table: String,
    #[serde(default)]
    ignore_unknown_fields: bool,
    #[serde(default)]
    allow_truncate: bool,
    ca_certificate: Option<String>,
}

pub(crate) struct Upserts {
    session: Session,
    table: Table,
    settings: Settings,
}

/// By column.
type Row = BTreeMap<String, Box<RawValue>>;

/// Neighbouring changes whose upserts all have the same columns.
#[derive(Default)]
struct Run {
    truncates_first: bool,
    columns: Option<Vec<String>>,
    /// Each says whether it is a delete.
    changes: Vec<(bool, Row)>,
}

pub(crate) async fn check_sink(reach: &Reach, setup: Setup<'_>) -> Result<()> {
    const MAY_WRITE: &str = "select bool_and(has_table_privilege($1::oid, it)) from unnest(array['select', 'insert', 'update', 'delete']) it";
    let Upserts { session, table, .. } = Upserts::connect(reach, setup).await?;
    match session.query_one(MAY_WRITE, &[&table.id]).await.map_err(failed)?.get(0) {
        true => Ok(()),
        false => Err(Error::invalid(format!("the user needs SELECT, INSERT, UPDATE and DELETE on {}", table.name))),
    }
}

impl Upserts {
    async fn connect(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let settings: Settings = settings::read(setup, SECRETS)?;
        let session = connect(reach, setup, settings.ca_certificate.as_deref()).await?;
        Ok(Self { table: Table::find(&session, &settings.table).await?, session, settings })
    }

    /// Ends the session of the worker that had the connector, which could else write old rows over new ones.
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let (sink, lock) = (Self::connect(reach, setup).await?, setup.id >> 1);
        let take_over = format!(
            "select pg_terminate_backend(pid) from pg_locks where locktype = 'advisory' and objsubid = 1 \
             and (classid::bigint << 32 | objid::bigint) = {lock}; select pg_advisory_lock({lock})"
        );
        sink.session.batch_execute(&take_over).await.map(|()| sink).map_err(failed)
    }

    fn key_row(&self, key: Option<&[u8]>) -> Result<Row> {
        let (columns, text) = (&self.table.key, key.and_then(|key| str::from_utf8(key).ok()));
        let parts: Option<Vec<Box<RawValue>>> = match columns.len() {
            1 => text.and_then(|text| Some(vec![to_raw_value(text).ok()?])),
            _ => text.and_then(|text| serde_json::from_str(text).ok()),
        };
        let parts = parts.filter(|parts| parts.len() == columns.len()).ok_or_else(|| {
            Error::invalid(format!("neither its value nor its key gives the primary key, ({})", listed("", columns)))
        })?;
        Ok(columns.iter().cloned().zip(parts).collect())
    }

    fn row_of(&self, value: &[u8], key: Option<&[u8]>) -> Result<Row> {
        let fields: Row =
            serde_json::from_slice(value).map_err(|_| Error::invalid("its value is not a JSON object"))?;
        let (names, mut row) = (|| self.table.columns.iter().map(|column| &column.name), Row::new());
        for (field, value) in fields {
            match names()
                .find(|name| **name == field)
                .or_else(|| names().find(|name| name.eq_ignore_ascii_case(&field)))
            {
                Some(name) => _ = row.insert(name.clone(), value),
                None if self.settings.ignore_unknown_fields || self.table.generated.contains(&field) => {}
                // It waits, since most often the source has gained a column, and every record would be a dead letter.
                None => {
                    return Err(Error::unavailable(format!(
                        "{} has no column {}; add one, or set ignore_unknown_fields",
                        self.table.name,
                        quoted(&field)
                    )));
                }
            }
        }
        if self.table.key.iter().all(|name| row.contains_key(name)) {
            return Ok(row);
        }
        Ok(self.key_row(key)?.into_iter().chain(row).collect())
    }

    fn runs_of(&self, records: &Batch) -> Result<Vec<Run>> {
        let (mut runs, mut run) = (Vec::new(), Run::default());
        for Record { key, value, mut headers, .. } in records.iter().map(|stored| stored.record) {
            if let Some(value) = value {
                let row = self.row_of(value, key)?;
                if run.columns.as_ref().is_some_and(|columns| !columns.iter().eq(row.keys())) {
                    runs.push(std::mem::take(&mut run));
                }
                run.columns.get_or_insert_with(|| row.keys().cloned().collect());
                run.changes.push((false, row));
            } else if !headers.any(|header| header == (OPERATION, b"truncate")) {
                run.changes.push((true, self.key_row(key)?));
            } else if self.settings.allow_truncate {
                runs.push(std::mem::replace(&mut run, Run { truncates_first: true, ..Run::default() }));
            } else {
                return Err(Error::invalid("the source table was truncated, and allow_truncate is not set"));
            }
        }
        runs.push(run);
        Ok(runs)
    }

    /// PostgreSQL itself picks each key's last change, as only it knows which texts are the same key.
    fn statements(&self, run: &Run) -> Vec<String> {
        let Table { name: table, key, .. } = &self.table;
        let last = format!(
            "(select distinct on ({0}) (esker_change->>0)::boolean as gone, esker_row \
             from json_array_elements($1::text::json) with ordinality as esker_changes(esker_change, esker_place), \
             json_populate_record(null::{table}, esker_change->1) esker_row order by {0}, esker_place desc) esker_last",
            listed("esker_row.", key)
        );
        let of_last = |names| listed("(esker_last.esker_row).", names);
        let delete = format!(
            "delete from {table} esker_table using {last} where esker_last.gone and ({}) = ({})",
            listed("esker_table.", key),
            of_last(key)
        );
        let upsert = run.columns.as_ref().map(|columns| {
            let others = || columns.iter().filter(|name| !key.contains(name));
            let on_conflict = match others().next() {
                Some(_) => format!("update set ({}) = row({})", listed("", others()), listed("excluded.", others())),
                None => "nothing".to_owned(),
            };
            let (all, values, key) = (listed("", columns), of_last(columns), listed("", key));
            format!(
                "insert into {table} ({all}) overriding system value select {values} from {last} where not esker_last.gone \
                 on conflict ({key}) do {on_conflict}"
            )
        });
        run.changes.iter().any(|(is_delete, _)| *is_delete).then_some(delete).into_iter().chain(upsert).collect()
    }
}

#[async_trait]
impl Sink for Upserts {
    fn pace(&self) -> Pace {
        Pace { most: Budget { records: 5000, bytes: 4 * limits::MIB }, linger: Duration::ZERO }
    }

    async fn write(&mut self, _: &Lane, records: &Batch) -> Result<()> {
        let runs: Vec<_> = self.runs_of(records)?.into_iter().map(|run| (self.statements(&run), run)).collect();
        let transaction = self.session.client.transaction().await.map_err(failed)?;
        for (statements, run) in runs {
            if run.truncates_first {
                transaction.batch_execute(&format!("delete from {}", self.table.name)).await.map_err(failed)?;
            }
            let changes = serde_json::to_string(&run.changes).map_err(|error| Error::internal(error.to_string()))?;
            for statement in statements {
                transaction.execute(&statement, &[&changes]).await.map_err(failed)?;
            }
        }
        transaction.commit().await.map_err(failed)
    }
}
