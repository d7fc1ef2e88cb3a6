//! Everything that can end a command early, and the exit code for each.

use std::io;
use std::path::PathBuf;

use crate::executor::ExecutorError;
use crate::http_url::UrlError;
use crate::metric::FigureError;
use crate::plan::PlanError;
use crate::planner::CheckError;
use crate::planner::validate::SimSettingsError;
use crate::recorder::RecordingError;
use crate::reopen::ReopenError;
use crate::results::{Exit, ReadError, WriteError};
use crate::shard::{ManifestError, MergeError, ShardIndexError};

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error(transparent)]
    Check(#[from] CheckError),
    #[error(transparent)]
    Executor(#[from] ExecutorError),
    #[error(transparent)]
    Recording(#[from] RecordingError),
    #[error(transparent)]
    Reopen(#[from] ReopenError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Merge(#[from] MergeError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    ShardIndex(#[from] ShardIndexError),
    #[error(transparent)]
    SimSettings(#[from] SimSettingsError),
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error("unknown metric `{0}`: {1}")]
    UnknownMetric(String, FigureError),
    #[error("found no valid run that has the figures to follow")]
    NoHistory,
    #[error("no cell could be paired: {0}")]
    NothingPaired(String),
    #[error(
        "this plan runs commands (`start`, `stop` or `finally`); read them, then add \
         --allow-commands"
    )]
    CommandsNotAllowed,
    #[error("nothing was sent; if you trust this file, answer yes on a terminal or add --yes")]
    NotConfirmed,
    #[error(
        "each shard would have a simulator of its own; start one with `inferplan sim`, and give \
         the plan its URL"
    )]
    ShardedRehearsal,
    #[error("cannot listen on port {0}: {1}")]
    CannotListen(u16, io::Error),
    #[error("{} has no valid run", .0.display())]
    NoValidRun(PathBuf),
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
}

impl From<PlanError> for CliError {
    fn from(error: PlanError) -> Self {
        Self::Check(error.into())
    }
}

impl From<WriteError> for CliError {
    fn from(error: WriteError) -> Self {
        Self::Recording(error.into())
    }
}

impl CliError {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Executor(error) => error.exit(),
            Self::Recording(error) => error.exit(),
            Self::NoValidRun(_) | Self::Output(_) => Exit::NoMeasurement,
            _ => Exit::WrongInput,
        }
    }

    /// Only a plan's problems are laid out over several lines. A line end in any other error is
    /// someone else's text.
    pub fn has_own_lines(&self) -> bool {
        matches!(
            self,
            Self::Check(CheckError::Plan(PlanError::Problems(_)))
                | Self::Reopen(ReopenError::Check(CheckError::Plan(PlanError::Problems(_))))
                | Self::Executor(ExecutorError::Plan(PlanError::Problems(_)))
        )
    }
}
