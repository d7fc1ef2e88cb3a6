//! Appends records to a results file that no other process can write.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::records::Record;
use crate::secret::redact;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(
        "{0} already exists, and results are never overwritten; choose another --out, or `resume` \
         it"
    )]
    Exists(PathBuf),
    #[error("another inferplan is writing to {0}")]
    InUse(PathBuf),
    #[error("cannot write {0}: {1}")]
    Open(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
}

pub struct Writer {
    path: PathBuf,
    file: File,
    /// The length of the whole records in the file.
    len: u64,
    pending: Vec<u8>,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self, WriteError> {
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder)
                .map_err(|error| WriteError::Open(path.into(), error))?;
        }
        match OpenOptions::new().append(true).create_new(true).open(path) {
            Ok(file) => Self::lock(path, file),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(WriteError::Exists(path.into()))
            }
            Err(error) => Err(WriteError::Open(path.into(), error)),
        }
    }

    /// Opens a file to go on with. Call `continue_at` before writing.
    pub fn reopen(path: &Path) -> Result<Self, WriteError> {
        match OpenOptions::new().append(true).open(path) {
            Ok(file) => Self::lock(path, file),
            Err(error) => Err(WriteError::Open(path.into(), error)),
        }
    }

    fn lock(path: &Path, file: File) -> Result<Self, WriteError> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(WriteError::InUse(path.into())),
            // Some network file systems have no locks, which is no reason to refuse a run.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self {
                path: path.into(),
                file,
                len: 0,
                pending: Vec::new(),
            }),
        }
    }

    /// Keeps the first `len` bytes, which drops a torn last line.
    pub fn continue_at(&mut self, len: u64, lacks_line_end: bool) -> Result<(), WriteError> {
        self.len = len;
        if lacks_line_end {
            self.pending.push(b'\n');
        }
        self.file
            .set_len(len)
            .map_err(|error| WriteError::Open(self.path.clone(), error))
    }

    /// Where the next record will begin.
    pub fn offset(&self) -> u64 {
        self.len + self.pending.len() as u64
    }

    pub fn write(&mut self, record: Record) -> Result<(), WriteError> {
        self.queue(record);
        self.flush()
    }

    /// Holds a record until `flush`, so that requests that end together share one write.
    pub fn queue(&mut self, record: Record) {
        let line = serde_json::to_string(&record).expect("records are plain data");
        self.pending.extend_from_slice(redact(&line).as_bytes());
        self.pending.push(b'\n');
    }

    pub fn queued_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn flush(&mut self) -> Result<(), WriteError> {
        let written = self.file.write_all(&self.pending);
        match written {
            Ok(()) => self.len += self.pending.len() as u64,
            Err(_) => self.keep_whole_records(),
        }
        self.pending.clear();
        written.map_err(|error| WriteError::Write(self.path.clone(), error))
    }

    /// A full disk takes part of a write. This keeps the whole records in that part.
    fn keep_whole_records(&mut self) {
        let file_len = self.file.metadata().map_or(0, |file| file.len());
        let taken = (file_len.saturating_sub(self.len) as usize).min(self.pending.len());
        if let Some(last_line_end) = memchr::memrchr(b'\n', &self.pending[..taken]) {
            self.len += last_line_end as u64 + 1;
        }
        let _ = self.file.set_len(self.len);
    }

    /// Makes what has been written survive a power cut.
    pub fn sync(&mut self) -> Result<(), WriteError> {
        self.flush()?;
        self.file
            .sync_data()
            .map_err(|error| WriteError::Write(self.path.clone(), error))
    }
}
