use esker_types::subscription::{
    ChangeMode, Scope, Skip, SubscriptionChange, SubscriptionInfo, SubscriptionPage, SubscriptionRef,
    SubscriptionSettings,
};
use esker_types::{Position, Result};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Client;
use crate::transport::{Effect, UNHURRIED};
use crate::wire::{
    PositionField, RedriveAnswer, RedriveRequest, SeekRequest, SkipAnswer, SkipRequest, SubscriptionBody,
    SubscriptionDescription, SubscriptionList, subscription_path, subscriptions_path,
};

/// A subscription of a topic, or of a namespace's listed or matching topics. Only a name: it may not exist.
#[derive(Clone)]
pub struct Subscription {
    pub(crate) client: Client,
    pub(crate) path: String,
    name: SubscriptionRef,
}

impl Client {
    pub fn subscription(&self, name: SubscriptionRef) -> Subscription {
        Subscription { client: self.clone(), path: subscription_path(&name), name }
    }

    /// One page of names. For the next, pass its `next` as `after`.
    pub async fn subscriptions(&self, scope: &Scope, after: Option<&str>) -> Result<SubscriptionPage> {
        let (path, query) = (subscriptions_path(scope), [("after", after)]);
        let list: SubscriptionList =
            self.call(Effect::None, Method::GET, &path, |request| request.query(&query)).await?;
        list.into_page(scope)
    }
}

impl Subscription {
    pub fn name(&self) -> &SubscriptionRef {
        &self.name
    }

    /// Creates it at the earliest record, unless it exists. One that does stays as it is, and must have the type,
    /// if that is given.
    pub async fn ensure(&self, settings: SubscriptionSettings) -> Result<SubscriptionInfo> {
        self.configure(SubscriptionChange { mode: ChangeMode::Ensure, settings, from: None }).await
    }

    /// Changes the given settings of one that exists.
    pub async fn update(&self, settings: SubscriptionSettings) -> Result<SubscriptionInfo> {
        self.configure(SubscriptionChange { mode: ChangeMode::Merge, settings, from: None }).await
    }

    /// Any change, such as creating it at another position or replacing all of its settings.
    pub async fn configure(&self, change: SubscriptionChange) -> Result<SubscriptionInfo> {
        let (method, path) = match change.mode {
            ChangeMode::Replace => (Method::PUT, self.path.clone()),
            ChangeMode::Merge => (Method::PATCH, self.path.clone()),
            ChangeMode::Ensure => (Method::PUT, format!("{}?if_missing=true", self.path)),
        };
        let body = SubscriptionBody::from(change);
        let build = |request: RequestBuilder| request.json(&body);
        self.client.call::<SubscriptionDescription>(Effect::Idempotent, method, &path, build).await?.try_into()
    }

    pub async fn describe(&self) -> Result<SubscriptionInfo> {
        let answer = self.client.call(Effect::None, Method::GET, &self.path, |request| request);
        SubscriptionDescription::try_into(answer.await?)
    }

    /// Never repeated blindly: a second try could hit a new subscription of the same name.
    pub async fn delete(&self) -> Result<()> {
        let attempt = || self.client.fetch(Method::DELETE, &self.path, &|request| request);
        self.client.retry(Effect::OncePerRequest, attempt).await.map(drop)
    }

    /// Everything before `to` counts as acknowledged, and everything from there on as never delivered.
    pub async fn seek(&self, to: Position) -> Result<SubscriptionInfo> {
        let request = SeekRequest { to: PositionField(to) };
        self.post::<SubscriptionDescription>(Effect::Idempotent, "seek", &request).await?.try_into()
    }

    /// Gives how many unacknowledged records it passed over. Never repeated blindly, as that would skip more.
    pub async fn skip(&self, skip: Skip) -> Result<u64> {
        let answer: SkipAnswer = self.post(Effect::OncePerRequest, "skip", &SkipRequest::from(skip)).await?;
        Ok(answer.skipped)
    }

    /// Sends up to `limit` dead letters back to this subscription, however long that takes, and gives how many.
    /// Never repeated blindly, as that would send more.
    pub async fn redrive(&self, limit: Option<u64>) -> Result<u64> {
        let path = format!("{}/redrive", self.path);
        let build = |request: RequestBuilder| request.json(&RedriveRequest { limit }).timeout(UNHURRIED);
        let answer: RedriveAnswer = self.client.call(Effect::OncePerRequest, Method::POST, &path, build).await?;
        Ok(answer.redriven)
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        effect: Effect,
        action: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.client.call(effect, Method::POST, &format!("{}/{action}", self.path), |request| request.json(body)).await
    }
}
