//! How streams that were already decoding fared while the measured requests were prefilled.

use super::concurrency::tokens_within;
use super::finding::Finding;
use crate::analysis::doubt::{NEGLIGIBLE_MS, max_stamp_error};
use crate::analysis::optional_math::per_second;
use crate::analysis::percentiles::Samples;
use crate::analysis::token_shares::CountedEvents;
use crate::metric::{Metrics, RunMetric};
use crate::results::{Bounds, Request, Span, ms};

pub struct BackgroundRates {
    /// From the first measured write to the last measured first token.
    prefill: Span,
    before: Samples,
    during: Samples,
    after: Samples,
    longest_stall: Option<u64>,
    /// The most that the client's own lag could have moved any of their events.
    max_stamp_error_ms: f64,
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
            max_stamp_error_ms: 0.0,
            ended_early: false,
        }
    }

    pub fn add(&mut self, request: &Request) {
        let Some(span) = request.span().filter(|_| request.ok) else {
            return;
        };
        let events = CountedEvents::of(request).events;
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
        self.max_stamp_error_ms = self.max_stamp_error_ms.max(max_stamp_error(request));
        self.ended_early |= last < self.prefill.end;
        for pair in times.windows(2) {
            let overlaps_prefill = pair[1] > self.prefill.start && pair[0] < self.prefill.end;
            if overlaps_prefill {
                self.longest_stall = self.longest_stall.max(Some(pair[1] - pair[0]));
            }
        }
    }

    pub fn stall_bounds(&self) -> Option<Bounds> {
        let stall = ms(self.longest_stall?);
        let error = self.max_stamp_error_ms;
        (error > NEGLIGIBLE_MS).then(|| Bounds {
            low: (stall - error).max(0.0),
            high: stall + error,
        })
    }

    pub fn set_metrics(&self, metrics: &mut Metrics) -> Option<Finding> {
        let mean = |rates: &Samples| rates.summary().map(|summary| summary.mean);
        metrics.set(RunMetric::BackgroundBeforeTps, mean(&self.before));
        metrics.set(RunMetric::BackgroundDuringTps, mean(&self.during));
        metrics.set(RunMetric::BackgroundAfterTps, mean(&self.after));
        metrics.set(RunMetric::BackgroundStallMs, self.longest_stall.map(ms));
        self.ended_early
            .then_some(Finding::BackgroundEndedInPrefill)
    }
}
