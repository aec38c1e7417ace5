//! What an operator can see of the cluster, and ask of it.

use esker_metadata::{ClusterView, DEFAULT_POOL, NodeRecord, ShardRecord};
use esker_replication::Quorum;
use esker_types::{
    ClusterStatus, Error, NodeId, NodeState, NodeStatus, PoolStatus, Result, Role, ShardActivity, ShardId, ShardStatus,
};
use futures::future::try_join_all;

use super::balance::gather_activity;
use crate::Broker;
use crate::calls;

#[derive(Clone)]
pub struct Cluster {
    pub(crate) broker: Broker,
}

impl Cluster {
    pub async fn status(&self) -> ClusterStatus {
        let roster = self.broker.context.roster();
        let fresh = if roster.stale { None } else { self.broker.context.metadata.existing_view().await.ok() };
        let view = fresh.as_ref().unwrap_or(&roster.view);
        let mut activity = gather_activity(&roster, &self.broker.router).await;
        let pool = |(name, quorum): (&String, &Quorum)| PoolStatus {
            name: name.clone(),
            write_quorum: quorum.write,
            ack_quorum: quorum.ack,
        };
        let mut nodes: Vec<_> = view.nodes().map(|node| node_status(view, node)).collect();
        nodes.sort_by(|a, b| (&a.roles, &a.zone, &a.address).cmp(&(&b.roles, &b.zone, &b.address)));
        let shard = |record: &ShardRecord| {
            shard_status(view, record, activity.remove(&record.id).map(|(activity, _)| activity))
        };
        ClusterStatus {
            id: view.cluster.id,
            stale: fresh.is_none(),
            pools: view.cluster.pools.iter().map(pool).collect(),
            nodes,
            shards: view.shards.iter().map(shard).collect(),
        }
    }

    /// Starts or stops draining a node, named by its id or address. `status` shows when it is drained.
    pub async fn set_draining(&self, node: &str, draining: bool) -> Result<NodeStatus> {
        self.broker.require_cluster_admin("drain a node")?;
        let mut view = self.broker.context.metadata.existing_view().await?;
        let named = |record: &&NodeRecord| node.parse() == Ok(record.id) || record.address.as_deref() == Some(node);
        let missing =
            || Error::not_found(format!("no node has the id or address {node:?}; `esker cluster status` lists them"));
        let record = view.nodes().find(named).cloned().ok_or_else(missing)?;
        if draining {
            check_others_suffice(&view, record.id)?;
            view.draining.insert(record.id);
        } else {
            view.draining.remove(&record.id);
        }
        self.broker.context.metadata.set_draining(record.id, draining).await?;
        Ok(node_status(&view, &record))
    }

    /// Applies to each shard from its next segment on.
    pub async fn set_quorum(&self, pool: &str, write: usize, ack: usize) -> Result<()> {
        self.broker.require_cluster_admin("set a quorum")?;
        let (quorum, bookies) = (
            Quorum::new(write, ack)?,
            self.broker.context.metadata.existing_view().await?.workers(Role::Bookie).count(),
        );
        if ack > bookies {
            return Err(Error::invalid(format!(
                "an ack quorum of {ack} would stop all writes: {bookies} bookies are up"
            )));
        }
        self.broker.context.metadata.set_quorum(pool, quorum).await
    }

    /// Gives the upper half of a shard's slots to a new shard, whose id it answers.
    pub async fn split(&self, shard: ShardId) -> Result<ShardId> {
        self.broker.require_cluster_admin("split a shard")?;
        let view = self.broker.context.metadata.existing_view().await?;
        let record = view.shard(shard).ok_or_else(|| Error::not_found(format!("there is no shard {shard}")))?;
        self.broker.router.call(record.slots.start, calls::Split {}).await
    }

    /// Answers when the bucket alone holds everything that was acknowledged before the call.
    pub async fn offload(&self) -> Result<()> {
        self.broker.require_cluster_admin("offload the cluster")?;
        let view = self.broker.context.metadata.existing_view().await?;
        try_join_all(view.shards.iter().map(|shard| self.broker.router.call(shard.slots.start, calls::OffloadAll {})))
            .await
            .map(drop)
    }
}

fn check_others_suffice(view: &ClusterView, node: NodeId) -> Result<()> {
    let ack = view.cluster.pools.get(DEFAULT_POOL).map_or(1, |quorum| quorum.ack);
    for (role, needed) in [(Role::Broker, 1), (Role::Bookie, ack)] {
        let left = view.workers(role).filter(|other| *other != node).count();
        if view.takes_work(node, role) && left < needed {
            return Err(Error::invalid(format!(
                "writes need {needed} {role}(s), and draining {node} would leave {left}; add one first"
            )));
        }
    }
    Ok(())
}

fn node_status(view: &ClusterView, record: &NodeRecord) -> NodeStatus {
    let NodeRecord { id, address, zone, roles, release, .. } = record.clone();
    let (shards, hot_segments) = (view.shards_of(id), view.segments_on(id));
    let state = match (view.draining.contains(&id), view.alive.contains_key(&id)) {
        (true, _) if shards + hot_segments == 0 => NodeState::Drained,
        (true, true) => NodeState::Draining,
        (false, true) => NodeState::Up,
        (_, false) => NodeState::Down,
    };
    NodeStatus { id, address, zone, roles, version: release, state, shards, hot_segments }
}

pub(super) fn shard_status(view: &ClusterView, record: &ShardRecord, activity: Option<ShardActivity>) -> ShardStatus {
    let wanted = view.cluster.pools.get(&record.pool).map_or(1, |quorum| quorum.write);
    let copies = |bookies: &[NodeId]| bookies.iter().filter(|node| view.alive.contains_key(node)).count();
    ShardStatus {
        id: record.id,
        slots: record.slots.clone(),
        owner: view.live_owner(record),
        epoch: record.epoch,
        writing_to: record.chain.open_segment().map(|open| open.bookies.clone()).unwrap_or_default(),
        hot_segments: record.chain.segments.len(),
        under_replicated: record.chain.segments.iter().filter(|segment| copies(&segment.bookies) < wanted).count(),
        activity,
    }
}
