//! Connections to allowed hosts, with or without TLS.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, Result};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use tokio_util::either::Either;

use crate::Reach;

pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(10);

pub(crate) type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Trusts `authority`, in PEM, or else the system's authorities.
pub(crate) fn tls(authority: Option<&str>) -> Result<ClientConfig> {
    let failed = |error| Error::internal(format!("TLS cannot be set up: {error}"));
    let builder = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(failed)?;
    let Some(pem) = authority else {
        return Ok(builder.with_platform_verifier().map_err(failed)?.with_no_client_auth());
    };
    let (mut roots, pem) = (RootCertStore::empty(), pem.trim_start_matches('\u{feff}'));
    match roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()) {
        (0, _) => Err(Error::invalid("settings: ca_certificate holds no certificate in PEM")),
        _ => Ok(builder.with_root_certificates(roots).with_no_client_auth()),
    }
}

/// With all of its causes, as libraries keep the telling one inside.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[derive(Clone)]
pub(crate) struct Dialer {
    pub reach: Reach,
    pub tls: Option<Arc<ClientConfig>>,
}

impl Dialer {
    pub async fn connect(&self, host: &str, port: u16) -> Result<Socket> {
        self.reach.check_host(host, port)?;
        let connecting = async {
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            let Some(config) = self.tls.clone() else { return Ok(Either::Left(socket)) };
            let name = ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?;
            TlsConnector::from(config).connect(name, socket).await.map(|stream| Either::Right(Box::new(stream)))
        };
        let connected = timeout(CONNECT_TIME, connecting).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        connected.map_err(|error| Error::unavailable(format!("{host}:{port} cannot be reached: {error}")))
    }
}
