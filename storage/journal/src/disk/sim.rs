//! A disk in memory that keeps only the promises a real one makes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Disk, DiskFile};

const SECTOR: usize = 512;

/// Clones share one disk. After [`SimDisk::power_cut`] or [`SimDisk::kill_process`], every open file and every
/// other clone refuses I/O, so that what is left of the old process can do no harm; clone again for the new one.
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    process: AtomicU64,
}

struct State {
    random: Xoshiro256PlusPlus,
    process: u64,
    names: BTreeMap<String, Arc<Mutex<Contents>>>,
    durable_names: BTreeMap<String, Arc<Mutex<Contents>>>,
    unsynced_names: Vec<NameChange>,
    capacity: u64,
    fail_next_sync: bool,
    changes_left: Option<u64>,
    syncs: u64,
}

struct NameChange {
    removed: Option<String>,
    added: Option<(String, Arc<Mutex<Contents>>)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Arc<Mutex<Contents>>>) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

#[derive(Default)]
struct Contents {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl Contents {
    fn write_back(&mut self, mut reaches_disk: impl FnMut() -> bool) {
        if reaches_disk() {
            let mut resized = std::mem::take(&mut self.durable);
            if resized.is_empty() {
                resized = vec![0; self.cached.len()];
            }
            resized.resize(self.cached.len(), 0);
            self.durable = resized;
        }
        let size = self.cached.len().min(self.durable.len());
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let range = (sector * SECTOR).min(size)..((sector + 1) * SECTOR).min(size);
            if reaches_disk() {
                self.durable[range.clone()].copy_from_slice(&self.cached[range]);
            }
        }
    }
}

impl State {
    fn begin_change(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the simulated disk has halted"))?;
        }
        Ok(())
    }

    fn begin_sync(&mut self) -> io::Result<()> {
        self.syncs += 1;
        if std::mem::take(&mut self.fail_next_sync) { Err(io::Error::other("simulated fsync failure")) } else { Ok(()) }
    }

    fn change_name(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn file(&self, name: &str) -> io::Result<Arc<Mutex<Contents>>> {
        self.names.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn used(&self) -> u64 {
        self.names.values().map(|file| file.lock().cached.len() as u64).sum()
    }
}

fn enter(state: &Mutex<State>, process: u64) -> io::Result<MutexGuard<'_, State>> {
    let state = state.lock();
    if state.process == process { Ok(state) } else { Err(io::Error::other("the handle is from before a crash")) }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let state = State {
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            process: 0,
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            capacity: u64::MAX,
            fail_next_sync: false,
            changes_left: None,
            syncs: 0,
        };
        Self { state: Arc::new(Mutex::new(state)), process: AtomicU64::new(0) }
    }

    /// Keeps a random subset of the sectors and directory changes that were not synced.
    pub fn power_cut(&self) {
        let state = &mut *self.state.lock();
        self.next_process(state);
        let survival = [0.0, 0.5, 0.9, 1.0][state.random.random_range(0..4)];
        for change in std::mem::take(&mut state.unsynced_names) {
            if state.random.random_bool(0.5) {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        for file in state.names.values() {
            let file = &mut *file.lock();
            file.write_back(|| state.random.random_bool(survival));
            file.cached.clone_from(&file.durable);
        }
    }

    /// Like `kill -9`: what was not synced stays visible, and a later power cut can still take it.
    pub fn kill_process(&self) {
        self.next_process(&mut self.state.lock());
    }

    fn next_process(&self, state: &mut State) {
        state.process += 1;
        state.changes_left = None;
        state.fail_next_sync = false;
        self.process.store(state.process, Relaxed);
    }

    /// Allows this many more writes, syncs and directory changes, and fails the rest until the next crash.
    pub fn halt_after(&self, changes: u64) {
        self.state.lock().changes_left = Some(changes);
    }

    /// As on Linux, the unwritten sectors then stay readable and count as clean, so a retry succeeds in vain.
    pub fn fail_next_sync(&self) {
        self.state.lock().fail_next_sync = true;
    }

    /// The most bytes that all files together may take.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity = bytes;
    }

    /// Inverts one byte for good.
    pub fn corrupt(&self, name: &str, position: u64) -> io::Result<()> {
        let file = self.state.lock().file(name)?;
        let file = &mut *file.lock();
        *file.cached.get_mut(position as usize).ok_or(ErrorKind::UnexpectedEof)? ^= 0xff;
        if let Some(byte) = file.durable.get_mut(position as usize) {
            *byte ^= 0xff;
        }
        Ok(())
    }

    pub fn used(&self) -> u64 {
        self.state.lock().used()
    }

    /// How many syncs of files and of the directory there have been.
    pub fn syncs(&self) -> u64 {
        self.state.lock().syncs
    }

    fn enter(&self) -> io::Result<MutexGuard<'_, State>> {
        enter(&self.state, self.process.load(Relaxed))
    }

    fn handle(&self, state: &State, contents: Arc<Mutex<Contents>>) -> Box<dyn DiskFile> {
        Box::new(SimFile { state: self.state.clone(), process: state.process, contents })
    }
}

impl Clone for SimDisk {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), process: AtomicU64::new(self.state.lock().process) }
    }
}

impl Disk for SimDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.enter()?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str, size: u64) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.enter()?;
        state.begin_change()?;
        if state.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        if state.used().saturating_add(size) > state.capacity {
            return Err(ErrorKind::StorageFull.into());
        }
        let contents = Arc::new(Mutex::new(Contents { cached: vec![0; size as usize], ..Contents::default() }));
        state.change_name(NameChange { removed: None, added: Some((name.to_owned(), contents.clone())) });
        Ok(self.handle(&state, contents))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let state = self.enter()?;
        Ok(self.handle(&state, state.file(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.enter()?;
        state.begin_change()?;
        let added = Some((to.to_owned(), state.file(from)?));
        state.change_name(NameChange { removed: Some(from.to_owned()), added });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.enter()?;
        state.begin_change()?;
        state.file(name)?;
        state.change_name(NameChange { removed: Some(name.to_owned()), added: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.enter()?;
        state.begin_change()?;
        state.begin_sync()?;
        state.durable_names = state.names.clone();
        state.unsynced_names.clear();
        Ok(())
    }

    fn path(&self, name: &str) -> String {
        format!("simulated/{name}")
    }
}

struct SimFile {
    state: Arc<Mutex<State>>,
    process: u64,
    contents: Arc<Mutex<Contents>>,
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        let _state = enter(&self.state, self.process)?;
        Ok(self.contents.lock().cached.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let _state = enter(&self.state, self.process)?;
        let range = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(self.contents.lock().cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut state = enter(&self.state, self.process)?;
        state.begin_change()?;
        let (contents, mut start) = (&mut *self.contents.lock(), position as usize);
        for slice in slices.iter().filter(|slice| !slice.is_empty()) {
            let end = start + slice.len();
            // Only space that was set aside is sure to be there.
            contents.cached.get_mut(start..end).ok_or(ErrorKind::StorageFull)?.copy_from_slice(slice);
            contents.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
            start = end;
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = enter(&self.state, self.process)?;
        state.begin_change()?;
        let cached = &mut self.contents.lock().cached;
        cached.truncate(size as usize);
        cached.shrink_to_fit();
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = enter(&self.state, self.process)?;
        state.begin_change()?;
        let synced = state.begin_sync();
        self.contents.lock().write_back(|| synced.is_ok());
        synced
    }
}
