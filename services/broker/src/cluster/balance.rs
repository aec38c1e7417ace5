//! Which broker should own which shard. Moving one moves no data.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use esker_metadata::ClusterView;
use esker_rpc::{Method, Service};
use esker_types::{NodeId, Role, ShardActivity, ShardId, limits};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::checkpoint::Checkpoint;
use crate::context::Context;
use crate::roster::Roster;
use crate::router::Router;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A shard's load is not judged until it has been measured for this long on its present owner.
const MEASURED_AFTER: Duration = Duration::from_secs(3);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// What a shard weighs beside its load, in bytes per second, so that idle shards spread evenly too.
const SHARD_WEIGHT: u64 = limits::MIB as u64;

/// Asks a broker about every shard that it serves, and for how long it has.
#[derive(Serialize, Deserialize)]
struct Activity;

impl Method for Activity {
    const ID: u16 = 10;
    type Reply = Vec<(ShardId, ShardActivity, Duration)>;
}

fn local_activity(router: &Router) -> <Activity as Method>::Reply {
    router.local_shards().iter().map(|shard| (shard.id, shard.activity(), shard.load.measured_for())).collect()
}

pub(crate) fn serve_activity(service: &mut Service, router: Router) {
    service.handle(move |Activity, _| std::future::ready(local_activity(&router)));
}

/// From this broker and from every other owner that answers.
pub(super) async fn gather_activity(roster: &Roster, router: &Router) -> HashMap<ShardId, (ShardActivity, Duration)> {
    let owners = roster.peers.iter().filter(|(node, _)| roster.view.shards_of(**node) > 0);
    let answers = join_all(owners.map(|(_, peer)| timeout(ANSWER_WITHIN, peer.call(&Activity).reply()))).await;
    let shards = answers.into_iter().flatten().flatten().flatten().chain(local_activity(router));
    shards.map(|(id, activity, measured_for)| (id, (activity, measured_for))).collect()
}

/// A broker for each shard that has no live owner, or whose owner is `leaving`. Every node that has the same
/// view gets the same answer.
pub(super) fn assign(view: &ClusterView, leaving: Option<NodeId>) -> HashMap<ShardId, NodeId> {
    let brokers = view.workers(Role::Broker).filter(|node| Some(*node) != leaving);
    let mut counts: BTreeMap<NodeId, usize> = brokers.map(|node| (node, view.shards_of(node))).collect();
    let mut assigned = HashMap::new();
    for shard in view.shards.iter().filter(|shard| view.live_owner(shard).is_none_or(|owner| Some(owner) == leaving)) {
        let chosen = counts.iter_mut().min_by_key(|(node, count)| (Some(**node) != shard.successor, **count));
        if let Some((node, count)) = chosen {
            *count += 1;
            assigned.insert(shard.id, *node);
        }
    }
    assigned
}

/// The shards that `me` should give away, and to whom: only while it carries the most, the lightest broker
/// carries a fifth less, and the move leaves the two clearly closer than they were.
fn moves(me: NodeId, mut totals: BTreeMap<NodeId, u64>, mut mine: Vec<(ShardId, u64)>) -> HashMap<ShardId, NodeId> {
    let mut moves = HashMap::new();
    while let Some((&heaviest, &most)) = totals.iter().max_by_key(|(_, total)| **total)
        && let Some((&lightest, &least)) = totals.iter().min_by_key(|(_, total)| **total)
        && heaviest == me
        && most - least > most / 5
    {
        let gap = most - least;
        let helpful = (0..mine.len()).filter(|&index| mine[index].1 <= gap / 4 * 3);
        let Some(best) = helpful.min_by_key(|&index| mine[index].1.abs_diff(gap / 2)) else { break };
        let (shard, weight) = mine.swap_remove(best);
        totals.extend([(me, most - weight), (lightest, least + weight)]);
        moves.insert(shard, lightest);
    }
    moves
}

async fn moves_by_load(context: &Context, roster: &Roster, router: &Router) -> Option<HashMap<ShardId, NodeId>> {
    let view = &roster.view;
    let mut totals: BTreeMap<NodeId, u64> = view.workers(Role::Broker).map(|node| (node, 0)).collect();
    totals.keys().nth(1)?;
    let (activity, mut mine) = (gather_activity(roster, router).await, Vec::new());
    for shard in &view.shards {
        // While any shard is on the move or unmeasured, the picture is not worth acting on.
        let (activity, _) = activity.get(&shard.id).filter(|(_, measured_for)| *measured_for > MEASURED_AFTER)?;
        let (owner, weight) = (view.live_owner(shard)?, SHARD_WEIGHT + activity.load);
        *totals.get_mut(&owner)? += weight;
        mine.extend((owner == context.node).then_some((shard.id, weight)));
    }
    Some(moves(context.node, totals, mine))
}

pub(super) async fn rebalance_continually(context: Arc<Context>, router: Router) {
    loop {
        sleep(CHECK_EVERY).await;
        let (roster, shards) = (context.roster(), router.local_shards());
        // A shard on its way out still counts as this broker's load, and another would be sent after it.
        if roster.stale || shards.is_empty() || shards.iter().any(|shard| shard.is_closing()) {
            continue;
        }
        let moves = if roster.view.draining.contains(&context.node) {
            assign(&roster.view, Some(context.node))
        } else {
            moves_by_load(&context, &roster, &router).await.unwrap_or_default()
        };
        for (shard, successor) in shards.iter().filter_map(|shard| Some((shard, *moves.get(&shard.id)?))) {
            // Here it goes on taking writes through a bucket outage, which its successor could not open it in.
            if Checkpoint::writer_epoch(&context.checkpoints, shard.id).await.is_err() {
                break;
            }
            tracing::info!(shard = %shard.id, %successor, "handing the shard over");
            shard.hand_over(Some(successor));
        }
    }
}
