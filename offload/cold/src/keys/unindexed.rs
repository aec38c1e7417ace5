//! Finds a key's entries in a file that the index does not cover yet, through the file's bloom filters.

use std::ops::Range;

use esker_types::{Offset, Result, envelope};
use parquet::bloom_filter::Sbbf;

use crate::read::group_offsets;
use crate::{ColdReader, ColdRun};

impl ColdReader {
    /// The offsets of the run's row groups that may hold the key, in order.
    pub(super) async fn groups_with(&self, run: &ColdRun, key: &[u8]) -> Result<Vec<Range<Offset>>> {
        let index = self.index(&run.object).await?;
        let columns = index.parquet().file_metadata().schema_descr().columns();
        let leaf = columns.iter().position(|column| column.path().parts() == [envelope::KEY]);
        let leaf = leaf.ok_or_else(|| self.bucket.damaged(&run.object.path, "it has no keys"))?;
        let groups: Vec<_> = group_offsets(&index, run).collect();
        let chunk = |group: usize| index.parquet().row_group(group).column(leaf);
        let filter_bytes = |&(group, _): &(usize, Range<Offset>)| {
            let start = chunk(group).bloom_filter_offset()? as u64;
            Some(start..start + chunk(group).bloom_filter_length()? as u64)
        };
        let fetched = self.fetch(&index, &groups.iter().filter_map(filter_bytes).collect::<Vec<_>>()).await?;
        let mut candidates = Vec::new();
        for (group, offsets) in groups {
            let filter = Sbbf::read_from_column_chunk(chunk(group), &fetched);
            if filter.map_err(|why| self.bucket.damaged(&run.object.path, why))?.is_none_or(|filter| filter.check(key))
            {
                candidates.push(offsets);
            }
        }
        Ok(candidates)
    }
}
