//! A topic's records, in portions that suit a stretch.

use esker_cold::Piece;
use esker_types::{Bundling, Result, limits};
use futures::TryStreamExt;
use futures::stream::BoxStream;

/// A stretch grows to this so as not to part records that a protocol sent as one.
const BUNDLE_BYTES: usize = limits::PULSAR_CHUNKED_BYTES + limits::RECORD_BYTES;

pub(super) struct Reading {
    pub pieces: BoxStream<'static, Result<Piece>>,
    /// Read, and left for the next portion.
    pub rest: Option<Piece>,
    pub most_records: usize,
    /// With `origin_bytes` more for each record.
    pub most_bytes: usize,
    pub origin_bytes: usize,
}

impl Reading {
    /// Empty at the end. Either all of its pieces have pages, or none has.
    pub(super) async fn next(&mut self) -> Result<Vec<Piece>> {
        match self.next_piece().await? {
            Some(first) if first.page.is_some() => self.whole_pages(first).await,
            first => {
                self.rest = first;
                self.records().await
            }
        }
    }

    async fn next_piece(&mut self) -> Result<Option<Piece>> {
        if self.rest.is_some() { Ok(self.rest.take()) } else { self.pieces.try_next().await }
    }

    async fn whole_pages(&mut self, first: Piece) -> Result<Vec<Piece>> {
        let (mut records, mut bytes, mut taken) = (first.records.len(), first.byte_len(), vec![first]);
        while let Some(piece) = self.next_piece().await? {
            (records, bytes) = (records + piece.records.len(), bytes + piece.byte_len());
            let fits = records <= self.most_records && bytes + records * self.origin_bytes <= self.most_bytes;
            if piece.page.is_none() || !fits {
                self.rest = Some(piece);
                break;
            }
            taken.push(piece);
        }
        Ok(taken)
    }

    async fn records(&mut self) -> Result<Vec<Piece>> {
        let Self { most_records, most_bytes, origin_bytes, .. } = *self;
        let (mut taken, mut records, mut size, mut continues) = (Vec::new(), 0, 0, false);
        while (size < most_bytes / 2 && records < most_records) || (continues && size < BUNDLE_BYTES) {
            let Some(mut piece) = self.next_piece().await? else { break };
            if piece.page.is_none() {
                let (size_before, records_before) = (size, records);
                let front = piece.records.take_while(|stored, with_record| {
                    let is_wanted = continues && size < BUNDLE_BYTES || size < most_bytes && records < most_records;
                    if is_wanted {
                        records += 1;
                        size = size_before + with_record + (records - records_before) * origin_bytes;
                        continues = stored.record.protocol.is_some() && Bundling::of(&stored.record).continues;
                    }
                    is_wanted
                });
                taken.push(front.into());
            }
            if !piece.records.is_empty() {
                self.rest = Some(piece);
                break;
            }
        }
        Ok(taken)
    }
}
