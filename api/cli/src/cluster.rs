use std::time::Duration;

use anyhow::Result;
use esker_client::Client;
use esker_client::wire::{ClusterDescription, NodeDescription, PoolSettings, ShardDescription};
use esker_types::units::format_size;

use crate::connection::Connection;
use crate::links::{self, LinkFlags};
use crate::terminal::{Progress, counted, printable, remark, say, table};
use crate::topic::Form;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  esker cluster status\n  esker cluster drain 10.0.1.7:7070")]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show nodes, shard owners, under-replicated segments and offload lag
    Status {
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Move all work off a node, and wait until it is safe to stop and wipe
    Drain(Node),
    /// Let a drained node take work again
    Undrain(Node),
    /// Wait until no node is draining and no segment lacks a copy, so that the next node may be stopped
    Wait,
    /// Give half of a busy shard's topics to a new shard
    Split {
        /// The shard's id
        shard: String,
    },
    /// Set how many copies each record gets, in a pool of bookies that this creates if need be
    #[command(
        after_help = "Examples:\n  esker cluster quorum --write 3 --ack 2\n  esker cluster quorum --pool acme --write 3 --ack 3 --shards 4"
    )]
    Quorum {
        /// How many bookies get each record
        #[arg(long)]
        write: usize,
        /// How many must have synced it before it is acknowledged
        #[arg(long)]
        ack: usize,
        /// The pool of bookies
        #[arg(long, default_value = "default")]
        pool: String,
        /// For a new pool: how many brokers it can keep busy [default: 1]
        #[arg(long, value_name = "N")]
        shards: Option<u16>,
    },
    /// Move every topic's records to the bucket now, and wait until they are there
    Offload,
    /// Create or change the link to another cluster, over which namespaces are replicated
    Link(LinkFlags),
    /// Show each link's state and lag
    Links {
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Delete a link. A new one of its name goes on where it stopped
    Unlink {
        /// The other cluster's name
        name: String,
    },
}

#[derive(clap::Args)]
struct Node {
    /// The node's id or address, as `status` shows them
    node: String,
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::Status { output: Form::Text } => say(described(&client.cluster().await?))?,
            Action::Status { output: Form::Json } => say(serde_json::to_string_pretty(&client.cluster().await?)?)?,
            Action::Drain(Node { node }) => drain(&client, &node).await?,
            Action::Undrain(Node { node }) => {
                remark(format!("Node {} takes work again", client.set_draining(&node, false).await?.id))
            }
            Action::Wait => wait(&client).await?,
            Action::Link(flags) => flags.run(&client).await?,
            Action::Links { output: Form::Text } => say(links::described(&client.links().await?))?,
            Action::Links { output: Form::Json } => say(serde_json::to_string_pretty(&client.links().await?)?)?,
            Action::Unlink { name } => client.delete_link(&name).await.map(|()| remark(format!("Unlinked {name}")))?,
            Action::Split { shard } => say(client.split(&shard).await?)?,
            Action::Quorum { write, ack, pool, shards } => {
                client.set_quorum(&pool, PoolSettings { write_quorum: write, ack_quorum: ack, shards }).await?;
                remark(format!("New records go to {write} bookies, and are acknowledged once {ack} have synced them"));
            }
            Action::Offload => {
                let progress = Progress::Waiting.start("Offloading");
                client.offload_cluster().await?;
                drop(progress);
                remark("Everything acknowledged so far is in the bucket");
            }
        }
        Ok(())
    }
}

