//! Committed offsets. Each is the place of a subscription with the group's name, so it shows as a backlog, counts for
//! retention, and can be part of a transaction.

use std::collections::BTreeMap;

use esker_broker::Subscription;
use esker_types::subscription::{
    Ack, ChangeMode, SubscriptionChange, SubscriptionRef, SubscriptionSettings, SubscriptionType,
};
use esker_types::transaction::TransactionId;
use esker_types::{Error, ErrorCode, Offset, Position, Result, limits};
use futures::future::join_all;
use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::offset_fetch_response::{OffsetFetchResponsePartition, OffsetFetchResponseTopic};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};

use super::group::{Claimant, Commit, Group, Phase};
use super::subscription_name;
use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, Refusal, code_of, text};

/// Kafka's default.
const METADATA_BYTES: usize = 4 * limits::KIB;

struct Wanted<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    metadata: &'a str,
}

fn refusal(error: Error) -> Refusal {
    match error.code {
        ErrorCode::TransactionConflict => Refusal::new(Code::IllegalGeneration, error.message),
        _ => Refusal::of_coordinator(error, Code::TopicAuthorizationFailed),
    }
}

/// Says whether it has created the subscription.
async fn commit(subscription: &Subscription, offset: Offset, transaction: Option<TransactionId>) -> Result<bool> {
    let (place, is_new) = match subscription.place().await {
        Err(error) if error.code == ErrorCode::NotFound => {
            let settings = SubscriptionSettings { kind: Some(SubscriptionType::Failover), ..<_>::default() };
            subscription.configure(&SubscriptionChange { mode: ChangeMode::Ensure, settings, from: None }).await?;
            (subscription.place().await?.0, true)
        }
        place => (place?.0, false),
    };
    let through = || Ack::Through(Offset(offset.0 - 1));
    match (offset.cmp(&place.next_offset), transaction) {
        (std::cmp::Ordering::Equal, _) => {}
        (std::cmp::Ordering::Greater, Some(transaction)) => subscription.ack_in(transaction, through()).await?,
        (std::cmp::Ordering::Greater, None) => drop(subscription.ack(through()).await?),
        (std::cmp::Ordering::Less, Some(_)) => {
            return Err(Error::new(ErrorCode::TransactionConflict, "a transaction cannot move an offset back"));
        }
        (std::cmp::Ordering::Less, None) => match subscription.seek(&Position::Offset(offset)).await {
            Err(error) if error.code == ErrorCode::OffsetOutOfRange => subscription.seek(&Position::Earliest).await?,
            outcome => outcome?,
        },
    }
    Ok(is_new)
}

impl Group {
    /// One that assigns partitions itself names no member.
    fn check_committer(
        &mut self,
        claimant: Claimant<'_>,
        in_transaction: bool,
        now: esker_types::Timestamp,
    ) -> Result<(), Code> {
        if claimant.generation < 0 && claimant.id.is_empty() && (in_transaction || self.phase == Phase::Empty) {
            return Ok(());
        }
        self.check_current(claimant, now)?;
        if matches!(self.phase, Phase::Syncing { .. }) && !in_transaction {
            Err(Code::RebalanceInProgress)
        } else {
            Ok(())
        }
    }
}

