//! What a source keeps in the database: a publication, and a slot that holds the log from its position on.

use esker_jobs::Setup;
use esker_types::{Error, Result, quoted};
use postgres_protocol::escape::escape_identifier;
use serde::Deserialize;
use tokio_postgres::types::PgLsn;

use super::table::Table;
use super::{SECRETS, Session, connect, failed};
use crate::{Reach, settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settings {
    pub table: String,
    /// One that exists, for a user who does not own the table.
    publication: Option<String>,
    pub ca_certificate: Option<String>,
}

pub(super) struct Slot {
    pub session: Session,
    pub name: String,
    pub settings: Settings,
}

impl Slot {
    pub async fn connect(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let settings: Settings = settings::read(setup, SECRETS)?;
        let session = connect(reach, setup, settings.ca_certificate.as_deref()).await?;
        Ok(Self { session, name: format!("esker_{:016x}", setup.id), settings })
    }

    /// Quoted.
    pub fn publication(&self) -> String {
        escape_identifier(self.settings.publication.as_ref().unwrap_or(&self.name))
    }

    pub async fn publish(&self, table: &Table) -> Result<()> {
        const COVERS: &str = "select exists (select from pg_publication_tables t where t.pubname = p.pubname \
            and format('%I.%I', schemaname, tablename) = $2) from pg_publication p where pubname = $1::text";
        let name = self.settings.publication.as_ref().unwrap_or(&self.name);
        let refuse = |why: String| Err(Error::unavailable(format!("the publication {} {why}", quoted(name))));
        match self.session.query_opt(COVERS, &[name, &table.name]).await.map_err(failed)?.map(|row| row.get(0)) {
            Some(true) => Ok(()),
            Some(false) => refuse(format!("does not have {}; for another table, create another connector", table.name)),
            None if self.settings.publication.is_some() => refuse("does not exist".into()),
            None => {
                let create = format!(
                    "create publication {} for table {} with (publish_via_partition_root = true)",
                    self.publication(),
                    table.name
                );
                self.session.batch_execute(&create).await.map_err(failed)
            }
        }
    }

    /// `None` if there is no such slot.
    pub async fn position(&self) -> Result<Option<u64>> {
        const FIND: &str = "select confirmed_flush_lsn from pg_replication_slots where slot_name = $1::text";
        let Some(row) = self.session.query_opt(FIND, &[&self.name]).await.map_err(failed)? else { return Ok(None) };
        let waiting = || Error::unavailable("its replication slot waits for the database's open transactions");
        row.get::<_, Option<PgLsn>>(0).map(|position| Some(position.into())).ok_or_else(waiting)
    }

    pub async fn create(&self) -> Result<u64> {
        const CREATE: &str = "select lsn from pg_create_logical_replication_slot($1::text::name, 'pgoutput')";
        Ok(self.session.query_one(CREATE, &[&self.name]).await.map_err(failed)?.get::<_, PgLsn>(0).into())
    }

    /// Lets the database forget the transactions that commit before `position`.
    pub async fn advance(&self, position: u64) -> Result<()> {
        const ADVANCE: &str = "select 1 from pg_replication_slot_advance($1::text::name, $2)";
        self.session.execute(ADVANCE, &[&self.name, &PgLsn::from(position)]).await.map(drop).map_err(failed)
    }
}

pub(crate) async fn check_source(reach: &Reach, setup: Setup<'_>) -> Result<()> {
    const FITNESS: &str = "select current_setting('wal_level') = 'logical', has_table_privilege($1::oid, 'select'), \
        rolreplication or rolsuper or exists (select from pg_roles r where r.rolname = 'rds_replication' and pg_has_role(r.oid, 'member')) \
        from pg_roles where rolname = current_user";
    let slot = Slot::connect(reach, setup).await?;
    let table = Table::find(&slot.session, &slot.settings.table).await?;
    let fitness = slot.session.query_one(FITNESS, &[&table.id]).await.map_err(failed)?;
    let needs = [
        (fitness.get(0), "wal_level = logical"),
        (fitness.get(1), "a user who may select from the table"),
        (fitness.get(2), "a user with the REPLICATION attribute"),
        (table.logs_keys, "a table whose REPLICA IDENTITY is DEFAULT or FULL"),
    ];
    if let Some((_, need)) = needs.into_iter().find(|(is_met, _)| !is_met) {
        return Err(Error::invalid(format!("change capture needs {need}")));
    }
    // The connection ends without a commit.
    slot.session.batch_execute("begin").await.map_err(failed)?;
    slot.publish(&table).await
}

pub(crate) async fn release(reach: &Reach, setup: Setup<'_>) -> Result<()> {
    const EVICT: &str =
        "select pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = $1::text and active";
    const DROP: &str =
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where slot_name = $1::text";
    let Slot { session, name, .. } = Slot::connect(reach, setup).await?;
    // Its worker may still be reading.
    while let Err(error) = session.execute(DROP, &[&name]).await {
        if error.code() != Some(&tokio_postgres::error::SqlState::OBJECT_IN_USE) {
            return Err(failed(error));
        }
        session.execute(EVICT, &[&name]).await.map_err(failed)?;
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    session.batch_execute(&format!("drop publication if exists {name}")).await.map_err(failed)
}
