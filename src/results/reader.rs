//! Reads a results file line by line. Requests are most of a file, so they are parsed only when asked for.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

use super::{End, FORMAT, GateVerdict, Header, Request, Run, ServerRecord, Telemetry};
use crate::planner::cell_key;
use crate::server::ServerInfo;

const MAX_LINE: u64 = 1 << 30;
/// How our writer begins a request.
const REQUEST_START: &[u8] = br#"{"type":"request","run":""#;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {path}: {why}")]
pub struct ReadError {
    path: PathBuf,
    why: String,
}

/// Everything in a results file but its requests.
#[derive(Clone, Debug, Default)]
pub struct Results {
    pub path: PathBuf,
    pub header: Header,
    /// What each server last said it was.
    pub servers: IndexMap<String, ServerInfo>,
    /// The last record of each cell and repetition, by `cell_key` and repetition.
    pub runs: IndexMap<(String, u32), Run>,
    /// The bytes that hold each run's requests, by its id.
    pub regions: HashMap<String, Range<u64>>,
    region_start: u64,
    pub telemetry: Vec<Telemetry>,
    /// The verdicts and the end mark, unless runs came after them.
    pub gates: Vec<GateVerdict>,
    pub end: Option<End>,
    /// The length of the file without a torn last line.
    pub whole_len: u64,
    /// Whether the last whole record lacks its line end.
    pub unended: bool,
    pub torn: bool,
    /// Set when its label or file name would not tell it from another in the same report.
    pub is_named_by_path: bool,
}

