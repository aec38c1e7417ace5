//! Starting, closing and deleting files, within the journal's capacity and on a disk that may be full.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use esker_types::NodeId;
use esker_types::units::format_size;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

use crate::active::Active;
use crate::disk::{Disk, DiskFile};
use crate::error::{During, JournalError, Result};
use crate::file::{JournalFile, PREAMBLE, UNFINISHED, name_of};
use crate::frame::{HEADER, Kind, Placed};
use crate::journal::{Journal, JournalConfig};
use crate::ledger::{Listing, Summary};
use crate::scan::chunks;

/// Holds space for one small file. On a full disk the last file could otherwise never be replaced, and so freed.
const BALLAST: &str = "ballast";
const FREEING_STEP: u64 = 2 << 20;

pub(crate) struct Closed {
    pub file: Arc<JournalFile>,
    pub listing: Listing,
    pub size: u64,
}

/// Deleted files that are still open. Dropping this frees their space, which can take a while.
#[derive(Default)]
pub struct Reclaimed(Vec<Arc<JournalFile>>);

impl Reclaimed {
    pub fn files(&self) -> usize {
        self.0.len()
    }

    /// A disk that is told of freed blocks does nothing else meanwhile, for tens of milliseconds if they are a whole
    /// file's. So this shortens the files step by step, and calls `pause` after each step.
    pub fn free_gradually(self, pause: impl Fn()) {
        for file in self.0.into_iter().filter_map(Arc::into_inner) {
            let mut size = file.size().unwrap_or(0);
            while size > FREEING_STEP && file.shorten(size - FREEING_STEP).is_ok() {
                size -= FREEING_STEP;
                pause();
            }
        }
    }

    /// The directory is not synced: a file that comes back is deleted again at start-up.
    pub(crate) fn delete(&mut self, disk: &dyn Disk, dead: Closed) -> Result<()> {
        match disk.remove(&name_of(dead.file.number)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.during("remove", &dead.file.path)?,
        }
        self.0.push(dead.file);
        Ok(())
    }
}

/// What room is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// An entry with a payload of this length.
    Entry(usize),
    /// The same for a takeover, which may pass the capacity.
    Recovery(usize),
    /// A fence or a trim. It may use the reserve and pass the capacity, or a full journal could never be emptied.
    Control,
}

/// Either there is room now, or this is why not.
pub(crate) type Room = std::result::Result<(), String>;

impl JournalConfig {
    /// Several files must fit in the capacity, as only whole ones are freed; positions are 32 bits wide.
    pub(crate) fn usual_size(&self) -> u64 {
        self.file_size.min(self.capacity / 4).clamp(1 << 12, 1 << 30)
    }

    /// What entries leave free at the end of each file.
    fn reserve(&self) -> u64 {
        (self.usual_size() / 64).clamp(1 << 9, 1 << 16)
    }

    fn bytes_for(&self, need: Need) -> u64 {
        match need {
            Need::Entry(length) | Need::Recovery(length) => (HEADER + length + Placed::SIZE) as u64 + self.reserve(),
            Need::Control => HEADER as u64,
        }
    }

    fn smallest_file(&self, summary: &[u8], need: Need) -> u64 {
        (PREAMBLE + 2 * HEADER + summary.len()) as u64 + self.bytes_for(need).max(self.reserve())
    }
}

/// `None` if the disk is full.
fn allocate(disk: &dyn Disk, name: &str, size: u64) -> Result<Option<Allocated>> {
    match disk.create(name, size) {
        Err(error) if error.kind() == ErrorKind::StorageFull => Ok(None),
        created => Ok(Some(Allocated { handle: created.during("create", &disk.path(name))?, size })),
    }
}

fn disk_is_full(disk: &dyn Disk) -> String {
    format!("the disk that holds {} has no space left", disk.path(""))
}

pub(crate) struct Allocated {
    pub handle: Box<dyn DiskFile>,
    pub size: u64,
}

impl Allocated {
    fn start(self, disk: &dyn Disk, seed: u64, node: NodeId, number: u64, summary: Vec<u8>) -> Result<Active> {
        let salt = Xoshiro256PlusPlus::seed_from_u64(seed ^ number).next_u64();
        let file = JournalFile::new(disk, number, salt, self.handle);
        let active = Active::start(file, self.size, Kind::Start { node, number, size: self.size }, summary)?;
        disk.rename(UNFINISHED, &name_of(number)).during("create", &active.file.path)?;
        disk.sync().during("sync", &disk.path(""))?;
        Ok(active)
    }
}

pub(crate) fn create_first(disk: &dyn Disk, config: &JournalConfig) -> Result<Active> {
    let summary = Summary::default().encode();
    for size in [config.usual_size(), config.smallest_file(&summary, Need::Control)] {
        if let Some(allocated) = allocate(disk, UNFINISHED, size)? {
            return allocated.start(disk, config.seed, config.node, 1, summary);
        }
    }
    Err(JournalError::Full(disk_is_full(disk)))
}

impl Journal {
    pub(crate) fn make_room(&mut self, need: Need) -> Result<Room> {
        let room = self.fit_or_roll(need)?;
        let has_changed = room.is_err() && self.delete_dead_files()?.files() + self.spares() > 0;
        if has_changed { self.fit_or_roll(need) } else { Ok(room) }
    }

