//! A query as a function. Records become `rows`, pass through `steps`, perhaps gather in `windows`, and become
//! records again in `output`. `docs/functions.md` is the manual.

mod grouping;
mod output;
mod rows;
mod steps;
mod windows;

use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::error::DataFusionError;
use esker_cold::Columns;
use esker_cold::query::{COLUMNS, StreamQuery, TableSnapshot};
use esker_types::function::{Lane, Processor, Progress, Results, STEP_TIME, State};
use esker_types::{Batch, Error, Offset, Record, Result, StoredRecord, Timestamp, TopicName};

use self::output::Output;
use self::rows::Rows;
use self::steps::{Chain, Steps};
use self::windows::{Marks, Windows};
use crate::errors;
use crate::plan::{Planner, Streaming};
use crate::scan::{BATCH_BYTES, BATCH_ROWS};

const MARKS: &str = "windows";

fn failed(error: impl Into<DataFusionError>) -> Error {
    errors::of_planning(error.into())
}

/// Every column may have nulls, and one that no step uses may be of any type.
fn batch_of<'a>(columns: impl IntoIterator<Item = (&'a String, ArrayRef)>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))
        .map_err(failed)
}

pub(crate) struct Remembered {
    /// With the topic that they are of.
    columns: Option<(TopicName, Columns)>,
    marks: Marks,
}

impl Remembered {
    pub fn read(state: &State) -> Result<Self> {
        Ok(Self { columns: state.meta(COLUMNS)?, marks: state.meta(MARKS)?.unwrap_or_default() })
    }
}

/// The types are at first those that a query on the table has. From then on the function has its own, so that one
/// stray record becomes a dead letter, and does not turn a column of numbers into text.
async fn columns_of(planner: &Planner, table: Option<&TableSnapshot>, known: Option<Columns>) -> Result<Columns> {
    let parts = table.map_or(&[][..], |table| &table.parts);
    let schemas = parts.first().map(|part| part.columns.schemas()).unwrap_or_default();
    let is_known = known.is_some();
    let mut columns = known.unwrap_or_default();
    columns.follow(schemas);
    for part in parts.iter().filter(|_| !is_known) {
        columns.absorb(&planner.observed.columns(part).await?);
    }
    Ok(columns)
}

pub(crate) async fn open(
    planner: &Planner,
    query: StreamQuery,
    table: Option<TableSnapshot>,
    Remembered { columns, marks }: Remembered,
) -> Result<Box<dyn Processor>> {
    let statement = Streaming::parse(&query.work.query, &query.namespace)?;
    let [input, _] = statement.inputs.clone();
    let columns = columns.filter(|(topic, _)| *topic == input).map(|(_, columns)| columns);
    let mut rows = Rows::new(columns_of(planner, table.as_ref(), columns).await?);
    let planned = planner.plan_stream(&statement, &rows.fields(), !query.is_strict || !rows.has_typed()).await?;
    let chain = Chain::of(&planned)?;
    rows.keep(&chain.used, planned.awaited);
    let output = Output::new(planned.plan.schema().inner(), planned.keeps_value)?;
    let windows = chain.grouping.map(|(grouping, after)| (Windows::new(grouping, &query, marks), after));
    Ok(Box::new(Function { input, rows, before: chain.before, windows, output, are_columns_stored: false }))
}

struct Function {
    input: TopicName,
    rows: Rows,
    before: Steps,
    /// With the steps that a closed window's rows go through.
    windows: Option<(Windows, Steps)>,
    output: Output,
    are_columns_stored: bool,
}

