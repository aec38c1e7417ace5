//! Rebuilds the journal's state from its directory. Nothing is served that a power cut could still take.

use std::ops::Range;
use std::sync::Arc;

use esker_types::NodeId;

use crate::JournalConfig;
use crate::active::Active;
use crate::disk::Disk;
use crate::error::{During, JournalError, Result};
use crate::file::{JournalFile, PREAMBLE, UNFINISHED, name_of, number_of};
use crate::frame::{Header, Kind, Placed};
use crate::index::Index;
use crate::ledger::{Ledger, Listing, Summary};
use crate::scan::{chunks, scan, torn_tail};
use crate::space::{Closed, create_first};

pub(crate) struct Recovered {
    pub node: NodeId,
    pub ledger: Ledger,
    pub index: Index,
    pub closed: Vec<Closed>,
    pub active: Active,
    /// The remains of a torn write, which must never be appended to.
    pub torn: Option<Range<u64>>,
}

pub(crate) fn recover(disk: &dyn Disk, config: &JournalConfig) -> Result<Recovered> {
    let directory = disk.path("");
    disk.sync().during("sync", &directory)?;
    let names = disk.list().during("list", &directory)?;
    let remove = |name: &str| disk.remove(name).during("remove", &disk.path(name));
    if names.iter().any(|name| name == UNFINISHED) {
        remove(UNFINISHED)?;
    }
    let numbers: Vec<u64> = names.iter().filter_map(|name| number_of(name)).collect();
    let Some(&last) = numbers.iter().max() else {
        let (ledger, index, active) = (Ledger::default(), Index::default(), create_first(disk, config)?);
        return Ok(Recovered { node: config.node, ledger, index, closed: Vec::new(), active, torn: None });
    };
    let recovered = recover_from(disk, last)?;
    let is_live = |number| number == last || recovered.closed.iter().any(|closed| closed.file.number == number);
    for number in numbers.into_iter().filter(|number| !is_live(*number)) {
        remove(&name_of(number))?;
    }
    Ok(recovered)
}

fn recover_from(disk: &dyn Disk, last: u64) -> Result<Recovered> {
    let file = Arc::new(JournalFile::open_by_preamble(disk, last)?);
    let bad_start = || file.corrupt(PREAMBLE as u64, "its first frame is not sound");
    let (node, size, summary) = match file.read_frame(PREAMBLE as u64)? {
        Some((Header { kind: Kind::Start { node, number, size }, .. }, payload)) if number == last => {
            (node, size, Summary::decode(&payload).ok_or_else(bad_start)?)
        }
        _ => return Err(bad_start()),
    };
    let found = scan(&file, size)?;
    if found.last == Some(Kind::Footer) {
        return Err(JournalError::Missing { file: disk.path(&name_of(last.saturating_add(1))) });
    }
    if file.size()? < size {
        return Err(file.corrupt(file.size()?, "it has been cut short"));
    }
    let torn = torn_tail(&file, found.end..size)?.map(|until| found.end..until);

    let (mut ledger, mut index) = (Ledger::default(), Index::default());
    for (shard, state) in summary.shards.into_iter().chain(found.shards) {
        ledger.set_shard(shard, state);
        index.trim(shard, state.trimmed_below);
    }
    let mut closed = Vec::new();
    for listing in summary.files {
        if ledger.any_live(&listing.segments) {
            let file = Arc::new(JournalFile::open(disk, listing.number, listing.salt)?);
            admit(&file, &closed_entries(&file, &listing)?, &mut ledger, &mut index)?;
            closed.push(Closed { size: file.size()?, file, listing });
        }
    }
    admit(&file, &found.entries, &mut ledger, &mut index)?;

    // After a failed fsync the kernel shows pages that it will never write, unless they are dirtied again.
    for (position, length) in chunks(found.synced..found.end) {
        file.write(position, [file.read(position, length)?.as_slice()])?;
    }
    file.sync()?;
    let mut active = Active::resume(file, size, found.end, found.entries);
    active.needs_mark = matches!(found.last, Some(Kind::Entry { .. } | Kind::Shard(..)));
    Ok(Recovered { node, ledger, index, closed, active, torn })
}

fn closed_entries(file: &JournalFile, listing: &Listing) -> Result<Vec<Placed>> {
    if let Some((Header { kind: Kind::Footer, .. }, rows)) = file.read_frame(listing.end)? {
        return Ok(Placed::decode_all(&rows));
    }
    // The footer is damaged, or a crash came before it was written. The frames were synced in either case.
    let found = scan(file, listing.end)?;
    if found.end != listing.end {
        return Err(file.corrupt(found.end, "neither this frame nor the file's footer is sound"));
    }
    file.write_footer(listing.end, &found.entries)?;
    Ok(found.entries)
}

fn admit(file: &Arc<JournalFile>, entries: &[Placed], ledger: &mut Ledger, index: &mut Index) -> Result<()> {
    for placed in entries {
        if ledger.is_trimmed(placed.segment) {
            continue;
        }
        if placed.entry != ledger.length(placed.segment) {
            return Err(file.corrupt(placed.position.into(), "an entry is out of sequence"));
        }
        ledger.lengths.insert(placed.segment, placed.entry.next());
        index.add(file, *placed);
    }
    Ok(())
}
