//! Everything in one sitting but its requests.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::axes::cell_key;
use super::exit::Exit;
use super::lines::{ReadError, ReadErrorCause, type_of};
use super::records::{
    End, GateVerdict, Header, Run, ServerInfo, ServerRecord, Status, TelemetrySample,
};
use super::requests::RequestsInFile;
use super::sittings::Sittings;
use crate::json::{Difference, Object};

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
    /// Its place in a baseline of several sittings, from 1.
    pub sitting_number: Option<usize>,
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

    /// A file of one sitting, as every file is but a baseline of several.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let first = Sittings::open(path)?.next();
        let results = first.unwrap_or_else(|| Err(ReadErrorCause::Empty.in_file(path)))?;
        if results.sitting_number.is_some() {
            return Err(ReadErrorCause::SeveralSittings.in_file(path));
        }
        Ok(results)
    }

    pub(super) fn add(&mut self, kind: &str, record: &[u8], offset: u64) -> serde_json::Result<()> {
        match kind {
            "header" => {
                return Err(serde::de::Error::custom(
                    "it is a second header; only baselines can be joined end to end",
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

    /// A baseline has none, and a pipe can be read only once.
    pub fn can_read_requests(&self) -> bool {
        !self.header.is_baseline() && self.path.is_file()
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
        let file = match &self.header.label {
            _ if self.is_named_by_path => self.path.display().to_string(),
            Some(label) => return label.clone(),
            None => self
                .path
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
        };
        match self.sitting_number {
            Some(number) => format!("{file}, sitting {number}"),
            None => file,
        }
    }

    pub fn has_valid_run(&self) -> bool {
        self.runs.values().any(|run| run.status == Status::Ok)
    }

    /// Whether both are records of one sitting, as a results file and its baseline are.
    pub fn is_same_sitting(&self, other: &Self) -> bool {
        if !self.header.is_of_same_sitting(&other.header) {
            return false;
        }
        // `resume` may have added runs to one of them, or replaced some.
        let in_both = self
            .runs
            .iter()
            .filter_map(|(key, run)| Some((run, other.runs.get(key)?)));
        let mut shared = in_both.filter(|(run, other)| run.id == other.id).peekable();
        shared.peek().is_some() && shared.all(|(run, other)| run.is_same_run(other))
    }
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
