//! Reads the records of a JSONL, JSON, CSV or text file in one pass, and keeps a seeded sample of them.

use std::collections::BinaryHeap;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::path::Path;

use serde::Deserializer;
use serde::de::{SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::Object;
use crate::random::Rng;
use crate::{text, text_file};

/// A file larger than this is sampled. It is 16 million tokens of text or so.
const SAMPLE_BYTES: usize = 64 << 20;
const MAX_RECORD_BYTES: u64 = 64 << 20;
/// How far down a spreadsheet's header may be, below titles and blank rows.
const MAX_TITLE_ROWS: usize = 20;

/// One record as JSON text. A line of a text file is a JSON string.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    rank: u64,
    /// Its line, or in a JSON array its number.
    place: u64,
    in_array: bool,
    json: Box<str>,
}

impl Record {
    pub fn value(&self) -> Result<Value, String> {
        parse(&self.json)
    }

    pub fn place(&self) -> String {
        format!(
            "{} {}",
            if self.in_array { "record" } else { "line" },
            self.place
        )
    }
}

pub fn parse<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| error.to_string().replace("line 1 ", ""))
}

/// What counts as one record of a text file.
#[derive(Clone, Copy, PartialEq)]
pub enum TextUnit {
    Line,
    Paragraph,
}

/// Gives each record a random rank, and keeps the lowest ranks that fit. That is the start of a shuffle of the file.
pub struct Sample {
    rng: Rng,
    kept: BinaryHeap<Record>,
    bytes: usize,
    lowest_dropped: u64,
    pub seen: u64,
}

impl Sample {
    pub fn new(rng: Rng) -> Self {
        Self {
            rng,
            kept: BinaryHeap::new(),
            bytes: 0,
            lowest_dropped: u64::MAX,
            seen: 0,
        }
    }

    /// `columns` are the names, any one of which marks a spreadsheet's header row.
    pub fn read(&mut self, path: &Path, columns: &[&str], unit: TextUnit) -> io::Result<()> {
        let mut reader = text_file::open(path)?;
        let start = reader.fill_buf()?.trim_ascii_start();
        let is_array = start.starts_with(b"[");
        // A line of JSONL can be a list of messages, but then it ends where it began.
        let spans_lines = start
            .split(|byte| *byte == b'\n')
            .next()
            .is_some_and(|line| !line.trim_ascii().ends_with(b"]") && line.len() < start.len());
        match path
            .extension()
            .unwrap_or_default()
            .to_ascii_lowercase()
            .to_str()
            .unwrap_or_default()
        {
            ending @ ("json" | "jsonl") if is_array && (ending == "json" || spans_lines) => {
                Ok(serde_json::Deserializer::from_reader(reader).deserialize_seq(self)?)
            }
            "json" | "jsonl" | "ndjson" => each_line(reader, |number, line| {
                self.offer(number, false, || Ok(text_file::utf8(line, number)?.into()))
            }),
            "csv" | "tsv" => self.read_table(reader, columns),
            "parquet" | "arrow" | "xlsx" | "gz" | "zip" | "zst" => Err(io::Error::other(
                "only JSONL, JSON, CSV and text can be read; convert or unpack it",
            )),
            _ => self.read_text(reader, unit),
        }
    }

    pub fn shuffled(self) -> Vec<Record> {
        self.kept.into_sorted_vec()
    }

    fn offer(
        &mut self,
        place: u64,
        in_array: bool,
        json: impl FnOnce() -> io::Result<String>,
    ) -> io::Result<()> {
        const OVERHEAD: usize = 64;
        self.seen += 1;
        let rank = self.rng.bits();
        if rank < self.lowest_dropped {
            let json = json()?.into_boxed_str();
            self.bytes += json.len() + OVERHEAD;
            self.kept.push(Record {
                rank,
                place,
                in_array,
                json,
            });
        }
        while self.bytes > SAMPLE_BYTES && self.kept.len() > 1 {
            let Some(dropped) = self.kept.pop() else {
                break;
            };
            (self.bytes, self.lowest_dropped) =
                (self.bytes - dropped.json.len() - OVERHEAD, dropped.rank);
        }
        Ok(())
    }

    fn read_text(&mut self, reader: impl BufRead, unit: TextUnit) -> io::Result<()> {
        /// A text with no blank lines is still cut into pieces that can be shuffled.
        const LONGEST_PARAGRAPH: usize = 1 << 16;
        let (mut paragraph, mut first, mut last) = (Vec::new(), 0, 0);
        let mut flush = |paragraph: &mut Vec<u8>, first| {
            let offered = self.offer(first, false, || {
                Ok(Value::from(text_file::utf8(paragraph, first)?).to_string())
            });
            paragraph.clear();
            offered
        };
        each_line(reader, |number, line| {
            if !paragraph.is_empty()
                && (unit == TextUnit::Line
                    || number > last + 1
                    || paragraph.len() > LONGEST_PARAGRAPH)
            {
                flush(&mut paragraph, first)?;
            }
            if paragraph.is_empty() {
                first = number
            } else {
                paragraph.push(b'\n')
            }
            last = number;
            paragraph.extend_from_slice(line);
            Ok(())
        })?;
        if paragraph.is_empty() {
            Ok(())
        } else {
            flush(&mut paragraph, first)
        }
    }

