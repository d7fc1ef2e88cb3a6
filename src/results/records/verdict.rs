//! The record of one gate.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answers::ReplyChanges;
use super::diagnosis::Diagnosis;
use crate::json::Object;
use crate::metric::{Better, Figure, Unit};

/// Later variants outrank earlier ones.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

/// The verdict of one gate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GateVerdict {
    /// The gate's name.
    pub name: String,
    /// The figure that it judges.
    pub metric: String,
    /// Its limits, in words.
    pub rule: String,
    /// The part of each run that it judges. Absent if it judges the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<String>,
    /// The cells that its `against` holds the others to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Object>,
    /// The worst verdict of its cells.
    pub status: Verdict,
    /// The verdict in each cell that it selects.
    pub cells: Vec<CellVerdict>,
}

impl GateVerdict {
    pub fn figure(&self) -> Option<Figure> {
        self.metric.parse().ok()
    }

    pub fn unit(&self) -> Unit {
        self.figure().map_or(Unit::Number, |figure| figure.unit())
    }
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
    /// Why it got worse, if it failed its `max_regression`.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    /// If it has a baseline and did not pass, how its server differs from that one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub server_changes: Vec<String>,
    /// For a gate that compares replies, what differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replies: Option<ReplyChanges>,
    /// How many more tokens the server counts in the same prompts, if it always counts more or always fewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_token_change: Option<f64>,
}

/// A change in a figure's mean over paired runs, as a fraction of the baseline's mean.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// How many of the new runs had a partner.
    pub pairs: usize,
    /// The baseline's mean.
    pub base: f64,
    /// The new mean.
    pub new: f64,
    /// The change. Null if the baseline's mean is 0 and the new one is not.
    pub change: Option<f64>,
    /// Its 95% interval. Null with fewer than two pairs.
    pub interval: Option<[f64; 2]>,
    /// Whether it is of `correct_rate`, paired by question. `pairs` then counts questions, and each fraction is a difference of shares.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_points: bool,
    /// The least loss that, had it been measured, would have failed the gate. In a comparison, the least that would be called worse.
    pub detectable: Option<f64>,
    /// The drift that the interval allows for. Null within one sitting.
    pub drift: Option<Drift>,
}

impl Change {
    /// How much worse the figure is, as a fraction. A move away from 0 is without limit.
    pub fn loss(&self, better: Better) -> f64 {
        better.loss(self.change.unwrap_or(self.new.signum() * f64::INFINITY))
    }

    /// Whether the whole interval is on the worse side of zero, or on the better. None if it holds zero.
    pub fn is_surely_worse(&self, better: Better) -> Option<bool> {
        let [low, high] = self.interval?;
        (better != Better::Neither && (low > 0.0 || high < 0.0)).then(|| self.loss(better) > 0.0)
    }
}

/// How far an unchanged server's figure moves between sittings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The standard deviation between sittings, as a fraction of the baseline's mean. Null if that mean is 0.
    pub deviation: Option<f64>,
    /// Where that came from.
    pub source: DriftSource,
    /// How many of the baseline's sittings were compared.
    pub sittings: usize,
    /// How many more have the cell, but are these same results, or have other work, another endpoint or an earlier model.
    pub left_out: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftSource {
    /// The gate's `drift`.
    Given,
    /// Three or more sittings.
    Measured,
    /// There were too few sittings to measure it.
    Assumed,
}
