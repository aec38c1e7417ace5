//! What a client asks of its consumer beside records. No records are fetched meanwhile.

use esker_broker::Subscription;
use esker_types::{Offset, Position, Result};

use super::joining::{shown_name, type_name};
use super::settler::nack_now;
use super::{Consumer, End};
use crate::connection::Outbox;
use crate::positions;
use crate::refusal::{Outcome, Refusal};
use crate::wire::{ConsumerStats, LastId, MessageId, Redeliver, Seek, ServerError, Success, Unsubscribe};

pub(crate) enum Request {
    Redeliver(Redeliver),
    Seek(Seek),
    LastId(u64),
    Stats(u64),
    Unsubscribe(Unsubscribe),
    Close(u64),
}

impl Request {
    pub(super) async fn refuse(&self, outbox: &Outbox, refusal: Refusal) {
        match *self {
            Self::Redeliver(_) => {}
            Self::Close(request) => outbox.send(&Success { request }).await,
            Self::Stats(request) => {
                let (error, message) = refusal.fields();
                outbox.send(&ConsumerStats { request, error, message, ..<_>::default() }).await;
            }
            Self::Seek(Seek { request, .. })
            | Self::Unsubscribe(Unsubscribe { request, .. })
            | Self::LastId(request) => {
                outbox.send(&refusal.of(request)).await;
            }
        }
    }
}

impl Consumer {
    pub(super) async fn answer(&mut self, request: &Request) -> Outcome<Option<End>> {
        self.flush().await?;
        match request {
            Request::Redeliver(asked) => return Ok(self.redeliver(asked).await.err().map(End::Failed)),
            Request::Seek(asked) => return self.seek(asked).await.map(|()| Some(End::Sought(asked.request))),
            Request::Unsubscribe(asked) => {
                return self.unsubscribe(asked).await.map(|()| Some(End::Closed(asked.request)));
            }
            Request::Close(request) => return Ok(Some(End::Closed(*request))),
            Request::LastId(request) => self.link.outbox.send(&self.last_id(*request).await?).await,
            Request::Stats(request) => self.link.outbox.send(&self.stats(*request).await?).await,
        }
        Ok(None)
    }

    async fn redeliver(&mut self, Redeliver { ids, epoch, .. }: &Redeliver) -> Result<()> {
        self.epoch = epoch.max(&self.epoch).to_owned();
        let mut stamps = Vec::new();
        // Where order holds, nothing comes again without all that followed it.
        if ids.is_empty() || self.kind.has_one_active_consumer() {
            self.held.take_all(.., &mut stamps);
        }
        ids.iter().filter_map(MessageId::entry_offset).for_each(|entry| self.held.take(entry, &[], &mut stamps));
        let Some((subscription, issuer)) = self.subscription.as_ref().zip(self.issuer.as_ref()) else { return Ok(()) };
        nack_now(subscription, issuer, &stamps).await
    }

    async fn seek(&self, Seek { id, publish_time, .. }: &Seek) -> Outcome {
        let (broker, topic) = (&self.link.broker, &self.topic);
        let offset = match (id, publish_time) {
            (Some(id), _) => id.start_in(&broker.offsets(topic).await?)?,
            (None, Some(millis)) => positions::at_time(broker, topic, *millis).await?,
            (None, None) => return Err(Refusal::not_allowed("a seek needs a message id or a time")),
        };
        Ok(match &self.subscription {
            Some(subscription) => subscription.seek(&Position::Offset(offset)).await,
            None => broker.park(topic, &self.subscription_name, offset).await,
        }?)
    }

    async fn unsubscribe(&self, asked: &Unsubscribe) -> Outcome {
        let Some(subscription) = &self.subscription else { return Ok(()) };
        if !asked.is_forced() && subscription.describe().await?.consumers.len() > 1 {
            return Err(Refusal::new(
                ServerError::ConsumerBusy,
                format!("{} has other consumers", subscription.name()),
            ));
        }
        Ok(subscription.delete().await?)
    }

    /// The oldest record that is not acknowledged, or where a reader started.
    pub(super) async fn floor(&self) -> Result<Offset> {
        let of = async |subscription: &Subscription| {
            Ok(subscription.describe().await?.topics.first().map(|it| it.next_offset))
        };
        let floor: Result<_> = match &self.subscription {
            Some(subscription) => of(subscription).await,
            None => Ok(self.reader_start),
        };
        Ok(floor?.unwrap_or_default())
    }

    /// Clients read on for as long as it lies ahead of them, so it names only a message that they would get.
    async fn last_id(&self, request: u64) -> Result<LastId> {
        let (broker, topic) = (&self.link.broker, &self.topic);
        let mut offsets = broker.offsets(topic).await?;
        if let Some(survivors) = self.survivors.as_ref().filter(|survivors| survivors.horizon >= offsets.end) {
            offsets.end = survivors.last().map_or(offsets.start, Offset::next);
        }
        let last = positions::last_id(broker, topic, offsets).await?.unwrap_or_else(MessageId::none);
        let entry = (self.floor().await?.0 as i64 - 1).min(last.entry);
        let acknowledged_through = Some(MessageId { entry, partition: self.partition, ..MessageId::default() });
        Ok(LastId { last, request, acknowledged_through })
    }

    async fn stats(&self, request: u64) -> Result<ConsumerStats> {
        let backlog = match &self.subscription {
            Some(subscription) => Some(subscription.describe().await?.stats.backlog),
            None => None,
        };
        Ok(ConsumerStats {
            request,
            name: self.name.as_ref().map(|name| shown_name(name).to_owned()),
            permits: Some(self.permits.max(0) as u64),
            unacked: Some(self.held.records() as u64),
            kind: Some(type_name(self.kind).to_owned()),
            backlog,
            ..ConsumerStats::default()
        })
    }
}
