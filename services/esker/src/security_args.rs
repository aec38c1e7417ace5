//! The flags that say who can reach a server, and the rule that nothing is exposed by accident.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use esker_http::Origin;
use esker_tls::{KeyPair, Tls, TlsFiles};
use tokio::net::{TcpListener, lookup_host};

#[derive(Args, Default)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// A certificate and its intermediates in PEM; with it --listen and --pulsar-listen speak only TLS
    #[arg(long, env = "ESKER_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its key. Both files are read again when they change
    #[arg(long, env = "ESKER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// A site whose pages may use this server, such as https://app.example.com; may be repeated
    #[arg(long, env = "ESKER_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<Origin>,

    /// Listen beyond loopback, although whoever can connect can then read, write and delete everything
    #[arg(long, env = "ESKER_INSECURE", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub insecure: bool,
}

impl SecurityArgs {
    pub fn tls(&self) -> anyhow::Result<Tls> {
        match key_pair("--tls", &self.tls_cert, &self.tls_key)? {
            Some(own) => Ok(Tls::load(TlsFiles { own: Some(own), authority: None })?),
            None => Ok(Tls::default()),
        }
    }
}

/// From the flags `PREFIX-cert` and `PREFIX-key`.
pub fn key_pair(prefix: &str, chain: &Option<PathBuf>, key: &Option<PathBuf>) -> anyhow::Result<Option<KeyPair>> {
    match (chain.clone(), key.clone()) {
        (Some(chain), Some(key)) => Ok(Some(KeyPair { chain, key })),
        (None, None) => Ok(None),
        _ => bail!("{prefix}-cert and {prefix}-key are needed together"),
    }
}

pub async fn bind(address: &str, flag: &str, may_expose: bool) -> anyhow::Result<TcpListener> {
    let cannot_listen = || format!("cannot listen on {address}; choose another address with {flag}");
    let resolved: Vec<_> = lookup_host(address).await.with_context(cannot_listen)?.collect();
    if !may_expose && !resolved.iter().all(|one| one.ip().to_canonical().is_loopback()) {
        bail!(
            "{flag} {address} reaches beyond this machine without authentication, so whoever can connect could \
             read, write and delete everything; if the network is private, add --insecure"
        );
    }
    TcpListener::bind(&resolved[..]).await.with_context(cannot_listen)
}
