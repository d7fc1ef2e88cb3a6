//! Writes a results file. It takes what was observed, and saves it with what analysis makes of it.
//! `run`, `resume`, `rerun` and `merge` all write through it.

use std::path::Path;

use crate::analysis::{Basis, analyse_run, exit_of, judge, measure};
use crate::hash::sha256_json;
use crate::plan::{LoadedPlan, PlanError, git};
use crate::planner::CheckedPlan;
use crate::results::{
    End, Exit, FORMAT, Header, ReadError, Record, Request, RequestWithMetrics, RequestsInFile,
    Results, Run, RunObservations, RunSpec, ServerInfo, ServerRecord, TelemetrySample, WriteError,
    Writer, time_now,
};
use crate::text::truncated;

/// Requests wait in memory for `flush` only up to this many bytes.
const MAX_QUEUED_BYTES: usize = 1 << 18;
const MAX_STOP_CHARS: usize = 2000;

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

impl RecordingError {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Write(WriteError::Exists(_) | WriteError::InUse(_) | WriteError::Open(..)) => {
                Exit::WrongInput
            }
            Self::Write(WriteError::Write(..)) | Self::Read(_) => Exit::NoMeasurement,
        }
    }
}

/// Why an invocation did not simply succeed.
pub struct Failure {
    pub exit: Exit,
    /// Set if it stopped before the plan was done.
    pub stopped: Option<String>,
}

/// A header with all that comes from the plan itself.
pub fn new_header(loaded: &LoadedPlan) -> Result<Header, PlanError> {
    Ok(Header {
        format: FORMAT,
        tool_version: env!("CARGO_PKG_VERSION").into(),
        id: uuid::Uuid::new_v4().to_string(),
        time: time_now(),
        label: loaded.plan.label.clone(),
        plan_sha256: sha256_json(&loaded.recorded),
        plan: loaded.recorded.clone(),
        inputs: loaded.hash_inputs()?,
        git_commit: git::head_commit(loaded.folder()),
        ..Header::default()
    })
}

pub struct Recorder {
    writer: Writer,
    /// What the file holds so far.
    pub results: Results,
    /// Where the requests of the run under way begin.
    run_offset: u64,
}

impl Recorder {
    pub fn create(path: &Path, header: Header) -> Result<Self, RecordingError> {
        let mut writer = Writer::create(path)?;
        writer.write(Record::Header(&header))?;
        Ok(Self {
            run_offset: writer.offset(),
            writer,
            results: Results::new(path, header),
        })
    }

    /// Goes on after the last whole record of `results`, which was read while `writer` held its
    /// lock.
    pub fn resume(mut writer: Writer, mut results: Results) -> Result<Self, RecordingError> {
        writer.continue_at(results.whole_len, results.lacks_line_end)?;
        results.has_torn_line = false;
        Ok(Self {
            run_offset: writer.offset(),
            writer,
            results,
        })
    }

    pub fn add_server(
        &mut self,
        endpoint: &str,
        server: &ServerInfo,
    ) -> Result<(), RecordingError> {
        let record = ServerRecord {
            endpoint: endpoint.into(),
            server: server.clone(),
        };
        self.writer.write(Record::Server(&record))?;
        self.results.add_server(record.endpoint, record.server);
        Ok(())
    }

    pub fn add_request(&mut self, request: Request, spec: &RunSpec) -> Result<(), RecordingError> {
        let measured = measure(request, spec);
        self.writer.queue(Record::Request(RequestWithMetrics {
            request: &measured.request,
            metrics: &measured.metrics,
        }));
        if self.writer.queued_bytes() > MAX_QUEUED_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn add_sample(&mut self, sample: TelemetrySample) {
        self.writer.queue(Record::Telemetry(&sample));
        self.results.add_sample(sample);
    }

    pub fn flush(&mut self) -> Result<(), RecordingError> {
        Ok(self.writer.flush()?)
    }

    /// Analyses the run under way from the records that were saved, as any later command would.
    pub fn analyse(&mut self, observed: RunObservations) -> Result<Run, RecordingError> {
        self.flush()?;
        let id = observed.id.clone();
        let requests = RequestsInFile {
            path: &self.results.path,
            region: self.run_offset..self.writer.offset(),
            run: &id,
        };
        Ok(analyse_run(
            observed,
            &requests,
            self.results.samples_of(&id),
        )?)
    }

    /// Ends the run under way.
    pub fn add_run(&mut self, run: Run) -> Result<(), RecordingError> {
        let offset = self.writer.offset();
        self.writer.queue(Record::Run(&run));
        self.writer.sync()?;
        self.run_offset = self.writer.offset();
        self.results.add_run(run, offset);
        Ok(())
    }

    /// Judges the gates, and ends the file. `results` has the verdicts and the exit code even if
    /// saving them fails.
    pub fn conclude(
        &mut self,
        plan: &CheckedPlan,
        baseline: &[Results],
        failure: Option<&Failure>,
    ) -> Result<Exit, RecordingError> {
        let results = &mut self.results;
        let stopped = failure.and_then(|failure| failure.stopped.as_deref());
        let mut end = End {
            time: time_now(),
            exit: 0,
            stopped: stopped.map(|why| truncated(why, MAX_STOP_CHARS)),
        };
        results.end = Some(end.clone());
        // A shard is judged when it is merged.
        results.gates = match results.header.shard {
            None => judge(plan, Basis::AsRun, results, baseline),
            Some(_) => Vec::new(),
        };

        let exit = exit_of(results).max(failure.map_or(Exit::Passed, |failure| failure.exit));
        end.exit = exit.code();
        for gate in &results.gates {
            self.writer.queue(Record::Gate(gate));
        }
        self.writer.queue(Record::End(&end));
        results.end = Some(end);
        self.writer.sync()?;
        Ok(exit)
    }
}
