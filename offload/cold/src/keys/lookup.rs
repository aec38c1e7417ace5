//! Reads one key's records: first its entries, then a page of values for each.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use esker_types::{Batch, BatchBuilder, ErrorCode, Offset, Result, StoredRecord};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::entries::{Entries, is_complete};
use super::{KeyPart, KeyPlace};
use crate::query::TopicRecords;
use crate::{ColdReader, ColdRun};

const PAGES_AT_ONCE: usize = 16;
/// Reading on past this many unwanted records costs about as much as starting anew.
const REACH: u64 = 1024;

type Batches = BoxStream<'static, Result<Batch>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyQuery {
    pub key: Bytes,
    pub offsets: Range<Offset>,
    /// Above zero, only records with this version or a later one.
    pub from_version: u64,
    /// Only the last record that fits.
    pub latest: bool,
}

impl KeyQuery {
    pub fn matches(&self, StoredRecord { offset, record, .. }: &StoredRecord<'_>) -> bool {
        record.key == Some(&self.key)
            && self.offsets.contains(offset)
            && record.key_version.unwrap_or(0) >= self.from_version
    }

    /// Those of `batches` that it asks for. No batch is empty.
    pub fn pick(&self, batches: Batches) -> Batches {
        let query = self.clone();
        let picked = batches.map(move |batch| batch?.filtered(|stored| query.matches(stored)));
        let picked = picked.try_filter(|batch| future::ready(!batch.is_empty()));
        if !self.latest {
            return picked.boxed();
        }
        let last = picked.try_fold(None, |_, batch| future::ready(Ok(Some(batch))));
        stream::once(last).try_filter_map(|batch| future::ready(batch.as_ref().map(last_of).transpose())).boxed()
    }
}

fn last_of(batch: &Batch) -> Result<Batch> {
    batch.filtered(|stored| stored.offset.next() == batch.end_offset())
}

/// What can tell where a key's cold records are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeySource {
    Indexed(KeyPart),
    Unindexed(ColdRun),
}

impl KeySource {
    pub fn offsets(&self) -> &Range<Offset> {
        match self {
            Self::Indexed(KeyPart { offsets, .. }) | Self::Unindexed(ColdRun { offsets, .. }) => offsets,
        }
    }
}

/// Entries whose records are read together.
struct Piece {
    entries: Batch,
    /// The file and the page that has all their values, and their places in it.
    page: Option<(usize, usize, Vec<usize>)>,
}

impl ColdReader {
    /// The records in `source` that `query` asks for, in order. `records` gives those whose page is not known.
    pub fn read_key(&self, source: KeySource, query: KeyQuery, records: Arc<dyn TopicRecords>) -> Batches {
        let reader = self.clone();
        Box::pin(try_stream! {
            let (directory, mut entries) = match source {
                KeySource::Indexed(part) => {
                    let directory = reader.directory(&part).await?;
                    (directory.clone(), reader.indexed_entries(part, directory, query.clone()))
                }
                KeySource::Unindexed(run) => (Arc::default(), reader.unindexed_entries(run, query.clone())),
            };
            while let Some(found) = entries.try_next().await? {
                let pieces = pieces(if query.latest { last_of(&found)? } else { found }, &directory);
                let start = |piece| reader.start_piece(piece, &directory, &query, &*records);
                let mut batches = stream::iter(pieces).map(start).buffered(PAGES_AT_ONCE).try_flatten();
                while let Some(batch) = batches.try_next().await? {
                    yield batch;
                    if query.latest {
                        return;
                    }
                }
            }
        })
    }

