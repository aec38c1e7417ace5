//! Creates, changes and deletes a partitioned topic. The parent records the intent first, so whoever meets a
//! change that was cut short can finish it.

use esker_types::{ConfigChange, Error, ErrorCode, Result, TopicId, TopicName, unless_missing};

use super::{Family, for_each};
use crate::shard::missing;
use crate::state::partition_rows::{Membership, Parent, TopicKind};
use crate::state::rows::TopicHead;
use crate::{Broker, calls};

fn partition_names(name: &TopicName, count: u32) -> Result<Vec<TopicName>> {
    (0..count).map(|partition| name.partition(partition)).collect()
}

fn intended(head: &TopicHead) -> u32 {
    head.config.partitions.unwrap_or(0)
}

impl Broker {
    pub(crate) async fn look_up(&self, name: TopicName) -> Result<Option<TopicHead>> {
        self.router.call(self.router.slot(&name), calls::LookUp { name }).await
    }

    /// `None` if the name is not a parent's. One that was being deleted is first deleted to the end.
    pub(crate) async fn parent(&self, name: &TopicName) -> Result<Option<(TopicHead, Parent)>> {
        match self.look_up(name.clone()).await? {
            Some(head @ TopicHead { kind: TopicKind::Parent(Parent { deleting: true, .. }), .. }) => {
                self.delete_family(name, &head).await.map(|()| None)
            }
            Some(head @ TopicHead { kind: TopicKind::Parent(parent), .. }) => Ok(Some((head, parent))),
            _ => Ok(None),
        }
    }

    pub(crate) async fn family(&self, name: &TopicName) -> Result<Family> {
        let (head, parent) = self.parent(name).await?.ok_or_else(|| missing(name))?;
        let usable = parent.is_usable(self.context.incarnation);
        if parent.settled < parent.revision || !usable {
            match self.settle(name, head.clone()).await {
                Err(error) if usable && error.code != ErrorCode::NotFound => {}
                settled => return settled,
            }
        }
        Ok(Family { partitions: partition_names(name, parent.ready)?, head })
    }

    /// `false` if the change turns out to be none of a parent's.
    pub(crate) async fn configure_family(&self, name: &TopicName, change: &ConfigChange) -> Result<bool> {
        let present = self.parent(name).await?.map(|(head, _)| intended(&head));
        let Some(wanted) = change.settings().partitions.or(present) else { return Ok(false) };
        if name.parent().is_some() {
            return Err(Error::invalid(format!("{name} is named like a partition, so it cannot have partitions")));
        }
        let added = partition_names(name, wanted)?.split_off(present.unwrap_or(0).min(wanted) as usize);
        let found = for_each(added.clone(), |name| self.look_up(name)).await?;
        let is_plain = |head: &Option<TopicHead>| head.as_ref().is_some_and(|head| head.kind == TopicKind::Plain);
        if let Some((taken, _)) = added.iter().zip(&found).find(|(_, head)| is_plain(head)) {
            return Err(Error::invalid(format!(
                "{name} needs the name {taken} for a partition, and a topic has it; delete that, or use another name"
            )));
        }
        if present.is_some() || matches!(change, ConfigChange::Replace(_)) {
            self.context.admit_topics(name, added.len() as u64)?;
        }
        let call = calls::ConfigureParent { name: name.clone(), change: change.clone() };
        let head = self.router.call(name, call).await?;
        let unfinished = |error: Error| match error.code.retryable() {
            true => Error::outcome_unknown(format!("not every partition has the change yet; repeat it: {error}")),
            false => error,
        };
        self.settle(name, head).await.map(|_| true).map_err(unfinished)
    }

    /// Brings the partitions in line with `head`.
    pub(super) async fn settle(&self, name: &TopicName, head: TopicHead) -> Result<Family> {
        let TopicKind::Parent(Parent { revision, .. }) = head.kind else { return Err(missing(name)) };
        let (id, partitions) = (head.topic.id, partition_names(name, intended(&head))?);
        let adopt = |(number, name): (u32, TopicName)| {
            let membership =
                Membership { parent: id, parent_created: head.created, revision, number, partitions: intended(&head) };
            self.router.call(self.router.slot(&name), calls::Adopt { name, membership, config: head.config.clone() })
        };
        for_each((0..).zip(partitions.clone()), adopt).await?;
        let call = calls::SettleParent { name: name.clone(), id, revision, partitions: intended(&head) };
        match self.router.call(name, call).await {
            // It was deleted meanwhile, perhaps before the partitions that were just created.
            Err(error) if error.code == ErrorCode::NotFound => {
                self.delete_partitions(id, partitions).await.and(Err(error))
            }
            settled => settled.map(|_| Family { head, partitions }),
        }
    }

    /// Deletes a parent with its partitions, or a partition that has lost its parent.
    pub(crate) async fn delete_related(&self, name: &TopicName) -> Result<()> {
        let head = self.look_up(name.clone()).await?.ok_or_else(|| missing(name))?;
        match (head.kind, name.parent()) {
            (TopicKind::Parent(_), _) => {
                let head = self.router.call(name, calls::DoomParent { name: name.clone(), id: head.topic.id });
                let unfinished =
                    |error| Error::outcome_unknown(format!("{name} is partly deleted; repeat it: {error}"));
                self.delete_family(name, &head.await?).await.map_err(unfinished)
            }
            (TopicKind::Partition(held), Some(parent)) => {
                if self.parent(&parent).await?.is_some_and(|(head, _)| head.topic.id == held.parent) {
                    return Err(Error::invalid(format!("{name} is a partition; it is deleted only with {parent}")));
                }
                self.delete_partitions(held.parent, vec![name.clone()]).await
            }
            _ => Err(missing(name)),
        }
    }

    async fn delete_family(&self, name: &TopicName, doomed: &TopicHead) -> Result<()> {
        self.delete_partitions(doomed.topic.id, partition_names(name, intended(doomed))?).await?;
        self.delete_member(doomed.topic.id, name.clone()).await
    }

    async fn delete_partitions(&self, parent: TopicId, partitions: Vec<TopicName>) -> Result<()> {
        for_each(partitions, |name| self.delete_member(parent, name)).await.map(drop)
    }

    async fn delete_member(&self, parent: TopicId, name: TopicName) -> Result<()> {
        unless_missing(self.router.call(self.router.slot(&name), calls::DeleteMember { name, parent }).await).map(drop)
    }
}
