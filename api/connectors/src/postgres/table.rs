//! A table as the catalog has it, and its rows as records.

use esker_types::{BatchBuilder, Error, HeaderList, Record, Result, Timestamp, quoted};
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::types::Type;

use super::{OPERATION, Session, failed};

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub type_id: u32,
}

pub(super) struct Table {
    pub id: u32,
    /// With its schema, and quoted.
    pub name: String,
    /// Without the generated ones, which are neither captured nor written.
    pub columns: Vec<Column>,
    pub generated: Vec<String>,
    pub key: Vec<String>,
    /// Whether the log has the primary key of a row that is changed.
    pub logs_keys: bool,
}

/// Quoted, each after `prefix`, with commas between them.
pub(super) fn listed<'a>(prefix: &str, names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| format!("{prefix}{}", escape_identifier(name))).collect::<Vec<_>>().join(", ")
}

pub(super) fn literals(texts: &[String]) -> String {
    texts.iter().map(|text| escape_literal(text)).collect::<Vec<_>>().join(", ")
}

impl Table {
    /// `name` is as SQL would write it.
    pub async fn find(session: &Session, name: &str) -> Result<Self> {
        const TABLE: &str = "select c.oid, format('%I.%I', n.nspname, c.relname), c.relreplident in ('d', 'f') \
            from pg_class c join pg_namespace n on n.oid = c.relnamespace \
            where c.oid = to_regclass($1) and c.relkind in ('r', 'p')";
        const COLUMNS: &str = "select a.attname::text, a.atttypid, a.attgenerated <> '', array_position(k.conkey, a.attnum) \
            from pg_attribute a left join pg_constraint k on k.conrelid = a.attrelid and k.contype = 'p' \
            where a.attrelid = $1 and a.attnum > 0 and not a.attisdropped order by a.attnum";
        let found = session.query_opt(TABLE, &[&name]).await.map_err(failed)?;
        let found = found.ok_or_else(|| Error::unavailable(format!("PostgreSQL has no table {}", quoted(name))))?;
        let (id, mut columns, mut generated, mut key) = (found.get(0), Vec::new(), Vec::new(), Vec::new());
        for row in session.query(COLUMNS, &[&id]).await.map_err(failed)? {
            let column = Column { name: row.get(0), type_id: row.get(1) };
            key.extend(row.get::<_, Option<i32>>(3).map(|place| (place, column.name.clone())));
            if row.get(2) { generated.push(column.name) } else { columns.push(column) }
        }
        key.sort();
        if key.is_empty() || key.iter().any(|(_, name)| generated.contains(name)) {
            return Err(Error::unavailable(format!(
                "the table {} needs a primary key, of columns that are not generated",
                quoted(name)
            )));
        }
        Ok(Self {
            id,
            name: found.get(1),
            columns,
            generated,
            key: key.into_iter().map(|(_, name)| name).collect(),
            logs_keys: found.get(2),
        })
    }

    /// The texts of a row's primary key.
    pub fn key_in(&self, columns: &[Column], row: &[Option<&str>]) -> Result<Vec<String>> {
        let text = |name: &String| {
            columns.iter().zip(row).find(|(column, _)| column.name == *name).and_then(|(_, text)| *text)
        };
        let key: Option<_> = self.key.iter().map(|name| text(name).map(str::to_owned)).collect();
        key.ok_or_else(|| {
            Error::unavailable(format!("a change of {} lacks its primary key; has that been altered?", self.name))
        })
    }
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend(serde_json::Value::from(text).to_string().into_bytes());
}

/// Numbers, booleans and JSON are what they are. All else is text, as PostgreSQL writes it.
pub(super) fn as_json(columns: &[Column], row: &[Option<&str>]) -> Vec<u8> {
    let mut out = Vec::new();
    for (column, text) in columns.iter().zip(row) {
        out.push(if out.is_empty() { b'{' } else { b',' });
        put_text(&mut out, &column.name);
        out.push(b':');
        match (*text, Type::from_oid(column.type_id).unwrap_or(Type::TEXT)) {
            (None, _) => out.extend(b"null"),
            (Some(text), Type::BOOL) => out.extend((text == "t").to_string().bytes()),
            (Some(text), Type::JSON | Type::JSONB) => out.extend(text.bytes()),
            // Not NaN or Infinity.
            (Some(text), Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC)
                if text.ends_with(|last: char| last.is_ascii_digit()) =>
            {
                out.extend(text.bytes());
            }
            (Some(text), _) => put_text(&mut out, text),
        }
    }
    out.push(b'}');
    out
}

#[derive(Default)]
pub(super) struct Captured {
    pub records: BatchBuilder,
    pub rejected: Vec<(String, String)>,
}

impl Captured {
    /// A key of several columns is a JSON array of their texts.
    pub fn push(&mut self, operation: &str, key: &[String], value: Option<&[u8]>, event_time: Option<Timestamp>) {
        let key = match key {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(serde_json::Value::from(several).to_string()),
        };
        let mut headers = HeaderList::default();
        headers.push(OPERATION, operation.as_bytes());
        let record = Record {
            key: key.as_ref().map(String::as_bytes),
            value,
            event_time,
            headers: headers.as_headers(),
            ..<_>::default()
        };
        if let Err(fault) = self.records.push(&record) {
            self.rejected.push((key.unwrap_or_default(), fault.message));
        }
    }

    pub fn is_full(&self) -> bool {
        // A change of a key is two records.
        self.records.len() + 2 > crate::FETCH_RECORDS || self.records.byte_len() >= esker_types::limits::STEP_BYTES
    }
}
