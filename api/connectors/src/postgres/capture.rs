//! A table's rows, and then its changes.
//!
//! The slot is made first, and the rows are then read in the order of their keys, with no long transaction. So a change
//! that is made meanwhile may show both in its row and afterwards, and a restart goes on from the last key.

use std::pin::pin;

use async_trait::async_trait;
use esker_jobs::{Fetched, Setup, Source};
use esker_types::function::State;
use esker_types::{Error, Result};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::changes::{Changes, LogPosition};
use super::slot::Slot;
use super::table::{Captured, Table, as_json, listed, literals};
use super::{connect, failed};
use crate::Reach;

const POSITION: &str = "postgres";
const ROWS_PER_READ: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    /// The key of the last row that has been copied.
    copied_through: Option<Vec<String>>,
    is_copied: bool,
    log: LogPosition,
}

pub(crate) struct Capture {
    slot: Slot,
    table: Table,
    changes: Changes,
    is_prepared: bool,
}

pub(super) fn texts_of(row: &SimpleQueryRow) -> Vec<Option<&str>> {
    (0..row.len()).map(|place| row.get(place)).collect()
}

impl Capture {
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let slot = Slot::connect(reach, setup).await?;
        let table = Table::find(&slot.session, &slot.settings.table).await?;
        let changes = Changes::new(connect(reach, setup, slot.settings.ca_certificate.as_deref()).await?);
        Ok(Self { slot, table, changes, is_prepared: false })
    }

    async fn prepare(&self, stored: Option<Position>) -> Result<Position> {
        self.slot.publish(&self.table).await?;
        let lost = |how: &str| {
            Err(Error::unavailable(format!(
                "the replication slot {} {how}, so changes may be lost; delete the connector and create it anew",
                self.slot.name
            )))
        };
        let before = match (stored, self.slot.position().await?) {
            (Some(_), None) => return lost("is gone"),
            (Some(stored), Some(held)) if held > stored.log.before => return lost("is past the connector's position"),
            (Some(stored), Some(_)) => return Ok(stored),
            (None, Some(held)) => held,
            (None, None) => self.slot.create().await?,
        };
        Ok(Position { log: LogPosition { before, partly: None }, ..Position::default() })
    }

    async fn copy_rows(&self, position: &mut Position, captured: &mut Captured) -> Result<()> {
        let Table { name, columns, key, .. } = &self.table;
        let (all, key) = (listed("", columns.iter().map(|column| &column.name)), listed("", key));
        let after = position.copied_through.as_ref().map(|last| format!("where ({key}) > ({})", literals(last)));
        let query =
            format!("select {all} from {name} {} order by {key} limit {ROWS_PER_READ}", after.unwrap_or_default());
        // This protocol gives each value as the log's decoder does, which a cast to text would not.
        let mut answers = pin!(self.slot.session.simple_query_raw(&query).await.map_err(failed)?);
        position.is_copied = true;
        while let Some(answer) = answers.try_next().await.map_err(failed)? {
            if let SimpleQueryMessage::Row(row) = answer
                && !captured.is_full()
            {
                let (row, is_copied) = (texts_of(&row), &mut position.is_copied);
                let key = self.table.key_in(columns, &row)?;
                captured.push("snapshot", &key, Some(&as_json(columns, &row)), None);
                (position.copied_through, *is_copied) = (Some(key), false);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Source for Capture {
    async fn read(&mut self, state: &mut State) -> Result<Fetched> {
        let (stored, mut captured) = (state.meta(POSITION)?, Captured::default());
        let position = match stored {
            Some(mut position @ Position { is_copied: false, .. }) if self.is_prepared => {
                self.copy_rows(&mut position, &mut captured).await.map(|()| position)?
            }
            Some(mut position) if self.is_prepared => {
                self.changes.read(&self.slot, &self.table, &mut position.log, &mut captured).await.map(|()| position)?
            }
            stored => self.prepare(stored).await?,
        };
        self.is_prepared = true;
        state.set_meta(POSITION, &position)?;
        Ok(Fetched { records: captured.records.finish(), rejected: captured.rejected })
    }
}
