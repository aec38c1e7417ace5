//! Gives a topic the subscriptions that cover it and are older than it.
//!
//! Left alone, each of those finds the topic when it is next used. Until then it would hold neither records nor
//! producers there.

use esker_subscription::whole_match;
use esker_types::subscription::{Scope, Selection, SubscriptionRef};
use esker_types::{Error, ErrorCode, Result, TopicName, limits, unless_missing};

use super::Subscription;
use crate::Broker;
use crate::shard::HomeStep;
use crate::state::partition_rows::TopicKind;

impl Broker {
    pub(crate) async fn enrol_newcomer(&self, name: &TopicName, kind: TopicKind) -> Result<()> {
        let parent = name.parent().filter(|_| matches!(kind, TopicKind::Partition(_)));
        let mut covering = self.all_subscriptions(&Scope::Namespace(name.namespace())).await?;
        if let Some(parent) = &parent {
            match self.family(parent).await {
                Ok(family) if family.partitions.contains(name) => {
                    covering.extend(self.all_subscriptions(&Scope::Topic(parent.clone())).await?);
                }
                Ok(_) => return Err(Error::unavailable(format!("{name} is still being added to {parent}"))),
                // A restore can bring back a partition without its parent.
                Err(error) if error.code == ErrorCode::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        let present = self.all_subscriptions(&Scope::Topic(name.clone())).await?;
        for subscription in covering.into_iter().map(|of| self.subscription(of)) {
            if !present.contains(&subscription.member.on(name)) && subscription.covers(name, parent.as_ref()).await? {
                unless_missing(subscription.present_places().await)?;
            }
        }
        Ok(())
    }

    async fn all_subscriptions(&self, scope: &Scope) -> Result<Vec<SubscriptionRef>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let page = self.subscriptions(scope, after.as_deref(), limits::LIST_PAGE).await?;
            all.extend(page.subscriptions);
            after = page.next;
            if after.is_none() {
                return Ok(all);
            }
        }
    }
}

impl Subscription {
    /// Far cheaper than finding all that it covers.
    async fn covers(&self, name: &TopicName, parent: Option<&TopicName>) -> Result<bool> {
        let [_, Some(home)] = self.at_home(HomeStep::Read).await? else { return Ok(false) };
        let mut names = parent.into_iter().chain([name]);
        Ok(match &home.config.selection {
            None => true,
            Some(Selection::Topics(topics)) => names.any(|name| topics.contains(name)),
            Some(Selection::Pattern(pattern)) => {
                let regex = whole_match(pattern)?;
                names.any(|name| regex.is_match(name.local_name().as_bytes()))
            }
        })
    }
}