    /// A batch for each block that has any, the last first if only the latest is wanted.
    fn indexed_entries(&self, part: KeyPart, directory: Arc<Directory>, query: KeyQuery) -> Batches {
        let reader = self.clone();
        Box::pin(try_stream! {
            let mut numbers: Vec<usize> = directory.blocks_at(KeyPlace::of(&query.key)).collect();
            numbers.retain(|&number| directory.blocks[number].end_offset > query.offsets.start);
            if query.latest {
                numbers.reverse();
            }
            for number in numbers {
                let query = query.clone();
                let wanted = move |entry: &StoredRecord<'_>, found: &mut BatchBuilder| {
                    if query.matches(entry) { found.push_stored(entry) } else { Ok(()) }
                };
                let found = reader.visit_block(&part, &directory, number, BatchBuilder::default(), wanted).await?;
                if !found.is_empty() {
                    yield found.finish();
                }
            }
        })
    }

    /// Likewise from the file's own columns.
    fn unindexed_entries(&self, run: ColdRun, query: KeyQuery) -> Batches {
        let reader = self.clone();
        Box::pin(try_stream! {
            let mut groups = reader.groups_with(&run, &query.key).await?;
            if query.latest {
                groups.reverse();
            }
            for group in groups {
                let offsets = group.start.max(query.offsets.start)..group.end.min(query.offsets.end);
                for await found in query.pick(reader.read_envelopes(run.clone(), offsets)) {
                    yield found?;
                }
            }
        })
    }

    async fn visit_block<T: Send + 'static>(
        &self,
        part: &KeyPart,
        directory: &Directory,
        number: usize,
        mut gathered: T,
        visit: impl Fn(&StoredRecord<'_>, &mut T) -> Result<()> + Send + 'static,
    ) -> Result<T> {
        let bytes = self.blocks(&part.postings, &[directory.blocks[number].in_part(part)]).await?;
        let decoding = move || {
            let mut entries = Entries::open(&bytes.concat())?;
            while entries.key().is_some() {
                entries.take(|_, entry| visit(entry, &mut gathered))?;
            }
            Ok(gathered)
        };
        self.pool.run(decoding).await?
    }

    /// Returns once the first of its records has arrived, so that several pieces can be on their way.
    async fn start_piece(
        &self,
        Piece { entries, page }: Piece,
        directory: &Directory,
        query: &KeyQuery,
        records: &dyn TopicRecords,
    ) -> Result<Batches> {
        let offsets = entries.iter().next().map_or(Offset::MAX, |first| first.offset)..entries.end_offset();
        if let Some((file, page, places)) = page {
            match directory.files[file].fill(self, page, entries, places).await {
                // The file may only have been replaced, which the topic's cursor knows.
                Err(error) if error.code == ErrorCode::DataDamaged => {}
                filled => return Ok(stream::iter([filled]).boxed()),
            }
        }
        let (first, rest) = query.pick(records.read(offsets)).into_future().await;
        Ok(if let Some(first) = first { stream::iter([first]).chain(rest).boxed() } else { stream::empty().boxed() })
    }

    /// Which of `runs` have a record that the part lists at one of `places`, and that is `wanted`. Gives their indexes.
    pub async fn runs_with(
        &self,
        part: &KeyPart,
        runs: &[ColdRun],
        places: Vec<KeyPlace>,
        wanted: impl Fn(&StoredRecord<'_>) -> bool + Clone + Send + 'static,
    ) -> Result<BTreeSet<usize>> {
        let directory = self.directory(part).await?;
        let numbers: BTreeSet<usize> = places.into_iter().flat_map(|place| directory.blocks_at(place)).collect();
        let spans: Arc<[Range<Offset>]> = runs.iter().map(|run| run.offsets.clone()).collect();
        let search = |number| {
            let (wanted, spans) = (wanted.clone(), spans.clone());
            let note = move |entry: &StoredRecord<'_>, found: &mut BTreeSet<usize>| {
                if wanted(entry) {
                    let index = spans.partition_point(|span| span.end <= entry.offset);
                    found.extend(spans.get(index).filter(|span| span.contains(&entry.offset)).map(|_| index));
                }
                Ok(())
            };
            self.visit_block(part, &directory, number, BTreeSet::new(), note)
        };
        let searches: Vec<_> = numbers.into_iter().map(search).collect();
        stream::iter(searches).buffer_unordered(PAGES_AT_ONCE).try_concat().await
    }
}

/// Cuts entries up by their page of values. One whose page is not known takes along all that follow it closely.
fn pieces(mut entries: Batch, directory: &Directory) -> Vec<Piece> {
    let locate = |entry: &StoredRecord<'_>| {
        let file = directory.files.partition_point(|map| map.offsets.end <= entry.offset);
        let (page, place) = directory.files.get(file).filter(|_| is_complete(entry))?.locate(entry.offset)?;
        Some(((file, page), place))
    };
    let mut pieces = Vec::new();
    while let Some((page, mut reach)) = entries.iter().next().map(|first| (locate(&first), first.offset)) {
        let (page, mut places) = (page.map(|(page, _)| page), Vec::new());
        let taken = entries.take_while(|entry, _| match locate(entry) {
            Some((its_page, place)) if Some(its_page) == page => {
                places.push(place);
                true
            }
            _ if page.is_none() => entry.offset <= std::mem::replace(&mut reach, entry.offset.plus(REACH)),
            _ => false,
        });
        pieces.push(Piece { entries: taken, page: page.map(|(file, page)| (file, page, places)) });
    }
    pieces
}
