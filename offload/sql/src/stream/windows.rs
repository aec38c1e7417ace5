//! The open windows of a function. They are only in memory: their records stay unacknowledged, and are read again after
//! a restart. So no aggregate's inner state becomes a stored format.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::LoweredAggregate;
use esker_cold::query::StreamQuery;
use esker_types::function::{Lane, Results};
use esker_types::units::format_size;
use esker_types::{Error, Offset, Result, StoredRecord, Timestamp, TopicId};
use serde::{Deserialize, Serialize};

use super::grouping::{Grouping, micros};
use super::steps::{evaluate, test};
use super::{batch_of, failed};

/// What a group takes beside its key and its aggregates.
const GROUP_BYTES: usize = 128;

/// What is stored.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Marks {
    /// Every window that starts earlier has been written.
    closed_before: Option<i64>,
    /// By the topic's id.
    lanes: BTreeMap<String, LaneMark>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct LaneMark {
    next: Offset,
    latest: Option<i64>,
}

#[derive(Default)]
struct Window {
    groups: BTreeMap<OwnedRow, Vec<Box<dyn Accumulator>>>,
    firsts: HashMap<TopicId, Offset>,
    bytes: usize,
}

/// All that is computed from some rows before any of them is added.
#[derive(Default)]
pub(super) struct Timed {
    /// For each row, its window's start; and whether that is closed.
    windows: Vec<(i64, bool)>,
    latest: Option<i64>,
    keys: Vec<ArrayRef>,
    /// For each aggregate, its arguments and its `FILTER`.
    inputs: Vec<(Vec<ArrayRef>, Option<BooleanArray>)>,
}

pub(super) struct Windows {
    grouping: Grouping,
    lateness: Duration,
    memory: usize,
    keys: Option<RowConverter>,
    open: BTreeMap<i64, Window>,
    bytes: usize,
    pub marks: Marks,
}

impl Windows {
    pub fn new(grouping: Grouping, query: &StreamQuery, marks: Marks) -> Self {
        let (lateness, memory) = (query.work.lateness, query.memory as usize);
        Self { grouping, lateness, memory, keys: None, open: BTreeMap::new(), bytes: 0, marks }
    }

    fn mark(&self, lane: &Lane) -> LaneMark {
        self.marks.lanes.get(&lane.id.to_string()).copied().unwrap_or_default()
    }

    pub fn new_from(&self, lane: &Lane) -> Offset {
        self.mark(lane).next
    }

    pub fn needs_from(&self, lane: &Lane) -> Option<Offset> {
        self.open.values().filter_map(|window| window.firsts.get(&lane.id).copied()).min()
    }

    /// For each time, the start of the first window that is still open once it has been seen.
    fn first_open(&self, times: impl Iterator<Item = i64>) -> Result<Int64Array> {
        self.grouping.starts_of(times.map(|time| Timestamp(time).minus(self.lateness).0).collect())
    }

    /// A lane that `is_alone` moves time on with each row, so that what is late does not depend on how it is read.
    pub fn time(&self, rows: &RecordBatch, lane: &Lane, is_alone: bool) -> Result<Timed> {
        if rows.num_rows() == 0 {
            return Ok(Timed::default());
        }
        let times = micros(&evaluate(&self.grouping.time, rows)?)?;
        let (starts, mut latest) = (self.grouping.starts_of(times.clone())?, self.mark(lane).latest);
        if starts.null_count() > 0 {
            return Err(Error::invalid("it has no time for its window, or one that is out of range"));
        }
        let seen = times.values().iter().map(|time| *latest.insert(latest.unwrap_or(*time).max(*time)));
        let first_open = self.first_open(seen)?;
        let closed_before = |own: Option<i64>| own.filter(|_| is_alone).max(self.marks.closed_before);
        let windows = starts.values().iter().zip(&first_open);
        let windows = windows.map(|(start, own)| (*start, Some(*start) < closed_before(own))).collect();
        let inputs = |LoweredAggregate { aggregate, filter, order_bys }: &LoweredAggregate| {
            let all = aggregate.expressions().into_iter().chain(order_bys.iter().map(|order| order.expr.clone()));
            let arguments = all.map(|formula| evaluate(&formula, rows)).collect::<Result<_>>()?;
            Ok((arguments, filter.as_ref().map(|condition| test(condition, rows)).transpose()?))
        };
        Ok(Timed {
            windows,
            latest,
            keys: self.grouping.keys.iter().map(|key| evaluate(key, rows)).collect::<Result<_>>()?,
            inputs: self.grouping.aggregates.iter().map(inputs).collect::<Result<_>>()?,
        })
    }

