//! Creates, changes, lists and deletes subscriptions: on one topic, and at the home of one over several.

use esker_subscription::Progress;
use esker_types::subscription::{ChangeMode, Scope, SubscriptionChange, SubscriptionRef};
use esker_types::{Error, Namespace, Offset, Position, Result, Timestamp, TopicName};
use serde::{Deserialize, Serialize};

use super::Address;
use crate::shard::draft::{Draft, Step};
use crate::shard::parents::partitioned;
use crate::shard::{Shard, missing, moving};
use crate::state::partition_rows::{Revision, TopicKind};
use crate::state::row::{Key, KeyRange, Row};
use crate::state::rows::{TopicHead, TopicRef};
use crate::state::subscription_rows::{Definition, Details, Member, Standing};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum HomeStep {
    Read,
    Define(Box<SubscriptionChange>),
    /// Of the subscription with this id. From then on it enrols no topic.
    Doom(u64),
    Drop(u64),
}

impl Definition {
    /// What `change` makes of `current`. The revision rises only if the settings differ.
    fn changed(
        current: Option<Self>,
        subscription: &SubscriptionRef,
        change: &SubscriptionChange,
        incarnation: u64,
        now: Timestamp,
    ) -> Result<Self> {
        let config = change.applied_to(subscription, current.as_ref().map(|current| &current.config))?;
        Ok(match current {
            Some(current) if current.config == config => current,
            Some(Self { home: Some(_), subscription: home, .. }) => {
                return Err(Error::invalid(format!("the settings of {subscription} are those of {home}; change that")));
            }
            Some(current) => {
                Self { config, revision: Revision { incarnation, counter: current.revision.counter + 1 }, ..current }
            }
            None => Self {
                subscription: subscription.clone(),
                id: rand::random(),
                home: None,
                created: now,
                revision: Revision { incarnation, counter: 1 },
                config,
                from: change.from.clone().unwrap_or(Position::Earliest),
                deleting: false,
            },
        })
    }
}

impl Draft<'_> {
    /// `start` is given for a subscription that is new to the topic.
    fn put_definition(&mut self, topic: TopicRef, definition: &Definition, start: Option<Offset>) -> Step<()> {
        self.change(topic.definition(&Member::of(&definition.subscription).label()).put(definition)?);
        if let Some(start) = start {
            let standing = Standing { generation: 0, serial: 0, progress: Progress::starting_at(start) };
            self.change(topic.standing(definition.id).put(&standing)?);
        }
        Ok(())
    }
}

impl Shard {
    /// The topic, unless it is missing, with the subscription's definition or else where a new one would start.
    async fn find_start(
        &self,
        name: &TopicName,
        member: &Member,
        from: &Position,
    ) -> Result<Option<(TopicRef, Result<Definition, Offset>)>> {
        let Some(head) = self.look_up(name).await? else { return Ok(None) };
        if let TopicKind::Parent(_) = head.kind {
            return Err(partitioned(name));
        }
        Ok(Some(match self.inspect(|memory| memory.get(&head.topic.definition(&member.label()))).await? {
            Some(definition) => (head.topic, Ok(definition)),
            None => (head.topic, Err(self.offset_of(name, from).await?)),
        }))
    }

    /// On a topic that holds records, which it creates if it is missing.
    pub(crate) async fn subscribe(&self, name: &TopicName, member: &Member, change: &SubscriptionChange) -> Result<()> {
        let (subscription, from) = (member.on(name), change.from.as_ref().unwrap_or(&Position::Earliest));
        let seen = self.find_start(name, member, from).await?;
        if seen.is_none() && matches!(from, Position::Offset(Offset(1..)) | Position::Partitions(_)) {
            return Err(missing(name).at(format_args!("cannot start at {from}")));
        }
        if let Some((_, Ok(current))) = &seen
            && change.mode == ChangeMode::Ensure
        {
            return change.applied_to(&subscription, Some(&current.config)).map(drop);
        }
        let topic = self.decide(|draft| {
            let (now, head) = (self.context.now(), draft.get(&TopicHead::key(name))?);
            let current = head.as_ref().map(|head| draft.get(&head.topic.definition(&member.label()))).transpose()?;
            let (topic, start) = match (head, &seen, current.as_ref().is_some_and(Option::is_some)) {
                (Some(head), Some((topic, _)), true) if head.topic == *topic => (*topic, None),
                (Some(head), Some((topic, Err(start))), false) if head.topic == *topic => (*topic, Some(*start)),
                (None, None, _) => {
                    let head = draft.implied_head(name)?;
                    draft.change(TopicHead::key(name).put(&head)?);
                    (head.topic, Some(Offset(0)))
                }
                _ => return Err(moving().into()),
            };
            let definition = Definition::changed(current.flatten(), &subscription, change, draft.incarnation(), now)?;
            draft.note_defined(name, topic, member, definition.id)?;
            draft.put_definition(topic, &definition, start).map(|()| topic)
        });
        self.tell_loaded(Address { name: name.clone(), topic: topic.await?, member: member.clone() }).await
    }

