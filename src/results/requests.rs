//! Streams one run's requests. They are most of a file, so they are never all held at once.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::Path;

use super::lines::{LineReader, ReadError, ReadErrorCause, starts_like_request, type_of};
use super::records::Request;

/// A run's requests, which can be gone through more than once.
pub trait RunRequests {
    /// Gives `visit` each request whose position is `wanted`, until it breaks. Positions rise, and
    /// are the same in every pass.
    fn visit(
        &self,
        wanted: impl Fn(usize) -> bool,
        visit: impl FnMut(usize, Request) -> ControlFlow<()>,
    ) -> Result<(), ReadError>;
}

impl RunRequests for [Request] {
    fn visit(
        &self,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, Request) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        for (position, request) in self.iter().enumerate() {
            if wanted(position) && visit(position, request.clone()).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The requests of one run that lie in a region of a file. A position is a line of the region.
pub struct RequestsInFile<'a> {
    pub path: &'a Path,
    pub region: Range<u64>,
    pub run: &'a str,
}

impl RunRequests for RequestsInFile<'_> {
    fn visit(
        &self,
        wanted: impl Fn(usize) -> bool,
        visit: impl FnMut(usize, Request) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        self.read(wanted, visit)
            .map_err(|cause| cause.in_file(self.path))
    }
}

impl RequestsInFile<'_> {
    fn read(
        &self,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(usize, Request) -> ControlFlow<()>,
    ) -> Result<(), ReadErrorCause> {
        let mut file = File::open(self.path)?;
        file.seek(SeekFrom::Start(self.region.start))?;
        let mut lines = LineReader::new(file.take(self.region.end - self.region.start));
        for position in 0.. {
            let Some(line) = lines.next()? else { break };
            if !wanted(position) || !is_request(line) {
                continue;
            }
            // Checking the whole line as UTF-8 is quicker than leaving the parser to check each of
            // its strings.
            let text = str::from_utf8(line).map_err(std::io::Error::other)?;
            let request: Request =
                serde_json::from_str(text).map_err(ReadErrorCause::DamagedRequest)?;
            if request.run == self.run && visit(position, request).is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn is_request(line: &[u8]) -> bool {
    starts_like_request(line) || type_of(line).is_ok_and(|kind| kind == "request")
}
