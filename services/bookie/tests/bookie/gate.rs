//! A simulated disk whose file syncs can be held up.

use std::io::{self, IoSlice};
use std::sync::Arc;

use esker_journal::{Disk, DiskFile, SimDisk};
use tokio::sync::{Mutex, Notify};

#[derive(Default)]
pub struct Gate {
    /// Syncs wait while this is locked.
    pub lock: Mutex<()>,
    pub sync_is_waiting: Notify,
}

pub struct Gated<T>(pub T, pub Arc<Gate>);

impl Disk for Gated<SimDisk> {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, name: &str, size: u64) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Gated(self.0.create(name, size)?, self.1.clone())))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Gated(self.0.open(name)?, self.1.clone())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn path(&self, name: &str) -> String {
        self.0.path(name)
    }
}

impl DiskFile for Gated<Box<dyn DiskFile>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_at(position, buffer)
    }

    fn write_at(&self, position: u64, slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.0.write_at(position, slices)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        if self.1.lock.try_lock().is_err() {
            self.1.sync_is_waiting.notify_one();
            drop(self.1.lock.blocking_lock());
        }
        self.0.sync()
    }
}
