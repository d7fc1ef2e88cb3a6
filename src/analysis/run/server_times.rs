//! Where a run's time went, by the server's own account.

use super::server_metrics::{SpeculationTotals, ratio_of_rises, rise};
use crate::analysis::optional_math::{ratio, rounded};
use crate::metric::{Metrics, RequestMetric, RunMetric, Statistic};
use crate::results::{Counter, Counters, Request, RunSpec, micros, ms};

/// One request's times, in milliseconds.
struct ReplyTimes {
    queue: f64,
    prefill: f64,
}

impl ReplyTimes {
    fn of(request: &Request) -> Option<Self> {
        let details = request.server.as_ref()?;
        let time = |field: &str| details[field].as_f64().filter(|time| *time >= 0.0);
        if let Some(queue) = time("queue_time_ms") {
            // vLLM counts this from when the request left the queue.
            let prefill = time("time_to_first_token_ms")?;
            return Some(Self { queue, prefill });
        }
        if let Some(queue_seconds) = time("queue_time") {
            let prefill_seconds = time("prefill_finished_time")? - time("forward_entry_time")?;
            return Some(Self {
                queue: queue_seconds * 1e3,
                prefill: prefill_seconds * 1e3,
            });
        }
        // llama.cpp times only what a request does in its slot. For the rest, it waited for one.
        let prefill = time("prompt_ms")?;
        let in_slot = prefill + time("predicted_ms")?;
        Some(Self {
            queue: (request.e2e_ms? - in_slot).max(0.0),
            prefill,
        })
    }
}

/// Adds up the successful measured requests. Whole numbers give one sum in any order.
#[derive(Default)]
pub struct ServerTimes {
    requests: u64,
    /// Those whose replies gave their times.
    timed_requests: u64,
    queue_micros: u64,
    prefill_micros: u64,
    /// Output tokens, less the first of each reply, which its prefill gave.
    decoded_tokens: u64,
}

impl ServerTimes {
    pub fn add(&mut self, request: &Request) {
        self.requests += 1;
        let decoded = request.output_tokens.unwrap_or_default().saturating_sub(1);
        self.decoded_tokens = self.decoded_tokens.saturating_add(decoded);
        if let Some(times) = ReplyTimes::of(request) {
            self.timed_requests += 1;
            self.queue_micros = self.queue_micros.saturating_add(micros(times.queue));
            self.prefill_micros = self.prefill_micros.saturating_add(micros(times.prefill));
        }
    }

    /// Replies come first, since they are of the measured requests alone.
    pub fn set_metrics(
        &self,
        spec: &RunSpec,
        counters: &Counters,
        speculation: &SpeculationTotals,
        metrics: &mut Metrics,
    ) {
        let from_replies = |total_micros: u64| {
            ratio(ms(total_micros), self.requests as f64)
                .filter(|_| self.timed_requests == self.requests)
        };
        // A histogram cannot tell background streams from measured requests.
        let from_histogram = |seconds, requests| {
            Some(ratio_of_rises(counters, seconds, requests)? * 1e3).filter(|_| !spec.background)
        };
        let queue = from_replies(self.queue_micros)
            .or_else(|| from_histogram(Counter::QueueSeconds, Counter::QueuedRequests));
        let prefill = from_replies(self.prefill_micros)
            .or_else(|| from_histogram(Counter::PrefillSeconds, Counter::PrefilledRequests));
        metrics.set(RunMetric::QueueMs, queue.map(rounded));
        metrics.set(RunMetric::ServerPrefillMs, prefill.map(rounded));

        // A server that says nothing of itself may be speculating, and then a token is not a step.
        let reports_itself =
            self.timed_requests > 0 || rise(counters, Counter::QueuedRequests).is_some();
        let step = ms_per_token(metrics)
            .zip(self.tokens_per_step(counters, speculation))
            .filter(|_| reports_itself);
        metrics.set(
            RunMetric::StepMs,
            step.map(|(ms_per_token, tokens)| rounded(ms_per_token * tokens)),
        );
    }

    /// Over all steps, those with no draft included. Each gives one token besides its accepted drafts.
    fn tokens_per_step(&self, counters: &Counters, speculation: &SpeculationTotals) -> Option<f64> {
        let mut decoded = self.decoded_tokens as f64;
        let mut accepted = speculation.accepted;
        if accepted == 0.0
            && let Some(counted) = rise(counters, Counter::Accepted)
            && counted > 0.0
        {
            let requests =
                rise(counters, Counter::PrefilledRequests).unwrap_or(self.requests as f64);
            decoded = rise(counters, Counter::OutputTokens)? - requests;
            accepted = counted;
        }
        ratio(decoded, decoded - accepted)
    }
}

/// The mean time of a token after the first. Without a stream to time, it is what the queue and the
/// prefill leave of a reply's time.
pub fn ms_per_token(metrics: &Metrics) -> Option<f64> {
    let mean = |metric: RequestMetric| metrics.get(&metric.at(Statistic::Mean));
    mean(RequestMetric::TpotMs).or_else(|| {
        let first_token =
            metrics.of_run(RunMetric::QueueMs)? + metrics.of_run(RunMetric::ServerPrefillMs)?;
        let decode = mean(RequestMetric::E2eMs)? - first_token;
        ratio(decode, mean(RequestMetric::OutputTokens)? - 1.0).filter(|time| *time > 0.0)
    })
}
