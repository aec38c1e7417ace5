//! Tries, at start-up, each kind of request that Esker depends on.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Error, ErrorCode, ObjectId, Result};
use futures::TryStreamExt;
use futures::future::join_all;
use object_store::Error::{AlreadyExists, NotFound, NotImplemented, NotSupported, Precondition};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutResult, UpdateVersion};

use super::Bucket;
use super::transport::Refusal;

const FIRST: &str = "Esker is checking this bucket.";
const SECOND: &str = "Esker has checked a conditional update.";
/// How long a probe that has met an outage spends on removing its objects.
const TIDY_PATIENCE: Duration = Duration::from_secs(2);

/// A kind of request, with the S3 action and the GCS permission that allow it.
struct Ability(&'static str, &'static str, &'static str);

const PUT: Ability = Ability("writing an object", "s3:PutObject", "storage.objects.create");
const CREATE: Ability = Ability("create-if-absent", "s3:PutObject", "storage.objects.create");
const UPDATE: Ability =
    Ability("conditional update", "s3:PutObject and s3:GetObject", "storage.objects.create and storage.objects.delete");
const GET: Ability = Ability("reading an object", "s3:GetObject", "storage.objects.get");
const GET_RANGE: Ability = Ability("reading a range", "s3:GetObject", "storage.objects.get");
/// S3 tells that an object is absent only to those who may list.
const GET_ABSENT: Ability = Ability("asking for an absent object", "s3:ListBucket", "storage.objects.get");
const LIST: Ability = Ability("listing", "s3:ListBucket", "storage.objects.list");
const UPLOAD: Ability = Ability("multipart upload", "s3:PutObject", "storage.multipartUploads.create");
const ABORT: Ability = Ability("aborting an upload", "s3:AbortMultipartUpload", "storage.multipartUploads.abort");
const DELETE: Ability = Ability("deleting an object", "s3:DeleteObject", "storage.objects.delete");

const BAD_CREDENTIALS: [&str; 10] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "ExpiredToken",
    "InvalidSecurity",
    "InvalidIdentityToken",
    "AuthenticationRequired",
    "invalid_grant",
    "invalid_client",
];

impl Bucket {
    /// Checks the bucket's permissions and features with a few small objects under `probes/`, which it removes.
    ///
    /// `invalid_request` says what the operator must change. `unavailable` is an outage: probe again later.
    pub async fn probe(&self) -> Result<()> {
        let probe = Probe { bucket: self, folder: Path::from(format!("probes/{}", ObjectId::random())) };
        let (mut outcomes, written): (Vec<_>, &[_]) = match probe.put("updated", FIRST, PutMode::Overwrite).await {
            Ok(first) => {
                let (a, b, c, d) = tokio::join!(probe.conditions(first), probe.reads(), probe.upload(), probe.abort());
                (vec![a, b, c, d], &["updated", "created", "uploaded"])
            }
            Err(error) => match probe.explain(&PUT, error) {
                error if error.code == ErrorCode::Unavailable => (vec![Err(error)], &["updated"]),
                error => return Err(probe.unusable(&[error.message])),
            },
        };
        let deletions = join_all(written.iter().map(|name| probe.delete(name)));
        if outcomes.iter().flat_map(|outcome| outcome.as_ref().err()).any(|error| error.code.retryable()) {
            let _ = tokio::time::timeout(TIDY_PATIENCE, deletions).await;
        } else {
            outcomes.push(deletions.await.into_iter().collect());
        }
        if outcomes.iter().all(Result::is_ok) {
            outcomes.push(probe.absence().await);
        }

        let errors = outcomes.into_iter().filter_map(Result::err);
        let (outages, faults): (Vec<_>, Vec<_>) = errors.partition(|error| error.code.retryable());
        let mut faults: Vec<_> = faults.into_iter().map(|error| error.message).collect();
        faults.dedup();
        if faults.is_empty() { outages.into_iter().next().map_or(Ok(()), Err) } else { Err(probe.unusable(&faults)) }
    }
}

struct Probe<'a> {
    bucket: &'a Bucket,
    folder: Path,
}

fn lacks(ability: &Ability, evidence: impl Display) -> Error {
    Error::invalid(format!("it does not support {} ({evidence})", ability.0))
}

fn require(holds: bool, ability: &Ability, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(lacks(ability, otherwise)) }
}

