//! One process's share of a cluster. Standalone is a cluster of one: embedded metadata, both roles, one shard.

mod config;
mod data_dir;
mod joining;
pub(crate) mod manifest;
mod restore;
mod wiping;

use std::sync::Arc;
use std::time::Duration;

use esker_bookie::{BookieConfig, Disk, LocalBookie, LocalOffloader};
use esker_cold::{Bucket, CacheConfig, ColdReader, ColdWriter, CpuPool};
use esker_metadata::{ClusterView, Metadata, NodeRecord};
use esker_replication::Quorum;
use esker_rpc::{Identity, Service};
use esker_tls::Tls;
use esker_types::{Error, ErrorCode, NodeId, Result, Role};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::config::{Joining, NodeConfig};
use self::data_dir::DataDir;
use self::joining::{CheckedOffloader, Joiner};
pub use self::restore::{RestoreTarget, RestoredTopic, restore};
use crate::checkpoint::Checkpoints;
use crate::cluster::{self, Membership, Placement, Registration};
use crate::context::Context;
use crate::cursor::Compactions;
use crate::metrics::Metrics;
use crate::roster::{Member, Roster};
use crate::router::{Router, Routes};
use crate::schemas::Validator;
use crate::{Broker, Settings, calls, quotas};

const SAVE_TRAFFIC: Duration = Duration::from_secs(2);
const HAND_OVER: Duration = Duration::from_secs(15);
/// How long a stopping bookie waits for owners to move their open segments elsewhere.
const ROLL_AWAY: Duration = Duration::from_secs(1);

pub struct Node {
    broker: Broker,
    context: Arc<Context>,
    bookie: Option<LocalBookie>,
    routes: watch::Receiver<Routes>,
    stopping: CancellationToken,
    handed_over: CancellationToken,
    leave: CancellationToken,
    registration: Shared<BoxFuture<'static, Result<()>>>,
    tasks: Vec<AbortOnDropHandle<()>>,
    _directory_lock: Option<Arc<dyn Disk>>,
}

/// A node's parts, before they are started.
struct Parts {
    config: NodeConfig,
    bucket: Bucket,
    metadata: Metadata,
    view: ClusterView,
    bookie: Option<LocalBookie>,
    record: NodeRecord,
    listener: Option<(TcpListener, Tls)>,
}

impl Node {
    /// Returns once requests can be served. Waits, and says so in the log, while the bucket is away.
    pub async fn standalone(config: NodeConfig) -> Result<Self> {
        let directory = DataDir(config.data_dir.clone());
        let disk = directory.journal_disk()?;
        let bucket = directory.bucket(config.bucket_url.as_deref()).await?;
        Self::standalone_on(config, disk, bucket).await
    }

    /// Like [`Self::standalone`], with the journal's disk and the bucket given.
    pub async fn standalone_on(config: NodeConfig, disk: Arc<dyn Disk>, bucket: Bucket) -> Result<Self> {
        let bookie = open_bookie(disk, &config.settings).await?;
        let metadata = DataDir(config.data_dir.clone()).embedded_metadata().await?;
        let view = Joiner { metadata: &metadata, bucket: &bucket, quorum: Quorum::SINGLE, shards: 1 }.join().await?;
        let mut segments = view.shards.iter().flat_map(|shard| &shard.chain.segments);
        if let Some(lost) = segments.find(|segment| !segment.bookies.contains(&bookie.id())) {
            return Err(Error::damaged(format!(
                "the journal in {} is not the one that holds segment {}, whose records are not yet in the bucket; to go \
                 on without them, run `esker restore` with a new data directory",
                config.data_dir.display(),
                lost.number
            )));
        }
        let record = node_record(bookie.id(), vec![Role::Broker, Role::Bookie], String::new(), None);
        let node =
            Self::start(Parts { config, bucket, metadata, view, bookie: Some(bookie), record, listener: None }).await?;
        let mut routes = node.routes.clone();
        while let Err(error) = node.broker.router.check_all_routed() {
            if error.code != ErrorCode::Unavailable || routes.changed().await.is_err() {
                return Err(error);
            }
        }
        Ok(node)
    }

