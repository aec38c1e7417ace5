//! Reads a slot's changes without consuming them. The slot moves only to a position that Esker has stored.

use std::pin::Pin;
use std::time::Duration;

use esker_types::{Result, Timestamp};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::{PgLsn, ToSql};
use tokio_postgres::{RowStream, SimpleQueryMessage};

use super::capture::texts_of;
use super::pgoutput::{self, Cell, Message};
use super::slot::Slot;
use super::table::{Captured, Column, Table, as_json, listed, literals};
use super::{Session, failed};

/// PostgreSQL stops at the first end of a transaction after this many.
const MESSAGES_PER_LOOK: i32 = 20_000;
const POLL: Duration = Duration::from_millis(100);
/// How often the slot follows a log in which only other tables change.
const FOLLOW_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LogPosition {
    /// Every transaction that commits before this is stored.
    pub before: u64,
    /// Where the next one commits, and how many of its changes are stored.
    pub partly: Option<(u64, u64)>,
}

struct Look {
    messages: Pin<Box<RowStream>>,
    count: i32,
    up_to: u64,
}

pub(super) struct Changes {
    /// The slot's own session stays free for other queries.
    session: Session,
    look: Option<Look>,
    columns: Vec<Column>,
    /// Where the present transaction commits, when it did, and how many of its changes have been seen.
    transaction: (u64, Timestamp, u64),
    advanced_to: u64,
    /// Nothing before this is left to read.
    drained_to: u64,
    followed: Instant,
}

fn text_of<'a>(cell: &Cell<'a>) -> Option<&'a str> {
    if let Cell::Text(text) = cell { Some(text) } else { None }
}

impl Changes {
    pub fn new(session: Session) -> Self {
        let transaction = (0, Timestamp(0), 0);
        Self {
            session,
            look: None,
            columns: Vec::new(),
            transaction,
            advanced_to: 0,
            drained_to: 0,
            followed: Instant::now(),
        }
    }

    async fn begin_look(&mut self, slot: &Slot, stored: u64) -> Result<Option<Look>> {
        const PEEK: &str = "select data from pg_logical_slot_peek_binary_changes($1::text::name, $2, $3, \
            'proto_version', '1', 'publication_names', $4)";
        if std::mem::replace(&mut self.advanced_to, stored) < stored {
            slot.advance(stored).await?;
        }
        let up_to: PgLsn =
            self.session.query_one("select pg_current_wal_flush_lsn()", &[]).await.map_err(failed)?.get(0);
        if u64::from(up_to) <= self.drained_to.max(stored) {
            return Ok(None);
        }
        let arguments: [&(dyn ToSql + Sync); 4] = [&slot.name, &up_to, &MESSAGES_PER_LOOK, &slot.publication()];
        let messages = Box::pin(self.session.query_raw(PEEK, arguments).await.map_err(failed)?);
        Ok(Some(Look { messages, count: 0, up_to: up_to.into() }))
    }

    pub async fn read(
        &mut self,
        slot: &Slot,
        table: &Table,
        position: &mut LogPosition,
        captured: &mut Captured,
    ) -> Result<()> {
        let look = match self.look.take() {
            None => self.begin_look(slot, position.before).await?,
            look => look,
        };
        let mut is_quiet = true;
        if let Some(mut look) = look {
            while let Some(row) = look.messages.try_next().await.map_err(failed)? {
                (look.count, is_quiet) = (look.count + 1, false);
                self.apply(pgoutput::read(row.get(0))?, (&slot.session, table), position, captured).await?;
                if captured.is_full() {
                    self.look = Some(look);
                    return Ok(());
                }
            }
            if look.count < MESSAGES_PER_LOOK {
                self.drained_to = look.up_to;
            }
        }
        if self.followed.elapsed() > FOLLOW_EVERY {
            (position.before, self.followed) = (position.before.max(self.drained_to), Instant::now());
        }
        if is_quiet {
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Counts a change, and says whether it has yet to be stored.
    fn is_new(&mut self, position: &mut LogPosition) -> bool {
        let (commit_at, _, seen) = &mut self.transaction;
        *seen += 1;
        let is_new = *commit_at >= position.before && Some((*commit_at, *seen)) > position.partly;
        if is_new {
            position.partly = Some((*commit_at, *seen));
        }
        is_new
    }

    async fn apply(
        &mut self,
        message: Message<'_>,
        (session, table): (&Session, &Table),
        position: &mut LogPosition,
        captured: &mut Captured,
    ) -> Result<()> {
        let time = Some(self.transaction.1);
        match message {
            Message::Begin { commit_at, time } => self.transaction = (commit_at, time, 0),
            Message::Commit { end } => position.before = position.before.max(end),
            Message::Relation { id, columns } if id == table.id => self.columns = columns,
            Message::Truncate { tables } if tables.contains(&table.id) && self.is_new(position) => {
                captured.push("truncate", &[], None, time);
            }
            Message::Row { table: id, operation, old, new } if id == table.id && self.is_new(position) => {
                let old: Option<Vec<_>> = old.map(|cells| cells.iter().map(text_of).collect());
                let old_key = old.as_ref().map(|row| table.key_in(&self.columns, row)).transpose()?;
                let Some(new) = new else {
                    captured.push(operation, &old_key.unwrap_or_default(), None, time);
                    return Ok(());
                };
                let known = |(place, cell): (usize, &Cell<'_>)| {
                    let unchanged = || (*old.as_ref()?.get(place)?).map(str::to_owned);
                    if matches!(cell, Cell::Unchanged) { unchanged() } else { text_of(cell).map(str::to_owned) }
                };
                let mut row: Vec<_> = new.iter().enumerate().map(known).collect();
                let key = table.key_in(&self.columns, &row.iter().map(Option::as_deref).collect::<Vec<_>>())?;
                if let Some(old_key) = old_key.filter(|old_key| *old_key != key) {
                    captured.push("delete", &old_key, None, time);
                }
                let lacking = |place: &usize| matches!(new[*place], Cell::Unchanged) && row[*place].is_none();
                let lacking: Vec<_> = (0..row.len().min(self.columns.len())).filter(lacking).collect();
                if lacking.is_empty() || self.look_up(session, table, &key, &lacking, &mut row).await? {
                    let row: Vec<_> = row.iter().map(Option::as_deref).collect();
                    captured.push(operation, &key, Some(&as_json(&self.columns, &row)), time);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Fills in values as the table has them now. If the row is gone, a later change says so.
    async fn look_up(
        &self,
        session: &Session,
        table: &Table,
        key: &[String],
        places: &[usize],
        row: &mut [Option<String>],
    ) -> Result<bool> {
        let names = listed("", places.iter().map(|place| &self.columns[*place].name));
        let query =
            format!("select {names} from {} where ({}) = ({})", table.name, listed("", &table.key), literals(key));
        for answer in session.simple_query(&query).await.map_err(failed)? {
            if let SimpleQueryMessage::Row(found) = answer {
                places.iter().zip(texts_of(&found)).for_each(|(place, text)| row[*place] = text.map(str::to_owned));
                return Ok(true);
            }
        }
        Ok(false)
    }
}
