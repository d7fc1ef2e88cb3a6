//! What can be wrong with a plan.

use std::io;
use std::path::PathBuf;

use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("cannot read {}: {cause}", printable(&path.to_string_lossy()))]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("--set takes KEY=VALUE, as in --set bench.ladder.reps=1")]
    MalformedSet,
    #[error("--set {key}: the plan has no `{kind}` tables")]
    NothingToSet { key: String, kind: String },
    #[error("--diff: `{}` is neither a file nor a git revision", printable(.0))]
    NoSuchRevision(String),
    /// Every problem, laid out over several lines with the source that it points at.
    #[error("{0}")]
    Problems(String),
}

/// One thing that is wrong, by the path of its key.
#[derive(Clone, Debug)]
pub struct Problem {
    pub path: Vec<String>,
    pub(super) message: String,
    pub(super) help: Option<String>,
    pub(super) points_at_key: bool,
}

impl Problem {
    pub fn at<S: AsRef<str>>(path: &[S], message: impl ToString) -> Self {
        let path = path.iter().map(|key| key.as_ref().to_owned()).collect();
        Self {
            path,
            message: message.to_string(),
            help: None,
            points_at_key: false,
        }
    }

    pub fn help(self, help: impl ToString) -> Self {
        Self {
            help: Some(help.to_string()),
            ..self
        }
    }

    pub fn moved_to(self, path: &[&str]) -> Self {
        Self {
            path: path.iter().map(|key| key.to_string()).collect(),
            ..self
        }
    }

    /// Points at the key, not at its value.
    pub fn about_key(self) -> Self {
        Self {
            points_at_key: true,
            ..self
        }
    }
}