    fn fit_or_roll(&mut self, need: Need) -> Result<Room> {
        if self.active.room() >= self.config.bytes_for(need) { Ok(Ok(())) } else { self.roll(need) }
    }

    /// The next file is durable before this one gets its footer, so a last file with a footer proves a loss.
    fn roll(&mut self, need: Need) -> Result<Room> {
        let listings = self.closed.iter().map(|closed| closed.listing.clone()).chain([self.active.listing()]);
        let files = listings.filter(|listing| self.ledger.any_live(&listing.segments)).collect();
        let summary = Summary { shards: self.ledger.shards.clone(), files }.encode();
        let allocated = match self.allocate_next(self.config.smallest_file(&summary, need), need)? {
            Ok(allocated) => allocated,
            Err(reason) => return Ok(Err(reason)),
        };
        self.active.sync()?;
        self.publish();
        let next = allocated.start(&*self.disk, self.config.seed, self.node, self.active.file.number + 1, summary)?;
        let previous = std::mem::replace(&mut self.active, next);
        let listing = previous.listing();
        let size = previous.file.write_footer(listing.end, &previous.entries)?;
        self.closed.push(Closed { file: previous.file, listing, size });
        self.may_have_dead_files = true;
        self.publish();
        Ok(Ok(()))
    }

    fn allocate_next(&mut self, smallest: u64, need: Need) -> Result<Result<Allocated, String>> {
        let kept = self.closed.iter().filter(|closed| self.ledger.any_live(&closed.listing.segments));
        let mut kept: u64 = kept.map(|closed| closed.size).sum();
        if self.ledger.any_live(&self.active.segments) {
            kept += self.active.closed_size();
        }
        let mut allowed = self.config.capacity.saturating_sub(kept);
        if let Need::Recovery(_) = need {
            // A whole file, or a long copy would take one for each entry.
            allowed = allowed.max(self.config.usual_size()).max(smallest);
        }
        // Waiting frees nothing in an empty journal.
        let insists = need == Need::Control || kept == 0;
        if smallest > allowed && !insists {
            let capacity = format_size(self.config.capacity);
            return Ok(Err(format!("its {capacity} are taken by records that are not yet offloaded")));
        }
        if need != Need::Control {
            self.restore_ballast()?;
            if let Some(spare) = self.reuse_spare(smallest, allowed)? {
                return Ok(Ok(spare));
            }
        }
        self.delete_spares_into(&mut Reclaimed::default())?;
        let mut allocated = allocate(&*self.disk, UNFINISHED, self.config.usual_size().min(allowed).max(smallest))?;
        if allocated.is_none() && insists {
            if need == Need::Control && std::mem::take(&mut self.has_ballast) {
                self.disk.remove(BALLAST).during("remove", &self.disk.path(BALLAST))?;
            }
            allocated = allocate(&*self.disk, UNFINISHED, smallest)?;
        }
        Ok(allocated.ok_or_else(|| disk_is_full(&*self.disk)))
    }

    pub(crate) fn restore_ballast(&mut self) -> Result<()> {
        if self.has_ballast {
            return Ok(());
        }
        let size = 16 * self.config.reserve();
        match self.disk.open(BALLAST).and_then(|ballast| ballast.size()) {
            Ok(found) if found >= size => self.has_ballast = true,
            // A crash came while it was being made.
            Ok(_) => self.disk.remove(BALLAST).during("remove", &self.disk.path(BALLAST))?,
            Err(_) => {}
        }
        self.has_ballast = self.has_ballast || allocate(&*self.disk, BALLAST, size)?.is_some();
        Ok(())
    }

    pub(crate) fn delete_dead_files(&mut self) -> Result<Reclaimed> {
        if !self.may_have_dead_files {
            return Ok(Reclaimed::default());
        }
        self.flush()?;
        let mut reclaimed = Reclaimed::default();
        let is_spent = self.active.file.number < self.retired_below || !self.ledger.any_live(&self.active.segments);
        self.clear_dead_closed(!is_spent, &mut reclaimed)?;
        let stuck = is_spent && !self.active.segments.is_empty() && self.roll(Need::Control)?.is_err();
        self.clear_dead_closed(!is_spent, &mut reclaimed)?;
        self.may_have_dead_files = stuck;
        self.publish();
        Ok(reclaimed)
    }

    fn clear_dead_closed(&mut self, wants_spares: bool, reclaimed: &mut Reclaimed) -> Result<()> {
        let dead = self.closed.extract_if(.., |closed| !self.ledger.any_live(&closed.listing.segments));
        for dead in dead.collect::<Vec<_>>() {
            if self.is_worth_keeping(&dead) {
                self.spares.files.push(dead);
            } else {
                reclaimed.delete(&*self.disk, dead)?;
            }
        }
        if wants_spares { Ok(()) } else { self.delete_spares_into(reclaimed) }
    }

    /// New frames over a torn tail could line up with stale ones and bring them back, so the file is closed.
    /// If the disk has no room for another, the tail is durably erased instead.
    pub(crate) fn leave_torn_tail(&mut self, torn: Range<u64>) -> Result<()> {
        let file = self.active.file.clone();
        tracing::info!(file = file.path, position = torn.start, "dropping what follows the journal's last whole write");
        if self.roll(Need::Control)?.is_err() {
            for (position, length) in chunks(torn) {
                file.write(position, [vec![0; length].as_slice()])?;
            }
            file.sync()?;
        }
        Ok(())
    }
}