    /// Gives a topic its copy of `home`, or brings that up to date. A partition's own subscription keeps its place.
    pub(crate) async fn enrol(&self, name: &TopicName, home: &Definition, from: &Position) -> Result<()> {
        let member = Member::of(&home.subscription);
        let (topic, seen) = self.find_start(name, &member, from).await?.ok_or_else(|| missing(name))?;
        let is_current = |copy: &Definition| match copy.home {
            Some(id) if id == home.id => copy.revision >= home.revision,
            Some(_) => copy.created > home.created,
            None => false,
        };
        match &seen {
            Ok(copy) if is_current(copy) => return Ok(()),
            // Left by an earlier subscription of the name, whose place is not this one's.
            Ok(Definition { home: Some(earlier), .. }) if *earlier != home.id => {
                self.unsubscribe(name, &member, Some(*earlier)).await?;
                return Err(moving());
            }
            _ => {}
        }
        self.decide(|draft| {
            draft.get(&TopicHead::key(name))?.filter(|head| head.topic == topic).ok_or_else(moving)?;
            let (id, start) = match (draft.get(&topic.definition(&member.label()))?, &seen) {
                (Some(copy), _) if is_current(&copy) => return Ok(()),
                (Some(copy), Ok(seen)) if copy.id == seen.id => (copy.id, None),
                (None, Err(start)) => (rand::random(), Some(*start)),
                _ => return Err(moving().into()),
            };
            draft.note_defined(name, topic, &member, id)?;
            draft.put_definition(topic, &Definition { id, home: Some(home.id), ..home.clone() }, start)
        })
        .await?;
        self.tell_loaded(Address { name: name.clone(), topic, member }).await
    }

    /// With `home`, only a copy of that subscription is deleted; without, only one that is no copy.
    pub(crate) async fn unsubscribe(&self, name: &TopicName, member: &Member, home: Option<u64>) -> Result<()> {
        let topic = self.inspect(|memory| memory.head(name)).await?.topic;
        let address = Address { name: name.clone(), topic, member: member.clone() };
        let key = topic.definition(&member.label());
        let id = self.decide(|draft| {
            let definition = draft.get(&key)?.filter(|found| home.is_none() || found.home == home);
            let definition = definition.ok_or_else(|| address.missing())?;
            if definition.home != home {
                let message = format!("{} is deleted only with {}", member.on(name), definition.subscription);
                return Err(Error::invalid(message).into());
            }
            draft.change(key.delete());
            draft.change(topic.standing(definition.id).delete());
            draft.note_deleted(name, topic, &definition)?;
            Ok(definition.id)
        });
        let details = Details { topic, id: id.await?, generation: u32::MAX };
        // It is deleted. Whatever a failure leaves of its rows goes with the topic.
        let _ = self.tell_loaded(address).await;
        let _ = self.sweep(details.earlier_generations()).await;
        Ok(())
    }

    async fn tell_loaded(&self, address: Address) -> Result<()> {
        self.note_consumed(&address.name);
        let loading = self.subscriptions.open.lock().get(&address).cloned();
        let Some(mut loading) = loading else { return Ok(()) };
        let loaded = loading.wait_for(Option::is_some).await.ok().and_then(|loaded| loaded.clone());
        let Some(Ok(live)) = loaded else { return Ok(()) };
        live.timer_wakeup.notify_one();
        live.refresh(self).await
    }

    /// Gives the definition before the step and after it.
    pub(crate) async fn at_home(&self, of: &SubscriptionRef, step: &HomeStep) -> Result<[Option<Definition>; 2]> {
        let key: Key<Definition> = match &of.scope {
            Scope::Namespace(namespace) => Definition::in_namespace(namespace, of.name.as_str()),
            Scope::Topic(name) => match self.look_up(name).await? {
                Some(TopicHead { kind: TopicKind::Parent(_), topic, .. }) => topic.definition(of.name.as_str()),
                _ => return Err(missing(name)),
            },
        };
        if let HomeStep::Read = step {
            return self.inspect(|memory| memory.get(&key)).await.map(|found| [found.clone(), found]);
        }
        self.decide(|draft| {
            let before = draft.get(&key)?;
            let after = match (step, before.clone()) {
                (HomeStep::Define(_), Some(Definition { deleting: true, .. })) => {
                    return Err(Error::unavailable(format!("{of} is being deleted")).into());
                }
                (HomeStep::Define(change), current) => {
                    Some(Definition::changed(current, of, change, draft.incarnation(), self.context.now())?)
                }
                (HomeStep::Doom(id), Some(home)) if home.id == *id => Some(Definition { deleting: true, ..home }),
                (HomeStep::Drop(id), Some(home)) if home.id == *id => None,
                (_, unchanged) => unchanged,
            };
            if after != before {
                draft.change(after.as_ref().map_or_else(|| Ok(key.delete()), |after| key.put(after))?);
            }
            Ok([before, after])
        })
        .await
    }

    /// The first `limit` after the label `after`: all of a topic's, or those of a namespace's that this shard has.
    pub(crate) async fn subscriptions_of(&self, scope: &Scope, after: &str, limit: usize) -> Result<Vec<Member>> {
        let in_namespace =
            |of: &Namespace| Definition::in_namespace(of, "").as_prefix().after(&Definition::in_namespace(of, after));
        let keys: KeyRange<Definition> = match scope {
            Scope::Namespace(namespace) => in_namespace(namespace),
            Scope::Topic(name) => {
                let topic = self.look_up(name).await?.ok_or_else(|| missing(name))?.topic;
                topic.definition("").as_prefix().after(&topic.definition(after))
            }
        };
        let rows = self.scan_acknowledged(keys.bytes, limit).await?;
        rows.iter().map(|(_, value)| Ok(Member::of(&Definition::decode(value)?.subscription))).collect()
    }
}