async fn drain(client: &Client, node: &str) -> Result<()> {
    let id = client.set_draining(node, true).await?.id;
    let cluster = client.cluster().await?;
    for pool in &cluster.pools {
        let left = cluster.nodes.iter().filter(|node| node.pools.contains(&pool.name) && node.state == "up").count();
        if left < pool.write_quorum {
            remark(format!(
                "Note: new records get only {left} copies until another bookie of the pool {} is up",
                pool.name
            ));
        }
    }
    let progress = Progress::Waiting.start("Draining");
    let mut told = None;
    loop {
        // After a pause, so that an owner who chose this node just before the drain has recorded its segment.
        tokio::time::sleep(POLL).await;
        let cluster = client.cluster().await?;
        if !cluster.stale && cluster.nodes.iter().find(|node| node.id == id).is_none_or(NodeDescription::is_drained) {
            break;
        }
        let failure = cluster.shards.into_iter().find_map(|shard| shard.offload_failure);
        if let (None, Some(failure)) = (&told, &failure) {
            progress.suspend(|| remark(format!("Waiting for offload, which is failing: {}", printable(failure))));
        }
        told = failure;
    }
    drop(progress);
    remark(format!("Node {id} is drained: it can be stopped, and its disk wiped"));
    Ok(())
}

async fn wait(client: &Client) -> Result<()> {
    let mut told = None;
    while let Some(cause) = unrest(&client.cluster().await?) {
        if told.replace(cause) != Some(cause) {
            remark(format!("Waiting: {cause}"));
        }
        tokio::time::sleep(POLL).await;
    }
    remark("No node is draining, and no segment lacks a copy");
    Ok(())
}

fn unrest(cluster: &ClusterDescription) -> Option<&'static str> {
    let causes = [
        (cluster.stale, "the metadata store does not answer"),
        (cluster.nodes.iter().any(|node| node.state == "draining"), "a node is draining"),
        (cluster.under_replicated_segments > 0, "a segment has fewer copies than the write quorum"),
    ];
    causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
}

fn described(cluster: &ClusterDescription) -> String {
    let mut lines = vec![format!("Cluster {}", cluster.id)];
    if cluster.stale {
        lines.push("The metadata store does not answer: this is the last that was known.".into());
    }
    for pool in &cluster.pools {
        lines.push(format!("Pool {}: write quorum {}, ack quorum {}", pool.name, pool.write_quorum, pool.ack_quorum));
    }
    let columns = ["node", "address", "roles", "pools", "zone", "version", "state", "shards", "hot segments"];
    lines.push(table(&aligned(columns, 7), cluster.nodes.iter().map(node_row)));
    let columns = ["shard", "pool", "slots", "owner", "epoch", "load/s", "hot", "under-replicated", "offload lag"];
    lines.push(table(&aligned(columns, 4), cluster.shards.iter().map(shard_row)));
    for shard in &cluster.shards {
        lines.extend(
            shard.offload_failure.iter().map(|why| format!("Shard {} cannot offload: {}", shard.id, printable(why))),
        );
    }
    let under_replicated = counted(cluster.under_replicated_segments as u64, "under-replicated segment");
    lines.push(format!("{under_replicated}; offload lag {:.1} s", cluster.offload_lag_seconds));
    lines.join("\n")
}

/// The columns from `first_number` on are aligned right.
fn aligned<const N: usize>(columns: [&str; N], first_number: usize) -> [(&str, bool); N] {
    std::array::from_fn(|index| (columns[index], index >= first_number))
}

fn node_row(node: &NodeDescription) -> Vec<String> {
    let NodeDescription { id, address, zone, roles, pools, version, state, shards, hot_segments } = node.clone();
    vec![
        id,
        address.unwrap_or_default(),
        roles.join(","),
        pools.join(","),
        zone,
        version,
        state,
        shards.to_string(),
        hot_segments.to_string(),
    ]
}

fn shard_row(shard: &ShardDescription) -> Vec<String> {
    let owner = match (&shard.owner, shard.serving) {
        (Some(owner), true) => owner.clone(),
        (Some(owner), false) => format!("{owner} (not serving)"),
        (None, _) => "none".into(),
    };
    vec![
        shard.id.clone(),
        shard.pool.clone(),
        format!("{}-{}", shard.first_slot, shard.end_slot.saturating_sub(1)),
        owner,
        shard.epoch.to_string(),
        format_size(shard.load_bytes_per_second),
        format_size(shard.hot_bytes),
        shard.under_replicated.to_string(),
        format!("{:.1} s", shard.offload_lag_seconds),
    ]
}
