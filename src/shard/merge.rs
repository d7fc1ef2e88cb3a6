//! Makes one ordinary results file from a job's shards.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use itertools::Itertools;

use crate::recorder::{Failure, Recorder, RecordingError};
use crate::reopen::{self, ReopenError};
use crate::results::{
    Exit, Header, Incident, Request, Results, Run, RunKey, RunObservations, RunRequests, RunSpec,
    Shard, Status, TelemetrySample, micros, ms, read_end,
};

/// Time for the other shards to notice a failure and save.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error(transparent)]
    Reopen(#[from] ReopenError),
    #[error("{} is not a shard", .0.display())]
    NotAShard(PathBuf),
    #[error("{} and {} are from different jobs", .0.display(), .1.display())]
    DifferentJobs(PathBuf, PathBuf),
    #[error("shard {index} is repeated: {} and {}", first.display(), second.display())]
    Repeated {
        index: u32,
        first: PathBuf,
        second: PathBuf,
    },
    #[error("shard {index} of {count} is missing")]
    Missing { index: u32, count: u32 },
}

/// Waits for every shard to end, or for one to fail.
pub fn wait_for_ends(files: &[PathBuf], timeout: Duration) {
    let mut deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        let ends = files.iter().filter_map(|path| read_end(path)).collect_vec();
        if ends.len() == files.len() {
            return;
        }
        if ends.iter().any(|end| end.stopped.is_some()) {
            deadline = deadline.min(Instant::now() + WAIT_AFTER_FAILURE);
        }
        std::thread::sleep(POLL);
    }
}

/// Every shard of one job, in order.
pub struct Shards(Vec<Results>);

impl Shards {
    pub fn open(files: &[PathBuf]) -> Result<Self, MergeError> {
        let mut found: Vec<(Shard, Results)> = Vec::new();
        for path in files {
            let results = reopen::open(path)?;
            let shard = results
                .header
                .shard
                .clone()
                .ok_or_else(|| MergeError::NotAShard(path.clone()))?;
            found.push((shard, results));
        }
        found.sort_by_key(|(shard, _)| shard.index);
        for ((shard, results), (next_shard, next)) in found.iter().tuple_windows() {
            if shard.job != next_shard.job || shard.count != next_shard.count {
                return Err(MergeError::DifferentJobs(
                    results.path.clone(),
                    next.path.clone(),
                ));
            }
            if shard.index == next_shard.index {
                return Err(MergeError::Repeated {
                    index: shard.index,
                    first: results.path.clone(),
                    second: next.path.clone(),
                });
            }
        }
        let count = found.first().map_or(1, |(shard, _)| shard.count);
        if let Some(index) =
            (0..count).find(|index| !found.iter().any(|(shard, _)| shard.index == *index))
        {
            return Err(MergeError::Missing { index, count });
        }
        Ok(Self(
            found.into_iter().map(|(_, results)| results).collect(),
        ))
    }

    /// The shard that made the server-wide checks.
    pub fn leader(&self) -> &Results {
        &self.0[0]
    }

    /// Writes every run. `Recorder::conclude` ends the file.
    pub fn merge_into(&self, path: &Path) -> Result<Recorder, RecordingError> {
        let leader = self.leader();
        let header = Header {
            id: uuid::Uuid::new_v4().to_string(),
            shard: None,
            merged_from: Some(self.0.len() as u32),
            servers: leader.servers.clone(),
            ..leader.header.clone()
        };
        let mut recorder = Recorder::create(path, header)?;
        let keys: IndexSet<&RunKey> = self.0.iter().flat_map(|shard| shard.runs.keys()).collect();
        for key in keys {
            self.merge_run(key, &mut recorder)?;
        }
        Ok(recorder)
    }

    /// Set if any shard did not reach the end of the plan.
    pub fn failure(&self) -> Option<Failure> {
        let (index, shard) = self.0.iter().find_position(|shard| !shard.is_finished())?;
        let stopped = match shard.end.as_ref().and_then(|end| end.stopped.as_ref()) {
            Some(why) => format!("shard {index} stopped: {why}"),
            None => format!("shard {index} did not end"),
        };
        Some(Failure {
            exit: Exit::NoMeasurement,
            stopped: Some(stopped),
        })
    }

