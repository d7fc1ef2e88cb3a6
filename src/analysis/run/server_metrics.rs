//! Metrics from what the server reports of itself.

use crate::analysis::optional_math::{Total, ratio};
use crate::metric::{Metrics, RunMetric};
use crate::results::{Counter, Counters, Speculation};

/// Speculation as the measured requests themselves reported it.
#[derive(Default)]
pub struct SpeculationTotals {
    drafted: f64,
    pub(super) accepted: f64,
    rounds: Total,
}

impl SpeculationTotals {
    pub fn add(&mut self, speculation: Option<Speculation>) {
        let Some(speculation) = speculation else {
            return;
        };
        self.drafted += speculation.drafted as f64;
        self.accepted += speculation.accepted as f64;
        self.rounds.add(speculation.rounds);
    }
}

/// A counter that fell says nothing about the run.
pub(super) fn rise(counters: &Counters, counter: Counter) -> Option<f64> {
    counters.deltas.get(counter).filter(|rise| *rise >= 0.0)
}

pub(super) fn ratio_of_rises(counters: &Counters, part: Counter, whole: Counter) -> Option<f64> {
    ratio(rise(counters, part)?, rise(counters, whole)?)
}

pub fn set(counters: &Counters, from_replies: &SpeculationTotals, metrics: &mut Metrics) {
    set_speculation(counters, from_replies, metrics);
    if metrics.of_run(RunMetric::CacheHitRate).is_none() {
        metrics.set(
            RunMetric::CacheHitRate,
            ratio_of_rises(counters, Counter::CachedTokens, Counter::PromptTokens),
        );
    }
    metrics.set(RunMetric::Preemptions, rise(counters, Counter::Preemptions));
    metrics.set(RunMetric::PeakQueue, counters.peaks.get(Counter::Queue));
    metrics.set(RunMetric::PeakKvUsage, counters.peaks.get(Counter::KvUsage));
    for (name, value) in counters.deltas.series().chain(counters.peaks.series()) {
        metrics.set_series(name, value);
    }
}

/// From the counters where the server has them, and otherwise from the replies.
fn set_speculation(counters: &Counters, from_replies: &SpeculationTotals, metrics: &mut Metrics) {
    let mut acceptance = ratio_of_rises(counters, Counter::Accepted, Counter::Drafted);
    let mut accepted_per_round = ratio_of_rises(counters, Counter::Accepted, Counter::Rounds);
    if acceptance.is_none() {
        acceptance = ratio(from_replies.accepted, from_replies.drafted);
        accepted_per_round = from_replies
            .rounds
            .get()
            .and_then(|rounds| ratio(from_replies.accepted, rounds));
    }
    metrics.set(RunMetric::Acceptance, acceptance);
    metrics.set(
        RunMetric::TokensPerStep,
        acceptance
            .and(accepted_per_round)
            .map(|accepted| 1.0 + accepted),
    );
    let at_position =
        |position| ratio_of_rises(counters, Counter::AcceptedAt(position), Counter::Rounds);
    metrics.set_acceptance_by_position((0..).map_while(at_position).collect());
}
