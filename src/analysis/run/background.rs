//! How streams that were already decoding fared while the measured requests were prefilled.

use super::concurrency::tokens_within;
use super::finding::Finding;
use crate::analysis::optional_math::per_second;
use crate::analysis::percentiles::Samples;
use crate::metric::{Metrics, RunMetric};
use crate::results::{Request, Span, ms};

pub struct BackgroundRates {
    /// From the first measured write to the last measured first token.
    prefill: Span,
    before: Samples,
    during: Samples,
    after: Samples,
    longest_stall: Option<u64>,
    ended_early: bool,
}

impl BackgroundRates {
    pub fn new(prefill: Span) -> Self {
        Self {
            prefill,
            before: Samples::default(),
            during: Samples::default(),
            after: Samples::default(),
            longest_stall: None,
            ended_early: false,
        }
    }

    pub fn add(&mut self, request: &Request) {
        let Some(span) = request.span().filter(|_| request.ok) else {
            return;
        };
        let events = request.output_events();
        let times: Vec<u64> = events
            .iter()
            .map(|event| span.start.saturating_add(event.at))
            .collect();
        let (Some(&first), Some(&last)) = (times.first(), times.last()) else {
            return;
        };
        let rate = |start: u64, end: u64| {
            let window = Span {
                start: start.max(first),
                end: end.min(last),
            };
            per_second(tokens_within(&events, span.start, window), window.length())
        };
        self.before.extend(rate(first, self.prefill.start));
        self.during
            .extend(rate(self.prefill.start, self.prefill.end));
        self.after.extend(rate(self.prefill.end, last));
        self.ended_early |= last < self.prefill.end;
        for pair in times.windows(2) {
            let overlaps_prefill = pair[1] > self.prefill.start && pair[0] < self.prefill.end;
            if overlaps_prefill {
                self.longest_stall = self.longest_stall.max(Some(pair[1] - pair[0]));
            }
        }
    }

    pub fn set_metrics(self, metrics: &mut Metrics) -> Option<Finding> {
        let mean = |rates: &Samples| rates.summary().map(|summary| summary.mean);
        metrics.set(RunMetric::BackgroundBeforeTps, mean(&self.before));
        metrics.set(RunMetric::BackgroundDuringTps, mean(&self.during));
        metrics.set(RunMetric::BackgroundAfterTps, mean(&self.after));
        metrics.set(RunMetric::BackgroundStallMs, self.longest_stall.map(ms));
        self.ended_early
            .then_some(Finding::BackgroundEndedInPrefill)
    }
}
