use esker_types::schema::{Compatibility, SchemaDefinition, SchemaSummary, SchemaVersion};
use esker_types::{Result, TopicName};
use reqwest::Method;

use crate::Client;
use crate::transport::{ANSWER_TIMEOUT, Effect};
use crate::wire::{SchemaDescription, SchemaList, SchemaRequest};

impl Client {
    /// Adds a version, or gives the one that has this definition already. Without `compatibility` the topic's rule
    /// stays as it is.
    pub async fn set_schema(
        &self,
        topic: &TopicName,
        definition: &SchemaDefinition,
        compatibility: Option<Compatibility>,
    ) -> Result<SchemaVersion> {
        let (path, body) = (format!("/v1/topics/{topic}/schema"), SchemaRequest::new(definition, compatibility)?);
        let answer =
            self.call::<SchemaDescription>(Effect::Idempotent, Method::PUT, &path, |request| request.json(&body));
        answer.await?.try_into()
    }

    /// The latest version, unless one is named.
    pub async fn schema(&self, topic: &TopicName, version: Option<u32>) -> Result<SchemaVersion> {
        let (path, query) = (format!("/v1/topics/{topic}/schema"), [("version", version)]);
        self.call::<SchemaDescription>(Effect::None, Method::GET, &path, |request| request.query(&query))
            .await?
            .try_into()
    }

    /// Oldest first.
    pub async fn schema_versions(&self, topic: &TopicName) -> Result<Vec<SchemaSummary>> {
        let path = format!("/v1/topics/{topic}/schema/versions");
        let list: SchemaList = self.call(Effect::None, Method::GET, &path, |request| request).await?;
        list.versions.into_iter().map(SchemaSummary::try_from).collect()
    }

    /// Removes every version. Never repeated blindly: a second try could hit a new one.
    pub async fn delete_schema(&self, topic: &TopicName) -> Result<()> {
        let path = format!("/v1/topics/{topic}/schema");
        let attempt = || self.send(Method::DELETE, &path, &|request| request.timeout(ANSWER_TIMEOUT));
        self.retry(Effect::OncePerRequest, attempt).await.map(drop)
    }
}
