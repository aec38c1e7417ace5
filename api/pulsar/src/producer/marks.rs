//! Tells which entries a producer has sent before.
//!
//! Batches and single messages have a mark each, as clients let a delayed message overtake the batch that they are
//! still filling. Where the marks leave a doubt, the entry is stored.

use esker_types::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// An entry whose id is not above the last is a duplicate.
    BySequence,
    /// Ids mean nothing, except to know what a client sends again when it has reconnected.
    ResendsOnly,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub sequence_id: u64,
    pub publish_millis: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Marks {
    rule: Rule,
    /// Of the last single message, and of the last batch.
    last: [Option<Mark>; 2],
    is_resending: bool,
    /// Its ids have fallen, so none says what came before it.
    is_unordered: bool,
}

impl Marks {
    pub fn new(rule: Rule, mut note: &[u8], has_reconnected: bool) -> Self {
        let mut mark = || {
            varint::take(&mut note).filter(|is_there| *is_there == 1)?;
            Some(Mark { sequence_id: varint::take(&mut note)?, publish_millis: varint::take(&mut note)? })
        };
        let last = if rule == Rule::BySequence || has_reconnected { [mark(), mark()] } else { [None; 2] };
        Self { rule, last, is_resending: has_reconnected, is_unordered: false }
    }

    pub fn note(&self) -> Vec<u8> {
        let mut note = Vec::new();
        for mark in self.last {
            varint::put(&mut note, mark.is_some().into());
            mark.iter()
                .flat_map(|mark| [mark.sequence_id, mark.publish_millis])
                .for_each(|it| varint::put(&mut note, it));
        }
        note
    }

    /// What a producer that has just opened goes on from.
    pub fn last_sequence_id(&self) -> Option<u64> {
        self.last.iter().flatten().map(|mark| mark.sequence_id).max().filter(|_| self.rule == Rule::BySequence)
    }

    pub fn is_duplicate(&self, entry: Mark, is_batch: bool) -> bool {
        let covering =
            |of_batches: bool| self.last[usize::from(of_batches)].filter(|mark| entry.sequence_id <= mark.sequence_id);
        let is_later = |mark: Mark| entry.publish_millis > mark.publish_millis;
        match self.rule {
            Rule::BySequence => {
                covering(true).is_some() || covering(false).is_some_and(|mark| !is_batch || is_later(mark))
            }
            Rule::ResendsOnly => self.is_resending && covering(is_batch).is_some_and(|mark| !is_later(mark)),
        }
    }

    /// For an entry that is stored, and is not a chunk that others follow.
    pub fn pass(&mut self, entry: Mark, is_batch: bool) {
        let last = &mut self.last[usize::from(is_batch)];
        self.is_unordered |= last.is_some_and(|last| entry.sequence_id <= last.sequence_id);
        (*last, self.is_resending) = ((!self.is_unordered).then_some(entry), false);
    }
}
