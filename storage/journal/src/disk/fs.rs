//! A directory of the real file system.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::{Disk, DiskFile};
use crate::error::{During, JournalError};

const LOCK: &str = "lock";

pub struct FsDisk {
    path: PathBuf,
    directory: File,
    _lock: File,
}

impl FsDisk {
    /// Creates the directory if need be, and keeps everyone else out of it until dropped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalError> {
        let shown = path.as_ref().display().to_string();
        let path = std::path::absolute(path).during("find", &shown)?;
        create_durably(&path).during("create the directory", &shown)?;
        let lock = File::options().create(true).append(true).open(path.join(LOCK)).during("write to", &shown)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(JournalError::Locked { directory: shown }),
            locked => locked.map_err(io::Error::from).during("lock", &shown)?,
        }
        // Whoever made the directories above may not have synced them. Some are not ours to read.
        for parent in path.ancestors().skip(1) {
            let _ = File::open(parent).and_then(|parent| parent.sync_all());
        }
        let directory = File::open(&path).during("open", &shown)?;
        Ok(Self { path, directory, _lock: lock })
    }

    /// An allocation that fails takes every free block for a moment, which would fail others' writes too.
    fn lacks(&self, size: u64) -> bool {
        rustix::fs::fstatvfs(&self.directory)
            .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < size)
    }
}

fn create_durably(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    match fs::create_dir(path) {
        Err(_) if path.is_dir() => {}
        created => created?,
    }
    File::open(parent)?.sync_all()
}

fn allocate(file: &File, size: u64) -> io::Result<()> {
    match rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)) {
        Err(error) if [Errno::OPNOTSUPP, Errno::NOTSUP, Errno::NOSYS, Errno::INVAL].contains(&error) => {}
        allocated => return Ok(allocated?),
    }
    let zeros = vec![0; 1 << 20];
    (0..size)
        .step_by(zeros.len())
        .try_for_each(|at| file.write_all_at(&zeros[..zeros.len().min((size - at) as usize)], at))
}

impl Disk for FsDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str, size: u64) -> io::Result<Box<dyn DiskFile>> {
        if self.lacks(size) {
            return Err(ErrorKind::StorageFull.into());
        }
        let over_quota_is_full = |error: io::Error| match error.kind() {
            ErrorKind::QuotaExceeded => io::Error::new(ErrorKind::StorageFull, error),
            _ => error,
        };
        let file = File::create_new(self.path.join(name)).map_err(over_quota_is_full)?;
        if let Err(error) = allocate(&file, size) {
            self.remove(name)?;
            return Err(over_quota_is_full(error));
        }
        Ok(Box::new(FsFile(file)))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(FsFile(File::options().read(true).write(true).open(self.path.join(name))?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn path(&self, name: &str) -> String {
        self.path.join(name).display().to_string()
    }
}

struct FsFile(File);

impl DiskFile for FsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(buffer, position)
    }

    fn write_at(&self, mut position: u64, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, slices, position))?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
