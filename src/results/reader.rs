//! Reads everything in a results file but its requests.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::axes::cell_key;
use super::exit::Exit;
use super::lines::{LineReader, ReadError, ReadErrorCause, starts_like_request, type_of};
use super::records::{
    End, FORMAT, GateVerdict, Header, Run, ServerInfo, ServerRecord, Status, TelemetrySample,
};
use super::requests::RequestsInFile;
use crate::json::{Difference, Object};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Names one repetition of one cell.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub cell: String,
    pub rep: u32,
}

impl RunKey {
    pub fn new(axes: &Object, rep: u32) -> Self {
        Self {
            cell: cell_key(axes),
            rep,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    pub path: PathBuf,
    pub header: Header,
    /// What each server last said it was.
    pub servers: IndexMap<String, ServerInfo>,
    /// The last record of each cell and repetition.
    pub runs: IndexMap<RunKey, Run>,
    /// The records that later ones took the place of.
    pub replaced: Vec<Run>,
    /// The endpoints whose valid runs are of more than one server, with how it changed.
    pub mixed_servers: IndexMap<String, Difference>,
    /// The bytes that hold each run's requests, by its id.
    regions: HashMap<String, Range<u64>>,
    /// Where the record of the last run begins. The next run's requests lie after it.
    last_run_offset: u64,
    /// By run id.
    pub telemetry: IndexMap<String, Vec<TelemetrySample>>,
    /// The verdicts and the end mark, unless runs came after them.
    pub gates: Vec<GateVerdict>,
    pub end: Option<End>,
    /// The length of the file without a torn last line.
    pub whole_len: u64,
    /// Whether the last whole record lacks its line end.
    pub lacks_line_end: bool,
    pub has_torn_line: bool,
    /// Set when its label or file name would not tell it from another in the same report.
    pub is_named_by_path: bool,
    /// How many runs have other figures, now that they have been analysed again, than their records
    /// gave.
    pub revised_runs: usize,
    /// How many runs of an older analysis could not be analysed again, for want of their records.
    pub unrevisable_runs: usize,
}

impl Results {
    pub fn new(path: &Path, header: Header) -> Self {
        Self {
            path: path.into(),
            servers: header.servers.clone(),
            header,
            ..Self::default()
        }
    }

    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let file = File::open(path).map_err(|error| ReadErrorCause::Io(error).in_file(path))?;
        Self::parse(path, file).map_err(|cause| cause.in_file(path))
    }

    fn parse(path: &Path, file: File) -> Result<Self, ReadErrorCause> {
        let mut lines = LineReader::new(file);
        let mut results: Option<Self> = None;
        let mut number = 0;
        let mut offset = 0;
        while let Some(line) = lines.next()? {
            number += 1;
            let record = line
                .strip_prefix(BYTE_ORDER_MARK)
                .unwrap_or(line)
                .trim_ascii();
            let has_line_end = line.ends_with(b"\n");
            if results.is_none() && !record.is_empty() {
                results = Some(Self::new(path, parse_header(record)?));
            } else if let Some(results) = &mut results {
                let is_whole_request =
                    has_line_end && starts_like_request(record) && record.ends_with(b"}");
                if !record.is_empty()
                    && !is_whole_request
                    && let Err(error) = results.add(record, offset)
                {
                    if has_line_end {
                        return Err(ReadErrorCause::NotARecord {
                            line: number,
                            error,
                        });
                    }
                    // The writer was stopped in the middle of its last line.
                    results.has_torn_line = true;
                    break;
                }
            }
            offset += line.len() as u64;
            if let Some(results) = &mut results {
                results.whole_len = offset;
                results.lacks_line_end = !has_line_end;
            }
        }
        results.ok_or(ReadErrorCause::Empty)
    }

    fn add(&mut self, record: &[u8], offset: u64) -> serde_json::Result<()> {
        match &*type_of(record)? {
            "header" => {
                return Err(serde::de::Error::custom(
                    "it is a second header; results files cannot be joined end to end",
                ));
            }
            "run" => self.add_run(serde_json::from_slice(record)?, offset),
            "telemetry" => self.add_sample(serde_json::from_slice(record)?),
            "server" => {
                let ServerRecord { endpoint, server } = serde_json::from_slice(record)?;
                self.add_server(endpoint, server);
            }
            "gate" => {
                let gate = serde_json::from_slice(record)?;
                // Verdicts after an end mark are a later invocation's, and replace those before it.
                if self.end.take().is_some() {
                    self.gates.clear();
                }
                self.gates.push(gate);
            }
            "end" => self.end = Some(serde_json::from_slice(record)?),
            _ => {}
        }
        Ok(())
    }

    /// Takes a run whose record begins at `offset`. Any verdicts and end mark before it no longer
    /// stand.
    pub fn add_run(&mut self, run: Run, offset: u64) {
        self.end = None;
        self.gates.clear();
        self.regions
            .insert(run.id.clone(), self.last_run_offset..offset);
        self.last_run_offset = offset;
        let earlier = self.runs.insert(RunKey::new(&run.cell, run.rep), run);
        self.replaced.extend(earlier);
    }

    pub fn add_server(&mut self, endpoint: String, server: ServerInfo) {
        if let Some(change) = self.server_change(&endpoint, &server) {
            self.mixed_servers.insert(endpoint.clone(), change);
        }
        self.servers.insert(endpoint, server);
    }

    /// How `now` is not the server that an endpoint's valid runs measured, if it has any.
    pub fn server_change(&self, endpoint: &str, now: &ServerInfo) -> Option<Difference> {
        let change = self.servers.get(endpoint)?.change_to(now)?;
        let is_measured = |run: &Run| run.status == Status::Ok && run.axis("endpoint") == endpoint;
        self.runs.values().any(is_measured).then_some(change)
    }

    pub fn add_sample(&mut self, sample: TelemetrySample) {
        self.telemetry
            .entry(sample.run.clone())
            .or_default()
            .push(sample);
    }

    pub fn samples_of(&self, run: &str) -> &[TelemetrySample] {
        self.telemetry.get(run).map_or(&[], Vec::as_slice)
    }

    pub fn requests_of<'a>(&'a self, run: &'a str) -> RequestsInFile<'a> {
        RequestsInFile {
            path: &self.path,
            region: self.regions.get(run).cloned().unwrap_or_default(),
            run,
        }
    }

    /// Whether the plan was performed to its end.
    pub fn is_finished(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.stopped.is_none())
    }

    /// Changes the verdict that a report gives. The file itself is not changed.
    pub fn set_exit(&mut self, exit: Exit) {
        if let Some(end) = &mut self.end {
            end.exit = exit.code();
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.header.simulated || self.runs.values().any(|run| run.simulated)
    }

    /// The label, or else the file's name.
    pub fn name(&self) -> String {
        if self.is_named_by_path {
            return self.path.display().to_string();
        }
        match &self.header.label {
            Some(label) => label.clone(),
            None => self
                .path
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
        }
    }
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

/// A file's end mark, if that is its last line. It reads only the file's tail.
pub fn read_end(path: &Path) -> Option<End> {
    let mut file = File::open(path).ok()?;
    let tail_start = file.metadata().ok()?.len().saturating_sub(1 << 16);
    file.seek(SeekFrom::Start(tail_start)).ok()?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail).ok()?;
    let line = tail
        .strip_suffix(b"\n")?
        .rsplit(|byte| *byte == b'\n')
        .next()?;
    if type_of(line).ok()? != "end" {
        return None;
    }
    serde_json::from_slice(line).ok()
}
