//! Sends records as entries, and takes acks of them.

use esker_types::subscription::Stamp;
use esker_types::transaction::TransactionId;
use esker_types::{Error, Offset, Result};

use super::Consumer;
use super::feed::Fed;
use super::joining::most_unacked;
use super::settler::Settlement;
use crate::entry::{Outgoing, entries};
use crate::names;
use crate::refusal::Refusal;
use crate::wire::{self, Acknowledge, Delivery, MessageId, ServerError};

impl Consumer {
    /// Gives the frames, and what is to be acknowledged without the client.
    pub(super) fn deliver(&mut self, Fed { batches, stamps, issuer }: Fed) -> Result<(Vec<u8>, Settlement)> {
        if self.issuer.is_some() && self.issuer != issuer {
            // Reconnecting makes the client forget what it has fetched ahead.
            return Err(Error::unavailable("the subscription has been moved"));
        }
        self.issuer = issuer;
        let survives = |offset: Offset| self.survivors.as_ref().is_none_or(|survivors| survivors.contains(offset));
        let records: Vec<_> = batches.iter().flatten().filter(|stored| survives(stored.offset)).collect();
        let (stamps, mut unsent): (Vec<Stamp>, Vec<Stamp>) =
            stamps.into_iter().partition(|stamp| survives(stamp.offset));
        // A subscription's client would never acknowledge a batch with gaps. A reader's drops a single message that
        // it has had, but not a batch that starts before it.
        let keeps_gaps = |entry| self.reader_start.is_some_and(|start| entry >= start);
        let (mut frames, mut sent_up_to) = (Vec::with_capacity(batches.iter().map(|batch| batch.byte_len()).sum()), 0);
        for Outgoing { entry, records, metadata, bytes, present, is_sealed } in entries(&records, keeps_gaps) {
            let own = stamps.get(records.clone()).unwrap_or_default();
            unsent.extend(stamps.get(sent_up_to..records.start).unwrap_or_default());
            sent_up_to = records.end;
            match names::is_persistent(&self.topic) {
                true if !own.is_empty() => {
                    self.held.insert(entry, own, is_sealed, 2 * most_unacked(self.kind) as usize)
                }
                _ => unsent.extend(own),
            }
            // Only the C++ client gives permits back for the gaps in a batch.
            let counts_all = is_sealed || self.link.is_cpp;
            self.permits -= metadata.batch_size.filter(|_| counts_all).map_or(records.len() as i64, i64::from);
            let delivery = Delivery {
                consumer: self.id,
                id: MessageId::of_entry(entry, self.partition),
                redeliveries: own.iter().map(|stamp| stamp.delivery - 1).max(),
                unacked: present,
                epoch: self.epoch,
            };
            wire::encode_with_payload(&delivery, &metadata, &bytes, &mut frames);
        }
        unsent.extend(stamps.get(sent_up_to..).unwrap_or_default());
        Ok((frames, self.settling(unsent)))
    }

    pub(super) fn settling(&self, stamps: Vec<Stamp>) -> Settlement {
        let stamps = self.issuer.clone().filter(|_| !stamps.is_empty()).map(|issuer| (issuer, stamps));
        Settlement { stamps, ..Settlement::default() }
    }

    pub(super) fn acknowledge(
        &mut self,
        Acknowledge { is_cumulative, ids, transaction, request, .. }: Acknowledge,
    ) -> Settlement {
        let refused = |refusal| Settlement { refusal: Some(refusal), request, ..Settlement::default() };
        let (transaction, mut refusal) = (transaction.map(TransactionId), None);
        if transaction.is_some() && (self.reader_start.is_some() || !names::is_persistent(&self.topic)) {
            return refused(Refusal::not_allowed("only a durable subscription acknowledges in a transaction"));
        }
        if is_cumulative && !self.kind.has_one_active_consumer() {
            return refused(Refusal::not_allowed("a shared subscription takes no cumulative ack"));
        }
        let (mut stamps, mut others) = (Vec::new(), Vec::new());
        for id in ids.into_iter().filter(|_| self.reader_start.is_none() && names::is_persistent(&self.topic)) {
            let Some(entry) = id.entry_offset() else { continue };
            // Within a batch, clients acknowledge cumulatively the entry whose number is one less.
            let is_known = self.held.has(entry) || (is_cumulative && self.held.has(entry.next()));
            let before = stamps.len();
            if is_cumulative {
                self.held.take_all(..entry, &mut stamps);
            }
            self.held.take(entry, &id.unacked, &mut stamps);
            // Which of a batch's messages it means is known only while they are held.
            if transaction.is_some() && stamps.len() == before && (is_known || id.unacked.iter().any(|word| *word != 0))
            {
                let message = "the message has been acknowledged already, or was delivered on another connection";
                refusal = Some(Refusal::new(ServerError::TransactionConflict, message));
            }
            others.extend((!is_known).then_some(id));
        }
        Settlement { others, is_cumulative, request, transaction, refusal, ..self.settling(stamps) }
    }
}
