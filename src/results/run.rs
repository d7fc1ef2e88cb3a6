//! The record of one run.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Object;
use crate::request_error::RequestError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// A valid measurement.
    Ok,
    /// More requests failed than the bench allows, or the server could not be used.
    #[default]
    Failed,
    /// It broke a validity rule.
    Invalid,
    /// Left out because a lower rung missed the SLO.
    Skipped,
    /// Cut short by a signal.
    Interrupted,
}

impl Status {
    pub fn name(self) -> String {
        crate::json::to_text(&serde_json::json!(self))
    }

    /// Whether `resume` keeps the run.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Ok | Self::Skipped)
    }
}

/// One repetition of a cell. Of several records for one cell and repetition, the last counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    /// The id that its requests carry.
    pub id: String,
    /// The cell's axes by name, with its `bench`.
    pub cell: Object,
    /// The repetition, from 0.
    pub rep: u32,
    /// Whether it is a valid measurement.
    pub status: Status,
    /// Why it is not `ok`, and what to do.
    pub reasons: Vec<String>,
    /// Things that a reader of its figures should know.
    pub warnings: Vec<String>,
    /// Whether the server was the simulator.
    pub simulated: bool,
    /// Under `--simulate`, how many times faster than real time the simulator and the plan's waits ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal_speed: Option<f64>,
    /// The origin of its requests' times, in microseconds since 1970.
    pub origin_unix_us: u64,
    /// Seconds that it took, preparation included.
    pub wall_s: f64,
    /// Measured requests, failed ones included.
    pub requests: u64,
    /// Its figures, by metric name.
    pub metrics: Metrics,
    /// The figures of parts of its requests, under names such as `workload=code`, `turn=2` and `depth=0.5`.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub parts: IndexMap<String, Metrics>,
    /// What became of each validity rule.
    pub checks: Checks,
    /// Failures, grouped by their message.
    pub errors: Vec<ErrorGroup>,
    /// How many measured requests ended for each finish reason.
    pub finishes: IndexMap<String, u64>,
    /// How many replies failed each `expect`.
    pub mismatches: IndexMap<String, u64>,
    /// Whether it met the bench's SLO.
    pub slo: Option<SloOutcome>,
    /// What the server itself showed.
    pub counters: Counters,
    /// The replies of the endpoint's `snapshots` routes: by `before` and `after`, then by route.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub snapshots: IndexMap<String, IndexMap<String, Value>>,
    /// The client's own lag.
    pub client: Client,
    /// Settings that must be equal for two runs to be compared. Long values are hashed.
    pub terms: Object,
    /// Its workloads' prompt and `expect` keys, likewise. They show whether it came from a given plan.
    pub wording: Object,
    /// A digest of every measured request's index, turn and prompt hash, whatever their order.
    pub prompts_digest: String,
    /// Short hashes of the first 64 measured requests.
    pub hashes: Vec<RequestHashes>,
    /// In a merged file, how far apart the shards' first requests were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_skew_ms: Option<f64>,
}

impl Run {
    /// Runs that are limited by time may differ in how many requests they sent, and still agree on those they share.
    pub fn has_same_prompts(&self, other: &Self) -> bool {
        let agree = self
            .hashes
            .iter()
            .zip(&other.hashes)
            .all(|(a, b)| a.index != b.index || a.prompt == b.prompt);
        agree && (self.requests != other.requests || self.prompts_digest == other.prompts_digest)
    }

    pub fn axis(&self, name: &str) -> &str {
        self.cell
            .get(name)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }
}

/// Figures by metric name. Null where unknown.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Metrics(pub IndexMap<String, Option<Figure>>);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Figure {
    /// A run metric.
    Number(f64),
    /// A number for each draft position.
    List(Vec<f64>),
    /// A request metric.
    Spread(Spread),
}

/// A request metric over a run's successful measured requests. Percentiles interpolate linearly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spread {
    /// How many values there were.
    pub n: u64,
    /// Their mean.
    pub mean: f64,
    /// The least.
    pub min: f64,
    /// The 10th percentile.
    pub p10: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The greatest.
    pub max: f64,
}

