//! Reads a subscription's records through the one cursor: what its machine asks for, and what it hands out.

use std::ops::Range;

use esker_subscription::{Page, PageKey, Wanted};
use esker_types::{Batch, BatchBuilder, Bundling, Error, ErrorCode, Offset, Result, limits};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::live::{Live, State};
use super::payloads::{few_of, pieces_of};
use crate::shard::Shard;
use crate::state::row::Row;

/// Reading on past this many unwanted records costs about as much as starting anew.
const REACH: u64 = 1024;
const PAGES_PER_SCAN: usize = 64;
const READS_AT_ONCE: usize = 8;
/// A long scan stores its findings this often, which lets the delay index leave memory.
const STORE_EVERY_RECORDS: usize = 65_536;

/// A read under way, which the next request can go on with.
pub(super) struct Scan {
    left: Range<Offset>,
    /// How many erasures the topic had had when it began.
    erasures: u64,
    batches: BoxStream<'static, Result<Batch>>,
    /// Read, and kept from the machine until the bundle that they end in is whole.
    gathered: Vec<Batch>,
}

fn end_of_last_bundle(batch: &Batch) -> Option<Offset> {
    batch.iter().filter(|stored| !Bundling::of(&stored.record).continues).last().map(|last| last.offset.next())
}

impl Live {
    /// Reads what `choose` asks for once no other request is reading, and says whether it asked. Cancel-safe.
    pub(super) async fn read(&self, shard: &Shard, choose: impl FnOnce(&mut State) -> Option<Wanted>) -> Result<bool> {
        let mut scan = self.scan.lock().await;
        if self.state.lock().examined >= STORE_EVERY_RECORDS {
            self.store(shard).await?;
        }
        match self.step(shard, |state| Ok(choose(state))).await? {
            None => return Ok(false),
            Some(Wanted::Pages { after, version }) => self.read_pages(shard, after, version).await?,
            Some(Wanted::Records(offsets)) => match self.read_records(&mut scan, offsets).await {
                // Retention has overtaken the read, which the next step tells the machine.
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => {}
                outcome => outcome?,
            },
        }
        // Records in the tail buffer come without a wait, and a long scan of them must not hold up appends.
        tokio::task::coop::consume_budget().await;
        Ok(true)
    }

    async fn read_pages(&self, shard: &Shard, after: Option<PageKey>, version: u64) -> Result<()> {
        self.store(shard).await?;
        let keys = self.details(&self.state.lock()).pages_after(after);
        let rows = shard.scan_acknowledged(keys.bytes, PAGES_PER_SCAN).await?;
        let pages = rows.iter().map(|(_, value)| Page::decode(value)).collect::<Result<_>>()?;
        self.with(|state| {
            state.machine.load_pages(version, pages, rows.len() == PAGES_PER_SCAN);
            Ok(())
        })
    }

    async fn read_records(&self, scan: &mut Option<Scan>, wanted: Range<Offset>) -> Result<()> {
        let reaches = |scan: &mut Scan| scan.left.contains(&wanted.start) && wanted.start < scan.left.start.plus(REACH);
        let erasures = self.state.lock().payloads.erasures();
        scan.take_if(|scan| !reaches(scan) || scan.erasures < erasures);
        let open = scan.get_or_insert_with(|| {
            let left = self.state.lock().machine.useful_part(wanted, REACH);
            Scan { batches: self.reader.stream(left.clone()), left, erasures, gathered: Vec::new() }
        });
        let keeps_bundles = self.state.lock().machine.config().keeps_bundles;
        let mut unfinished = Vec::new();
        let end = loop {
            let mut batch = match open.batches.try_next().await {
                Ok(Some(batch)) => batch,
                ended => break ended.map(|_| open.left.end),
            };
            let is_overlong = open.gathered.iter().map(Batch::byte_len).sum::<usize>() > limits::REQUEST_BYTES;
            let end = if keeps_bundles && !is_overlong { end_of_last_bundle(&batch) } else { Some(batch.end_offset()) };
            let Some(end) = end else {
                open.gathered.push(batch);
                continue;
            };
            if end < batch.end_offset() {
                let whole = batch.take_while(|stored, _| stored.offset < end);
                unfinished.push(std::mem::replace(&mut batch, whole));
            }
            open.gathered.push(batch);
            break Ok(end);
        };
        let (mut start, mut batches) = (open.left.start, std::mem::replace(&mut open.gathered, unfinished));
        open.left.start = *end.as_ref().unwrap_or(&open.left.end);
        scan.take_if(|scan| scan.left.is_empty());
        let end = end?;
        if batches.last().is_none_or(|last| last.end_offset() < end) {
            batches.push(Batch::default());
        }
        let pieces = batches.iter().map(pieces_of).collect::<Result<Vec<_>>>()?;
        self.with(|state| {
            for (batch, pieces) in batches.iter().zip(pieces) {
                let span = start..if batch.is_empty() { end } else { batch.end_offset() };
                start = span.end;
                state.machine.examine(span.clone(), batch);
                state.examined += batch.len();
                let pieces = few_of(batch, state.machine.awaited_in(span))?.unwrap_or(pieces);
                state.payloads.keep(pieces, erasures, self.payload_budget());
            }
            Ok(())
        })
    }

