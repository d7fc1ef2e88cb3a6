//! Records that say what was run, where, and how it ended.

use std::time::SystemTime;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::server::ServerInfo;

/// What was run, and against what.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Header {
    /// The version of the results format.
    pub format: u32,
    /// The version of inferplan.
    pub tool_version: String,
    /// A UUID for this file.
    pub id: String,
    /// When it began, in RFC 3339.
    pub time: String,
    /// The name of the configuration under test.
    pub label: Option<String>,
    /// Whether any endpoint was the simulator, whose figures say nothing about a real server.
    pub simulated: bool,
    /// Whether `--simulate` replaced the endpoints.
    pub rehearsal: bool,
    /// The merged plan, without secrets or private text. Null in a baseline.
    pub plan: Value,
    /// The SHA-256 of `plan`, with its keys sorted.
    pub plan_sha256: String,
    /// Where the plan came from. Null in a baseline.
    pub source: Option<Source>,
    /// The cells that the command line chose.
    pub selection: Selection,
    /// The SHA-256 of each input and fingerprint file, by its path from the plan's folder.
    pub inputs: IndexMap<String, String>,
    /// The git commit checked out in the plan's folder.
    pub git_commit: Option<String>,
    /// What each server says it is, by endpoint.
    pub servers: IndexMap<String, ServerInfo>,
    /// Which share of every run this file holds.
    pub shard: Option<Shard>,
    /// How many shards were merged into this file.
    pub merged_from: Option<u32>,
}

impl Header {
    /// Whether it opens a sitting of a baseline, and not full results.
    pub fn is_baseline(&self) -> bool {
        self.plan.is_null()
    }

    pub fn is_of_same_sitting(&self, other: &Self) -> bool {
        self.id == other.id && self.time == other.time && self.label == other.label
    }

    /// None if `time` is not a time.
    pub fn began(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339_weak(&self.time).ok()
    }
}

/// The cells that the command line chose.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selection {
    /// Only these benches
    #[arg(long, value_name = "BENCH", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave out these benches
    #[arg(long, value_name = "BENCH", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Only cells with one of these values on an axis, as in context=0,32000
    #[arg(long = "where", value_name = "AXIS=VALUES")]
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// Leave out cells with more streams than this, and hold open loops and searches to it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_concurrency: Option<u32>,
}

/// Where a plan came from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// The plan's path, as it was given.
    pub path: String,
    /// The working folder, to which `path` is relative.
    pub working_folder: String,
    /// A hash of the plan's files that ignores comments and layout. Null when a recorded plan was rerun.
    pub sha256: Option<String>,
}

impl Source {
    pub fn new(path: &std::path::Path, sha256: Option<String>) -> Self {
        let working_folder = std::env::current_dir().unwrap_or_default();
        Self {
            path: path.display().to_string(),
            working_folder: working_folder.display().to_string(),
            sha256,
        }
    }
}

/// One share of a job that several processes perform.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Which share, from 0.
    pub index: u32,
    /// How many shares there are.
    pub count: u32,
    /// The id that the shards of one job agreed on.
    pub job: String,
}

/// The end of an invocation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct End {
    /// When it ended, in RFC 3339.
    pub time: String,
    /// The exit code.
    pub exit: u8,
    /// Why it stopped before the plan was done. Null if it was done.
    pub stopped: Option<String>,
}
