//! How this node reaches etcd and proves who it is.

use std::path::PathBuf;
use std::sync::Arc;

use esker_tls::{ClientConfig, Tls};
use parking_lot::Mutex;
use reqwest::Client;
use serde_json::{Value, json};

use super::gateway::{Failure, TRY_TIMEOUT};

#[derive(Clone, Default)]
pub struct EtcdAccess {
    pub tls: Tls,
    /// Holds `USER:PASSWORD`. It is read for each new token, so the password can change under a running node.
    pub credentials_file: Option<PathBuf>,
}

pub(super) struct Connector {
    access: EtcdAccess,
    /// With the TLS settings that it was made from.
    http: Mutex<Option<(Option<Arc<ClientConfig>>, Client)>>,
}

impl Connector {
    pub fn new(access: EtcdAccess) -> Self {
        Self { access, http: Mutex::default() }
    }

    pub fn scheme(&self) -> &'static str {
        if self.access.tls.is_on() { "https" } else { "http" }
    }

    pub fn http(&self) -> Result<Client, Failure> {
        let (tls, mut made) = (self.access.tls.client_config(), self.http.lock());
        if let Some((from, http)) = &*made
            && from.as_ref().map(Arc::as_ptr) == tls.as_ref().map(Arc::as_ptr)
        {
            return Ok(http.clone());
        }
        let http = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let http = match &tls {
            Some(config) => http.tls_backend_preconfigured(ClientConfig::clone(config)),
            None => http.tls_certs_only([]),
        };
        let http = http.connect_timeout(TRY_TIMEOUT / 4).build();
        let http = http.map_err(|error| Failure::Refused(format!("cannot make a client: {error}")))?;
        Ok(made.insert((tls, http)).1.clone())
    }

    pub fn has_credentials(&self) -> bool {
        self.access.credentials_file.is_some()
    }

    /// The body of a request for a token.
    pub async fn credentials(&self) -> Result<Option<Value>, Failure> {
        let Some(path) = &self.access.credentials_file else { return Ok(None) };
        let fault = |what: String| Failure::Refused(format!("{} {what}", path.display()));
        let text = tokio::fs::read_to_string(path).await.map_err(|error| fault(format!("cannot be read: {error}")))?;
        let line = text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']);
        let parts = line.split_once(':').filter(|_| !line.contains(['\r', '\n']));
        let (name, password) = parts.ok_or_else(|| fault("must hold one line, USER:PASSWORD".into()))?;
        Ok(Some(json!({ "name": name, "password": password })))
    }
}
