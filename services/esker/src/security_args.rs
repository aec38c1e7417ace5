//! The flags that say who can reach a server, and the rule that nothing is exposed by accident.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use esker_broker::{Provider, PublicKey, Secret, TokenKeys};
use esker_http::Origin;
use esker_tls::{KeyPair, Tls, TlsFiles, read_small_file};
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

    /// Require tokens, and take those of this OpenID Connect provider, such as https://login.example.com
    #[arg(long, env = "ESKER_AUTH_OIDC_ISSUER", value_name = "URL")]
    auth_oidc_issuer: Option<String>,
    /// The `aud` that the key's or the provider's tokens must have; without this flag the key's may have none
    #[arg(long, env = "ESKER_AUTH_AUDIENCE", value_name = "NAME")]
    auth_audience: Option<String>,

    /// A subject that may do everything, however it is authenticated; may be repeated
    #[arg(long, env = "ESKER_AUTH_ADMIN", value_name = "SUBJECT")]
    auth_admin: Vec<String>,
    /// A certificate and its intermediates in PEM; with it all listeners for clients speak only TLS
    #[arg(long, env = "ESKER_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its key. Both files are read again when they change
    #[arg(long, env = "ESKER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Require authentication, and take the common name of a client certificate from these authorities as a subject
    #[arg(long, env = "ESKER_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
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
    fn authenticates(&self) -> bool {
        let files = [&self.auth_secret_file, &self.auth_public_key_file, &self.tls_client_ca];
        self.auth_oidc_issuer.is_some() || files.iter().any(|file| file.is_some())
    }

    pub fn may_expose(&self) -> bool {
        self.insecure || self.authenticates()
    }

    /// `None` if nobody has to authenticate.
    pub fn token_keys(&self) -> anyhow::Result<Option<TokenKeys>> {
        let (issuer, audience) = (self.auth_issuer.as_deref(), self.auth_audience.as_deref());
        let (mut public, mut provider) = (None, None);
        match (&self.auth_public_key_file, &self.auth_oidc_issuer, issuer, audience) {
            (None, None, None, None) => {}
            (Some(path), None, ..) => public = Some(from_file(path, |pem| PublicKey::new(pem, issuer, audience))?),
            (None, Some(url), None, Some(audience)) => {
                provider = Some(Provider::new(url, audience).context("--auth-oidc-issuer")?)
            }
            (None, Some(_), None, None) => {
                bail!("--auth-oidc-issuer needs --auth-audience, or tokens for any other service would do")
            }
            (_, Some(_), ..) => bail!("--auth-oidc-issuer takes the place of --auth-public-key-file and --auth-issuer"),
            (None, None, ..) => bail!("--auth-issuer and --auth-audience need --auth-public-key-file"),
        }
        if !self.auth_admin.is_empty() && !self.authenticates() {
            bail!("--auth-admin needs a way to authenticate, such as --tls-client-ca or --auth-oidc-issuer");
        }
        let secret = self.auth_secret_file.as_ref().map(|path| from_file(path, Secret::new)).transpose()?;
        Ok(self.authenticates().then(|| TokenKeys { secret, public, provider, admins: self.auth_admin.clone() }))
    }

    pub fn tls(&self) -> anyhow::Result<Tls> {
        match (key_pair("--tls", &self.tls_cert, &self.tls_key)?, self.tls_client_ca.clone()) {
            (None, None) => Ok(Tls::default()),
            (None, Some(_)) => bail!("--tls-client-ca needs --tls-cert and --tls-key"),
            (own, authority) => Ok(Tls::load(TlsFiles { own, authority, takes_anonymous: true })?),
        }
    }
}

pub fn from_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> esker_types::Result<T>) -> anyhow::Result<T> {
    parse(&read_small_file(path)?).with_context(|| path.display().to_string())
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
