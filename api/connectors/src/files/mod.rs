//! Files in a bucket or a directory, reached with the server's own credentials.

mod reading;
mod sink;
mod source;

use std::sync::Arc;

use esker_cold::Bucket;
use esker_jobs::Setup;
use esker_types::{Error, Result};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;

pub(crate) use self::sink::FileSink;
pub(crate) use self::source::FileSource;
use crate::Reach;

async fn open_store(reach: &Reach, setup: Setup<'_>) -> Result<Arc<dyn ObjectStore>> {
    let url = reach.bucket(setup)?;
    if url.scheme() != "file" {
        return Ok(Bucket::open(url.as_str()).await?.store());
    }
    let unusable = |why: &dyn std::fmt::Display| Error::unavailable(format!("{url} cannot be used: {why}"));
    let path = url.to_file_path().map_err(|()| unusable(&"write file:///ABSOLUTE/PATH"))?;
    let found = match setup.work.kind.is_source() {
        true => tokio::fs::read_dir(&path).await.map(drop),
        false => tokio::fs::create_dir_all(&path).await,
    };
    found.map_err(|error| unusable(&error))?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path).map_err(|error| unusable(&error))?.with_fsync(true)))
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the bucket cannot be used: {error}"))
}