#[derive(Deserialize)]
struct Kind<'a> {
    #[serde(borrow, rename = "type")]
    name: Cow<'a, str>,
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
        let read = File::open(path)
            .map_err(|error| error.to_string())
            .and_then(|file| Self::parse(path, file));
        read.map_err(|why| ReadError {
            path: path.into(),
            why,
        })
    }

    pub fn parse(path: &Path, bytes: impl Read) -> Result<Self, String> {
        let (mut results, mut lines, mut number) = (None::<Self>, Lines::new(bytes), 0);
        let (mut whole_len, mut torn, mut unended) = (0, false, false);
        while let Some(line) = lines.next().map_err(|error| error.to_string())? {
            number += 1;
            let (record, ended) = (
                line.strip_prefix(b"\xef\xbb\xbf")
                    .unwrap_or(line)
                    .trim_ascii(),
                line.ends_with(b"\n"),
            );
            let added = match &mut results {
                _ if record.is_empty() => Ok(()),
                Some(_) if ended && record.starts_with(REQUEST_START) && record.ends_with(b"}") => {
                    Ok(())
                }
                Some(results) => results.add(record, whole_len),
                None => {
                    results = Some(Self::new(path, header_of(record)?));
                    Ok(())
                }
            };
            match added {
                Ok(()) => (whole_len, unended) = (whole_len + line.len() as u64, !ended),
                Err(_) if !ended => torn = true,
                Err(error) => {
                    return Err(format!(
                        "line {number} is not a record: {}",
                        error.to_string().replace("line 1 ", "")
                    ));
                }
            }
        }
        Ok(Self {
            whole_len,
            torn,
            unended,
            ..results.ok_or("it is empty")?
        })
    }

    fn add(&mut self, record: &[u8], offset: u64) -> serde_json::Result<()> {
        match &*serde_json::from_slice::<Kind>(record)?.name {
            "header" => {
                return Err(serde::de::Error::custom(
                    "it is a second header; results files cannot be joined end to end",
                ));
            }
            "run" => {
                let run: Run = serde_json::from_slice(record)?;
                self.regions.insert(
                    run.id.clone(),
                    std::mem::replace(&mut self.region_start, offset)..offset,
                );
                self.add_run(run);
            }
            "telemetry" => self.telemetry.push(serde_json::from_slice(record)?),
            "server" => {
                let ServerRecord { endpoint, server } = serde_json::from_slice(record)?;
                self.servers.insert(endpoint, server);
            }
            "gate" => {
                self.reopen();
                self.gates.push(serde_json::from_slice(record)?);
            }
            "end" => self.end = Some(serde_json::from_slice(record)?),
            _ => {}
        }
        Ok(())
    }

    /// Forgets the end mark and its verdicts, since more has come after them.
    pub fn reopen(&mut self) {
        if self.end.take().is_some() {
            self.gates.clear();
        }
    }

    pub fn add_run(&mut self, run: Run) {
        self.reopen();
        self.gates.clear();
        self.runs.insert((cell_key(&run.cell), run.rep), run);
    }

    pub fn each_request_while(
        &self,
        run: &Run,
        each: impl FnMut(Request) -> bool,
    ) -> Result<(), ReadError> {
        each_request(
            &self.path,
            self.regions.get(&run.id).cloned().unwrap_or_default(),
            &run.id,
            each,
        )
    }

    /// Whether the plan was performed to its end.
    pub fn is_finished(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.stopped.is_none())
    }

    /// The label, or else the file's name.
    pub fn name(&self) -> String {
        match (&self.header.label, self.is_named_by_path) {
            (_, true) => self.path.display().to_string(),
            (Some(label), false) => label.clone(),
            (None, false) => self
                .path
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
        }
    }

    /// A file's end mark, if that is its last line. It reads only the file's tail.
    pub fn end_of(path: &Path) -> Option<End> {
        let (mut file, mut tail) = (File::open(path).ok()?, Vec::new());
        file.seek(SeekFrom::Start(
            file.metadata().ok()?.len().saturating_sub(1 << 16),
        ))
        .and_then(|_| file.read_to_end(&mut tail))
        .ok()?;
        let line = tail
            .strip_suffix(b"\n")?
            .rsplit(|byte| *byte == b'\n')
            .next()?;
        serde_json::from_slice(line)
            .ok()
            .filter(|_| line.starts_with(br#"{"type":"end""#))
    }
}

fn header_of(record: &[u8]) -> Result<Header, String> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let is_header = serde_json::from_slice::<Kind>(record).is_ok_and(|kind| kind.name == "header");
    match serde_json::from_slice(record) {
        Ok(Version { format }) if is_header && format > FORMAT => Err(format!(
            "it has format {format}, and this inferplan reads up to {FORMAT}; upgrade it"
        )),
        Ok(_) if is_header => serde_json::from_slice(record)
            .map_err(|error| format!("its header is damaged: {error}")),
        _ => Err("it is not a results file: it does not begin with a header record".into()),
    }
}

/// Gives `each` the requests of one run that lie in a region of the file, until it returns false.
pub fn each_request(
    path: &Path,
    region: Range<u64>,
    run: &str,
    mut each: impl FnMut(Request) -> bool,
) -> Result<(), ReadError> {
    let mut read = || -> io::Result<()> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(region.start))?;
        let mut lines = Lines::new(file.take(region.end - region.start));
        while let Some(line) = lines.next()? {
            if line.starts_with(REQUEST_START)
                || serde_json::from_slice::<Kind>(line).is_ok_and(|kind| kind.name == "request")
            {
                let request: Request = serde_json::from_slice(line)
                    .map_err(|error| io::Error::other(format!("a request is damaged: {error}")))?;
                if request.run == run && !each(request) {
                    break;
                }
            }
        }
        Ok(())
    };
    read().map_err(|error| ReadError {
        path: path.into(),
        why: error.to_string(),
    })
}

struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
}

impl<R: Read> Lines<R> {
    fn new(bytes: R) -> Self {
        Self {
            reader: BufReader::with_capacity(1 << 18, bytes),
            line: Vec::new(),
        }
    }

    fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        match self
            .reader
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut self.line)? as u64
        {
            0 => Ok(None),
            MAX_LINE => Err(io::Error::other("a line is over the limit of 1 GiB")),
            _ => Ok(Some(&self.line)),
        }
    }
}
