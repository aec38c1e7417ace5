use base64::prelude::{BASE64_STANDARD, Engine};
use esker_types::{ConfigChange, Namespace, Result, Timestamp, TopicFiles, TopicInfo, TopicName, TopicPage};
use reqwest::Method;

use crate::Client;
use crate::transport::{ANSWER_TIMEOUT, Effect};
use crate::wire::{EraseAnswer, FileList, TopicDescription, TopicList, TopicSettings};

impl Client {
    pub async fn describe(&self, topic: &TopicName) -> Result<TopicInfo> {
        let path = format!("/v1/topics/{topic}");
        self.call::<TopicDescription>(Effect::None, Method::GET, &path, |request| request).await?.try_into()
    }

    pub async fn configure(&self, topic: &TopicName, change: ConfigChange) -> Result<TopicInfo> {
        let (method, settings) = match change {
            ConfigChange::Replace(config) => (Method::PUT, TopicSettings::from(config)),
            ConfigChange::Merge(config) => (Method::PATCH, TopicSettings::from(config)),
        };
        let path = format!("/v1/topics/{topic}");
        let answer =
            self.call::<TopicDescription>(Effect::Idempotent, method, &path, |request| request.json(&settings));
        answer.await?.try_into()
    }

    /// Never repeated blindly: a second try could hit a new topic of the same name.
    pub async fn delete(&self, topic: &TopicName) -> Result<()> {
        self.delete_once(&format!("/v1/topics/{topic}")).await
    }

    /// Erases the records that the key has now, and gives the time by which no file holds them. Never repeated
    /// blindly: a second try would also take records that have come since.
    pub async fn erase(&self, topic: &TopicName, key: &[u8]) -> Result<Timestamp> {
        let (path, query) = (format!("/v1/topics/{topic}/keys"), [("key_base64", BASE64_STANDARD.encode(key))]);
        let answer =
            self.call::<EraseAnswer>(Effect::OncePerRequest, Method::DELETE, &path, |request| request.query(&query));
        answer.await?.deadline.parse()
    }

    /// One page of names. For the next, pass the last of them as `after`.
    pub async fn list(&self, namespace: &Namespace, after: Option<&TopicName>) -> Result<TopicPage> {
        let (path, query) = (format!("/v1/topics/{namespace}"), [("after", after.map(TopicName::local_name))]);
        let page: TopicList = self.call(Effect::None, Method::GET, &path, |request| request.query(&query)).await?;
        let topics = page.topics.iter().map(|name| namespace.topic(name)).collect::<Result<_>>()?;
        Ok(TopicPage { topics, more: page.next.is_some() })
    }

    /// Returns once all earlier records are in the bucket, however long that takes.
    pub async fn offload(&self, topic: &TopicName) -> Result<TopicInfo> {
        let path = format!("/v1/topics/{topic}/offload");
        self.retry(Effect::Idempotent, || self.send(Method::POST, &path, &|request| request)).await?;
        self.describe(topic).await
    }

    pub async fn files(&self, topic: &TopicName) -> Result<TopicFiles> {
        let path = format!("/v1/topics/{topic}/files");
        self.call::<FileList>(Effect::None, Method::GET, &path, |request| request).await?.try_into()
    }

    /// Asks once whether the server takes requests. The error says why not.
    pub async fn ready(&self) -> Result<()> {
        self.send(Method::GET, "/readyz", &|request| request.timeout(ANSWER_TIMEOUT)).await.map(drop)
    }
}
