//! Carries out what another cluster sends, with the rights of its token. None of it is trusted to be well formed.

use bytes::Bytes;
use esker_types::link::check_cluster_name;
use esker_types::usage::{Resource, Usage};
use esker_types::{ConfigChange, Error, Offset, Result, TopicConfig, TopicName, quoted};
use futures::future::join_all;

use super::freight::unload;
use super::wire::{
    Contents, Done, Errand, ITEMS, Item, Manifest, Packed, Receipt, Shipment, Stretch, by_size, malformed,
};
use crate::shard::HomeChange;
use crate::{Broker, calls};

fn body_of_each(items: &[Item], mut bodies: Bytes, mut tail: Bytes) -> Option<Vec<Bytes>> {
    let next = |item: &Item| {
        let rest = if bodies.is_empty() { &mut tail } else { &mut bodies };
        (item.body_bytes as usize <= rest.len()).then(|| rest.split_to(item.body_bytes as usize))
    };
    let each: Vec<_> = items.iter().take(ITEMS).map(next).collect::<Option<_>>()?;
    (each.len() == items.len() && bodies.is_empty() && tail.is_empty()).then_some(each)
}

impl Broker {
    /// Takes the body of another cluster's request, and gives that of the answer. It is refused if it would take more
    /// memory than `weight`, which the caller has reserved.
    pub async fn receive_shipment(&self, packed: Bytes, weight: usize) -> Result<Bytes> {
        self.require_token()?;
        let check_weight = |bytes| if bytes > weight { Err(malformed("it weighs more than it says")) } else { Ok(()) };
        let packed = Packed::of(packed)?;
        let tail = packed.tail.clone();
        check_weight(packed.plain_bytes + tail.len())?;
        let (Manifest { from, to, items }, bodies) = by_size(packed.plain_bytes, || packed.unpack()).await?;
        let own = &self.context.settings.cluster;
        check_cluster_name(&from)?;
        if to != *own || from == *own {
            let (from, to) = (quoted(&from), quoted(&to));
            return Err(Error::invalid(format!(
                "this cluster is named {own:?}, and the link is from {from} to {to}; each has its own name, from --cluster"
            )));
        }
        let bodies = body_of_each(&items, bodies, tail).ok_or_else(|| malformed("its items do not fit it"))?;
        check_weight(items.iter().map(|item| item.weight(&from)).sum())?;
        let work = items.into_iter().zip(bodies).map(|(item, body)| Box::pin(self.carry_out(&from, item, body)));
        let receipt = Receipt { outcomes: join_all(work).await, cluster: self.context.roster().view.cluster.id };
        Ok(Shipment::pack(&receipt, &[])?.0.concat().into())
    }

    async fn carry_out(&self, from: &str, Item { topic, errand, .. }: Item, body: Bytes) -> Result<Done> {
        self.require_unrecorded_admin("replicate", &topic)?;
        match errand {
            Errand::Create { config, is_copy } => self.create_copy(&topic, config, from, is_copy).await,
            Errand::Schema(definition) => self.adopt_schema(&topic, definition).await.map(Done::Schema),
            Errand::Records(stretch, contents) => {
                self.take_records(topic, from, stretch, contents, body).await.map(Done::Records)
            }
            Errand::Home { cluster, epoch, is_forced } => {
                check_cluster_name(&cluster)?;
                let change = HomeChange::Announced {
                    sender: from.to_owned(),
                    cluster,
                    epoch: epoch.min(Offset::MAX.0),
                    is_forced,
                };
                self.router.call(&topic, calls::ChangeHome { name: topic.clone(), change }).await.map(|_| Done::Nothing)
            }
            Errand::Position { of, config, marks } => self.take_position(&topic, of, config, marks).await,
        }
    }

    /// A topic that exists keeps its settings, except that it gets the partitions that it lacks.
    async fn create_copy(&self, topic: &TopicName, config: TopicConfig, from: &str, is_copy: bool) -> Result<Done> {
        let name = &topic.parent().filter(|_| config.partitions.is_some()).unwrap_or_else(|| topic.clone());
        match (self.partitions(name).await?, config.partitions) {
            (None, _) => {
                let is_new = self.create(name, config.clone()).await?;
                if is_new && config.has_key_versions() && !is_copy {
                    let change = HomeChange::CopyOf(from.to_owned());
                    self.ask_all(name, |name| calls::ChangeHome { name, change: change.clone() }).await?;
                }
                Ok(if is_new { Done::Created } else { Done::Nothing })
            }
            (Some(0), Some(_)) => Err(Error::invalid(format!("{name} is partitioned in only one of the clusters"))),
            (Some(present), Some(wanted)) if present < wanted => {
                let more = TopicConfig { partitions: Some(wanted), ..TopicConfig::default() };
                self.configure(name, ConfigChange::Merge(more)).await.map(|_| Done::Nothing)
            }
            _ => Ok(Done::Nothing),
        }
    }

    async fn take_records(
        &self,
        name: TopicName,
        from: &str,
        stretch: Stretch,
        contents: Contents,
        body: Bytes,
    ) -> Result<Offset> {
        let (origin, described) = (from.to_owned(), stretch.clone());
        let records = by_size(body.len(), move || unload(&body, &contents, &origin, &described)).await?;
        if !records.is_empty() {
            self.context.admit_records(&name, &records)?;
        }
        let traffic = Usage::of(Resource::IN.into_iter().zip([records.byte_len() as u64, records.len() as u64]));
        let (end, call) =
            (stretch.offsets.end, calls::TakeStretch { name: name.clone(), origin: from.to_owned(), stretch, records });
        let next = self.router.call(&name, call).await?;
        if next == end {
            self.context.meters.bill(name.namespace_text(), traffic);
            self.context.recent.note(traffic, None);
        }
        Ok(next)
    }
}