enum Stop {
    /// Of one of the records.
    Fault(Error),
    Outgrown,
    Broken(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

impl Function {
    /// Does all of it, or else nothing.
    fn try_all(&mut self, lanes: &[Lane], lane: &Lane, records: &Batch, results: &mut Results) -> Result<(), Stop> {
        let rows = self.before.run(self.rows.convert(records, lane.partition)?.ok_or(Stop::Outgrown)?)?;
        let stored: Vec<_> = if rows.origins.is_empty() { Vec::new() } else { records.iter().collect() };
        let Some((windows, _)) = &mut self.windows else {
            let reject = |results: &mut Results, origin: usize, why| results.reject(&lane.topic, &stored[origin], why);
            return Ok(self.output.write(&rows, &stored, results, reject)?);
        };
        let timed = windows.time(&rows.batch, lane, lanes.len() == 1)?;
        windows.add(timed, lane, |row| stored[rows.origins.value(row) as usize], results).map_err(Stop::Broken)
    }

    /// Finds the records that fail by halving. Gives the first that needs other columns.
    fn sift(
        &mut self,
        lanes: &[Lane],
        lane: &Lane,
        mut records: Batch,
        results: &mut Results,
    ) -> Result<Option<Offset>> {
        match self.try_all(lanes, lane, &records, results) {
            Ok(()) => Ok(None),
            Err(Stop::Broken(error)) => Err(error),
            Err(Stop::Outgrown) => Ok(records.iter().next().map(|first| first.offset)),
            Err(Stop::Fault(_)) if records.len() > 1 => {
                let front = records.take(records.len() / 2, usize::MAX);
                match self.sift(lanes, lane, front, results)? {
                    None => self.sift(lanes, lane, records, results),
                    outgrown => Ok(outgrown),
                }
            }
            Err(Stop::Fault(fault)) => {
                let is_new = |stored: &StoredRecord<'_>| stored.offset >= self.new_from(lane);
                records.iter().filter(is_new).for_each(|stored| results.reject(&lane.topic, &stored, &fault));
                Ok(None)
            }
        }
    }

    /// As [`Self::sift`], for the rows of a closed window.
    fn emit(&self, after: &Steps, start: Timestamp, rows: &RecordBatch, results: &mut Results) -> Result<()> {
        let record = Record { event_time: Some(start), ..Record::default() };
        let origins = vec![StoredRecord { offset: Offset(0), publish_time: start, record }; rows.num_rows()];
        let mut faults = Vec::new();
        let note = |_: &mut Results, origin, fault| faults.push((origin, fault));
        let written = after.run(rows.clone()).and_then(|passed| self.output.write(&passed, &origins, results, note));
        match (written, rows.num_rows()) {
            (Ok(()), _) => {}
            (Err(fault), ..=1) => faults.push((0, fault)),
            (Err(_), count) => {
                self.emit(after, start, &rows.slice(0, count / 2), results)?;
                self.emit(after, start, &rows.slice(count / 2, count - count / 2), results)?;
            }
        }
        for (row, fault) in faults {
            results.reject_other(&Record { value: Some(&output::as_object(rows, row)?), ..record }, fault);
        }
        Ok(())
    }
}

impl Processor for Function {
    fn process(
        &mut self,
        lanes: &[Lane],
        lane: usize,
        records: &Batch,
        state: &mut State,
        results: &mut Results,
    ) -> Result<Progress> {
        let (lane, began, mut progress) = (&lanes[lane], Instant::now(), Progress::Whole);
        let mut rest = records.clone();
        while let (Some(first), Progress::Whole) = (rest.iter().next().map(|first| first.offset), progress) {
            if results.is_full() || began.elapsed() > STEP_TIME {
                progress = Progress::Before(first);
            } else if let Some(offset) = self.sift(lanes, lane, rest.take(BATCH_ROWS, BATCH_BYTES), results)? {
                progress = Progress::Outgrown(offset);
            }
        }
        if !std::mem::replace(&mut self.are_columns_stored, true) || matches!(progress, Progress::Outgrown(_)) {
            state.set_meta(COLUMNS, &(&self.input, self.rows.columns.without_schemas()))?;
        }
        Ok(progress)
    }

    fn settle(&mut self, lanes: &[Lane], is_over: bool, state: &mut State, results: &mut Results) -> Result<()> {
        let Some((windows, _)) = &mut self.windows else { return Ok(()) };
        let closed = windows.close(lanes, is_over)?;
        let Some((windows, after)) = &self.windows else { return Ok(()) };
        closed.iter().try_for_each(|(start, rows)| self.emit(after, *start, rows, results))?;
        state.set_meta(MARKS, &windows.marks)
    }

    fn needs_from(&self, lane: &Lane) -> Option<Offset> {
        self.windows.as_ref()?.0.needs_from(lane)
    }

    fn new_from(&self, lane: &Lane) -> Offset {
        self.windows.as_ref().map_or(Offset(0), |(windows, _)| windows.new_from(lane))
    }

    fn needs_all_keys(&self) -> bool {
        self.windows.is_some()
    }
}
