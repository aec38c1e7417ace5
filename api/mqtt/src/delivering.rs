//! Messages on their way to a client. The session lists them by their records, so any broker can send them again.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::num::NonZeroU16;
use std::sync::Arc;

use bytes::BytesMut;
use esker_broker::Subscription;
use esker_socket::{Outbox, read_one};
use esker_types::subscription::{Ack, AckIds, Delivered, Issuer, Stamp};
use esker_types::{Batch, ErrorCode, Result, TopicName, limits};
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::{Packet, PublishAck, PublishAck2Reason};

use crate::codec::release;
use crate::connection::{Connection, Step};
use crate::feeds::Fed;
use crate::message::Message;
use crate::names::{self, Filter};
use crate::session::{Options, Outgoing, Retained, Session, Source, Stage, hash_of, retained_notes};

/// Unacknowledged messages, unless the client takes fewer.
const WINDOW: u16 = 100;
const SEND_BYTES: usize = 64 * limits::KIB;

/// A new filter's way through the retained messages. Nothing else is delivered meanwhile, so none follows a newer one.
pub(crate) struct Scan {
    pub filter: String,
    pub after: Option<String>,
}

/// A record of a shared subscription. It is no part of the session: if the client leaves, another gets it.
struct Share {
    subscription: Arc<Subscription>,
    issuer: Issuer,
    stamp: Stamp,
}

pub(crate) enum Due {
    /// With whether it has been sent before.
    Own(Outgoing, bool),
    Shared(Publish),
}

pub(crate) struct Deliveries {
    window: usize,
    pub scans: VecDeque<Scan>,
    /// The waiting messages that need not be read again.
    at_hand: HashMap<(TopicName, u64), Publish>,
    /// What an earlier connection has sent, and this one not yet.
    to_repeat: VecDeque<NonZeroU16>,
    shared_waiting: VecDeque<(Publish, Share)>,
    shared_sent: BTreeMap<NonZeroU16, Share>,
    shared_done: Vec<Share>,
}

impl Outgoing {
    fn id(&self) -> Option<NonZeroU16> {
        if let Stage::Sent(id) | Stage::Released(id) = self.stage { Some(id) } else { None }
    }
}

impl Deliveries {
    pub fn new(most: Option<NonZeroU16>) -> Self {
        let window = most.map_or(WINDOW, |most| most.get().min(WINDOW)).into();
        let (scans, at_hand, to_repeat, shared_waiting, shared_sent, shared_done) = Default::default();
        Self { window, scans, at_hand, to_repeat, shared_waiting, shared_sent, shared_done }
    }

    pub fn resume(&mut self, session: &Session) {
        self.to_repeat = session.outgoing.iter().filter_map(Outgoing::id).collect();
    }

    pub fn takes_more(&self, session: &Session) -> bool {
        self.to_repeat.is_empty()
            && self.shared_waiting.is_empty()
            && session.outgoing.back().is_none_or(|last| last.id().is_some())
    }

    fn room(&self, session: &Session) -> usize {
        let numbered = session.outgoing.iter().filter_map(Outgoing::id).count() + self.shared_sent.len();
        self.window.saturating_sub(numbered.saturating_sub(self.to_repeat.len()))
    }

    pub fn can_send(&self, session: &Session) -> bool {
        !self.takes_more(session) && self.room(session) > 0
    }
}

fn qos_of(level: u8) -> QoS {
    QoS::try_from(level).unwrap_or(QoS::ExactlyOnce)
}

impl Connection {
    pub fn take_fed(&mut self, fed: Fed) -> Step {
        match fed {
            Fed::Read { topic, partition, batch, next } => {
                self.take_records(
                    &topic,
                    &partition.map_or_else(|| Ok(topic.clone()), |it| topic.partition(it))?,
                    &batch,
                );
                self.session.positions.insert(topic, next);
            }
            Fed::Shared { filter, subscription, delivered } => self.take_shared(&filter, &subscription, &delivered)?,
        }
        Ok(())
    }

