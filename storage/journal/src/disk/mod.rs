//! All that the journal needs from a file system.

mod fs;
mod sim;

use std::io::{self, IoSlice};

pub use fs::FsDisk;
pub use sim::SimDisk;

/// One directory of files. A creation, renaming or removal is durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;

    /// Makes a new file of `size` zero bytes whose space is set aside, or nothing at all.
    /// A lack of space is [`io::ErrorKind::StorageFull`].
    fn create(&self, name: &str, size: u64) -> io::Result<Box<dyn DiskFile>>;

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;

    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Open handles go on reading the file.
    fn remove(&self, name: &str) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;

    /// What a message calls the file; the empty name is the directory.
    fn path(&self, name: &str) -> String;
}

/// An open file. Until [`DiskFile::sync`], any subset of the sectors written may survive a power cut.
pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Fills the whole buffer or fails.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Writes all the slices, end to end, or fails.
    fn write_at(&self, position: u64, slices: &mut [IoSlice<'_>]) -> io::Result<()>;

    fn truncate(&self, size: u64) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;
}
