//! Appends records to a results file that no other process can write.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Record;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(
        "{0} already exists, and results are never overwritten; choose another --out, or `resume` it"
    )]
    Exists(PathBuf),
    #[error("another inferplan is writing to {0}")]
    InUse(PathBuf),
    #[error("cannot write {0}: {1}")]
    Io(PathBuf, io::Error),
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
        let failed = |error| WriteError::Io(path.into(), error);
        path.parent()
            .map(std::fs::create_dir_all)
            .transpose()
            .map_err(failed)?;
        match OpenOptions::new().append(true).create_new(true).open(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(WriteError::Exists(path.into()))
            }
            opened => Self::lock(path, opened.map_err(failed)?),
        }
    }

    /// Opens a file to go on with. Call `keep` before writing.
    pub fn reopen(path: &Path) -> Result<Self, WriteError> {
        Self::lock(
            path,
            OpenOptions::new()
                .append(true)
                .open(path)
                .map_err(|error| WriteError::Io(path.into(), error))?,
        )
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

    /// Keeps the first `len` bytes, which drops a torn last line. `unended` adds the line end that the last record lacks.
    pub fn keep(&mut self, len: u64, unended: bool) -> Result<(), WriteError> {
        self.len = len;
        self.pending.extend(unended.then_some(b'\n'));
        self.file
            .set_len(len)
            .map_err(|error| WriteError::Io(self.path.clone(), error))
    }

    pub fn path(&self) -> &Path {
        &self.path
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
        serde_json::to_writer(&mut self.pending, &record).expect("records are plain data");
        self.pending.push(b'\n');
    }

    pub fn flush(&mut self) -> Result<(), WriteError> {
        let written = self.file.write_all(&self.pending);
        let whole = match written {
            Ok(()) => self.pending.len(),
            // A full disk takes part of a write. Keep the whole records in that part.
            Err(_) => {
                let taken = self
                    .file
                    .metadata()
                    .map_or(0, |file| file.len().saturating_sub(self.len))
                    as usize;
                let whole = memchr::memrchr(b'\n', &self.pending[..taken.min(self.pending.len())])
                    .map_or(0, |end| end + 1);
                let _ = self.file.set_len(self.len + whole as u64);
                whole
            }
        };
        self.len += whole as u64;
        self.pending.clear();
        written.map_err(|error| WriteError::Io(self.path.clone(), error))
    }

    /// Makes what has been written survive a power cut.
    pub fn sync(&mut self) -> Result<(), WriteError> {
        self.file
            .sync_data()
            .map_err(|error| WriteError::Io(self.path.clone(), error))
    }
}