    pub fn add<'a>(
        &mut self,
        Timed { windows, latest, keys, inputs }: Timed,
        lane: &Lane,
        origin: impl Fn(usize) -> StoredRecord<'a>,
        results: &mut Results,
    ) -> Result<()> {
        if windows.is_empty() {
            return Ok(());
        }
        let new_from = self.new_from(lane);
        let converter = match &mut self.keys {
            Some(converter) => converter,
            none => {
                let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
                none.insert(RowConverter::new(fields).map_err(failed)?)
            }
        };
        let (keys, mut groups) = (converter.convert_columns(&keys).map_err(failed)?, HashMap::<_, Vec<u32>>::new());
        for (row, (start, is_closed)) in windows.into_iter().enumerate() {
            if !is_closed {
                groups.entry((start, keys.row(row))).or_default().push(row as u32);
            } else if origin(row).offset >= new_from {
                results.reject(
                    &lane.topic,
                    &origin(row),
                    format_args!("late: the window of {} is closed", Timestamp(start)),
                );
                results.tally.late += 1;
            }
        }
        for ((start, key), rows) in groups {
            let (window, offset) = (self.open.entry(start).or_default(), origin(rows[0] as usize).offset);
            window.firsts.entry(lane.id).and_modify(|first| *first = offset.min(*first)).or_insert(offset);
            let size = |all: &[Box<dyn Accumulator>]| {
                all.iter().map(|it| it.size()).sum::<usize>() + GROUP_BYTES + key.as_ref().len()
            };
            let (before, mut accumulators) = match window.groups.remove(&key.owned()) {
                Some(present) => (size(&present), present),
                None => (0, self.grouping.new_accumulators()?),
            };
            for (accumulator, (arguments, filter)) in accumulators.iter_mut().zip(&inputs) {
                let passes =
                    |row: &u32| filter.as_ref().is_none_or(|it| it.is_valid(*row as usize) && it.value(*row as usize));
                let rows: UInt32Array = rows.iter().copied().filter(passes).collect();
                accumulator.update_batch(&take_arrays(arguments, &rows, None).map_err(failed)?).map_err(failed)?;
            }
            let after = size(&accumulators);
            (window.bytes, self.bytes) = (window.bytes + after - before, self.bytes + after - before);
            window.groups.insert(key.owned(), accumulators);
        }
        self.marks.lanes.entry(lane.id.to_string()).or_default().latest = latest;
        Ok(())
    }

    /// Gives the start and the rows of each window that time has passed. That is the time of the input which is
    /// furthest behind, of those that have a backlog.
    pub fn close(&mut self, lanes: &[Lane], is_over: bool) -> Result<Vec<(Timestamp, RecordBatch)>> {
        let is_whole = lanes.iter().all(|lane| lane.is_caught_up || lane.next >= self.new_from(lane));
        let advanced = |lane: &Lane| LaneMark { next: lane.next.max(self.new_from(lane)), ..self.mark(lane) };
        self.marks.lanes = lanes.iter().map(|lane| (lane.id.to_string(), advanced(lane))).collect();
        let behind = lanes.iter().filter(|lane| !lane.is_caught_up).map(|lane| self.mark(lane).latest).min();
        let now = behind.unwrap_or_else(|| self.marks.lanes.values().filter_map(|mark| mark.latest).max());
        if let Some(now) = now.filter(|_| is_whole) {
            let past_all = self.open.keys().next_back().filter(|_| is_over).map(|last| last + 1);
            let first_open = self.first_open([now].into_iter())?.iter().next().flatten();
            self.marks.closed_before = self.marks.closed_before.max(first_open).max(past_all);
        }
        let (mut closed, before) = (Vec::new(), self.marks.closed_before);
        while let Some(first) = self.open.first_entry().filter(|first| Some(*first.key()) < before) {
            let (start, window) = first.remove_entry();
            self.bytes -= window.bytes;
            closed.push((Timestamp(start), self.rows_of(window)?));
        }
        if self.bytes > self.memory {
            return Err(Error::too_large(format!(
                "its open windows need more than its memory of {}: raise that, or lower lateness",
                format_size(self.memory as u64)
            )));
        }
        Ok(closed)
    }

    fn rows_of(&self, Window { mut groups, .. }: Window) -> Result<RecordBatch> {
        let converter = self.keys.as_ref().ok_or_else(|| Error::internal("a window has no keys"))?;
        let mut columns = converter.convert_rows(groups.keys().map(OwnedRow::row)).map_err(failed)?;
        for place in 0..self.grouping.aggregates.len() {
            let values: Result<Vec<_>, _> = groups.values_mut().map(|all| all[place].evaluate()).collect();
            columns.push(values.and_then(ScalarValue::iter_to_array).map_err(failed)?);
        }
        batch_of(self.grouping.names.iter().zip(columns))
    }
}
