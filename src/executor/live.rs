//! What is happening now, for whoever shows progress.

use std::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub struct LiveStatus {
    pub traffic: std::sync::Arc<super::load::in_flight::Traffic>,
    standing: Mutex<Standing>,
}

#[derive(Clone, Default)]
pub struct Standing {
    /// The run under way, from 1. 0 before the first.
    pub run: usize,
    /// How many runs are planned. A search or `reps` that adapts can add more.
    pub runs: usize,
    pub cell: String,
    pub stage: &'static str,
    /// The modelled cost of the runs done, of the one under way, and of those to come.
    pub work: [f64; 3],
    /// Things to tell the user once.
    pub notes: Vec<String>,
}

impl LiveStatus {
    pub fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().expect("no holder panics")
    }

    pub(super) fn stage(&self, stage: &'static str) {
        self.standing().stage = stage;
    }

    pub(super) fn note(&self, note: String) {
        self.standing().notes.push(note);
    }
}
