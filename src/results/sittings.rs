//! Reads a file one sitting at a time. A sitting is what one invocation measured. Full results hold
//! one, and a baseline holds any number, end to end.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::lines::{LineReader, ReadError, ReadErrorCause, starts_like_request, type_of};
use super::reader::Results;
use super::records::{FORMAT, Header};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub struct Sittings {
    path: PathBuf,
    lines: LineReader<File>,
    line_number: u64,
    offset: u64,
    /// The sitting whose header has been read. None once the file has ended.
    current: Option<Results>,
}

impl Sittings {
    /// Reads as far as the first header.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let file = File::open(path).map_err(|error| ReadErrorCause::Io(error).in_file(path))?;
        let mut sittings = Self {
            path: path.into(),
            lines: LineReader::new(file),
            line_number: 0,
            offset: 0,
            current: None,
        };
        sittings
            .read_first_header()
            .map_err(|cause| cause.in_file(path))?;
        Ok(sittings)
    }

    fn read_first_header(&mut self) -> Result<(), ReadErrorCause> {
        while let Some(line) = self.lines.next()? {
            self.line_number += 1;
            self.offset += line.len() as u64;
            let lacks_line_end = !line.ends_with(b"\n");
            let record = record_in(line);
            if !record.is_empty() {
                let header = match parse_header(record) {
                    Err(ReadErrorCause::NoHeader) if self.has_records_ahead() => {
                        return Err(ReadErrorCause::LostHeader);
                    }
                    header => header?,
                };
                let mut results = Results::new(&self.path, header);
                results.whole_len = self.offset;
                results.lacks_line_end = lacks_line_end;
                self.current = Some(results);
                return Ok(());
            }
        }
        Err(ReadErrorCause::Empty)
    }

    /// Whether the next line is ours, which tells damaged results from a file of another kind.
    fn has_records_ahead(&mut self) -> bool {
        let Ok(Some(line)) = self.lines.next() else {
            return false;
        };
        let is_ours = |kind: &str| ["header", "server", "request", "run"].contains(&kind);
        type_of(record_in(line)).is_ok_and(|kind| is_ours(&kind))
    }

    /// Reads to the end of the file, or to the header of the next sitting.
    fn read_rest(&mut self, mut results: Results) -> Result<Results, ReadErrorCause> {
        while let Some(line) = self.lines.next()? {
            self.line_number += 1;
            let record = record_in(line);
            let has_line_end = line.ends_with(b"\n");
            let is_whole_request =
                has_line_end && starts_like_request(record) && record.ends_with(b"}");
            if !record.is_empty() && !is_whole_request {
                match take_record(&mut results, record, self.offset) {
                    Ok(None) => {}
                    Ok(Some(header)) => {
                        let number = *results.sitting_number.get_or_insert(1);
                        let next = self.current.insert(Results::new(&self.path, header));
                        next.sitting_number = Some(number + 1);
                        break;
                    }
                    Err(error) if has_line_end => {
                        return Err(ReadErrorCause::NotARecord {
                            line: self.line_number,
                            error,
                        });
                    }
                    // The writer was stopped in the middle of its last line.
                    Err(_) => {
                        results.has_torn_line = true;
                        break;
                    }
                }
            }
            self.offset += line.len() as u64;
            results.whole_len = self.offset;
            results.lacks_line_end = !has_line_end;
        }
        Ok(results)
    }
}

impl Iterator for Sittings {
    type Item = Result<Results, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let results = self.current.take()?;
        Some(
            self.read_rest(results)
                .map_err(|cause| cause.in_file(&self.path)),
        )
    }
}

fn record_in(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(line)
        .trim_ascii()
}

/// Adds a record to `results`, unless it is the header of a baseline's next sitting.
fn take_record(
    results: &mut Results,
    record: &[u8],
    offset: u64,
) -> serde_json::Result<Option<Header>> {
    let kind = type_of(record)?;
    if kind == "header" && results.header.is_baseline() {
        let header = parse_header(record).map_err(serde::de::Error::custom)?;
        if header.is_baseline() {
            return Ok(Some(header));
        }
    }
    results.add(&kind, record, offset)?;
    Ok(None)
}

fn parse_header(record: &[u8]) -> Result<Header, ReadErrorCause> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    if !type_of(record).is_ok_and(|kind| kind == "header") {
        return Err(ReadErrorCause::NoHeader);
    }
    // A newer header may not parse as ours, so its version is read alone.
    let Version { format } =
        serde_json::from_slice(record).map_err(|_| ReadErrorCause::NoHeader)?;
    if format > FORMAT {
        return Err(ReadErrorCause::NewerFormat(format));
    }
    serde_json::from_slice(record).map_err(ReadErrorCause::DamagedHeader)
}
