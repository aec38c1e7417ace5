mod shell;
mod statements;

use std::io::{BufRead, IsTerminal, Read, stdin};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use esker_client::wire::{DurationField, SqlRequest, SqlResult};
use esker_client::{Client, SqlFormat};
use esker_types::limits;
use esker_types::units::parse_duration;
use futures::TryStreamExt;
use serde_json::value::RawValue;

use self::statements::Statements;
use crate::connection::Connection;
use crate::terminal::{Output, Progress, counted, remark, say, table};

const EXAMPLES: &str = "\
Examples:
  esker sql \"select country, sum(total) from orders group by 1\"
  esker sql --output csv < report.sql > report.csv";

/// Laying a table out costs far more memory than its text, so a long one is printed in parts.
const TABLE_ROWS: usize = 1000;
/// Every row is padded to the widest, so one huge value would be paid for in all of them.
const CELL_CHARS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sql {
    /// [default: a shell, or the statements on standard input]
    query: Option<String>,
    #[command(flatten)]
    options: StatementOptions,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::Args)]
struct StatementOptions {
    /// json is one document with columns and rows; jsonl is one object per row
    #[arg(long, short, value_enum, default_value_t = Form::Table)]
    output: Form,
    /// Stop each statement after this long [default: the server's limit]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Table,
    Csv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
}

impl Sql {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let mut statements = Statements::default();
        match self.query {
            Some(query) => {
                let mut all = statements.push(&query);
                all.extend(statements.finish());
                if all.is_empty() {
                    bail!("the query is empty");
                }
                for statement in all {
                    execute(&client, &statement, self.options).await?;
                }
            }
            None if stdin().is_terminal() => shell::run(&client, self.options).await?,
            None => {
                while let Some(line) = script_line(statements.pending_bytes())? {
                    for statement in statements.push(line.trim_start_matches('\u{feff}')) {
                        execute(&client, &statement, self.options).await?;
                    }
                }
                if let Some(statement) = statements.finish() {
                    execute(&client, &statement, self.options).await?;
                }
            }
        }
        Ok(())
    }
}

fn script_line(pending_bytes: usize) -> Result<Option<String>> {
    let (mut line, room) = (String::new(), limits::REQUEST_BYTES.saturating_sub(pending_bytes));
    let read = stdin().lock().take(room as u64).read_line(&mut line).context("cannot read the statements")?;
    if read == room {
        bail!("the statement is longer than a request may be; is a semicolon or a quote missing?");
    }
    Ok((read > 0).then_some(line))
}

async fn execute(client: &Client, query: &str, options: StatementOptions) -> Result<()> {
    let query = SqlRequest { timeout: options.timeout.map(DurationField), ..query.into() };
    let (started, progress) = (Instant::now(), Progress::Waiting.start("Running"));
    let format = match options.output {
        Form::Csv => SqlFormat::Csv,
        Form::Json => SqlFormat::Json,
        Form::Jsonl => SqlFormat::Ndjson,
        Form::Table => {
            let result = client.sql_rows(query).await?;
            let seconds = started.elapsed().as_secs_f64();
            drop(progress);
            tables(&result).try_for_each(say)?;
            remark(format!("{} in {seconds:.2}s", counted(result.rows.len() as u64, "row")));
            return Ok(());
        }
    };
    let (mut stream, mut output, mut last_byte) = (client.sql(query, format), Output::new(), b'\n');
    let mut progress = Some(progress);
    while let Some(chunk) = stream.try_next().await? {
        progress.take();
        output.write(&chunk)?;
        last_byte = chunk.last().copied().unwrap_or(last_byte);
    }
    if last_byte == b'\n' { Ok(()) } else { output.write(b"\n") }
}

pub fn tables(result: &SqlResult) -> impl Iterator<Item = String> {
    let numeric = |name: &str| ["int", "uint", "float", "decimal"].iter().any(|start| name.starts_with(start));
    let columns: Vec<_> = result.columns.iter().map(|column| (&*column.name, numeric(&column.type_name))).collect();
    let parts = result.rows.chunks(TABLE_ROWS).chain(result.rows.is_empty().then_some(&[][..]));
    parts.map(move |rows| table(&columns, rows.iter().map(|row| row.iter().map(|value| cell(value)).collect())))
}

fn cell(value: &RawValue) -> String {
    let mut text = match value.get() {
        "null" => "NULL".to_owned(),
        json if json.starts_with('"') => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
        json => json.to_owned(),
    };
    if let Some((cut, _)) = text.char_indices().nth(CELL_CHARS) {
        text.replace_range(cut.., "…");
    }
    text
}
