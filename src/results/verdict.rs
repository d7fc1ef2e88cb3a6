//! The record of one gate, and the exit codes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::Object;

/// Later variants outrank earlier ones.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The command line left out every cell that the gate selects.
    Skipped,
    /// It holds.
    Pass,
    /// There is no data or no baseline, or too much noise to say.
    Inconclusive,
    /// It does not hold.
    Fail,
}

impl Verdict {
    pub fn name(self) -> String {
        crate::json::to_text(&serde_json::json!(self))
    }
}

/// The verdict of one gate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GateVerdict {
    /// The gate's name.
    pub name: String,
    /// The figure that it judges.
    pub metric: String,
    /// Its limits, in words.
    pub rule: String,
    /// The worst verdict of its cells.
    pub status: Verdict,
    /// The verdict in each cell that it selects.
    pub cells: Vec<CellVerdict>,
}

/// A gate's verdict in one cell.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CellVerdict {
    /// The cell's axes.
    pub cell: Object,
    /// The verdict.
    pub status: Verdict,
    /// The figure over the cell's valid runs.
    pub value: Option<f64>,
    /// The change from the baseline.
    pub change: Option<Change>,
    /// Why it did not pass.
    pub note: Option<String>,
}

/// A change in a figure's mean over paired runs, as a fraction of the baseline's mean.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// How many pairs of runs there were.
    pub pairs: usize,
    /// The baseline's mean.
    pub base: f64,
    /// The new mean.
    pub new: f64,
    /// The change. Null if the baseline's mean is 0 and the new one is not.
    pub change: Option<f64>,
    /// Its 95% interval. Null with fewer than two pairs.
    pub interval: Option<[f64; 2]>,
}

/// Later variants outrank earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Passed,
    Inconclusive,
    Failed,
    NoMeasurement,
    WrongInput,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::WrongInput => 2,
            Self::NoMeasurement => 3,
            Self::Inconclusive => 4,
            Self::Interrupted => 130,
        }
    }
}
