//! The flags that name a cluster, shared by `serve` and `restore`, and those that make a node part of it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use clap::Args;
use esker_broker::Joining;
use esker_metadata::{EtcdAccess, EtcdStore, MetadataStore, SHARDS_CREATED_AT_ONCE};
use esker_replication::Quorum;
use esker_tls::{Tls, TlsFiles};
use esker_types::Role;
use esker_types::link::check_cluster_name;
use esker_types::tenancy::check_pool_name;

use crate::security_args::{bind, key_pair};

const HEADING: &str = "Cluster";

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct ClusterArgs {
    /// etcd://HOST:PORT[,HOST:PORT…]; without it, a node is standalone
    #[arg(long, env = "ESKER_METADATA", value_name = "URL")]
    metadata: Option<String>,

    /// Reach etcd over TLS, and trust the authorities in this PEM file
    #[arg(long, env = "ESKER_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,

    /// A certificate to show to etcd
    #[arg(long, env = "ESKER_ETCD_CERT", value_name = "FILE")]
    etcd_cert: Option<PathBuf>,

    /// Its key
    #[arg(long, env = "ESKER_ETCD_KEY", value_name = "FILE")]
    etcd_key: Option<PathBuf>,

    /// Holds USER:PASSWORD for etcd
    #[arg(long, env = "ESKER_ETCD_CREDENTIALS_FILE", value_name = "FILE")]
    etcd_credentials_file: Option<PathBuf>,

    /// What linked clusters call this one. It also keeps clusters that share one etcd apart
    #[arg(long, env = "ESKER_CLUSTER", value_name = "NAME", default_value = "default", value_parser = cluster_name)]
    pub cluster: String,

    /// For a new cluster: how many bookies get each record
    #[arg(long, env = "ESKER_WRITE_QUORUM", value_name = "N", default_value = "3")]
    write_quorum: usize,

    /// For a new cluster: how many must have synced it before it is acknowledged
    #[arg(long, env = "ESKER_ACK_QUORUM", value_name = "N", default_value = "2")]
    ack_quorum: usize,
}

impl ClusterArgs {
    /// `None` for a standalone node.
    pub fn store_and_quorum(&self) -> anyhow::Result<Option<(Arc<dyn MetadataStore>, Quorum)>> {
        let Some(url) = &self.metadata else { return Ok(None) };
        let tls = match (key_pair("--etcd", &self.etcd_cert, &self.etcd_key)?, self.etcd_ca.clone()) {
            (None, None) => Tls::default(),
            (Some(_), None) => bail!("--etcd-cert needs --etcd-ca"),
            (own, authority) => Tls::load(TlsFiles { own, authority, takes_anonymous: false })?,
        };
        let access = EtcdAccess { tls, credentials_file: self.etcd_credentials_file.clone() };
        Ok(Some((
            Arc::new(EtcdStore::with_access(url, &self.cluster, access)?),
            Quorum::new(self.write_quorum, self.ack_quorum)?,
        )))
    }
}

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct MemberArgs {
    /// What this node does
    #[arg(long, env = "ESKER_ROLES", value_name = "ROLES", value_delimiter = ',', default_value = "broker,bookie")]
    roles: Vec<Role>,

    /// Address for the other nodes. Beyond loopback it needs the next three flags, or --insecure
    #[arg(long, env = "ESKER_INTERNAL_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7070")]
    internal_listen: String,

    /// This node's certificate, for mutual TLS with the others. It must name the host that is advertised
    #[arg(long, env = "ESKER_INTERNAL_TLS_CERT", value_name = "FILE")]
    internal_tls_cert: Option<PathBuf>,

    /// Its key
    #[arg(long, env = "ESKER_INTERNAL_TLS_KEY", value_name = "FILE")]
    internal_tls_key: Option<PathBuf>,

    /// The authority of the nodes' certificates. Whoever has one from it can act as a node
    #[arg(long, env = "ESKER_INTERNAL_TLS_CA", value_name = "FILE")]
    internal_tls_ca: Option<PathBuf>,

    /// The host under which the other nodes reach this one [default: that of --internal-listen]
    #[arg(long, env = "ESKER_ADVERTISE", value_name = "HOST")]
    advertise: Option<String>,

    /// A record's copies go to bookies in different zones
    #[arg(long, env = "ESKER_ZONE", value_name = "NAME", default_value = "default")]
    zone: String,

    /// The pools that this bookie serves. Without `default`, it is kept for the tenants that are given the others
    #[arg(long, env = "ESKER_POOLS", value_name = "NAMES", value_delimiter = ',', default_value = "default", value_parser = pool_name)]
    pools: Vec<String>,
    /// For a new cluster: how many shards it starts with, and so how many brokers it can keep busy
    #[arg(long, env = "ESKER_SHARDS", value_name = "N", default_value = "8", value_parser = clap::value_parser!(u16).range(1..=i64::from(SHARDS_CREATED_AT_ONCE)))]
    shards: u16,
}

fn cluster_name(text: &str) -> esker_types::Result<String> {
    check_cluster_name(text).map(|()| text.to_owned())
}

fn pool_name(text: &str) -> esker_types::Result<String> {
    check_pool_name(text).map(|()| text.to_owned())
}

impl MemberArgs {
    /// `None` for a standalone node.
    pub async fn joining(self, cluster: &ClusterArgs, insecure: bool) -> anyhow::Result<Option<Joining>> {
        let own = key_pair("--internal-tls", &self.internal_tls_cert, &self.internal_tls_key)?;
        let Self { roles, internal_listen, internal_tls_ca, advertise, zone, pools, shards, .. } = self;
        let Some((metadata, quorum)) = cluster.store_and_quorum()? else {
            if !(roles.contains(&Role::Broker) && roles.contains(&Role::Bookie)) {
                bail!("a node with one role needs a cluster: add --metadata etcd://HOST:PORT");
            }
            return Ok(None);
        };
        let tls = match (own, internal_tls_ca) {
            (None, None) => Tls::default(),
            (own @ Some(_), authority @ Some(_)) => Tls::load(TlsFiles { own, authority, takes_anonymous: false })?,
            _ => bail!("--internal-tls-cert, --internal-tls-key and --internal-tls-ca are needed together"),
        };
        let listener = bind(&internal_listen, "--internal-listen", insecure || tls.is_on()).await?;
        let bound = listener.local_addr()?;
        let address = match advertise {
            Some(host) if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]:{}", bound.port()),
            Some(host) if host.is_empty() || host.contains([':', '/', ' ']) => {
                bail!(
                    "--advertise takes a host name or IP address alone, not {host:?}; the port is that of --internal-listen"
                )
            }
            Some(host) => format!("{host}:{}", bound.port()),
            None if bound.ip().is_unspecified() => bail!("other nodes cannot reach {bound}: add --advertise HOST"),
            None => bound.to_string(),
        };
        Ok(Some(Joining { metadata, roles, zone, pools, listener, address, tls, quorum, shards }))
    }
}
