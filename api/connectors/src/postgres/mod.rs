//! PostgreSQL: `capture` reads a table and then its changes, and `upserts` writes them to one.

mod capture;
mod changes;
mod pgoutput;
mod slot;
mod table;
mod upserts;

use std::ops::Deref;
use std::time::Duration;

use esker_jobs::Setup;
use esker_types::{Error, Result, quoted};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::capture::Capture;
pub(crate) use self::slot::{check_source, release};
pub(crate) use self::upserts::{Upserts, check_sink};
use crate::net::{self, CONNECT_TIME};
use crate::{Reach, settings};

const SECRETS: &[&str] = &["password"];
/// Says what has happened to a captured row.
const OPERATION: &str = "esker-operation";
const SILENCE: Duration = Duration::from_secs(30);
/// So that a value has one text, which loses nothing, whatever the server's own settings.
const SESSION: &str = "set datestyle = 'ISO'; set timezone = 'UTC'; set intervalstyle = 'postgres'; \
    set extra_float_digits = 3; set bytea_output = 'hex'";

struct Session {
    client: Client,
    _connection: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn failed(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        return Error::unavailable(format!("PostgreSQL: {}", net::causes(&error)));
    };
    let message = format!("PostgreSQL: {}", refusal.message());
    // Wrong data, a broken constraint, a limit such as an index's, and a trigger's exception are a row's fault.
    match ["22", "23", "54", "P0"].iter().any(|class| refusal.code().code().starts_with(class)) {
        true => Error::invalid(message),
        false => Error::unavailable(message),
    }
}

async fn connect(reach: &Reach, setup: Setup<'_>, authority: Option<&str>) -> Result<Session> {
    let (url, host) =
        settings::url(&setup.work.url, &["postgres", "postgresql"], "postgres://USER@HOST:5432/DATABASE")?;
    let (port, decoded) =
        (url.port().unwrap_or(5432), |text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    reach.check_host(&host, port)?;
    let mut has_tls =
        host != "localhost" && !host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
    for (name, value) in url.query_pairs() {
        has_tls = match (&*name, &*value) {
            ("sslmode", "disable") => false,
            ("sslmode", "require" | "verify-full") => true,
            _ => {
                return Err(Error::invalid(format!(
                    "url: {} is unknown, or has another value than sslmode's disable or verify-full",
                    quoted(&name)
                )));
            }
        };
    }
    if url.username().is_empty() {
        return Err(Error::invalid("url must name a user, as in postgres://USER@HOST:5432/DATABASE"));
    }
    let mut config = Config::new();
    config.host(&host).port(port).user(decoded(url.username())).dbname(decoded(url.path().trim_start_matches('/')));
    config
        .application_name("esker")
        .connect_timeout(CONNECT_TIME)
        .keepalives_idle(SILENCE)
        .tcp_user_timeout(2 * SILENCE);
    if let Some(password) = settings::secret(setup, "password") {
        config.password(password);
    }
    let (client, connection) = if has_tls {
        let connecting = config.ssl_mode(SslMode::Require).connect(MakeRustlsConnect::new(net::tls(authority)?));
        connecting.await.map(|(client, connection)| (client, tokio::spawn(connection))).map_err(failed)?
    } else {
        config.connect(NoTls).await.map(|(client, connection)| (client, tokio::spawn(connection))).map_err(failed)?
    };
    let session = Session { client, _connection: AbortOnDropHandle::new(connection) };
    session.batch_execute(SESSION).await.map(|()| session).map_err(failed)
}
