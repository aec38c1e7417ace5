//! Keeps in each topic's head the settings of its namespace, so that everything else goes by the head alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use esker_types::tenancy::Inherited;
use esker_types::{Error, Namespace, Result, TopicName};

use super::Shard;
use super::draft::Draft;
use crate::context::Context;
use crate::partitioned::for_each;
use crate::state::row::{Row, successor};
use crate::state::rows::TopicHead;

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
    pub(super) fn new_head(&self, name: &TopicName) -> TopicHead {
        TopicHead { inherited: self.context().inherited_by(name), ..TopicHead::create(name, self.now()) }
    }

    /// For a missing topic that is used without having been asked for.
    pub(super) fn implied_head(&self, name: &TopicName) -> Result<TopicHead> {
        self.context().check_auto_creation(name).map(|()| self.new_head(name))
    }
}

/// A new owner cannot know how far the last one came, so it goes through every declared namespace once.
pub(super) async fn inherit_continually(shard: Arc<Shard>) {
    let (mut roster, mut applied) = (shard.context.roster.clone(), BTreeMap::<Namespace, Inherited>::new());
    loop {
        let tenancy = roster.borrow_and_update().view.tenancy.clone();
        let mut wanted: BTreeMap<_, _> = applied.keys().map(|name| (name.clone(), Inherited::default())).collect();
        wanted.extend(tenancy.namespaces.iter().map(|(name, policies)| (name.clone(), policies.inherited)));
        wanted.retain(|name, inherited| applied.get(name) != Some(inherited));
        // An empty write, after which every topic that was created under the earlier policies can be found.
        let mut outcome = if wanted.is_empty() { Ok(()) } else { shard.decide(|_| Ok(())).await };
        for (namespace, inherited) in wanted {
            if outcome.is_ok() {
                applied.remove(&namespace);
                outcome = shard.inherit_in(&namespace).await;
                // A topic may have taken a later policy, which a third change could undo unseen.
                if outcome.is_ok() && roster.borrow().view.tenancy.serial == tenancy.serial {
                    applied.insert(namespace, inherited);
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
    async fn inherit_in(&self, namespace: &Namespace) -> Result<()> {
        let mut keys = TopicHead::in_namespace(namespace).bytes;
        loop {
            let rows = self.scan_acknowledged(keys.clone(), TOPICS_PER_STEP).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            keys.start = successor(last);
            let mut behind = Vec::new();
            for (key, value) in &rows {
                let inherited = TopicHead::decode(value)?.inherited;
                let is_behind = |name: &TopicName| {
                    self.slots.contains(&name.slot()) && self.context.inherited_by(name) != inherited
                };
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
