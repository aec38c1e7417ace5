//! A topic whose records are made when they are read, so that millions take no memory.

use std::ops::Range;

use esker_types::{Batch, BatchBuilder, HeaderList, Offset, Record, StoredRecord, Timestamp};

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    pub key: Option<u32>,
    /// Whether it has the header `urgent: yes`.
    pub urgent: bool,
    pub value_bytes: usize,
    pub deliver_at: Option<Timestamp>,
}

impl Entry {
    pub fn keyed(key: u32) -> Self {
        Self { key: Some(key), ..Self::default() }
    }

    pub fn due(time: Timestamp) -> Self {
        Self { deliver_at: Some(time), ..Self::default() }
    }

    pub fn with_record<T>(&self, then: impl FnOnce(Record<'_>) -> T) -> T {
        let (key, mut headers) = (self.key.map(u32::to_be_bytes), HeaderList::default());
        if self.urgent {
            headers.push("urgent", b"yes");
        }
        let (key, value) = (key.as_ref().map(|key| &key[..]), Some(&[0; 256][..self.value_bytes]));
        then(Record { key, value, headers: headers.as_headers(), deliver_at: self.deliver_at, ..Record::default() })
    }
}

struct Append {
    offsets: Range<u64>,
    time: Timestamp,
    entry_at: Box<dyn Fn(u64) -> Entry>,
}

#[derive(Default)]
pub struct Log {
    /// Raising its end leaves offsets without a record.
    pub offsets: Range<u64>,
    appends: Vec<Append>,
}

impl Log {
    pub fn append(&mut self, count: u64, time: Timestamp, entry_at: impl Fn(u64) -> Entry + 'static) {
        let offsets = self.offsets.end..self.offsets.end + count;
        self.offsets.end = offsets.end;
        self.appends.push(Append { offsets, time, entry_at: Box::new(entry_at) });
    }

    /// Erases the records that were appended together with this one.
    pub fn erase(&mut self, offset: u64) {
        self.appends.retain(|append| !append.offsets.contains(&offset));
    }

    /// The first offset that was published after `time`.
    pub fn published_after(&self, time: Timestamp) -> u64 {
        self.appends.iter().find(|append| append.time > time).map_or(self.offsets.end, |append| append.offsets.start)
    }

    pub fn read(&self, span: Range<u64>) -> Batch {
        assert!(self.offsets.start <= span.start && span.end <= self.offsets.end, "{span:?} is not in the topic");
        let mut batch = BatchBuilder::default();
        let appends = &self.appends[self.appends.partition_point(|append| append.offsets.end <= span.start)..];
        for Append { offsets, time, entry_at } in appends.iter().take_while(|append| append.offsets.start < span.end) {
            for offset in offsets.start.max(span.start)..offsets.end.min(span.end) {
                let push = |record: Record<'_>| {
                    batch.push_stored(&StoredRecord { offset: Offset(offset), publish_time: *time, record })
                };
                entry_at(offset).with_record(push).unwrap();
            }
        }
        batch.finish()
    }
}
