//! A node's own directory, and the cluster that its journal belongs to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use esker_bookie::{Disk, FsDisk};
use esker_cold::Bucket;
use esker_metadata::{EmbeddedStore, Metadata};
use esker_types::{ClusterId, Error, NodeId, Result};

const BINDING: &str = "cluster";

pub(super) struct DataDir(pub PathBuf);

impl DataDir {
    fn unusable(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("data directory {}: {cause}", self.0.display()))
    }

    /// Creates the directory, and locks it.
    pub(super) fn journal_disk(&self) -> Result<Arc<dyn Disk>> {
        let path = std::path::absolute(self.0.join("journal")).map_err(|error| self.unusable(error))?;
        Ok(Arc::new(FsDisk::open(&path).map_err(|error| self.unusable(error))?))
    }

    pub(super) async fn bucket(&self, url: Option<&str>) -> Result<Bucket> {
        match url {
            Some(url) => Bucket::open(url).await,
            None => Bucket::open_directory(&self.0.join("bucket")).await,
        }
    }

    pub(super) async fn embedded_metadata(&self) -> Result<Metadata> {
        fs::create_dir_all(&self.0).map_err(|error| self.unusable(error))?;
        Ok(Metadata::new(Arc::new(EmbeddedStore::open(&self.0.join("metadata.redb")).await?)))
    }

    /// A journal serves one cluster for life: a restored one reuses its segment numbers for other records.
    pub(super) fn bind(&self, journal: NodeId, cluster: ClusterId) -> Result<()> {
        let (path, prefix) = (self.0.join(BINDING), format!("version 1\njournal {journal}\n"));
        let wanted = format!("{prefix}cluster {cluster}\n");
        match fs::read_to_string(&path) {
            Ok(bound) if bound == wanted => Ok(()),
            Ok(bound) if bound.starts_with(&prefix) => Err(self.unusable(format_args!(
                "its journal belongs to another cluster, or to this one before it was restored ({}); start with an \
                 empty directory",
                bound[prefix.len()..].trim()
            ))),
            Ok(bound) if !bound.starts_with("version 1\n") => {
                Err(self.unusable("it is damaged, or needs a newer Esker"))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unusable(error)),
            _ => write_durably(&self.0, &path, &wanted).map_err(|error| self.unusable(error)),
        }
    }
}

fn write_durably(directory: &Path, path: &Path, text: &str) -> io::Result<()> {
    let staged = path.with_extension("new");
    let mut file = File::create(&staged)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(staged, path)?;
    File::open(directory)?.sync_all()
}