    /// One that several filters match goes once, at the highest QoS among them.
    fn take_records(&mut self, topic: &TopicName, holder: &TopicName, batch: &Batch) {
        for message in batch.iter().map(|stored| Message::of(topic, stored)) {
            let is_wanted = |(filter, options): &(&String, &Options)| {
                let is_own = options.no_local && message.envelope.sender == self.sender;
                !is_own
                    && message.stored.publish_time >= options.since
                    && !filter.starts_with("$share/")
                    && names::matches(filter, &message.name)
            };
            let wanted: Vec<_> = self.session.filters.iter().filter(is_wanted).map(|(_, options)| options).collect();
            let Some(qos) = wanted.iter().map(|options| options.qos.min(message.envelope.qos)).max() else { continue };
            let Some(publish) = message.to_publish() else { continue };
            let (offset, name_hash) = (message.stored.offset, hash_of(&message.name));
            self.deliveries.at_hand.insert((holder.clone(), offset.0), publish);
            self.session.outgoing.push_back(Outgoing {
                source: Source { topic: topic.clone(), holder: holder.clone(), offset, name_hash },
                qos,
                retain: message.envelope.retain && wanted.iter().any(|options| options.keeps_retain),
                ids: wanted.iter().filter_map(|options| options.id).collect(),
                stage: Stage::Waiting,
            });
        }
    }

    fn take_shared(&mut self, filter: &str, subscription: &Arc<Subscription>, delivered: &Delivered) -> Result<()> {
        let (pattern, Some(options)) =
            (Filter::parse(&self.namespace, filter)?.pattern, self.session.filters.get(filter))
        else {
            return Ok(());
        };
        for (stored, stamp) in delivered.batch.iter().zip(&delivered.stamps) {
            let share = Share { subscription: subscription.clone(), issuer: delivered.issuer.clone(), stamp: *stamp };
            let message = Message::of(&delivered.topic, stored);
            match names::matches(pattern, &message.name).then(|| message.to_publish()).flatten() {
                Some(mut publish) => {
                    (publish.qos, publish.retain) = (
                        qos_of(options.qos.min(message.envelope.qos)),
                        options.keeps_retain && message.envelope.retain,
                    );
                    publish.properties.iter_mut().for_each(|properties| properties.subscription_ids.extend(options.id));
                    self.deliveries.shared_waiting.push_back((publish, share));
                }
                None => self.deliveries.shared_done.push(share),
            }
        }
        Ok(())
    }

    pub async fn scan_retained(&mut self) -> Step {
        let Some(Scan { filter, after }) = self.deliveries.scans.pop_front() else { return Ok(()) };
        let Some(options) = self.session.filters.get(&filter).copied() else { return Ok(()) };
        let (notes, start) = (retained_notes(&self.broker, &self.namespace), names::fixed_start(&filter));
        let page: Vec<(String, Retained)> = match start == filter {
            true => notes
                .note::<Retained>(start)?
                .read()
                .await?
                .map(|found| (filter.clone(), found.clone()))
                .into_iter()
                .collect(),
            false => notes.page(start, after.as_deref()).await?,
        };
        let after = page.last().filter(|_| start != filter).map(|(name, _)| name.clone());
        for (_, Retained { source, qos }) in page.into_iter().filter(|(name, _)| names::matches(&filter, name)) {
            let (qos, ids) = (qos.min(options.qos), options.id.into_iter().collect());
            self.session.outgoing.push_back(Outgoing { source, qos, retain: true, ids, stage: Stage::Waiting });
        }
        if after.is_some() {
            self.deliveries.scans.push_front(Scan { filter, after });
        }
        Ok(())
    }

    fn free_packet_id(&mut self) -> NonZeroU16 {
        loop {
            self.session.last_packet_id = self.session.last_packet_id.wrapping_add(1);
            if let Some(id) = NonZeroU16::new(self.session.last_packet_id)
                && !self.deliveries.shared_sent.contains_key(&id)
                && self.session.outgoing.iter().all(|outgoing| outgoing.id() != Some(id))
            {
                return id;
            }
        }
    }

    /// Moves what the window has room for to its next stage, which must be stored before it is sent.
    pub fn number_deliveries(&mut self) -> Vec<Due> {
        let (mut due, mut room) = (Vec::new(), self.deliveries.room(&self.session));
        while room > 0
            && let Some(id) = self.deliveries.to_repeat.pop_front()
        {
            due.extend(
                self.session.outgoing.iter().find(|it| it.id() == Some(id)).map(|it| Due::Own(it.clone(), true)),
            );
            room -= 1;
        }
        let mut at = self.session.outgoing.iter().take_while(|outgoing| outgoing.id().is_some()).count();
        while room > 0 && at < self.session.outgoing.len() {
            self.is_changed = true;
            if self.session.outgoing[at].qos == 0 {
                due.extend(self.session.outgoing.remove(at).map(|outgoing| Due::Own(outgoing, false)));
                continue;
            }
            self.session.outgoing[at].stage = Stage::Sent(self.free_packet_id());
            due.push(Due::Own(self.session.outgoing[at].clone(), false));
            (at, room) = (at + 1, room - 1);
        }
        while room > 0
            && let Some((mut publish, share)) = self.deliveries.shared_waiting.pop_front()
        {
            publish.packet_id = (publish.qos != QoS::AtMostOnce).then(|| self.free_packet_id());
            match publish.packet_id {
                Some(id) => (_, room) = (self.deliveries.shared_sent.insert(id, share), room - 1),
                None => self.deliveries.shared_done.push(share),
            }
            due.push(Due::Shared(publish));
        }
        due
    }

