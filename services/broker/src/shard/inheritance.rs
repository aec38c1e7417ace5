//! Keeps in each topic's head the settings of its namespace, so that everything else goes by the head alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use esker_types::tenancy::{Group, Inherited};
use esker_types::{Error, Result, TopicId, TopicName};

use super::Shard;
use super::draft::Draft;
use crate::context::Context;
use crate::partitioned::for_each;
use crate::state::row::{Row, successor};
use crate::state::rows::{TopicHead, TopicRef};

const TOPICS_PER_STEP: usize = 1024;
const RETRY: Duration = Duration::from_secs(1);

impl Context {
    pub(super) fn inherited_by(&self, topic: &TopicName) -> Inherited {
        self.roster().view.tenancy.policies(&topic.namespace()).inherited
    }

    pub(crate) fn check_auto_creation(&self, topic: &TopicName) -> Result<()> {
        match self.roster().view.tenancy.policies(&topic.namespace()).creates_topics() {
            true => Ok(()),
            false => Err(Error::not_found(format!(
                "there is no topic {topic}, and its namespace has auto_create off; create the topic first"
            ))),
        }
    }
}

impl Draft<'_> {
    /// For a parent or a partition, which were counted against quotas together.
    pub(super) fn new_member(&self, name: &TopicName) -> Result<TopicHead> {
        let view = self.context().roster().view.clone();
        let (slot, policies) = (view.slot_of(name), view.tenancy.policies(&name.namespace()));
        if view.tenancy.is_relocating(name.namespace_text()) || !self.has_slot(slot) {
            return Err(Error::unavailable(format!(
                "nothing was stored: the pool of {} is being set; if this lasts, set it again",
                name.namespace()
            )));
        }
        let bucket = view.tenancy.bucket_number(policies.bucket.as_deref());
        let topic = TopicRef { slot, id: TopicId::random(), bucket };
        Ok(TopicHead { inherited: policies.inherited, ..TopicHead::create(topic, self.now()) })
    }

    pub(super) fn new_head(&self, name: &TopicName) -> Result<TopicHead> {
        let head = self.new_member(name)?;
        self.context().admit_topics(name, 1).map(|()| head)
    }

    /// For a missing topic that is used without having been asked for.
    pub(super) fn implied_head(&self, name: &TopicName) -> Result<TopicHead> {
        if name.is_temporary() {
            return Err(super::missing(name));
        }
        self.context().check_auto_creation(name).and_then(|()| self.new_head(name))
    }
}

/// A new owner cannot know how far the last one came, so it goes once through every declared tenant.
pub(super) async fn inherit_continually(shard: Arc<Shard>) {
    let (mut roster, mut applied) = (shard.context.roster.clone(), BTreeMap::<Group, Inherited>::new());
    loop {
        let tenancy = roster.borrow_and_update().view.tenancy.clone();
        let mut wanted: BTreeMap<_, _> = applied.keys().map(|name| (name.clone(), Inherited::default())).collect();
        wanted.extend(tenancy.groups().map(|(group, policies)| (group, policies.inherited)));
        wanted.retain(|name, inherited| applied.get(name) != Some(inherited));
        // An empty write, after which every topic that was created under the earlier policies can be found.
        let mut outcome = if wanted.is_empty() { Ok(()) } else { shard.decide(|_| Ok(())).await };
        for (group, inherited) in wanted.clone() {
            if outcome.is_ok() {
                applied.remove(&group);
                // Tenants come first, and cover their namespaces.
                if matches!(group, Group::Tenant(_)) || !wanted.contains_key(&Group::Tenant(group.tenant().into())) {
                    outcome = shard.inherit_in(&group).await;
                }
                // A topic may have taken a later policy, which a third change could undo unseen.
                if outcome.is_ok() && roster.borrow().view.tenancy.serial == tenancy.serial {
                    applied.insert(group, inherited);
                }
            }
        }
        match outcome {
            Ok(()) if roster.wait_for(|now| now.view.tenancy.serial != tenancy.serial).await.is_err() => return,
            Ok(()) => {}
            Err(error) => {
                if !super::is_moving(&error) {
                    tracing::warn!(shard = %shard.id, %error, "applying a namespace's policies failed and will be repeated");
                }
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

impl Shard {
    async fn inherit_in(&self, group: &Group) -> Result<()> {
        let mut keys = TopicHead::in_group(group).bytes;
        loop {
            let rows = self.scan_acknowledged(keys.clone(), TOPICS_PER_STEP).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            keys.start = successor(last);
            let mut behind = Vec::new();
            for (key, value) in &rows {
                let inherited = TopicHead::decode(value)?.inherited;
                let is_behind = |name: &TopicName| self.owns(name) && self.context.inherited_by(name) != inherited;
                behind.extend(TopicHead::name_in(key).filter(is_behind));
            }
            for_each(behind, |name| async move { self.inherit(&name).await }).await?;
        }
    }

    pub(super) async fn inherit(&self, name: &TopicName) -> Result<()> {
        self.decide(|draft| {
            let Some(head) = draft.get(&TopicHead::key(name))? else { return Ok(()) };
            let (config, now) = (head.config.clone(), draft.now());
            draft.reconfigure(name, head, config, now)
        })
        .await
    }
}
