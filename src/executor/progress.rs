//! What is happening now, for whoever shows progress.

use std::sync::Arc;

use parking_lot::Mutex;

use super::load::Traffic;

#[derive(Clone, Copy, Debug, Default, strum::Display)]
pub enum Stage {
    #[default]
    #[strum(to_string = "starting")]
    Starting,
    #[strum(to_string = "waiting for the other shards")]
    WaitingForShards,
    #[strum(to_string = "reading the plan's inputs")]
    ReadingInputs,
    #[strum(to_string = "starting the server")]
    StartingServer,
    #[strum(to_string = "checking the server")]
    CheckingServer,
    #[strum(to_string = "waiting for the server to be idle")]
    WaitingForIdle,
    #[strum(to_string = "sizing prompts")]
    SizingPrompts,
    #[strum(to_string = "warming up")]
    WarmingUp,
    #[strum(to_string = "priming the cache")]
    Priming,
    #[strum(to_string = "measuring")]
    Measuring,
    #[strum(to_string = "reading the server's counters")]
    ReadingCounters,
    #[strum(to_string = "analysing the run")]
    Analysing,
    #[strum(to_string = "stopping the server")]
    StoppingServer,
    #[strum(to_string = "running `finally`")]
    RunningFinally,
}

#[derive(Clone, Default)]
pub struct PlanProgress {
    /// The run under way, from 1. 0 before the first.
    pub run: usize,
    /// How many runs are planned. A search or `reps` that adapts can add more.
    pub runs: usize,
    pub cell: String,
    pub stage: Stage,
    /// The modelled cost of the runs that are done, of the one under way, and of those to come.
    pub work_done: f64,
    pub work_under_way: f64,
    pub work_left: f64,
}

#[derive(Default)]
pub struct LiveStatus {
    pub traffic: Arc<Traffic>,
    progress: Mutex<PlanProgress>,
    notes: Mutex<Vec<String>>,
}

impl LiveStatus {
    pub fn progress(&self) -> PlanProgress {
        self.progress.lock().clone()
    }

    /// Things to tell the user once.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }

    pub(super) fn note(&self, note: String) {
        self.notes.lock().push(note);
    }

    pub(super) fn enter(&self, stage: Stage) {
        self.progress.lock().stage = stage;
    }

    /// Takes the modelled cost of each run that is planned.
    pub(super) fn expect_runs(&self, work: &[f64]) {
        let mut progress = self.progress.lock();
        progress.runs = work.len();
        progress.work_left = work.iter().sum();
    }

    pub(super) fn begin_run(&self, cell: String, work: f64) {
        let mut progress = self.progress.lock();
        progress.run += 1;
        progress.runs = progress.runs.max(progress.run);
        progress.cell = cell;
        progress.work_done += progress.work_under_way;
        progress.work_under_way = work;
        progress.work_left = (progress.work_left - work).max(0.0);
    }
}
