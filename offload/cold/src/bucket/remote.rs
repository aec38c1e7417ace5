//! Clients of S3 and GCS, set up from `AWS_*` and `GOOGLE_*` variables.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use super::transport::Connector;

/// In falling precedence.
const S3_ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
const OTHER_ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_STS", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL"];
/// With none of these, the client asks the instance's metadata service.
const S3_CREDENTIALS: [&[&str]; 6] = [
    &["AWS_ACCESS_KEY_ID"],
    &["AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];
const ONE_WORD: [&str; 5] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN", "GOOGLE_BEARER_TOKEN"];

/// An error is the reason, and holds no variable's value.
type Opened = Result<Box<dyn ObjectStore>, String>;

/// Callers retry for as long as it suits them; these retries only ride out a hiccup.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(15) }
}

pub(super) fn s3(bucket: &str, variables: impl IntoIterator<Item = (String, String)>) -> Opened {
    let variables = Variables::checked("AWS_", variables)?;
    let has_credentials = S3_CREDENTIALS.iter().any(|names| names.iter().all(|name| variables.0.contains_key(*name)));
    if variables.is_on("AWS_EC2_METADATA_DISABLED") && !has_credentials && !variables.is_on("AWS_SKIP_SIGNATURE") {
        return Err("AWS_EC2_METADATA_DISABLED is set, so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into());
    }
    // Objects are deleted one at a time, and every store has the plain call for that.
    let mut builder = AmazonS3Builder::new().with_config(AmazonS3ConfigKey::DisableBulkDelete, "true");
    if S3_ENDPOINTS.iter().find_map(|name| variables.0.get(*name)).is_some_and(|url| url.starts_with("http:")) {
        if variables.0.contains_key("AWS_ALLOW_HTTP") && !variables.is_on("AWS_ALLOW_HTTP") {
            return Err("its endpoint is http://, so set AWS_ALLOW_HTTP to true or use https://".into());
        }
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true");
    }
    let builder = variables.settings().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let builder = builder.with_bucket_name(bucket).with_retry(retries());
    variables.built(builder.with_http_connector(Connector::on_this_runtime()).build())
}

pub(super) fn gcs(bucket: &str, variables: impl IntoIterator<Item = (String, String)>) -> Opened {
    let variables = Variables::checked("GOOGLE_", variables)?;
    let builder = GoogleCloudStorageBuilder::new();
    let builder = variables.settings().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let builder = builder.with_bucket_name(bucket).with_retry(retries());
    variables.built(builder.with_http_connector(Connector::on_this_runtime()).build())
}

struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Refuses the values that `object_store` would panic on, or show in its errors. An empty one is unset.
    fn checked(prefix: &str, all: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let mut variables = BTreeMap::new();
        for (name, value) in all {
            let mut value = value.trim().to_owned();
            if !name.starts_with(prefix) || value.is_empty() {
                continue;
            }
            if S3_ENDPOINTS.contains(&name.as_str()) || OTHER_ENDPOINTS.contains(&name.as_str()) {
                let form = || format!("{name} must have the form http[s]://HOST[:PORT], without credentials");
                value = endpoint(&value).ok_or_else(form)?;
            } else if ONE_WORD.contains(&name.as_str()) && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(format!("{name} has a space, a line break or a character that is not ASCII"));
            } else if name.ends_with("_REGION") && !is_plain_name(&value) {
                return Err(format!("{name} is not the name of a region, such as us-east-1"));
            }
            variables.insert(name, value);
        }
        Ok(Self(variables))
    }

    fn is_on(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&&*value.to_ascii_lowercase()))
    }

    fn settings<Key: std::str::FromStr>(&self) -> impl Iterator<Item = (Key, &String)> {
        self.0.iter().filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)))
    }

    fn built(&self, outcome: object_store::Result<impl ObjectStore>) -> Opened {
        outcome.map(|store| Box::new(store) as _).map_err(|error| {
            // A key put where its file's path belongs would be shown as that path.
            const SHORTEST_SECRET: usize = 8;
            let secrets = self.0.iter().filter(|(_, value)| value.len() >= SHORTEST_SECRET);
            let why = secrets.fold(error.to_string(), |why, (name, value)| why.replace(value, &format!("${name}")));
            // The JSON parser quotes a value of the wrong type.
            why.split_once("invalid type").map_or(why.clone(), |(before, _)| format!("{before}not a JSON key"))
        })
    }
}

pub(super) fn is_plain_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn endpoint(text: &str) -> Option<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let plain = url.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:/[]".contains(&byte));
    plain.then(|| url.as_str().trim_end_matches('/').to_owned())
}
