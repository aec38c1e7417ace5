//! The object store that holds the cold tier, and the names of things in it.

mod faulty;
mod intercept;
mod local;
mod metrics;

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Error, ObjectId, Offset, Result, ShardId, TopicId};
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, GetOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use prometheus_client::registry::Registry;
use url::Url;

pub use faulty::FaultyStore;
use intercept::Intercepted;
pub use intercept::Operation;
use local::Directory;
use metrics::Metrics;

use crate::ColdObject;

/// The folder of a topic's own files, ending in `/`.
pub fn table_directory(topic: TopicId) -> String {
    format!("topics/{topic}/")
}

/// A file of one topic. Names sort by offset.
pub fn table_path(topic: TopicId, first: Offset, object: ObjectId) -> String {
    format!("{}{:020}-{object}.parquet", table_directory(topic), first.0)
}

/// A file that holds short runs of several topics.
pub fn shared_path(shard: ShardId, object: ObjectId) -> String {
    format!("shared/{shard}/{object}.parquet")
}

/// Paths are relative to the bucket's URL. A local bucket stays locked until its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Bucket {
    store: Arc<Intercepted<Metrics>>,
    /// Ends in `/`.
    base_url: Arc<str>,
    directory: Option<Arc<Directory>>,
}

impl Bucket {
    /// Takes `file:///DIRECTORY`, `s3://BUCKET[/PREFIX]` or `gs://BUCKET[/PREFIX]`. Sends no request.
    pub async fn open(url: &str) -> Result<Self> {
        const FORMS: &str = "write file:///ABSOLUTE/PATH, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX";
        let refuse = |why: &dyn Display| Error::invalid(format!("{url:?} cannot be the bucket: {why}"));
        if !url.starts_with("file:") && url.contains('@') {
            // This URL may hold a secret, so it is not repeated.
            return Err(Error::invalid("a bucket's URL takes no credentials: set the AWS_* or GOOGLE_* variables"));
        }
        let parsed = Url::parse(url).map_err(|_| refuse(&FORMS))?;
        if parsed.query().is_some() || parsed.fragment().is_some() {
            return Err(refuse(&"it takes no options; in a path, write ? as %3F and # as %23"));
        }
        // Callers retry for as long as it suits them; these retries only ride out a hiccup.
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let retry = RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(20) };
        let store: object_store::Result<Box<dyn ObjectStore>> = match (parsed.scheme(), parsed.host_str()) {
            ("file", None) if url[4..].starts_with(":/") => {
                return Self::open_directory(&parsed.to_file_path().map_err(|()| refuse(&FORMS))?).await;
            }
            ("s3", Some(name)) if parsed.port().is_none() => {
                let builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry);
                builder.build().map(|store| Box::new(store) as _)
            }
            ("gs", Some(name)) if parsed.port().is_none() => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(retry);
                builder.build().map(|store| Box::new(store) as _)
            }
            _ => return Err(refuse(&FORMS)),
        };
        let prefix = Path::from_url_path(parsed.path()).map_err(|error| refuse(&error))?;
        let store = PrefixStore::new(store.map_err(|error| refuse(&error))?, prefix);
        Ok(Self::from_store(Arc::new(store), parsed.as_str()))
    }

    /// A local bucket, created if it is missing. `path` may be relative.
    pub async fn open_directory(path: &std::path::Path) -> Result<Self> {
        let refuse =
            |why: &dyn Display| Error::unavailable(format!("the bucket {} cannot be opened: {why}", path.display()));
        let owned = path.to_owned();
        let opened = tokio::task::spawn_blocking(move || Directory::open(&owned)).await;
        let directory = opened.map_err(|error| refuse(&error))?.map_err(|error| refuse(&error))?;
        // This syncs each file, its directory entry, and the entries of the directories made for it.
        let store = LocalFileSystem::new_with_prefix(&directory.root).map_err(|error| refuse(&error))?.with_fsync(true);
        let url = Url::from_directory_path(&directory.root).map_err(|()| refuse(&"its path has no URL"))?;
        Ok(Self { directory: Some(Arc::new(directory)), ..Self::from_store(Arc::new(store), url.as_str()) })
    }

    pub fn from_store(store: Arc<dyn ObjectStore>, base_url: impl AsRef<str>) -> Self {
        let base_url = base_url.as_ref();
        let slash = if base_url.ends_with('/') { "" } else { "/" };
        let store = Arc::new(Intercepted::wrap(store, Metrics::default()));
        Self { store, base_url: format!("{base_url}{slash}").into(), directory: None }
    }

    /// The store, with the prefix applied and its requests counted.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    pub fn is_local(&self) -> bool {
        self.base_url.starts_with("file:")
    }

    pub fn url_of(&self, path: &str) -> String {
        format!("{}{path}", self.base_url)
    }

    /// Succeeds if the object is already gone.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let location = Path::from(path);
        match self.store.delete(&location).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(self.unavailable("deleted", path, error)),
        }
        if let Some(directory) = self.directory.clone() {
            let _ = tokio::task::spawn_blocking(move || directory.tidy_after(location.as_ref())).await;
        }
        Ok(())
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.store.interceptor.register(registry);
    }

    /// Exactly `range` of an object that has its recorded size. The bytes are not checked.
    pub(crate) async fn read(&self, object: &ColdObject, range: Range<u64>) -> Result<Bytes> {
        let location = Path::from(object.path.as_str());
        let resized = |size| self.damaged(&object.path, format!("it has {size} bytes instead of {}", object.bytes));
        let options = GetOptions { range: Some(range.clone().into()), ..GetOptions::default() };
        let error = match self.store.get_opts(&location, options).await {
            Ok(found) if found.meta.size != object.bytes => return Err(resized(found.meta.size)),
            Ok(found) => match found.bytes().await {
                Ok(bytes) if bytes.len() as u64 == range.end - range.start => return Ok(bytes),
                Ok(_) => return Err(self.unavailable("read", &object.path, "the answer was cut short")),
                Err(error) => error,
            },
            Err(object_store::Error::NotFound { .. }) => return Err(self.damaged(&object.path, "it is missing")),
            Err(error) => error,
        };
        // A range past the end of a truncated object fails with the same kind of error as an outage.
        match self.store.head(&location).await {
            Ok(found) if found.size != object.bytes => Err(resized(found.size)),
            _ => Err(self.unavailable("read", &object.path, error)),
        }
    }

    pub(crate) fn damaged(&self, path: &str, why: impl Display) -> Error {
        let url = self.url_of(path);
        Error::damaged(format!("the cold file {url} cannot be read: {why}")).with("url", url)
    }

    pub(crate) fn unavailable(&self, verb: &str, path: &str, why: impl Display) -> Error {
        Error::unavailable(format!("the bucket is unavailable: {} could not be {verb}: {why}", self.url_of(path)))
    }
}