    fn read_table(&mut self, mut reader: impl BufRead, columns: &[&str]) -> io::Result<()> {
        /// Follows the file. A quote that never closes swallows it, which the parser would not report.
        const LAST_ROW: &[u8] = b"\n\0end";
        let (header, delimiter, above) = find_header(&mut reader, columns)?;
        let (mut rows, mut row) = (
            table(reader.chain(LAST_ROW), delimiter),
            csv::ByteRecord::new(),
        );
        while rows.read_byte_record(&mut row)? {
            let line = above + row.position().map_or(0, csv::Position::line);
            match row.as_slice() {
                whole if whole == &LAST_ROW[1..] => break,
                whole if whole.ends_with(LAST_ROW) => {
                    return Err(io::Error::other(format!(
                        "a quote on line {line} is never closed"
                    )));
                }
                _ => {}
            }
            let Some(last) = row.iter().rposition(|field| !field.trim_ascii().is_empty()) else {
                continue;
            };
            if last >= header.len() {
                return Err(io::Error::other(format!(
                    "line {line} has more fields than the header; put text with a `{}` in quotes",
                    char::from(delimiter)
                )));
            }
            self.offer(line, false, || {
                let field = |(name, field): (&String, &[u8])| {
                    Ok((
                        name.clone(),
                        text_file::utf8(field, line)?
                            .trim()
                            .replace("\r\n", "\n")
                            .into(),
                    ))
                };
                Ok(Value::from(
                    header
                        .iter()
                        .zip(&row)
                        .map(field)
                        .collect::<io::Result<Object>>()?,
                )
                .to_string())
            })?;
        }
        Ok(())
    }
}

fn table<R: Read>(bytes: R, delimiter: u8) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

/// The header's names, the delimiter that splits it, and its line. Spreadsheets save with commas, semicolons or tabs.
fn find_header(reader: &mut impl BufRead, columns: &[&str]) -> io::Result<(Vec<String>, u8, u64)> {
    let mut first = None;
    for (number, line) in (1..).zip(reader.take(1 << 20).lines().take(MAX_TITLE_ROWS)) {
        let line = Some(line?)
            .filter(|line| !line.trim_end().contains('\r'))
            .ok_or_else(|| lone_return(number))?;
        for delimiter in *b",;\t|" {
            let row = table(line.as_bytes(), delimiter)
                .into_records()
                .next()
                .transpose()?
                .unwrap_or_default();
            let wanted = |name: &str| {
                columns
                    .iter()
                    .find(|column| column.eq_ignore_ascii_case(name.trim()))
            };
            if row.iter().any(|name| wanted(name).is_some()) {
                return Ok((
                    row.iter()
                        .map(|name| wanted(name).copied().unwrap_or(name.trim()).to_owned())
                        .collect(),
                    delimiter,
                    number,
                ));
            }
        }
        first.get_or_insert(text::truncated(&line, 100));
    }
    Err(io::Error::other(format!(
        "no header has a column `{}`; set `field`. Line 1 is: {}",
        columns.join("` or `"),
        first.unwrap_or_default()
    )))
}

fn lone_return(line: u64) -> io::Error {
    io::Error::other(format!(
        "line {line} ends with a lone carriage return; save the file with LF or CRLF"
    ))
}

/// Gives `each` every line that is not blank, trimmed, with its number.
pub fn each_line(
    reader: impl BufRead,
    mut each: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut lines = Lines::new(reader);
    while let Some((number, line)) = lines.next()? {
        each(number, line)?;
    }
    Ok(())
}

pub struct Lines<R> {
    reader: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            line: Vec::new(),
            number: 0,
        }
    }

    pub fn next(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        loop {
            self.line.clear();
            self.number += 1;
            match self
                .reader
                .by_ref()
                .take(MAX_RECORD_BYTES)
                .read_until(b'\n', &mut self.line)? as u64
            {
                0 => return Ok(None),
                MAX_RECORD_BYTES => {
                    return Err(io::Error::other(format!(
                        "line {} is over the limit of 64 MiB",
                        self.number
                    )));
                }
                _ if self.line.trim_ascii().is_empty() => {}
                // Split on line feeds alone, a file from an old Mac would be read as one long record.
                _ if memchr::memchr(b'\r', self.line.trim_ascii()).is_some()
                    && !self.line.ends_with(b"\n") =>
                {
                    return Err(lone_return(self.number));
                }
                _ => return Ok(Some((self.number, self.line.trim_ascii()))),
            }
        }
    }
}

impl<'de> Visitor<'de> for &mut Sample {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.offer(self.seen + 1, true, || Ok(item.get().into()))
                .map_err(serde::de::Error::custom)?;
        }
        Ok(())
    }
}
