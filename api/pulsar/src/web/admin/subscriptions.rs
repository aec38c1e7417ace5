//! Creating, moving and deleting subscriptions. On a partitioned topic each partition has its own.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::routing::{get, post, put};
use axum::{Json, Router};
use esker_broker::{Broker, Subscription};
use esker_types::subscription::{ChangeMode, Scope, Skip, SubscriptionChange};
use esker_types::{Error, Offset, Position, Result, Timestamp, TopicName, limits, unless_missing};
use serde::Deserialize;

use super::holders;
use super::topics::check_unpartitioned;
use crate::web::request::{Answer, DONE, Document, Given, Topic, conflict};
use crate::web::{Routes, Shared, TOPIC};
use crate::wire::MessageId;
use crate::{consumer, names, positions};

pub(super) fn routes() -> Routes {
    let of = |rest: &str| format!("/{TOPIC}/subscription/{{subscription}}{rest}");
    Router::new()
        .route(&format!("/{TOPIC}/subscriptions"), get(list))
        .route(&of(""), put(create).delete(delete))
        .route(&of("/resetcursor"), post(reset_to_id))
        .route(&of("/resetcursor/{millis}"), post(reset_to_time))
        .route(&of("/skip/{count}"), post(skip))
        .route(&of("/skip_all"), post(skip_all))
        .route(&of("/expireMessages/{seconds}"), post(expire))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IdBody {
    ledger_id: i64,
    entry_id: i64,
    batch_index: Option<i32>,
    #[serde(default, alias = "isExcluded")]
    excluded: bool,
}

impl IdBody {
    fn id(&self) -> MessageId {
        MessageId {
            ledger: self.ledger_id,
            entry: self.entry_id,
            batch_index: self.batch_index,
            ..MessageId::default()
        }
    }
}

/// Those of a topic that is not partitioned, less the ones that belong to its namespace.
pub(super) async fn subscriptions_of(broker: &Broker, topic: &TopicName) -> Result<Vec<Subscription>> {
    let (scope, mut all, mut after) = (Scope::Topic(topic.clone()), Vec::new(), None);
    loop {
        let page = broker.subscriptions(&scope, after.as_deref(), limits::LIST_PAGE).await?;
        all.extend(page.subscriptions.into_iter().filter(|it| it.scope == scope).map(|it| broker.subscription(it)));
        after = page.next;
        if after.is_none() {
            return Ok(all);
        }
    }
}

/// In each partition that has it.
async fn find(broker: &Broker, topic: &TopicName, name: &str) -> Result<Vec<(TopicName, Subscription)>> {
    let mut found = Vec::new();
    for holder in holders(broker, topic).await? {
        let subscription = broker.subscription(names::subscription(&holder, name)?);
        found.extend(unless_missing(subscription.describe().await)?.map(|_| (holder, subscription)));
    }
    if found.is_empty() {
        return Err(Error::not_found(format!("there is no {}", names::subscription(topic, name)?)));
    }
    Ok(found)
}

pub(super) async fn ensure(broker: &Broker, holders: &[TopicName], name: &str, start: &MessageId) -> Result<()> {
    for holder in holders {
        let from = Some(Position::Offset(start.start_in(&broker.offsets(holder).await?)?));
        let change = SubscriptionChange { mode: ChangeMode::Ensure, settings: consumer::settings_of_new(None), from };
        broker.subscription(names::subscription(holder, name)?).configure(&change).await?;
    }
    Ok(())
}

async fn list(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<BTreeSet<String>>> {
    let mut all = BTreeSet::new();
    for holder in holders(&adapter.broker, &topic).await? {
        all.extend(subscriptions_of(&adapter.broker, &holder).await?.iter().map(|it| it.name().name.to_string()));
    }
    Ok(Json(all))
}

async fn create(
    Shared(adapter): Shared,
    Topic(topic): Topic,
    given: Given,
    Document(start): Document<Option<IdBody>>,
) -> Answer {
    let (broker, name) = (&adapter.broker, given.text("subscription"));
    let subscription = names::subscription(&topic, name)?;
    let holders = names::open(broker, &topic).await?;
    if find(broker, &topic, name).await.is_ok_and(|found| found.len() == holders.len()) {
        return Err(conflict(format!("{subscription} exists already")).into());
    }
    let start = start.map_or(MessageId { ledger: i64::MAX, ..MessageId::default() }, |start| start.id());
    if start.entry_offset().is_some() {
        check_unpartitioned(broker, &topic).await?;
    }
    ensure(broker, &holders, name, &start).await?;
    DONE
}

async fn delete(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer {
    let found = find(&adapter.broker, &topic, given.text("subscription")).await?;
    for (_, subscription) in found.iter().filter(|_| !given.is("force")) {
        if !subscription.describe().await?.consumers.is_empty() {
            let name = subscription.name();
            return Err(Error::invalid(format!("{name} has consumers; close them, or give force=true")).into());
        }
    }
    for (_, subscription) in found {
        subscription.delete().await?;
    }
    DONE
}

async fn reset_to_id(
    Shared(adapter): Shared,
    Topic(topic): Topic,
    given: Given,
    Document(to): Document<IdBody>,
) -> Answer {
    let (broker, id) = (&adapter.broker, to.id());
    if id.entry_offset().is_some() {
        check_unpartitioned(broker, &topic).await?;
    }
    for (holder, subscription) in find(broker, &topic, given.text("subscription")).await? {
        let offsets = broker.offsets(&holder).await?;
        let offset = match (id.record_offset(), id.batch_index.is_some_and(|index| index >= 0)) {
            (Some(entry), false) if to.excluded => positions::extent(broker, &holder, entry).await?.end,
            (Some(record), _) => record.plus(to.excluded.into()),
            (None, _) => id.start_in(&offsets)?,
        };
        subscription.seek(&Position::Offset(Offset::clamp(offset, offsets.start, offsets.end))).await?;
    }
    DONE
}

async fn reset_to_time(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer {
    let millis = given.required("millis")?;
    for (holder, subscription) in find(&adapter.broker, &topic, given.text("subscription")).await? {
        subscription.seek(&Position::Offset(positions::at_time(&adapter.broker, &holder, millis).await?)).await?;
    }
    DONE
}

async fn pass_over(broker: &Broker, topic: &TopicName, given: &Given, skip: Skip) -> Answer {
    for (_, subscription) in find(broker, topic, given.text("subscription")).await? {
        subscription.skip(&skip).await?;
    }
    DONE
}

async fn skip(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer {
    check_unpartitioned(&adapter.broker, &topic).await?;
    pass_over(&adapter.broker, &topic, &given, Skip::Records(given.required("count")?)).await
}

async fn skip_all(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer {
    pass_over(&adapter.broker, &topic, &given, Skip::To(Position::Latest)).await
}

async fn expire(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer {
    let before = Timestamp::now().minus(Duration::from_secs(given.required::<u32>("seconds")?.into()));
    pass_over(&adapter.broker, &topic, &given, Skip::To(Position::Time(before))).await
}
