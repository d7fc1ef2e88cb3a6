//! Why a results file cannot be used as was asked.

use std::path::PathBuf;

use itertools::Itertools;

use crate::json::Difference;
use crate::plan::PlanError;
use crate::planner::CheckError;
use crate::results::ReadError;

#[derive(Debug, thiserror::Error)]
pub enum ReopenError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Check(#[from] CheckError),
    #[error("{} is shard {index} of {count}; `merge` the shards first", path.display())]
    OneShard {
        path: PathBuf,
        index: u32,
        count: u32,
    },
    #[error("cannot search a folder: {0}")]
    Folder(#[from] walkdir::Error),
    #[error("{} holds no results", .0.display())]
    NoResults(PathBuf),
    #[error("{} is a baseline, and holds no plan", .0.display())]
    NoPlan(PathBuf),
    #[error("a resumed plan cannot change ({0}); use `rerun` for that")]
    PlanOverridden(Difference),
    #[error(
        "the plan {} has changed since the run began ({}); restore it, or start a new run",
        path.display(), changes.iter().take(5).join(", ")
    )]
    PlanEdited {
        path: PathBuf,
        changes: Vec<Difference>,
    },
    #[error("{0} has changed since the run began; restore it, or start a new run")]
    ChangedBeforeResume(String),
    #[error(
        "the input {input} has changed since {} was written, so this would not be the same work",
        file.display()
    )]
    ChangedBeforeRerun { input: String, file: PathBuf },
}

impl From<PlanError> for ReopenError {
    fn from(error: PlanError) -> Self {
        Self::Check(error.into())
    }
}
