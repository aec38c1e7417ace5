//! A shard's part in schemas: it keeps the rows, and turns back records that a topic wants validated. Whatever
//! takes parsing is done outside its lock, by `crate::schemas`.

use esker_types::schema::{Compatibility, SchemaDefinition, SchemaSummary};
use esker_types::{Error, Result, TopicName, limits};
use serde::{Deserialize, Serialize};

use super::draft::{Draft, Step};
use super::{Admission, Shard, missing};
use crate::state::partition_rows::TopicKind;
use crate::state::rows::{TopicHead, TopicRef};
use crate::state::schema_rows::Registry;

const UNVALIDATED: &str = "unvalidated";

/// Passes unless the topic validates, and the records have not been through that.
pub(super) fn check_validated(head: &TopicHead, validated: bool) -> Result<()> {
    if head.effective().validates() && !validated {
        return Err(Error::unavailable("the records are still to be validated").with(UNVALIDATED, 1));
    }
    Ok(())
}

pub(crate) fn is_unvalidated(error: &Error) -> bool {
    error.details.contains_key(UNVALIDATED)
}

pub(crate) fn no_schema(name: &TopicName) -> Error {
    Error::not_found(format!("{name} has no schema"))
}

/// A topic's registry at one moment.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Registered {
    pub topic: TopicRef,
    pub kind: TopicKind,
    pub registry: Registry,
}

/// A definition that was found compatible with what `seen` holds; `None` for a topic that was missing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Registration {
    pub seen: Option<Registered>,
    pub definition: SchemaDefinition,
    pub hash: u128,
    pub compatibility: Option<Compatibility>,
}

fn check_owns_schema(name: &TopicName, head: &TopicHead) -> Result<()> {
    match (head.kind, name.parent()) {
        (TopicKind::Partition(_), Some(parent)) => {
            Err(Error::invalid(format!("{name} is a partition; its schema is changed at {parent}")))
        }
        (TopicKind::Parent(parent), _) if parent.deleting => Err(missing(name)),
        _ => Ok(()),
    }
}

impl Admission {
    /// A retry is let through, even if the schema has changed since: some of its records may be stored.
    pub(super) fn check_validated(&self, draft: &mut Draft<'_>, head: &TopicHead) -> Step<()> {
        let Err(refusal) = check_validated(head, self.validated) else { return Ok(()) };
        let now = draft.now();
        let is_retry = match (&self.idempotency, &self.producer) {
            (Some((key, _)), _) if draft.get(&head.topic.routed_request(key))?.is_some_and(|row| row.expires > now) => {
                true
            }
            (_, Some(sent)) => draft
                .get(&head.topic.routed_producer(&sent.name))?
                .is_some_and(|row| sent.sequence.saturating_add(self.count) <= row.complete),
            _ => false,
        };
        if is_retry { Ok(()) } else { Err(refusal.into()) }
    }
}

impl Shard {
    pub(crate) async fn registry(&self, name: &TopicName) -> Result<Option<Registered>> {
        self.inspect(|memory| {
            let Some(TopicHead { topic, kind, .. }) = memory.get(&TopicHead::key(name))? else { return Ok(None) };
            Ok(Some(Registered { topic, kind, registry: memory.get(&topic.registry())?.unwrap_or_default() }))
        })
        .await
    }

    pub(crate) async fn schema(&self, topic: TopicRef, version: u32) -> Result<Option<SchemaDefinition>> {
        self.inspect(|memory| memory.get(&topic.schema(version))).await
    }

    /// Gives the definition's version, or `None` if the versions are no longer those that it was checked against.
    pub(crate) async fn register_schema(&self, name: &TopicName, new: &Registration) -> Result<Option<SchemaSummary>> {
        self.decide(|draft| {
            let (found, created) = (draft.get(&TopicHead::key(name))?, draft.now());
            if found.as_ref().map(|head| head.topic) != new.seen.as_ref().map(|seen| seen.topic) {
                return Ok(None);
            }
            let (topic, mut registry) = match found {
                Some(head) => {
                    check_owns_schema(name, &head)?;
                    (head.topic, draft.get(&head.topic.registry())?.unwrap_or_default())
                }
                None => {
                    let head = draft.implied_head(name)?;
                    draft.change(TopicHead::key(name).put(&head)?);
                    (head.topic, Registry::default())
                }
            };
            if new.seen.as_ref().is_some_and(|seen| seen.registry != registry) {
                return Ok(None);
            }
            let summary = match registry.versions.iter().find(|(_, hash)| *hash == new.hash) {
                Some((summary, _)) => *summary,
                None if registry.versions.len() >= limits::SCHEMA_VERSIONS => {
                    let message = format!("{name} has {} schema versions, the most allowed", limits::SCHEMA_VERSIONS);
                    return Err(Error::too_large(message).into());
                }
                None => {
                    registry.last_version += 1;
                    let summary = SchemaSummary { version: registry.last_version, kind: new.definition.kind, created };
                    registry.versions.push((summary, new.hash));
                    draft.change(topic.schema(summary.version).put(&new.definition)?);
                    summary
                }
            };
            draft.change(topic.registry().put(&Registry { compatibility: new.compatibility, ..registry })?);
            Ok(Some(summary))
        })
        .await
    }

    pub(crate) async fn delete_schemas(&self, name: &TopicName) -> Result<()> {
        self.decide(|draft| {
            let head = draft.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))?;
            check_owns_schema(name, &head)?;
            let registry = draft.get(&head.topic.registry())?.filter(|registry| !registry.versions.is_empty());
            let Registry { last_version, versions, mut deleted, .. } = registry.ok_or_else(|| no_schema(name))?;
            // A parent does not know when its partitions last took a record.
            let may_be_used = |summary: &SchemaSummary| {
                matches!(head.kind, TopicKind::Parent(_))
                    || (head.end_offset > head.start_offset && head.last_publish_time >= summary.created)
            };
            let (used, mut forgotten): (Vec<_>, _) =
                versions.iter().map(|(summary, _)| *summary).partition(may_be_used);
            deleted.extend(used.into_iter().map(|summary| (summary, draft.now())));
            let excess = deleted.len().saturating_sub(limits::SCHEMA_VERSIONS);
            forgotten.extend(deleted.drain(..excess).map(|(summary, _)| summary));
            forgotten.iter().for_each(|summary| draft.change(head.topic.schema(summary.version).delete()));
            draft.change(head.topic.registry().put(&Registry { last_version, deleted, ..Registry::default() })?);
            Ok(())
        })
        .await
    }
}