impl Metrics {
    /// One figure, such as `ttft_ms.p95` or `output_tps`.
    pub fn get(&self, figure: &str) -> Option<f64> {
        if let Some(Some(Figure::Number(number))) = self.0.get(figure) {
            return Some(*number);
        }
        let (name, part) = figure.split_once('.')?;
        match self.0.get(name)?.as_ref()? {
            Figure::Number(_) => None,
            Figure::List(numbers) => numbers.get(part.parse::<usize>().ok()?).copied(),
            Figure::Spread(Spread {
                n,
                mean,
                min,
                p10,
                p50,
                p90,
                p95,
                p99,
                max,
            }) => {
                let values = [*n as f64, *mean, *min, *p10, *p50, *p90, *p95, *p99, *max];
                crate::metric::STATISTICS
                    .iter()
                    .position(|name| *name == part)
                    .map(|at| values[at])
            }
        }
    }

    /// The name of every figure that is known.
    pub fn figures(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(name, figure)| match figure {
            None => Vec::new(),
            Some(Figure::Number(_)) => vec![name.clone()],
            Some(Figure::List(numbers)) => (0..numbers.len())
                .map(|position| format!("{name}.{position}"))
                .collect(),
            Some(Figure::Spread(_)) => crate::metric::STATISTICS
                .iter()
                .map(|statistic| format!("{name}.{statistic}"))
                .collect(),
        })
    }

    pub fn set(&mut self, name: &str, number: Option<f64>) {
        self.0.insert(
            name.into(),
            number
                .filter(|number| number.is_finite())
                .map(Figure::Number),
        );
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The evidence shows that the rule held.
    Verified,
    /// The server gave no evidence either way.
    #[default]
    Unverified,
    /// The rule was broken.
    Broken,
    /// The run asked for nothing that the rule covers.
    NotApplicable,
}

/// What became of each validity rule.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Checks {
    /// The server served nobody else.
    pub idle: Check,
    /// The cache mode held.
    pub cache: Check,
    /// The prompts were the size asked for.
    pub size: Check,
    /// The load was the load asked for, and the client kept up.
    pub load: Check,
}

/// Failures with one message.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorGroup {
    /// How many requests failed so.
    pub count: u64,
    /// The first of them. Messages that differ only in their numbers are one group.
    pub error: RequestError,
}

/// Whether a run met its SLO.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SloOutcome {
    /// Whether enough requests kept to every limit.
    pub met: bool,
    /// How many requests missed each limit, or failed.
    pub missed: IndexMap<String, u64>,
}

/// What the server itself showed around a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counters {
    /// Whether it said that it was idle before the run. Null if it cannot say.
    pub idle: Option<bool>,
    /// The same, once the run had ended.
    pub idle_after: Option<bool>,
    /// Counters before the run, after they settled.
    pub before: Option<IndexMap<String, f64>>,
    /// Counters after the run, after they settled.
    pub after: Option<IndexMap<String, f64>>,
    /// The rise in each counter. One that first appears during the run starts from zero.
    pub deltas: IndexMap<String, f64>,
    /// The highest reading of each gauge during the run.
    pub peaks: IndexMap<String, f64>,
    /// The most tokens that a warm request may find uncached.
    pub cache_block: u64,
    /// The size at which the server cuts prompts without saying so.
    pub truncates_at: Option<u64>,
}

/// The client's own lag in a run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Client {
    /// The process's CPU time during the load, over the load's length. 1 is one core.
    pub cpu: Option<f64>,
    /// The median of the requests' `lag.send_ms`, leaving out a closed loop's first wave.
    pub send_lag_ms: Option<f64>,
    /// Reads in which an output event was followed by more.
    pub shared_reads: u64,
    /// How far the client's lag could have moved the median TTFT.
    pub ttft_doubt_ms: Option<f64>,
    /// How far it could have moved the median TPOT.
    pub tpot_doubt_ms: Option<f64>,
}

/// The first 16 digits of one request's hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestHashes {
    /// The request's index.
    pub index: u64,
    /// Of its prompt.
    pub prompt: String,
    /// Of its output. Null if it failed.
    pub output: Option<String>,
}
