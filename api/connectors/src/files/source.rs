//! Reads each file once, in the order of their names, and again if it is replaced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_cli::import::{Import, ImportOptions};
use esker_jobs::{Fetched, Setup, Source};
use esker_types::function::{State, VALUE};
use esker_types::{Batch, Error, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::reading::{self, no_room};
use super::{failed, open_store};
use crate::{FETCH_RECORDS, Reach, settings};

const POSITION: &str = "file";
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Settings {
    #[serde(default, deserialize_with = "settings::duration")]
    interval: Option<Duration>,
    #[serde(flatten)]
    import: serde_json::Map<String, serde_json::Value>,
}

/// How far a file has been read. Those that are done each have a row with their version.
#[derive(Serialize, Deserialize)]
struct Position {
    path: String,
    version: String,
    records: usize,
}

struct Reading {
    position: Position,
    import: Import,
    rest: Batch,
    /// Stored before a restart.
    to_skip: usize,
}

pub(crate) struct FileSource {
    store: Arc<dyn ObjectStore>,
    options: ImportOptions,
    interval: Duration,
    list_at: Instant,
    waiting: VecDeque<ObjectMeta>,
    reading: Option<Reading>,
}

fn version_of(file: &ObjectMeta) -> String {
    file.e_tag.clone().unwrap_or_else(|| format!("{} {}", file.size, file.last_modified))
}

fn row_of(path: &str) -> Vec<u8> {
    [&[VALUE], path.as_bytes()].concat()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|panic| Err(Error::invalid(format!("it cannot be read: {panic}"))))
}

impl Reading {
    fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if self.rest.is_empty() {
                let Some(batch) = self.import.next_batch()? else { return Ok(None) };
                self.rest = batch;
            }
            if self.to_skip == 0 {
                let batch = self.rest.take(FETCH_RECORDS, usize::MAX);
                self.position.records += batch.len();
                return Ok(Some(batch));
            }
            self.to_skip -= self.rest.take(self.to_skip, usize::MAX).len();
        }
    }
}

impl FileSource {
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let Settings { interval, import } = settings::read(setup, &[])?;
        let (options, interval) = (reading::options_of(&import)?, interval.unwrap_or(Duration::from_secs(10)));
        let store = open_store(reach, setup).await?;
        Ok(Self { store, options, interval, list_at: Instant::now(), waiting: VecDeque::new(), reading: None })
    }

    pub async fn check(&mut self) -> Result<()> {
        self.store.list(None).next().await.transpose().map(drop).map_err(failed)
    }

    async fn list(&mut self, state: &State) -> Result<()> {
        let is_new = |file: &ObjectMeta| {
            let is_hidden = file.location.parts().any(|part| part.as_ref().starts_with(['.', '_']));
            !is_hidden
                && file.size > 0
                && state.get(&row_of(file.location.as_ref())) != Some(version_of(file).as_bytes())
        };
        let new = self.store.list(None).try_filter(|file| std::future::ready(is_new(file)));
        let mut new: Vec<_> = new.try_collect().await.map_err(failed)?;
        let begun = state.meta::<Option<Position>>(POSITION)?.flatten().map(|position| position.path);
        new.sort_by_cached_key(|file| (begun.as_deref() != Some(file.location.as_ref()), file.location.clone()));
        (self.waiting, self.list_at) = (new.into(), Instant::now() + self.interval);
        Ok(())
    }

    /// Gives it as it is now, which may not be as it was listed.
    async fn download(&mut self, file: &ObjectMeta) -> Result<Option<(Position, std::fs::File)>> {
        let found = match self.store.get(&file.location).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(failed)?,
        };
        let position = Position { path: file.location.to_string(), version: version_of(&found.meta), records: 0 };
        let (mut copy, mut pieces) =
            (tokio::fs::File::from_std(tempfile::tempfile().map_err(no_room)?), found.into_stream());
        while let Some(piece) = pieces.try_next().await.map_err(failed)? {
            copy.write_all(&piece).await.map_err(no_room)?;
        }
        copy.flush().await.map_err(no_room)?;
        Ok(Some((position, copy.into_std().await)))
    }
}

fn finish(state: &mut State, Position { path, version, .. }: &Position) -> Result<()> {
    state.put(&row_of(path), Some(version.as_bytes()))?;
    state.set_meta(POSITION, &None::<Position>)
}

#[async_trait]
impl Source for FileSource {
    async fn read(&mut self, state: &mut State) -> Result<Fetched> {
        let mut fetched = Fetched::default();
        if let Some(mut reading) = self.reading.take() {
            match blocking(move || Ok((reading.next()?, reading))).await? {
                (Some(records), reading) => {
                    state.set_meta(POSITION, &reading.position)?;
                    (fetched.records, self.reading) = (records, Some(reading));
                }
                (None, reading) => finish(state, &reading.position)?,
            }
        } else if let Some(file) = self.waiting.pop_front() {
            let Some((mut position, copy)) = self.download(&file).await? else { return Ok(fetched) };
            let begun = state.meta::<Option<Position>>(POSITION)?.flatten();
            let begun = begun.filter(|begun| (&begun.path, &begun.version) == (&position.path, &position.version));
            position.records = begun.map_or(0, |begun| begun.records);
            // Some stores spell a version in one way in a listing, and in another with the object.
            if state.get(&row_of(&position.path)) == Some(position.version.as_bytes()) {
                return Ok(fetched);
            }
            let (name, options) = (position.path.clone(), self.options.clone());
            match blocking(move || reading::open(name, copy, options)).await {
                Ok(import) => {
                    self.reading = Some(Reading { to_skip: position.records, position, import, rest: Batch::default() })
                }
                Err(error) if error.code.retryable() => return Err(error),
                Err(fault) => {
                    finish(state, &position)?;
                    fetched.rejected.push((position.path, fault.message));
                }
            }
        } else if Instant::now() >= self.list_at {
            self.list(state).await?;
        } else {
            sleep_until(self.list_at.min(Instant::now() + LONGEST_WAIT)).await;
        }
        Ok(fetched)
    }
}
