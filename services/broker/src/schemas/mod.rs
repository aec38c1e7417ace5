//! The schema registry, `validation` of appends, and the `history` that typed columns follow. Definitions are parsed
//! and compared here, away from the shard, which then takes a new version only if the earlier ones are still the same.

pub(crate) mod history;
mod validation;

use std::sync::Arc;

use esker_schema::Schema;
use esker_types::access::Right;
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaSummary, SchemaVersion};
use esker_types::{Error, Result, TopicName};

pub(crate) use self::validation::Validator;
use crate::router::Router;
use crate::shard::{Registered, Registration, missing, no_schema};
use crate::state::partition_rows::TopicKind;
use crate::state::rows::TopicRef;
use crate::state::schema_rows::Registry;
use crate::{Broker, calls};

/// How often a request starts again because another has changed the versions under it.
const ATTEMPTS: usize = 100;

fn contended(name: &TopicName) -> Error {
    Error::unavailable(format!("nothing was stored: the schema of {name} keeps changing"))
}

impl Router {
    async fn own_registry(&self, name: &TopicName) -> Result<Option<Registered>> {
        self.call(name, calls::ReadRegistry { name: name.clone() }).await
    }

    /// The registry that covers the topic.
    pub(crate) async fn registry(&self, name: &TopicName) -> Result<Registered> {
        let own = self.own_registry(name).await?.ok_or_else(|| missing(name))?;
        let (TopicKind::Partition(held), Some(parent)) = (own.kind, name.parent()) else { return Ok(own) };
        self.own_registry(&parent).await?.filter(|found| found.topic.id == held.parent).ok_or_else(|| missing(&parent))
    }

    /// `None` if it has just been deleted.
    pub(crate) async fn definition(&self, topic: TopicRef, version: u32) -> Result<Option<SchemaDefinition>> {
        self.call(topic.slot, calls::ReadSchema { topic, version }).await
    }
}

impl Broker {
    /// Adds a version, or gives the one that has this definition already. `compatibility` becomes the topic's
    /// rule, for this version too. Creates the topic if it is missing.
    pub async fn set_schema(
        &self,
        topic: &TopicName,
        definition: SchemaDefinition,
        compatibility: Option<Compatibility>,
    ) -> Result<SchemaVersion> {
        // Pulsar's producers bring their schema, which the topic's rule keeps in bounds.
        let right = if compatibility.is_some() { Right::Admin } else { Right::Produce };
        let keys = self.require_some("set a schema", right, topic)?;
        let given = definition.clone();
        let schema = Arc::new(self.context.validator.compute(move || Schema::parse(&given)).await?);
        let hash = twox_hash::XxHash3_128::oneshot(schema.canonical());
        for _ in 0..ATTEMPTS {
            let seen = self.router.own_registry(topic).await?;
            if !keys.are_all() && !seen.iter().flat_map(|seen| &seen.registry.versions).any(|held| held.1 == hash) {
                self.require("add a schema version", right, topic)?;
            }
            let own_rule = compatibility.or(seen.as_ref().and_then(|seen| seen.registry.compatibility));
            let compatibility = self.rule(topic, own_rule);
            if let Some(seen) = seen.as_ref().filter(|seen| seen.registry.versions.iter().all(|held| held.1 != hash))
                && !self.check_against(seen, &schema, compatibility).await?
            {
                continue;
            }
            let new = Registration { seen, definition: definition.clone(), hash, compatibility: own_rule };
            let added = self.router.call(topic, calls::RegisterSchema { name: topic.clone(), new }).await?;
            if let Some(SchemaSummary { version, created, .. }) = added {
                return Ok(SchemaVersion { version, created, definition, compatibility });
            }
        }
        Err(contended(topic))
    }