impl Probe<'_> {
    fn path(&self, name: &str) -> Path {
        self.folder.clone().join(name)
    }

    async fn put(&self, name: &str, text: &'static str, mode: PutMode) -> object_store::Result<PutResult> {
        self.bucket.store.put_opts(&self.path(name), text.into(), mode.into()).await
    }

    async fn get(&self, name: &str, options: GetOptions) -> object_store::Result<Bytes> {
        self.bucket.store.get_opts(&self.path(name), options).await?.bytes().await
    }

    /// Whether the store took the write.
    ///
    /// The client never sends a conditional write again after a broken connection, and MinIO has been seen to
    /// reset the one that follows a refusal. The probe's own writes are safe to repeat.
    async fn put_if(&self, ability: &Ability, name: &str, text: &'static str, mode: PutMode) -> Result<bool> {
        let attempt = async || match self.put(name, text, mode.clone()).await {
            Ok(_) => Ok(true),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
            Err(error) => Err(self.explain(ability, error)),
        };
        match attempt().await {
            Err(error) if error.code.retryable() => attempt().await,
            outcome => outcome,
        }
    }

    /// These are what keeps a shard's former owner from overwriting its checkpoint.
    async fn conditions(&self, first: PutResult) -> Result<()> {
        let overwrote = self.put_if(&CREATE, "updated", FIRST, PutMode::Create).await?;
        require(!overwrote, &CREATE, "it overwrote an object that existed")?;
        // A directory has no conditional update, and its lock makes one needless.
        if self.bucket.directory.is_some() {
            return Ok(());
        }
        let versioned = if self.is_gcs() { first.version.is_some() } else { first.e_tag.is_some() };
        require(versioned, &UPDATE, "it gives objects no version")?;
        let if_first = PutMode::Update(UpdateVersion::from(first));
        // A write that was sent twice can be refused for its own success, so only reading it back tells.
        self.put_if(&UPDATE, "updated", SECOND, if_first.clone()).await?;
        let overwrote = self.put_if(&UPDATE, "updated", FIRST, if_first).await?;
        require(!overwrote, &UPDATE, "it overwrote a newer version")?;
        let found = self.get("updated", GetOptions::default()).await.map_err(|error| self.explain(&GET, error))?;
        require(found == SECOND, &UPDATE, "the update was not stored")
    }

    async fn reads(&self) -> Result<()> {
        self.put_if(&CREATE, "created", FIRST, PutMode::Create).await?;
        let (range, listed) = tokio::join!(
            self.get("created", GetOptions { range: Some((6..11).into()), ..GetOptions::default() }),
            self.bucket.store.list(Some(&self.folder)).map_ok(|object| object.location).try_collect::<Vec<_>>()
        );
        let listed = listed.map_err(|error| self.explain(&LIST, error))?;
        if let Err(NotFound { .. }) = range {
            return Err(lacks(&CREATE, "a new object was not stored"));
        }
        let range = range.map_err(|error| self.explain(&GET_RANGE, error))?;
        require(range == FIRST[6..11], &GET_RANGE, "it gave other bytes")?;
        require(listed.contains(&self.path("created")), &LIST, "an object just written was left out")
    }

    async fn upload(&self) -> Result<()> {
        let failed = |error| self.explain(&UPLOAD, error);
        let mut upload = self.bucket.store.put_multipart(&self.path("uploaded")).await.map_err(failed)?;
        let completed = async {
            upload.put_part(FIRST.into()).await?;
            upload.complete().await
        };
        let found = match (completed.await, self.get("uploaded", GetOptions::default()).await) {
            // A completion that was sent twice fails, although the object is there.
            (_, Ok(found)) => found,
            (Ok(_), Err(error)) => return Err(self.explain(&GET, error)),
            (Err(error), Err(_)) => {
                let _ = tokio::time::timeout(TIDY_PATIENCE, upload.abort()).await;
                return Err(failed(error));
            }
        };
        require(found == FIRST, &UPLOAD, "it stored other bytes")
    }

    async fn abort(&self) -> Result<()> {
        let upload = self.bucket.store.put_multipart(&self.path("aborted")).await;
        match upload.map_err(|error| self.explain(&UPLOAD, error))?.abort().await {
            Ok(()) | Err(NotFound { .. }) => Ok(()),
            Err(error) => Err(self.explain(&ABORT, error)),
        }
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.bucket.remove(self.path(name)).await.map_err(|error| self.explain(&DELETE, error))
    }

    async fn absence(&self) -> Result<()> {
        match self.get("created", GetOptions::default()).await {
            Ok(_) => Err(lacks(&DELETE, "it could still be read")),
            Err(NotFound { .. }) => Ok(()),
            Err(error) => Err(self.explain(&GET_ABSENT, error)),
        }
    }

    fn is_gcs(&self) -> bool {
        self.bucket.base_url.starts_with("gs:")
    }

    fn unusable(&self, faults: &[String]) -> Error {
        Error::invalid(format!("the bucket {} cannot be used: {}", self.bucket.base_url, faults.join("; ")))
    }

    fn explain(&self, ability: &Ability, error: object_store::Error) -> Error {
        let Ability(doing, s3_action, gcs_permission) = ability;
        let (permission, credentials) = if self.is_gcs() {
            (gcs_permission, "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY")
        } else {
            (s3_action, "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN")
        };
        let Some(refusal) = Refusal::behind(&error) else {
            return match error {
                NotImplemented { .. } | NotSupported { .. } => lacks(ability, error),
                _ => {
                    Error::unavailable(format!("the bucket {} is unavailable: {doing}: {error}", self.bucket.base_url))
                }
            };
        };
        let code = refusal.code.as_str();
        let advice = match (refusal.status, code) {
            (_, "NoSuchBucket") => "it does not exist; create it, or correct its name".into(),
            (_, "RequestTimeTooSkewed") => "this machine's clock is wrong; set it".into(),
            (301, _) | (_, "AuthorizationHeaderMalformed") => "it is in another region; set AWS_REGION".into(),
            (status, _) if status == 401 || BAD_CREDENTIALS.contains(&code) => {
                format!("the credentials are not accepted; check {credentials}")
            }
            (403, _) => format!("{doing} is denied; grant {permission}"),
            (404, _) => "its endpoint does not answer as an object store; check the endpoint".into(),
            _ => return lacks(ability, refusal),
        };
        Error::invalid(format!("{advice} ({refusal})"))
    }
}