impl Connection<'_> {
    pub(super) async fn subscription(&mut self, group: &str, topic: &str, partition: i32) -> Outcome<Subscription> {
        let holder = self.holder(topic, partition).await;
        let holder =
            holder.map_err(|refusal| refusal.with(Code::NotLeaderOrFollower, Code::CoordinatorNotAvailable))?;
        Ok(self.broker.subscription(SubscriptionRef::on_topic(holder, subscription_name(group)?)))
    }

    async fn commit_all(
        &mut self,
        (name, claimant): (&str, Claimant<'_>),
        all: &[Wanted<'_>],
        transaction: Option<TransactionId>,
    ) -> Outcome<Vec<Outcome<bool>>> {
        let in_transaction = transaction.is_some();
        self.change_group(name, |group, now| group.check_committer(claimant, in_transaction, now)).await?;
        let mut commits = Vec::new();
        for wanted in all {
            let subscription = self.subscription(name, wanted.topic, wanted.partition).await;
            commits.push(async move {
                let offset = Offset(u64::try_from(wanted.offset).map_err(|_| Code::OffsetOutOfRange)?);
                if wanted.metadata.len() > METADATA_BYTES {
                    return Err(Code::OffsetMetadataTooLarge.into());
                }
                commit(&subscription?, offset, transaction).await.map_err(refusal)
            });
        }
        let outcomes = join_all(commits).await;
        let noted = self.change_group(name, |group, now| {
            for (wanted, is_new) in
                all.iter().zip(&outcomes).filter_map(|(wanted, it)| Some((wanted, *it.as_ref().ok()?)))
            {
                let commit =
                    group.commits.entry(wanted.topic.to_owned()).or_default().entry(wanted.partition).or_default();
                commit.is_tentative = in_transaction && (is_new || commit.is_tentative);
                wanted.metadata.clone_into(&mut commit.metadata);
            }
            // A partition's next owner may have asked for its offset before the claim was there.
            if in_transaction { group.check_committer(claimant, true, now) } else { Ok(()) }
        });
        noted.await.map(|()| outcomes)
    }

    /// The code for each of `all`.
    async fn commit_codes(
        &mut self,
        member: (&str, Claimant<'_>),
        all: &[Wanted<'_>],
        transaction: Outcome<Option<TransactionId>>,
    ) -> Result<std::vec::IntoIter<i16>> {
        check_items(all.len())?;
        let codes: Vec<_> = match async { self.commit_all(member, all, transaction?).await }.await {
            Ok(outcomes) => outcomes.iter().map(code_of).collect(),
            Err(refusal) => vec![refusal.code.code(); all.len()],
        };
        Ok(codes.into_iter())
    }

    pub async fn commit_offsets(&mut self, request: OffsetCommitRequest, _: &Asked) -> Result<OffsetCommitResponse> {
        let (id, instance) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let claimant = Claimant { id, instance, generation: request.generation_id_or_member_epoch };
        let mut all = Vec::new();
        for (topic, it) in
            request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it)))
        {
            let metadata = it.committed_metadata.as_deref().unwrap_or_default();
            all.push(Wanted { topic, partition: it.partition_index, offset: it.committed_offset, metadata });
        }
        let mut codes = self.commit_codes((&request.group_id, claimant), &all, Ok(None)).await?;
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                OffsetCommitResponsePartition::default().with_partition_index(it.partition_index).with_error_code(code)
            });
            OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        Ok(OffsetCommitResponse::default().with_topics(topics.collect()))
    }

    pub async fn commit_offsets_in_transaction(
        &mut self,
        request: TxnOffsetCommitRequest,
        _: &Asked,
    ) -> Result<TxnOffsetCommitResponse> {
        let transaction =
            self.open_transaction(&request.transactional_id, request.producer_id.0, request.producer_epoch).await;
        let (id, instance) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let claimant = Claimant { id, instance, generation: request.generation_id_or_member_epoch };
        let mut all = Vec::new();
        for (topic, it) in
            request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it)))
        {
            let metadata = it.committed_metadata.as_deref().unwrap_or_default();
            all.push(Wanted { topic, partition: it.partition_index, offset: it.committed_offset, metadata });
        }
        let mut codes = self.commit_codes((&request.group_id, claimant), &all, transaction.map(Some)).await?;
        let topics = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut codes).map(|(it, code)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(it.partition_index)
                    .with_error_code(code)
            });
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        Ok(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
    }

    /// -1 for none.
    async fn committed(
        &mut self,
        request: &OffsetFetchRequest,
        topic: &str,
        partition: i32,
        commit: &Commit,
    ) -> Outcome<i64> {
        let place =
            async { self.subscription(&request.group_id, topic, partition).await?.place().await.map_err(refusal) };
        match place.await {
            Err(refusal) if refusal.code == Code::UnknownTopicOrPartition => Ok(-1),
            Ok((_, true)) if request.require_stable => Err(Code::UnstableOffsetCommit.into()),
            Ok((place, _)) if commit.is_tentative && place.stats.counters.acked == 0 => Ok(-1),
            place => Ok(place?.0.next_offset.0 as i64),
        }
    }

    pub async fn fetch_offsets(&mut self, request: OffsetFetchRequest, asked: &Asked) -> Result<OffsetFetchResponse> {
        let known = self.change_group(&request.group_id, |group, _| Ok(group.commits.clone())).await;
        let mut response = OffsetFetchResponse::default().with_error_code(code_of(&known));
        // The first version has errors only for partitions.
        if known.is_err() && asked.version > 1 {
            return Ok(response);
        }
        let (none, no_commit) = (BTreeMap::new(), Commit::default());
        let commits = known.as_ref().unwrap_or(&none);
        let wanted: Vec<(&str, Vec<i32>)> = match &request.topics {
            Some(topics) => topics.iter().map(|topic| (topic.name.as_str(), topic.partition_indexes.clone())).collect(),
            None => commits
                .iter()
                .map(|(topic, partitions)| (topic.as_str(), partitions.keys().copied().collect()))
                .collect(),
        };
        check_items(request.topics.iter().flatten().map(|topic| 1 + topic.partition_indexes.len()).sum())?;
        for (topic, indexes) in wanted {
            let mut partitions = Vec::new();
            for index in indexes {
                let commit = commits.get(topic).and_then(|partitions| partitions.get(&index)).unwrap_or(&no_commit);
                let offset = match &known {
                    Ok(_) => self.committed(&request, topic, index, commit).await,
                    Err(refusal) => Err(refusal.clone()),
                };
                match &offset {
                    // Clients try again only if that is said of the whole request.
                    Err(refusal) if refusal.code == Code::CoordinatorNotAvailable => {
                        response.error_code = code_of(&offset)
                    }
                    Ok(-1) | Err(Refusal { code: Code::TopicAuthorizationFailed, .. }) if request.topics.is_none() => {
                        continue;
                    }
                    _ => {}
                }
                let answer = OffsetFetchResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(&offset));
                let metadata = if matches!(offset, Ok(0..)) { commit.metadata.as_str() } else { "" };
                partitions.push(answer.with_committed_offset(offset.unwrap_or(-1)).with_metadata(Some(text(metadata))));
            }
            if !partitions.is_empty() {
                response.topics.push(
                    OffsetFetchResponseTopic::default().with_name(text(topic).into()).with_partitions(partitions),
                );
            }
        }
        Ok(response)
    }
}