    /// For a version that another cluster has taken. Records are written under it, so no rule can refuse it.
    pub(crate) async fn adopt_schema(&self, topic: &TopicName, definition: SchemaDefinition) -> Result<u32> {
        let given = definition.clone();
        let hash = move || Ok(twox_hash::XxHash3_128::oneshot(Schema::parse(&given)?.canonical()));
        let hash = self.context.validator.compute(hash).await?;
        for _ in 0..ATTEMPTS {
            let seen = self.router.registry(topic).await?;
            let name =
                topic.parent().filter(|_| matches!(seen.kind, TopicKind::Parent(_))).unwrap_or_else(|| topic.clone());
            let compatibility = seen.registry.compatibility;
            let new = Registration { seen: Some(seen), definition: definition.clone(), hash, compatibility };
            if let Some(added) = self.router.call(self.router.slot(&name), calls::RegisterSchema { name, new }).await? {
                return Ok(added.version);
            }
        }
        Err(contended(topic))
    }

    fn rule(&self, topic: &TopicName, own: Option<Compatibility>) -> Compatibility {
        own.or(self.policies(&topic.namespace()).compatibility).unwrap_or_default()
    }

    /// Refuses a consumer's schema unless it is one of the topic's versions, or can read the latest. `false` if the
    /// topic has no schema.
    pub async fn check_reader_schema(&self, topic: &TopicName, definition: SchemaDefinition) -> Result<bool> {
        self.require_any("read a schema", topic)?;
        let schema = Arc::new(self.context.validator.compute(move || Schema::parse(&definition)).await?);
        let (seen, hash) = (self.router.registry(topic).await?, twox_hash::XxHash3_128::oneshot(schema.canonical()));
        let Registry { versions, compatibility, .. } = &seen.registry;
        if versions.iter().any(|held| held.1 == hash) || self.rule(topic, *compatibility) == Compatibility::None {
            return Ok(!versions.is_empty());
        }
        Ok(self.check_against(&seen, &schema, Compatibility::Backward).await? && !versions.is_empty())
    }

    /// `false` if the versions were deleted meanwhile.
    async fn check_against(&self, seen: &Registered, schema: &Arc<Schema>, rule: Compatibility) -> Result<bool> {
        for &(SchemaSummary { version, .. }, _) in seen.registry.versions.iter().rev().take(rule.reach()) {
            let Some(earlier) = self.router.definition(seen.topic, version).await? else { return Ok(false) };
            let schema = schema.clone();
            let check = move || schema.check_after(&validation::load(&earlier, version)?, version, rule);
            self.context.validator.compute(check).await?;
        }
        Ok(true)
    }

    /// The latest version, unless one is named.
    pub async fn schema(&self, topic: &TopicName, version: Option<u32>) -> Result<SchemaVersion> {
        self.require_any("read a schema", topic)?;
        let Registered { topic: home, registry, .. } = self.router.registry(topic).await?;
        let absent = || match version {
            Some(version) => Error::not_found(format!("{topic} has no schema version {version}")),
            None => no_schema(topic),
        };
        let found = registry.versions.iter().rfind(|(held, _)| version.is_none_or(|wanted| wanted == held.version));
        let SchemaSummary { version, created, .. } = found.ok_or_else(absent)?.0;
        let definition = self.router.definition(home, version).await?.ok_or_else(absent)?;
        Ok(SchemaVersion { version, created, definition, compatibility: self.rule(topic, registry.compatibility) })
    }

    /// Oldest first.
    pub async fn schema_versions(&self, topic: &TopicName) -> Result<Vec<SchemaSummary>> {
        self.require_any("read a schema", topic)?;
        Ok(self.router.registry(topic).await?.registry.versions.into_iter().map(|(summary, _)| summary).collect())
    }

    /// Removes every version. Their numbers are not used again.
    pub async fn delete_schema(&self, topic: &TopicName) -> Result<()> {
        self.require("delete a schema", Right::Admin, topic)?;
        self.router.call(topic, calls::DeleteSchemas { name: topic.clone() }).await
    }
}
