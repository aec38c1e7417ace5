//! The flags that say who can reach a server, and the rule that nothing is exposed by accident.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use esker_broker::{PublicKey, Secret, TokenKeys};
use esker_http::Origin;
use esker_tls::{KeyPair, Tls, TlsFiles};
use esker_types::limits;
use tokio::net::{TcpListener, lookup_host};

#[derive(Args, Default)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Require tokens, and take those that `esker token create` makes from this secret
    #[arg(long, env = "ESKER_AUTH_SECRET_FILE", value_name = "FILE")]
    auth_secret_file: Option<PathBuf>,

    /// Require tokens, and take those that are signed for this PEM key
    #[arg(long, env = "ESKER_AUTH_PUBLIC_KEY_FILE", value_name = "FILE")]
    auth_public_key_file: Option<PathBuf>,

    /// The `iss` that the latter must have
    #[arg(long, env = "ESKER_AUTH_ISSUER", value_name = "NAME")]
    auth_issuer: Option<String>,

    /// The `aud` that they must have; without this flag they may have none
    #[arg(long, env = "ESKER_AUTH_AUDIENCE", value_name = "NAME")]
    auth_audience: Option<String>,

    /// A certificate and its intermediates in PEM; with it --listen and --pulsar-listen speak only TLS
    #[arg(long, env = "ESKER_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its key. Both files are read again when they change
    #[arg(long, env = "ESKER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// A site whose pages may use this server, such as https://app.example.com; may be repeated
    #[arg(long, env = "ESKER_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',')]
    pub allow_origin: Vec<Origin>,

    /// Listen beyond loopback without authentication, although whoever can connect can then read, write and delete everything
    #[arg(long, env = "ESKER_INSECURE", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub insecure: bool,
}

impl SecurityArgs {
    pub fn may_expose(&self) -> bool {
        self.insecure || self.auth_secret_file.is_some() || self.auth_public_key_file.is_some()
    }

    /// `None` if no token is required.
    pub fn token_keys(&self) -> anyhow::Result<Option<TokenKeys>> {
        let (issuer, audience) = (self.auth_issuer.as_deref(), self.auth_audience.as_deref());
        if self.auth_public_key_file.is_none() && issuer.or(audience).is_some() {
            bail!("--auth-issuer and --auth-audience need --auth-public-key-file");
        }
        let secret = self.auth_secret_file.as_ref().map(|path| from_file(path, Secret::new)).transpose()?;
        let read_public = |path: &PathBuf| from_file(path, |pem| PublicKey::new(pem, issuer, audience));
        let public = self.auth_public_key_file.as_ref().map(read_public).transpose()?;
        Ok((secret.is_some() || public.is_some()).then_some(TokenKeys { secret, public }))
    }

    pub fn tls(&self) -> anyhow::Result<Tls> {
        match key_pair("--tls", &self.tls_cert, &self.tls_key)? {
            Some(own) => Ok(Tls::load(TlsFiles { own: Some(own), authority: None })?),
            None => Ok(Tls::default()),
        }
    }
}

pub fn from_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> esker_types::Result<T>) -> anyhow::Result<T> {
    let read = || {
        let mut bytes = Vec::new();
        if File::open(path)?.take(limits::MIB as u64 + 1).read_to_end(&mut bytes)? > limits::MIB {
            bail!("it is over 1 MiB");
        }
        Ok(parse(&bytes)?)
    };
    read().with_context(|| path.display().to_string())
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
        let remedy = if flag == "--internal-listen" { "the --internal-tls flags" } else { "--auth-secret-file" };
        bail!(
            "{flag} {address} reaches beyond this machine without authentication, so whoever can connect could \
             read, write and delete everything; give {remedy} or, on a private network, add --insecure"
        );
    }
    TcpListener::bind(&resolved[..]).await.with_context(cannot_listen)
}
