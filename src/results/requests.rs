//! Streams one run's requests. They are most of a file, so they are never all held at once.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use super::lines::{ReadError, ReadErrorCause, starts_like_request, type_of};
use super::records::Request;

/// A file's requests are read in blocks of this size. A line belongs to the block it begins in.
const BLOCK_BYTES: u64 = 128 * 1024;
/// More would only wait for the one thread that visits what they have parsed.
const MAX_PARSING_THREADS: usize = 4;
/// How many parsed blocks each of those threads may have waiting.
const BLOCKS_AHEAD: usize = 2;

/// A run's requests, which can be gone through more than once. They come in numbered blocks of
/// neighbours, so that a later pass can leave most of them out.
pub trait RunRequests {
    /// Gives `visit` each request of the blocks that are `wanted`, with its block, until it breaks.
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

/// Each request is a block of its own.
impl RunRequests for [Request] {
    fn map_and_visit<T: Send>(
        &self,
        wanted: impl Fn(usize) -> bool,
        map: impl Fn(Request) -> T + Sync,
        mut visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        for (block, request) in self.iter().enumerate() {
            if wanted(block) && visit(block, map(request.clone())).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The requests of one run, which lie in a region of a file. The region is made of whole lines.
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
        let count = (self.region.end - self.region.start).div_ceil(BLOCK_BYTES) as usize;
        let blocks: Vec<usize> = (0..count).filter(|&block| wanted(block)).collect();
        self.visit_blocks(&blocks, &map, visit)
            .map_err(|cause| cause.in_file(self.path))
    }
}

impl RequestsInFile<'_> {
    /// The blocks are dealt out to the threads in turn, and collected in the same turn.
    fn visit_blocks<T: Send>(
        &self,
        blocks: &[usize],
        map: &(impl Fn(Request) -> T + Sync),
        mut visit: impl FnMut(usize, T) -> ControlFlow<()>,
    ) -> Result<(), ReadErrorCause> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = cores.min(MAX_PARSING_THREADS).min(blocks.len());
        thread::scope(|scope| {
            let mut receivers = Vec::new();
            for first in 0..threads {
                let mut file = BufReader::new(File::open(self.path)?);
                let (sender, receiver) = mpsc::sync_channel(BLOCKS_AHEAD);
                receivers.push(receiver);
                scope.spawn(move || {
                    let mut buffer = Vec::new();
                    for &block in blocks[first..].iter().step_by(threads) {
                        let lines = self.read_block(block, &mut file, &mut buffer);
                        let items = lines.and_then(|lines| self.parse(lines, map));
                        if sender.send(items).is_err() {
                            break;
                        }
                    }
                });
            }
            for (&block, receiver) in blocks.iter().zip(receivers.iter().cycle()) {
                for item in receiver.recv().expect("each thread sends all its blocks")? {
                    if visit(block, item).is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    /// The whole lines that begin in a block.
    fn read_block<'a>(
        &self,
        block: usize,
        file: &mut BufReader<File>,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], ReadErrorCause> {
        let start = self.region.start + block as u64 * BLOCK_BYTES;
        let end = self.region.end.min(start + BLOCK_BYTES);
        // The byte before shows whether a line begins with the block. The file's first line, which
        // has none, is never a request.
        let before = start.saturating_sub(1);
        file.seek(SeekFrom::Start(before))?;
        buffer.clear();
        file.take(end - before).read_to_end(buffer)?;
        let Some(line_end) = memchr::memchr(b'\n', buffer) else {
            return Ok(&[]);
        };
        if !buffer.ends_with(b"\n") {
            file.take(self.region.end - end).read_until(b'\n', buffer)?;
        }
        Ok(&buffer[line_end + 1..])
    }

    fn parse<T>(&self, lines: &[u8], map: impl Fn(Request) -> T) -> Result<Vec<T>, ReadErrorCause> {
        // Checking all the text as UTF-8 at once is quicker than leaving the parser to check each
        // of its strings.
        let text = str::from_utf8(lines).map_err(std::io::Error::other)?;
        let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', lines).collect();
        let mut items = Vec::with_capacity(line_ends.len());
        let mut start = 0;
        for end in line_ends {
            let line = &text[start..end];
            start = end + 1;
            if !is_request(line.as_bytes()) {
                continue;
            }
            let request: Request =
                serde_json::from_str(line).map_err(ReadErrorCause::DamagedRequest)?;
            if request.run == self.run {
                items.push(map(request));
            }
        }
        Ok(items)
    }
}

fn is_request(line: &[u8]) -> bool {
    starts_like_request(line) || type_of(line).is_ok_and(|kind| kind == "request")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_is_read_once_and_in_order_wherever_the_blocks_cut_it() {
        let block = BLOCK_BYTES as usize;
        let header = "{}\n";
        let lengths = [
            block,
            block - 1,
            100,
            block + 1,
            block - 100,
            3 * block + 7,
            100,
            100,
        ];
        let mut text = String::from(header);
        for (index, length) in lengths.into_iter().enumerate() {
            let record = format!(r#"{{"type":"request","run":"r","index":{index}}}"#);
            text += &record;
            text += &" ".repeat(length - record.len() - 1);
            text += "\n";
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        for start in [0, header.len() as u64] {
            let requests = RequestsInFile {
                path: file.path(),
                region: start..text.len() as u64,
                run: "r",
            };
            let mut indexes = Vec::new();
            let keep = |_, request: Request| {
                indexes.push(request.index);
                ControlFlow::Continue(())
            };
            requests.visit(|_| true, keep).unwrap();
            assert_eq!(indexes, [0, 1, 2, 3, 4, 5, 6, 7]);
        }
    }
}