    /// Puts every shard's requests on the clock of the shard that began first, and analyses them as
    /// one run.
    fn merge_run(&self, key: &RunKey, recorder: &mut Recorder) -> Result<(), RecordingError> {
        let runs = self.0.iter().map(|shard| shard.runs.get(key)).collect_vec();
        let mut observed = joined_observations(&runs);
        let mut first_starts = Vec::new();
        for (index, (shard, run)) in self.0.iter().zip(&runs).enumerate() {
            let Some(run) = run else { continue };
            let shift = run.origin_unix_us - observed.origin_unix_us;
            let shifted = |time: f64| ms(micros(time).saturating_add(shift));
            let mut first_start = None;
            let mut written = Ok(());
            shard.requests_of(&run.id).visit(
                |_| true,
                |_, mut request| {
                    request.scheduled_ms = shifted(request.scheduled_ms);
                    request.start_ms = request.start_ms.map(shifted);
                    let start = start_for_skew(&request, index, &observed.spec);
                    first_start = first_start.into_iter().chain(start).min();
                    written = recorder.add_request(request, &observed.spec);
                    if written.is_ok() {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                },
            )?;
            written?;
            first_starts.extend(first_start);
            for sample in shard.samples_of(&run.id) {
                recorder.add_sample(TelemetrySample {
                    at_ms: shifted(sample.at_ms),
                    ..sample.clone()
                });
            }
        }
        observed.shard_skew_ms = first_starts
            .iter()
            .minmax()
            .into_option()
            .map(|(first, last)| ms(last - first));
        let run = recorder.analyse(observed)?;
        recorder.add_run(run)
    }
}

/// What the shards observed together. The server-wide parts come from the first that has the run.
fn joined_observations(runs: &[Option<&Run>]) -> RunObservations {
    let present = || runs.iter().flatten();
    let mut incidents = Vec::new();
    for (shard, run) in (0..).zip(runs) {
        match run {
            Some(run) => incidents.extend(incidents_of(run).map(|incident| Incident::InShard {
                shard,
                incident: Box::new(incident),
            })),
            None => incidents.push(Incident::ShardMissing { shard }),
        }
    }
    let first = present().next().expect("some shard has the run");
    let spec = present().find_map(|run| run.spec).unwrap_or_default();
    RunObservations {
        origin_unix_us: present()
            .map(|run| run.origin_unix_us)
            .min()
            .unwrap_or_default(),
        client_cpu: present().filter_map(|run| run.client.cpu).reduce(f64::max),
        incidents,
        ..first.observations_with(RunSpec {
            partial: false,
            ..spec
        })
    }
}

fn incidents_of(run: &Run) -> impl Iterator<Item = Incident> {
    let mut incidents = run.incidents.clone();
    // A record that could not be analysed again has only its status and reasons, and must not merge
    // into a valid run.
    if run.spec.is_none() {
        incidents.push(match run.status {
            Status::Interrupted => Incident::Interrupted,
            Status::Ok => Incident::Stopped {
                message: "its record cannot be analysed again".into(),
            },
            _ => Incident::Stopped {
                message: run.reasons.join("; "),
            },
        });
    }
    incidents.into_iter()
}

/// The time by which shards are seen to have started together, if this request shows it.
fn start_for_skew(request: &Request, shard: usize, spec: &RunSpec) -> Option<u64> {
    let start = micros(request.start_ms?);
    if !request.is_in_measured_load(spec) {
        return None;
    }
    if !spec.open_loop {
        return Some(start);
    }
    // An open loop's shards are meant to start at different times, so its measure is their
    // lateness.
    let is_shards_first = request.index == shard as u64 && request.is_first_turn();
    is_shards_first.then(|| start.saturating_sub(micros(request.scheduled_ms)))
}
