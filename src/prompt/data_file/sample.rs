//! Reads a file in one pass, and keeps a seeded sample of its records.

use std::collections::BinaryHeap;
use std::fmt;
use std::io::{self, BufRead};
use std::path::Path;

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::lines::NumberedLines;
use super::table::for_each_row;
use crate::prompt::error::{PromptError, RecordError, RecordPlace};
use crate::random::Rng;
use crate::text_file::{self, utf8};

/// A file larger than this is sampled. It is 16 million tokens of text or so.
const SAMPLE_BYTES: usize = 64 << 20;
/// What a record takes in memory besides its text.
const RECORD_OVERHEAD: usize = 64;
/// A text with no blank lines is still cut into pieces that can be shuffled.
const MAX_PARAGRAPH_BYTES: usize = 1 << 16;

/// One record as JSON text. A line of a text file is a JSON string.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct RawRecord {
    rank: u64,
    place: RecordPlace,
    json: Box<str>,
}

impl RawRecord {
    pub fn number(&self) -> u64 {
        let (RecordPlace::Line(number) | RecordPlace::InArray(number)) = self.place;
        number
    }

    /// What `interpret` makes of the record. An error names its place in the file at `path`.
    pub fn parse<T>(
        &self,
        path: &Path,
        interpret: impl FnOnce(Value) -> Result<T, RecordError>,
    ) -> Result<T, PromptError> {
        let value = serde_json::from_str(&self.json).map_err(RecordError::Json);
        value
            .and_then(interpret)
            .map_err(|cause| PromptError::BadRecord {
                path: path.into(),
                place: self.place,
                cause,
            })
    }
}

/// What counts as one record of a text file.
#[derive(Clone, Copy, PartialEq)]
pub enum TextUnit {
    Line,
    Paragraph,
}

/// Gives each record a random rank, and keeps the lowest ranks that fit. That is the start of a
/// shuffle of the file.
pub struct RecordSample {
    rng: Rng,
    kept: BinaryHeap<RawRecord>,
    kept_bytes: usize,
    lowest_dropped_rank: u64,
    seen: u64,
}

impl RecordSample {
    /// `columns` are the names, any one of which marks a spreadsheet's header row.
    pub fn read(
        path: &Path,
        columns: &[&str],
        unit: TextUnit,
        rng: Rng,
    ) -> Result<Self, PromptError> {
        let mut sample = Self {
            rng,
            kept: BinaryHeap::new(),
            kept_bytes: 0,
            lowest_dropped_rank: u64::MAX,
            seen: 0,
        };
        match sample.read_file(path, columns, unit) {
            Ok(()) => Ok(sample),
            Err(cause) => Err(PromptError::Unreadable {
                path: path.into(),
                cause,
            }),
        }
    }

    pub fn is_partial(&self) -> bool {
        self.seen > self.kept.len() as u64
    }

    pub fn shuffled(self) -> Vec<RawRecord> {
        self.kept.into_sorted_vec()
    }

    fn read_file(&mut self, path: &Path, columns: &[&str], unit: TextUnit) -> io::Result<()> {
        let mut reader = text_file::open(path)?;
        let start = reader.fill_buf()?.trim_ascii_start();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str().unwrap_or_default() {
            "json" if start.starts_with(b"[") => self.read_array(reader),
            "jsonl" if opens_multiline_array(start) => self.read_array(reader),
            "json" | "jsonl" | "ndjson" => self.read_json_lines(reader),
            "csv" | "tsv" => for_each_row(reader, columns, |row| {
                self.offer(RecordPlace::Line(row.line), || row.to_json())
            }),
            "parquet" | "arrow" | "xlsx" | "gz" | "zip" | "zst" => Err(io::Error::other(
                "only JSONL, JSON, CSV and text can be read; convert or unpack it",
            )),
            _ => self.read_text(reader, unit),
        }
    }

    /// `json` is called only if the record is kept.
    fn offer(
        &mut self,
        place: RecordPlace,
        json: impl FnOnce() -> io::Result<String>,
    ) -> io::Result<()> {
        self.seen += 1;
        let rank = self.rng.bits();
        if rank < self.lowest_dropped_rank {
            let json = json()?.into_boxed_str();
            self.kept_bytes += json.len() + RECORD_OVERHEAD;
            self.kept.push(RawRecord { rank, place, json });
        }
        while self.kept_bytes > SAMPLE_BYTES
            && self.kept.len() > 1
            && let Some(dropped) = self.kept.pop()
        {
            self.kept_bytes -= dropped.json.len() + RECORD_OVERHEAD;
            self.lowest_dropped_rank = dropped.rank;
        }
        Ok(())
    }

    fn read_array(&mut self, reader: impl BufRead) -> io::Result<()> {
        Ok(serde_json::Deserializer::from_reader(reader).deserialize_seq(self)?)
    }

    fn read_json_lines(&mut self, reader: impl BufRead) -> io::Result<()> {
        let mut lines = NumberedLines::new(reader);
        while let Some((number, line)) = lines.next()? {
            self.offer(RecordPlace::Line(number), || Ok(utf8(line, number)?.into()))?;
        }
        Ok(())
    }

    fn read_text(&mut self, reader: impl BufRead, unit: TextUnit) -> io::Result<()> {
        let mut lines = NumberedLines::new(reader);
        let mut text = Vec::new();
        let mut first_line = 0;
        let mut last_line = 0;
        while let Some((number, line)) = lines.next()? {
            let follows_blank_line = number > last_line + 1;
            if unit == TextUnit::Line || follows_blank_line || text.len() > MAX_PARAGRAPH_BYTES {
                self.offer_text(&text, first_line)?;
                text.clear();
            }
            if text.is_empty() {
                first_line = number;
            } else {
                text.push(b'\n');
            }
            text.extend_from_slice(line);
            last_line = number;
        }
        self.offer_text(&text, first_line)
    }

    fn offer_text(&mut self, text: &[u8], line: u64) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.offer(RecordPlace::Line(line), || {
            Ok(Value::from(utf8(text, line)?).to_string())
        })
    }
}

/// A line of JSONL can be a list of messages, but then the list ends on the line where it began.
fn opens_multiline_array(start: &[u8]) -> bool {
    let Some(line_end) = memchr::memchr(b'\n', start) else {
        return false;
    };
    start.starts_with(b"[") && !start[..line_end].trim_ascii().ends_with(b"]")
}

impl<'de> Visitor<'de> for &mut RecordSample {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let place = RecordPlace::InArray(self.seen + 1);
            self.offer(place, || Ok(item.get().into()))
                .map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}
