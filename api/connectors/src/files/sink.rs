//! Writes records as files that are named after their offsets.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_broker::Budget;
use esker_jobs::{Pace, Setup, Sink};
use esker_types::function::Lane;
use esker_types::json::is_json;
use esker_types::{Batch, Error, ObjectId, Result, envelope, limits};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::Deserialize;

use super::{failed, open_store};
use crate::{Reach, settings};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// Whole records, as a read gives them.
    #[default]
    Records,
    /// Only the values.
    Jsonl,
    Parquet,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    format: Format,
    #[serde(default, deserialize_with = "settings::duration")]
    interval: Option<Duration>,
}

pub(crate) struct FileSink {
    store: Arc<dyn ObjectStore>,
    settings: Settings,
}

impl Format {
    fn encode(self, records: &Batch) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        match self {
            Self::Records => file = esker_http::record_lines(records),
            Self::Jsonl => {
                for value in records.iter().filter_map(|stored| stored.record.value) {
                    if !is_json(value) {
                        return Err(Error::invalid("its value is not JSON"));
                    }
                    file.extend(value.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }));
                    file.push(b'\n');
                }
            }
            Self::Parquet => {
                let (schema, broken) = (envelope::schema(), |error| Error::internal(format!("Parquet: {error}")));
                let properties = WriterProperties::builder().set_compression(Compression::ZSTD(<_>::default())).build();
                let mut writer = ArrowWriter::try_new(&mut file, schema.clone(), Some(properties)).map_err(broken)?;
                for chunk in records.clone().chunks(8192, limits::MIB) {
                    writer.write(&envelope::to_arrow(&chunk, &schema)?).map_err(broken)?;
                }
                writer.close().map_err(broken)?;
            }
        }
        Ok(file)
    }
}

impl FileSink {
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        Ok(Self { settings: settings::read(setup, &[])?, store: open_store(reach, setup).await? })
    }

    pub async fn check(&self) -> Result<()> {
        let probe = Path::from(format!("_esker-probe-{}", ObjectId::random()));
        self.store.put(&probe, "esker".into()).await.map_err(failed)?;
        // It needs no right to delete.
        let _ = self.store.delete(&probe).await;
        Ok(())
    }
}

#[async_trait]
impl Sink for FileSink {
    fn pace(&self) -> Pace {
        let linger = self.settings.interval.unwrap_or(Duration::from_secs(60));
        Pace { most: Budget { records: 500_000, bytes: 2 * limits::STEP_BYTES }, linger }
    }

    async fn write(&mut self, lane: &Lane, records: &Batch) -> Result<()> {
        let (format, first) = (self.settings.format, records.iter().next().map_or(0, |first| first.offset.0));
        let extension = if matches!(format, Format::Parquet) { "parquet" } else { "jsonl" };
        // With the id, a topic that is created anew overwrites nothing.
        let path =
            format!("{}/{}/{first:020}-{:020}.{extension}", lane.topic.local_name(), lane.id, records.end_offset().0);
        let records = records.clone();
        let file = tokio::task::spawn_blocking(move || format.encode(&records)).await.map_err(failed)??;
        self.store.put(&path.into(), file.into()).await.map(drop).map_err(failed)
    }
}
