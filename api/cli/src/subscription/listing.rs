use std::collections::HashSet;

use anyhow::Result;
use esker_client::Client;
use esker_client::wire::SubscriptionDescription;
use esker_types::subscription::{Scope, SubscriptionInfo, SubscriptionRef};
use esker_types::{ErrorCode, Namespace};
use futures::{StreamExt, TryStreamExt, stream};

use super::report;
use crate::terminal::{remark, say};
use crate::topic::Form;

const REQUESTS_AT_ONCE: usize = 16;

pub(super) async fn list(client: &Client, scope: &Scope, output: Form) -> Result<()> {
    let mut names = names_in(client, scope).await?;
    if let Scope::Namespace(namespace) = scope {
        names.extend(of_topics_in(client, namespace).await?);
    }
    let describe = |name| async { unless_deleted(client.subscription(name).describe().await) };
    let found: Vec<_> = stream::iter(names).map(describe).buffered(REQUESTS_AT_ONCE).try_collect().await?;
    let found = without_partitions(found.into_iter().flatten().collect());
    match output {
        Form::Json => {
            let described: Vec<_> = found.into_iter().map(SubscriptionDescription::from).collect();
            say(serde_json::to_string_pretty(&described)?)
        }
        Form::Text if found.is_empty() => {
            remark(format!("{scope} has no subscription"));
            Ok(())
        }
        Form::Text => say(report::overview(&found)),
    }
}

async fn names_in(client: &Client, scope: &Scope) -> esker_types::Result<Vec<SubscriptionRef>> {
    let mut page = client.subscriptions(scope, None).await?;
    let mut names = page.subscriptions;
    while let Some(after) = page.next {
        page = client.subscriptions(scope, Some(&after)).await?;
        names.extend(page.subscriptions);
    }
    Ok(names)
}

/// The subscriptions that belong to single topics.
async fn of_topics_in(client: &Client, namespace: &Namespace) -> Result<Vec<SubscriptionRef>> {
    let own = |topic| async {
        let scope = Scope::Topic(topic);
        let mut names = unless_deleted(names_in(client, &scope).await)?.unwrap_or_default();
        names.retain(|name| name.scope == scope);
        esker_types::Result::<_>::Ok(names)
    };
    let (mut names, mut after) = (Vec::new(), None);
    loop {
        let page = client.list(namespace, after.as_ref()).await?;
        after = page.topics.last().filter(|_| page.more).cloned();
        names.extend(stream::iter(page.topics).map(own).buffered(REQUESTS_AT_ONCE).try_concat().await?);
        if after.is_none() {
            return Ok(names);
        }
    }
}

/// A partition lists its parent's subscriptions as its own.
fn without_partitions(mut all: Vec<SubscriptionInfo>) -> Vec<SubscriptionInfo> {
    let mut inherited = HashSet::new();
    for SubscriptionInfo { subscription: SubscriptionRef { scope, name }, topics, .. } in &all {
        if let Scope::Topic(parent) = scope {
            let partitions = topics.iter().filter(|member| member.topic != *parent);
            inherited.extend(partitions.map(|member| SubscriptionRef::on_topic(member.topic.clone(), name.clone())));
        }
    }
    all.retain(|info| !inherited.contains(&info.subscription));
    all
}

fn unless_deleted<T>(answer: esker_types::Result<T>) -> esker_types::Result<Option<T>> {
    answer.map(Some).or_else(|error| if error.code == ErrorCode::NotFound { Ok(None) } else { Err(error) })
}
