//! Why a figure got worse.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The largest part of a loss.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    enum_map::Enum,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    /// Requests waited longer for the engine to take them.
    Queue,
    /// Reading a prompt's tokens took longer.
    Prefill,
    /// Fewer of a prompt's tokens were in the cache.
    Cache,
    /// Each engine step took longer.
    Step,
    /// Each engine step gave fewer tokens.
    Speculation,
    /// None of those explains it, or the server does not report its times.
    Unknown,
}

/// Why a figure got worse.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// The largest part of the loss.
    pub cause: Cause,
    /// Where a request's time went in the baseline.
    pub base_times: Breakdown,
    /// Where it goes now.
    pub new_times: Breakdown,
}

/// Where a request's time went, as means over the paired runs. Null where unknown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Breakdown {
    /// The time to the first token.
    pub ttft_ms: Option<f64>,
    /// The part of it in the server's queue.
    pub queue_ms: Option<f64>,
    /// The part of it in prefill.
    pub server_prefill_ms: Option<f64>,
    /// The time of each later token.
    pub tpot_ms: Option<f64>,
    /// The time of an engine step.
    pub step_ms: Option<f64>,
    /// The time to the end of the reply.
    pub e2e_ms: Option<f64>,
    /// Tokens in a prompt.
    pub prompt_tokens: Option<f64>,
    /// Tokens in a reply.
    pub output_tokens: Option<f64>,
    /// The share of prompt tokens that were cached.
    pub cache_hit_rate: Option<f64>,
    /// Preemptions in a run.
    pub preemptions: Option<f64>,
}

impl Breakdown {
    /// What the queue and the prefill leave of the time to the first token.
    pub fn rest_of_ttft_ms(&self) -> Option<f64> {
        Some(self.ttft_ms? - self.queue_ms? - self.server_prefill_ms?)
    }

    /// Over all steps, those with no draft included.
    pub fn tokens_per_step(&self) -> Option<f64> {
        Some(self.step_ms? / self.tpot_ms?).filter(|tokens| tokens.is_finite())
    }
}
