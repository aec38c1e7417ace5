//! Requests to etcd's JSON gateway, and the choice of the member that gets them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use esker_types::{Error, Result};
use reqwest::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::access::{Connector, EtcdAccess};
use super::wire::{Refusal, Streamed};

pub(super) const TRY_TIMEOUT: Duration = Duration::from_secs(2);
/// No further member is tried once a call has taken this long.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3);
/// A thousand shards with long segment chains need a small part of this.
pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;

/// Why one member gave no answer.
pub(super) enum Failure {
    /// The request had no effect.
    NotServed(String),
    /// The request may have had its effect, or may yet.
    Unknown(String),
    /// Every member would say the same.
    Refused(String),
}

impl Failure {
    pub fn cause(&self) -> &str {
        let (Self::NotServed(cause) | Self::Unknown(cause) | Self::Refused(cause)) = self;
        cause
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let mut root: &dyn std::error::Error = &error;
        while let Some(source) = root.source() {
            root = source;
        }
        if error.is_connect() { Self::NotServed(root.to_string()) } else { Self::Unknown(root.to_string()) }
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, message }: Refusal) -> Self {
        const INVALID_ARGUMENT: u32 = 3;
        const NOT_FOUND: u32 = 5;
        const PERMISSION_DENIED: u32 = 7;
        match code {
            _ if is_about_token(&message) => Self::NotServed(message),
            INVALID_ARGUMENT | NOT_FOUND | PERMISSION_DENIED => Self::Refused(message),
            _ if message == "etcdserver: no leader" => Self::NotServed(message),
            _ => Self::Unknown(message),
        }
    }
}

/// It has expired, or is from before a restart or a change of users.
fn is_about_token(message: &str) -> bool {
    message.ends_with("invalid auth token") || (message.contains("revision") && message.ends_with(" is old"))
}

pub(super) struct Call {
    pub path: &'static str,
    pub body: Value,
    pub timeout: Duration,
    /// Whether it does no harm if two members both carry it out.
    pub repeatable: bool,
}

impl Call {
    pub fn repeatable(path: &'static str, body: Value) -> Self {
        Self { path, body, timeout: TRY_TIMEOUT, repeatable: true }
    }
}

pub(super) struct Gateway {
    connector: Connector,
    /// For each member. A JWT would do for all, but a simple token may not have reached the others yet.
    tokens: Vec<tokio::sync::Mutex<Option<String>>>,
    /// Each is `HOST:PORT`.
    members: Vec<String>,
    preferred: AtomicUsize,
}

impl Gateway {
    pub fn new(url: &str, access: EtcdAccess) -> Result<Self> {
        let members = url.strip_prefix("etcd://").map(|list| list.trim_end_matches('/').split(','));
        let members = members.and_then(|list| list.map(host_and_port).collect::<Option<Vec<_>>>());
        // The URL is not repeated, as a mistaken one may hold a password.
        let members =
            members.ok_or_else(|| Error::invalid("an etcd URL has the form etcd://HOST:PORT[,HOST:PORT…]"))?;
        let tokens = members.iter().map(|_| <_>::default()).collect();
        Ok(Self { connector: Connector::new(access), tokens, members, preferred: AtomicUsize::new(0) })
    }

    /// Asks each member at most once, beginning with the last that worked. Also tells which one answered.
    pub async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<(T, usize)> {
        let (started, first) = (Instant::now(), self.preferred.load(Ordering::Relaxed));
        let mut causes = Vec::new();
        for member in (first..self.members.len()).chain(0..first) {
            let failure = match self.call_member(member, call).await {
                Ok(reply) => return Ok((reply, member)),
                Err(failure) => failure,
            };
            causes.push(self.blame(member, &failure).message);
            let try_another = match failure {
                Failure::NotServed(_) => true,
                Failure::Unknown(_) => call.repeatable,
                Failure::Refused(_) => false,
            };
            if !try_another || started.elapsed() >= GIVE_UP_AFTER {
                break;
            }
        }
        Err(Error::unavailable(causes.join("; ")))
    }

    pub async fn call_member<T: DeserializeOwned>(&self, member: usize, call: &Call) -> Result<T, Failure> {
        let exchange = async { parse(&body_of(self.send(member, call.path, &call.body).await?).await?) };
        within(call.timeout, exchange).await
    }

    /// Gives the response as soon as its headers have come.
    pub async fn send(&self, member: usize, path: &str, body: &Value) -> Result<Response, Failure> {
        if !self.connector.has_credentials() {
            return self.post(member, path, body, None).await;
        }
        let token = self.token(member, None).await?;
        match self.post(member, path, body, token.as_deref()).await {
            Err(Failure::NotServed(cause)) if is_about_token(&cause) => {
                self.post(member, path, body, self.token(member, token.as_deref()).await?.as_deref()).await
            }
            outcome => outcome,
        }
    }

    /// Asks for a new one if there is none, or only the `refused` one.
    async fn token(&self, member: usize, refused: Option<&str>) -> Result<Option<String>, Failure> {
        #[derive(Deserialize)]
        struct Issued {
            token: String,
        }
        let mut token = self.tokens[member].lock().await;
        if (token.is_none() || token.as_deref() == refused)
            && let Some(credentials) = self.connector.credentials().await?
        {
            let ask =
                async { parse(&body_of(self.post(member, "auth/authenticate", &credentials, None).await?).await?) };
            let issued: Issued = ask.await.map_err(|failure| match failure {
                // The request that needs the token has not been sent.
                Failure::Unknown(cause) => Failure::NotServed(cause),
                other => other,
            })?;
            *token = Some(issued.token);
        }
        Ok(token.clone())
    }

    async fn post(&self, member: usize, path: &str, body: &Value, token: Option<&str>) -> Result<Response, Failure> {
        let url = format!("{}://{}/v3/{path}", self.connector.scheme(), self.members[member]);
        let mut request = self.connector.http()?.post(url);
        if let Some(token) = token {
            request = request.header(reqwest::header::AUTHORIZATION, token);
        }
        // Without this, a member that is cut off from the others holds a request instead of refusing it.
        let response = request.header("Grpc-Metadata-hasleader", "true").json(body).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = body_of(response).await?;
        let streamed = || parse::<Streamed<Value>>(&body).ok()?.error;
        Err(match parse::<Refusal>(&body).ok().or_else(streamed) {
            Some(refusal) => refusal.into(),
            None => Failure::Unknown(format!("HTTP {status}, which is no answer of etcd's v3 JSON gateway")),
        })
    }

    /// Words the failure, and turns later calls to the next member if this one is at fault.
    pub fn blame(&self, member: usize, failure: &Failure) -> Error {
        if !matches!(failure, Failure::Refused(_)) {
            let next = (member + 1) % self.members.len();
            let _ = self.preferred.compare_exchange(member, next, Ordering::Relaxed, Ordering::Relaxed);
        }
        Error::unavailable(format!("etcd at {}: {}", self.members[member], failure.cause()))
    }
}

fn host_and_port(member: &str) -> Option<String> {
    let (host, port) = member.rsplit_once(':')?;
    let plain = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
    let valid = plain && port.parse::<u16>().is_ok() && reqwest::Url::parse(&format!("http://{member}")).is_ok();
    valid.then(|| member.to_owned())
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::Unknown(format!("no answer within {limit:?}"))))
}

async fn body_of(mut response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(oversized());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(super) fn oversized() -> Failure {
    Failure::Unknown(format!("a reply is over {} MiB", MAX_REPLY_BYTES >> 20))
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|error| Failure::Unknown(format!("unreadable reply: {error}")))
}
