use std::io;

/// Why a journal cannot be opened, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("{directory} is in use by another Esker process; stop that one, or choose another data directory")]
    Locked { directory: String },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: String, cause: io::Error },
    #[error(
        "journal file {file} is damaged at byte {position}: {reason}; \
         it may hold acknowledged records, so it was left as it is: restore it from a copy"
    )]
    Corrupt { file: String, position: u64, reason: &'static str },
    #[error("journal file {file} is missing; it may hold acknowledged records: restore it from a copy")]
    Missing { file: String },
    #[error("journal file {file} has format version {version}, which this Esker cannot read; use a newer Esker")]
    Version { file: String, version: u32 },
    #[error("cannot start a journal: {0}")]
    Full(String),
    #[error("the journal stopped after an earlier failure: {0}")]
    Stopped(String),
}

pub(crate) type Result<T, E = JournalError> = std::result::Result<T, E>;

pub(crate) trait During<T> {
    /// Names what was being done, and to which path, when the disk failed.
    fn during(self, action: &'static str, path: &str) -> Result<T>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &str) -> Result<T> {
        self.map_err(|cause| JournalError::Io { action, path: path.to_owned(), cause })
    }
}
