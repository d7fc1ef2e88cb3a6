//! Streams one run's requests. They are most of a file, so they are never all held at once.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::thread;

use super::lines::{LineReader, ReadError, ReadErrorCause, starts_like_request, type_of};
use super::records::Request;

/// Requests are parsed in batches of about this size, each on a thread of its own.
const BATCH_BYTES: usize = 512 * 1024;
/// More would only wait for the one thread that reads the file and visits the results.
const MAX_PARSING_THREADS: usize = 4;

/// A run's requests, which can be gone through more than once.
pub trait RunRequests {
    /// Gives `visit` each request whose position is `wanted`, until it breaks. Positions rise, and
    /// are the same in every pass.
    fn visit(
        &self,
        wanted: impl Fn(usize) -> bool,
        visit: impl FnMut(usize, Request) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        self.map_and_visit(wanted, |request| request, visit)
    }

    /// The same, for what `map` makes of each request. `map` may run on several threads at once.
    fn map_and_visit<T: Send>(
        &self,
        wanted: impl Fn(usize) -> bool,
        map: impl Fn(Request) -> T + Sync,
        visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadError>;
}

impl RunRequests for [Request] {
    fn map_and_visit<T: Send>(
        &self,
        wanted: impl Fn(usize) -> bool,
        map: impl Fn(Request) -> T + Sync,
        mut visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        for (position, request) in self.iter().enumerate() {
            if wanted(position) && visit(position, map(request.clone())).is_break() {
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
    fn map_and_visit<T: Send>(
        &self,
        wanted: impl Fn(usize) -> bool,
        map: impl Fn(Request) -> T + Sync,
        visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        self.read(wanted, map, visit)
            .map_err(|cause| cause.in_file(self.path))
    }
}

impl RequestsInFile<'_> {
    fn read<T: Send>(
        &self,
        wanted: impl Fn(usize) -> bool,
        map: impl Fn(Request) -> T + Sync,
        mut visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadErrorCause> {
        let mut file = File::open(self.path)?;
        file.seek(SeekFrom::Start(self.region.start))?;
        let mut batches = BatchReader {
            lines: LineReader::new(file.take(self.region.end - self.region.start)),
            position: 0,
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let map = &map;
        thread::scope(|scope| {
            let mut parsing = VecDeque::new();
            loop {
                while parsing.len() <= cores.min(MAX_PARSING_THREADS)
                    && let Some(batch) = batches.next(&wanted)?
                {
                    parsing.push_back(scope.spawn(move || batch.parse(self.run, map)));
                }
                let Some(oldest) = parsing.pop_front() else {
                    return Ok(());
                };
                for (position, item) in oldest.join().expect("parsing does not panic")? {
                    if visit(position, item).is_break() {
                        return Ok(());
                    }
                }
            }
        })
    }
}

struct BatchReader<R> {
    lines: LineReader<R>,
    /// Of the next line.
    position: usize,
}

impl<R: Read> BatchReader<R> {
    fn next(&mut self, wanted: impl Fn(usize) -> bool) -> Result<Option<Batch>, ReadErrorCause> {
        let mut batch = Batch {
            // With room for the line that fills it.
            bytes: Vec::with_capacity(2 * BATCH_BYTES),
            lines: Vec::new(),
        };
        while batch.bytes.len() < BATCH_BYTES
            && let Some(line) = self.lines.next()?
        {
            if wanted(self.position) && is_request(line) {
                let start = batch.bytes.len();
                batch.bytes.extend_from_slice(line);
                batch.lines.push((self.position, start..batch.bytes.len()));
            }
            self.position += 1;
        }
        Ok((!batch.lines.is_empty()).then_some(batch))
    }
}

struct Batch {
    bytes: Vec<u8>,
    /// Each request's position, and its place in `bytes`.
    lines: Vec<(usize, Range<usize>)>,
}

impl Batch {
    fn parse<T>(
        self,
        run: &str,
        map: impl Fn(Request) -> T,
    ) -> Result<Vec<(usize, T)>, ReadErrorCause> {
        // Checking all the text as UTF-8 at once is quicker than leaving the parser to check each
        // of its strings.
        let text = str::from_utf8(&self.bytes).map_err(std::io::Error::other)?;
        let mut items = Vec::with_capacity(self.lines.len());
        for (position, place) in self.lines {
            let request: Request =
                serde_json::from_str(&text[place]).map_err(ReadErrorCause::DamagedRequest)?;
            if request.run == run {
                items.push((position, map(request)));
            }
        }
        Ok(items)
    }
}

fn is_request(line: &[u8]) -> bool {
    starts_like_request(line) || type_of(line).is_ok_and(|kind| kind == "request")
}