    fn payload_budget(&self) -> usize {
        let context = &self.broker.context;
        context.per_subscription(context.settings.subscription_memory() / 2).min(limits::PAGE_BYTES + 4 * limits::MIB)
    }

    /// The records at `offsets`, which must rise, up to the one that reaches `max_bytes`. Gives them with how
    /// many of the offsets they answer: a record that no longer exists is left out.
    pub(super) async fn records_at(&self, offsets: &[Offset], max_bytes: usize) -> Result<(Batch, usize)> {
        let mut parts: Vec<(Range<usize>, Option<Batch>)> = Vec::new();
        {
            let state = self.state.lock();
            for (index, offset) in offsets.iter().enumerate() {
                if let Some((part, Some(piece))) = parts.last_mut()
                    && *offset < piece.end_offset()
                {
                    part.end += 1;
                    continue;
                }
                match (state.payloads.piece_with(*offset), parts.last_mut()) {
                    (None, Some((part, None))) if *offset < offsets[index - 1].plus(REACH) => part.end += 1,
                    (piece, _) => parts.push((index..index + 1, piece.cloned())),
                }
            }
        }
        let share = |(part, piece): &(Range<usize>, Option<Batch>)| {
            piece.as_ref().map_or(0, |piece| piece.byte_len().div_ceil(piece.len()) * part.len())
        };
        // With some to spare, as growing would copy them all again.
        let likely_bytes = parts.iter().map(share).sum::<usize>().min(max_bytes).min(limits::PAGE_BYTES) / 8 * 9;
        let load = |(part, piece): (Range<usize>, Option<Batch>)| async move {
            let wanted = &offsets[part];
            let piece = if let Some(piece) = piece { piece } else { self.read_again(wanted, max_bytes).await? };
            Ok::<_, Error>((wanted, piece))
        };
        let mut loads = stream::iter(parts).map(load).buffered(READS_AT_ONCE);
        let mut records = BatchBuilder::with_capacity(likely_bytes);
        while let Some((wanted, piece)) = loads.try_next().await? {
            if let Some(last) = copy_wanted(&piece, wanted, &mut records, max_bytes)? {
                return Ok((records.finish(), offsets.partition_point(|offset| *offset <= last)));
            }
        }
        Ok((records.finish(), offsets.len()))
    }

    async fn read_again(&self, wanted: &[Offset], max_bytes: usize) -> Result<Batch> {
        let mut records = BatchBuilder::default();
        let span = wanted[0]..wanted[wanted.len() - 1].next();
        // Then those around them are likely to be wanted next.
        let is_dense = wanted.len() > 1 && span.end.0 - span.start.0 < 8 * wanted.len() as u64;
        let erasures = self.state.lock().payloads.erasures();
        let mut batches = self.reader.stream(span);
        while let Some(batch) = batches.try_next().await? {
            if is_dense {
                let pieces = pieces_of(&batch)?;
                self.state.lock().payloads.keep(pieces, erasures, self.payload_budget());
            }
            if copy_wanted(&batch, wanted, &mut records, max_bytes)?.is_some() {
                break;
            }
        }
        Ok(records.finish())
    }
}

/// Stops at the record that brings `into` to `max_bytes`, and then gives its offset.
fn copy_wanted(from: &Batch, wanted: &[Offset], into: &mut BatchBuilder, max_bytes: usize) -> Result<Option<Offset>> {
    let first = from.iter().next().map_or(Offset::MAX, |stored| stored.offset);
    let mut wanted = wanted[wanted.partition_point(|offset| *offset < first)..].iter().peekable();
    for stored in from {
        while wanted.next_if(|offset| **offset < stored.offset).is_some() {}
        if wanted.next_if(|offset| **offset == stored.offset).is_some() {
            into.push_stored(&stored)?;
            if into.byte_len() >= max_bytes {
                return Ok(Some(stored.offset));
            }
        } else if wanted.peek().is_none() {
            break;
        }
    }
    Ok(None)
}
