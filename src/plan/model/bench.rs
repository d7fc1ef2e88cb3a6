//! `[bench.NAME]`: how much load.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::selector::Selector;
use super::values::{HumanDuration, OneOrMany, Percent, ValueError, ValueOrTable};

const DEFAULT_REPS: u32 = 3;
const DEFAULT_SEARCH_PRECISION: f64 = 0.05;

/// Axes that multiply into cells, and how each cell is run.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Bench {
    /// Axis: the endpoints. Default: all of them, with their repetitions interleaved.
    pub endpoint: Option<OneOrMany<String>>,
    /// Axis: the workloads. May be left out when the plan has only one.
    pub workload: Option<OneOrMany<String>>,
    /// Axis: streams open at once. Default 1. With `rate` or a trace it is a cap, by default 4,096.
    pub concurrency: Option<OneOrMany<u32>>,
    /// Axis: the whole prompt in tokens, chat template included. 0, the default, adds no filler.
    pub context: Option<OneOrMany<u64>>,
    /// Axis: the state of the prefix cache. Default `cold`.
    pub cache: Option<OneOrMany<Cache>>,
    /// Axis: requests a second, sent whether or not earlier ones have finished.
    pub rate: Option<OneOrMany<f64>>,
    /// More axes: any workload or bench key, such as `max_tokens` or `"body.top_k"`, with its values.
    pub vary: IndexMap<String, OneOrMany<Value>>,
    /// Cells to leave out, each written like a gate's `where`.
    pub skip: OneOrMany<Selector>,
    /// Runs of each cell: a number, or a table to go on until the result is precise. Default 3, and up to 20 to decide an `against` gate or to give a gate's percentile its samples.
    pub reps: Option<ValueOrTable<u32, UntilPrecise>>,
    /// Requests in a run, with each free slot refilled at once, or "all" to send each record once. Default: one for each stream.
    pub requests: Option<Requests>,
    /// Requests in a run, as a multiple of the concurrency.
    pub requests_per_stream: Option<u64>,
    /// How long a run starts new requests. Those in flight then finish. Default "30s" with `rate`.
    pub duration: Option<HumanDuration>,
    /// Short unmeasured waves before a rung. Default 1.
    pub warmup: Option<u32>,
    /// How arrivals at a `rate` are spaced. Default `poisson`.
    pub arrival: Option<Arrival>,
    /// The shape of `gamma` arrivals: 1 is Poisson, less is burstier, and more is more even.
    pub burstiness: Option<f64>,
    /// Brings the rate up to `rate` gradually.
    pub ramp: Option<Ramp>,
    /// The output tokens between which `window_tps` is measured.
    pub window: Option<Window>,
    /// The share of a run's requests that may fail. By default one failure stops the plan.
    pub max_errors: Percent,
    /// Streams that are already decoding when the measured requests are sent.
    pub background: Option<Background>,
    /// The latency that a request must keep to, for `goodput`, `attainment` and `capacity`.
    pub slo: Option<Slo>,
    /// Finds the highest concurrency or rate that meets `slo`, in place of a ladder.
    pub search: Option<Search>,
    /// The repeating order in which endpoints take their repetitions. Default: A B B A.
    pub order: Option<Vec<String>>,
    /// The metrics in this bench's table.
    pub columns: Option<Vec<String>>,
}

/// A number, or "all".
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "ValueOrTable<u64, String>")]
pub enum Requests {
    Count(u64),
    /// As many as the workload has records or prompts.
    All,
}

impl TryFrom<Value> for Requests {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Self, ValueError> {
        match value.as_u64() {
            Some(count) => Ok(Self::Count(count)),
            None if value == "all" => Ok(Self::All),
            None => Err(ValueError::NotARequestCount(value)),
        }
    }
}

/// The least and the most repetitions of a cell.
#[derive(Clone, Copy, Debug)]
pub struct Reps {
    pub min: u32,
    pub max: u32,
}

impl Bench {
    pub fn reps(&self) -> Reps {
        match &self.reps {
            None => Reps {
                min: DEFAULT_REPS,
                max: DEFAULT_REPS,
            },
            Some(ValueOrTable::Plain(reps)) => Reps {
                min: *reps,
                max: *reps,
            },
            Some(ValueOrTable::Table(until)) => Reps {
                min: until.min.unwrap_or(DEFAULT_REPS),
                max: until.max,
            },
        }
    }

    /// `requests`, if it is a number.
    pub fn request_count(&self) -> Option<u64> {
        match self.requests? {
            Requests::Count(count) => Some(count),
            Requests::All => None,
        }
    }

    pub fn sends_all(&self) -> bool {
        self.requests == Some(Requests::All)
    }

    /// The axis that the bench searches, if it has a search.
    pub fn searched_axis(&self) -> Option<LoadAxis> {
        self.search.map(|search| search.axis)
    }

    pub fn warmup(&self) -> u32 {
        self.warmup.unwrap_or(1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// No request finds its prompt in the prefix cache.
    Cold,
    /// Every prompt is sent once, unmeasured, before the run.
    Warm,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Poisson,
    Constant,
    Gamma,
}

/// A steady rise in the rate.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ramp {
    /// The rate at the start.
    pub from: f64,
    /// How long it takes to reach `rate`, which then holds.
    pub over: HumanDuration,
}

/// Repeats a cell until a metric's 95% interval is narrow enough.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UntilPrecise {
    /// The least repetitions. Default 3.
    pub min: Option<u32>,
    /// The most repetitions.
    pub max: u32,
    /// The metric to watch.
    pub metric: String,
    /// How far either side of the mean the interval may reach.
    pub within: Percent,
}

/// A range of output tokens.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The token that opens the window, counting from 1.
    pub from: u64,
    /// The token that closes it.
    pub to: u64,
}

/// Streams that decode while the measured requests are prefilled.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Background {
    /// Their workload.
    pub workload: String,
    /// How many there are. Default 1.
    pub concurrency: Option<u32>,
    /// Their prompt size in tokens. Default 0: no filler.
    #[serde(default)]
    pub context: u64,
    /// How long they all decode before the measured requests are sent. Default "1s".
    pub delay: Option<HumanDuration>,
}

impl Background {
    pub fn streams(&self) -> u32 {
        self.concurrency.unwrap_or(1)
    }
}

/// A service level objective. A request meets it by keeping to every limit given; a failed one misses.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Slo {
    /// The limit on the time to the first token. In an open loop, send lag counts.
    pub ttft: Option<HumanDuration>,
    /// The limit on the time per output token.
    pub tpot: Option<HumanDuration>,
    /// The limit on the time to the end of the reply. In an open loop, send lag counts.
    pub e2e: Option<HumanDuration>,
    /// The limit on the longest gap between output events.
    pub stall: Option<HumanDuration>,
    /// The share of a run's requests that must meet the limits. Default "95%".
    pub share: Option<Percent>,
    /// Skips the higher rungs of a ladder after the first that misses.
    pub stop_at_miss: bool,
}

/// A search for the most load that meets the SLO.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// The axis to search.
    pub axis: LoadAxis,
    /// The least value to try. Default 1.
    pub from: Option<f64>,
    /// The greatest value to try.
    pub to: f64,
    /// How close the highest pass and the lowest miss must come. Default "5%".
    pub within: Option<Percent>,
}

impl Search {
    pub fn precision(&self) -> f64 {
        self.within
            .map_or(DEFAULT_SEARCH_PRECISION, |share| share.0)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LoadAxis {
    Concurrency,
    Rate,
}

impl LoadAxis {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