    /// Returns once it has found its cluster. Waits, and says so in the log, while etcd is away.
    pub async fn join(config: NodeConfig, joining: Joining) -> Result<Self> {
        let needs_bucket =
            || Error::invalid("a cluster needs a bucket that every node reaches: set --bucket to s3://… or gs://…");
        let url = config.bucket_url.as_deref().filter(|url| !url.starts_with("file:")).ok_or_else(needs_bucket)?;
        let bucket = Bucket::open(url).await?;
        // Taken by a broker too: the lock keeps two nodes from sharing one cache.
        let disk = DataDir(config.data_dir.clone()).journal_disk()?;
        Self::join_on(config, joining, disk, bucket).await
    }

    /// Like [`Self::join`], with the journal's disk and the bucket given.
    pub async fn join_on(config: NodeConfig, joining: Joining, disk: Arc<dyn Disk>, bucket: Bucket) -> Result<Self> {
        let Joining { metadata, mut roles, zone, pools, listener, address, tls, quorum, shards } = joining;
        roles.sort();
        roles.dedup();
        let bookie =
            if roles.contains(&Role::Bookie) { Some(open_bookie(disk.clone(), &config.settings).await?) } else { None };
        let metadata = Metadata::new(metadata);
        let view = Joiner { metadata: &metadata, bucket: &bucket, quorum, shards }.join().await?;
        let id = bookie.as_ref().map_or_else(NodeId::random, LocalBookie::id);
        let record = NodeRecord { pools, ..node_record(id, roles, zone, Some(address)) };
        let mut node =
            Self::start(Parts { config, bucket, metadata, view, bookie, record, listener: Some((listener, tls)) })
                .await?;
        node._directory_lock = Some(disk);
        Ok(node)
    }

    async fn start(parts: Parts) -> Result<Self> {
        let Parts { config: NodeConfig { data_dir, settings, .. }, bucket, metadata, view, bookie, record, listener } =
            parts;
        let record = NodeRecord { endpoints: settings.endpoints.clone(), ..record };
        let identity = Identity { cluster: view.cluster.id, node: record.id };
        if bookie.is_some() {
            DataDir(data_dir.clone()).bind(identity.node, identity.cluster)?;
        }
        let pool = CpuPool::new(std::thread::available_parallelism().map_or(1, usize::from));
        let disk_cache =
            (!bucket.is_local() && settings.cache_size > 0).then(|| (data_dir.join("cache"), settings.cache_size));
        let cache = CacheConfig { memory_bytes: settings.cold_cache_memory(), disk: disk_cache };
        bucket.learn_of(&view.tenancy.buckets);
        let incarnation = view.cluster.incarnation;
        let roster = watch::Sender::new(Arc::new(Roster::empty(view.clone())));
        let context = Arc::new(Context {
            node: record.id,
            incarnation,
            metadata: metadata.clone(),
            tls: listener.as_ref().map(|(_, tls)| tls.clone()).unwrap_or_default(),
            roster: roster.subscribe(),
            cold_reader: ColdReader::open(bucket.clone(), pool.clone(), cache).await?,
            compactions: Compactions::new(pool.clone(), data_dir, settings.compaction_memory()),
            cold_writer: ColdWriter::new(bucket.clone(), pool),
            checkpoints: Checkpoints::new(bucket.clone(), &settings),
            bucket,
            couriers: <_>::default(),
            metrics: Metrics::new(),
            recent: <_>::default(),
            meters: <_>::default(),
            validator: Validator::new(),
            histories: <_>::default(),
            settings,
        });
        let own_bookie = bookie.clone().map(Arc::new).map(|bookie| {
            let offloader = LocalOffloader::new(bookie.clone(), context.cold_writer.clone());
            let (bucket, cluster) = (context.bucket.clone(), identity.cluster);
            Member::new(bookie, Arc::new(CheckedOffloader { offloader, bucket, cluster, checked: Arc::default() }))
        });
        let (route_sender, routes) = watch::channel(Routes { shards: Vec::new(), trusted_until: Instant::now() });
        let broker = Broker::new(&context, Router::new(routes.clone(), &context));

        let mut tasks = Vec::new();
        if let Some((listener, tls)) = listener {
            tasks.push(tokio::spawn(service(&broker, own_bookie.clone()).serve(listener, identity, tls)));
        }
        let (stopping, handed_over, leave) = <(CancellationToken, CancellationToken, CancellationToken)>::default();
        let (membership, updates) = watch::channel(Membership::untrusted(view));
        tasks.push(tokio::spawn(wiping::wipe_on_call(updates.clone(), context.cold_reader.clone(), bookie.clone())));
        let placement = Placement::new(context.clone(), own_bookie, roster, route_sender);
        tasks.push(tokio::spawn(placement.run(updates, stopping.clone(), handed_over.clone())));
        tracing::info!(node = %record.id, cluster = %identity.cluster, "starting");
        let registration =
            Registration { metadata, record, membership, bookie: bookie.clone(), stopping: stopping.clone() };
        let registration = AbortOnDropHandle::new(tokio::spawn(registration.maintain(leave.clone())));
        Ok(Self {
            broker,
            context,
            bookie,
            routes,
            stopping,
            handed_over,
            leave,
            registration: registration
                .map(|ended| ended.map_err(|error| Error::internal(error.to_string()))?)
                .boxed()
                .shared(),
            _directory_lock: None,
            tasks: tasks.into_iter().map(AbortOnDropHandle::new).collect(),
        })
    }