    /// `None` if the record is gone, has expired, or is not for this client to read.
    async fn load(&mut self, Source { topic, holder, offset, name_hash }: &Source) -> Result<Option<Publish>> {
        let batch = match read_one(&self.broker, holder, *offset).await {
            Err(error) if matches!(error.code, ErrorCode::Forbidden | ErrorCode::InvalidRequest) => None,
            batch => batch?,
        };
        let message = batch.iter().flatten().next().map(|stored| Message::of(topic, stored));
        Ok(message.filter(|message| hash_of(&message.name) == *name_hash).and_then(|message| message.to_publish()))
    }

    async fn packet_of(&mut self, outgoing: Outgoing, is_repeat: bool) -> Result<Option<Packet>> {
        let (packet_id, Outgoing { source, qos, retain, ids, stage }) = (outgoing.id(), outgoing);
        if let Stage::Released(id) = stage {
            return Ok(Some(Packet::PublishRelease(release(id))));
        }
        let publish = match self.deliveries.at_hand.remove(&(source.holder.clone(), source.offset.0)) {
            None => self.load(&source).await?,
            found => found,
        };
        Ok(publish.map(|mut publish| {
            publish.properties.iter_mut().for_each(|properties| properties.subscription_ids.clone_from(&ids));
            Packet::Publish(Box::new(Publish { dup: is_repeat, qos: qos_of(qos), retain, packet_id, ..publish }))
        }))
    }

    /// One that is gone, or larger than the client takes, counts as delivered.
    pub async fn send_deliveries(&mut self, all: Vec<Due>, outbox: &Outbox) -> Step {
        let mut out = BytesMut::new();
        for due in all {
            let (id, packet) = match due {
                Due::Own(outgoing, is_repeat) => (outgoing.id(), self.packet_of(outgoing, is_repeat).await?),
                Due::Shared(publish) => (publish.packet_id, Some(Packet::Publish(Box::new(publish)))),
            };
            if let (false, Some(id)) = (packet.is_some_and(|packet| self.codec.encode(packet, &mut out)), id) {
                self.take_ack(id);
            }
            if out.len() >= SEND_BYTES {
                outbox.send(std::mem::take(&mut out).into()).await;
            }
        }
        if !out.is_empty() {
            outbox.send(out.into()).await;
        }
        self.settle_shared().await;
        Ok(())
    }

    pub fn take_ack(&mut self, id: NonZeroU16) {
        self.deliveries.shared_done.extend(self.deliveries.shared_sent.remove(&id));
        self.deliveries.to_repeat.retain(|repeat| *repeat != id);
        if let Some(at) = self.session.outgoing.iter().position(|outgoing| outgoing.id() == Some(id)) {
            self.session.outgoing.remove(at);
            self.is_changed = true;
        }
    }

    pub fn take_receipt(&mut self, &PublishAck { packet_id, reason_code, .. }: &PublishAck) {
        if u8::from(reason_code) >= 0x80 {
            return self.take_ack(packet_id);
        }
        let mut answer = release(packet_id);
        match self.session.outgoing.iter_mut().find(|outgoing| outgoing.id() == Some(packet_id)) {
            Some(outgoing) => (outgoing.stage, self.is_changed) = (Stage::Released(packet_id), true),
            None => answer.reason_code = PublishAck2Reason::PacketIdNotFound,
        }
        self.answers.push(Packet::PublishRelease(answer));
    }

    /// An ack that fails means only that its records come again.
    pub async fn settle_shared(&mut self) {
        let done = std::mem::take(&mut self.deliveries.shared_done);
        for run in done.chunk_by(|earlier, later| earlier.subscription.name() == later.subscription.name()) {
            let mut ids = AckIds::default();
            run.iter().for_each(|share| ids.add(&share.issuer, &[share.stamp]));
            let _ = esker_socket::patiently(|| run[0].subscription.ack(Ack::Ids(ids.clone()))).await;
        }
    }
}