    pub fn id(&self) -> NodeId {
        self.context.node
    }

    /// Answers any request, on a node of any role.
    pub fn broker(&self) -> Broker {
        self.broker.clone()
    }

    /// For the SQL engine, so that queries and cursors share one cache.
    pub fn cold_reader(&self) -> ColdReader {
        self.context.cold_reader.clone()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.context.metrics.register(registry);
        registry.register_collector(Box::new(crate::subscription::SubscriptionGauges(self.broker())));
        registry.register_collector(Box::new(crate::cluster::ClusterGauges(self.broker())));
        registry.register_collector(Box::new(crate::links::LinkGauges(self.broker())));
        self.context.bucket.register_metrics(registry);
        self.context.cold_reader.register_metrics(registry);
        self.bookie.iter().for_each(|bookie| bookie.register_metrics(registry));
    }

    /// Resolves if the journal's disk fails, or the cluster is replaced. The process should then exit.
    pub async fn failed(&self) -> Error {
        tokio::select! {
            Some(cause) = futures::future::OptionFuture::from(self.bookie.as_ref().map(LocalBookie::failed)) => {
                Error::internal(format!("the journal has stopped: {cause}"))
            }
            Err(error) = self.registration.clone() => error,
            else => std::future::pending().await,
        }
    }

    /// Hands its shards over and leaves. Hot records stay in the journals.
    pub async fn close(self) {
        let _ = timeout(SAVE_TRAFFIC, self.broker.save_traffic()).await;
        self.stopping.cancel();
        let _ = timeout(HAND_OVER, self.handed_over.cancelled()).await;
        let written_to = |roster: &Arc<Roster>| {
            let mut open = roster.view.shards.iter().flat_map(|shard| shard.chain.unsealed());
            open.any(|segment| segment.bookies.contains(&self.context.node))
        };
        let _ = timeout(ROLL_AWAY, self.context.roster.clone().wait_for(|roster| !written_to(roster)).map(drop)).await;
        self.leave.cancel();
        let _ = self.registration.await;
        for task in self.tasks {
            task.abort();
            let _ = task.await;
        }
        self.context.cold_reader.close().await;
        if let Some(bookie) = self.bookie {
            bookie.close().await;
        }
    }
}

fn node_record(id: NodeId, roles: Vec<Role>, zone: String, address: Option<String>) -> NodeRecord {
    NodeRecord {
        id,
        address,
        zone,
        roles,
        release: env!("CARGO_PKG_VERSION").to_owned(),
        stopping: false,
        crowded: false,
        pools: Vec::new(),
        endpoints: <_>::default(),
    }
}

/// What this node answers to the others.
fn service(broker: &Broker, own_bookie: Option<Member>) -> Service {
    let (mut service, router) = (Service::default(), &broker.router);
    quotas::serve(&mut service, broker);
    router.serve_appends(&mut service);
    calls::serve_all(router, &mut service);
    cluster::serve_activity(&mut service, router.clone());
    cluster::serve_traffic(&mut service, broker.context.clone());
    if let Some(Member { bookie, offloader, .. }) = own_bookie {
        esker_bookie::serve(&mut service, bookie, offloader);
    }
    service
}

async fn open_bookie(disk: Arc<dyn Disk>, settings: &Settings) -> Result<LocalBookie> {
    let config = BookieConfig {
        file_size: settings.journal_file_size(),
        capacity: settings.journal_size,
        cache_bytes: settings.bookie_cache_memory(),
    };
    let opened = tokio::task::spawn_blocking(move || LocalBookie::open(disk, config)).await;
    opened.map_err(|error| Error::internal(error.to_string()))?.map_err(|error| Error::damaged(error.to_string()))
}
