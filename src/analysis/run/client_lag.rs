//! The fourth rule of a valid run: the client kept up, so that the figures are the server's.

use super::finding::{Finding, LagEffect, LagFinding};
use crate::analysis::doubt::{NEGLIGIBLE_MS, NEGLIGIBLE_SHARE, tpot_bounds};
use crate::analysis::estimate::{is_wide, lag_bounds};
use crate::analysis::optional_math::{Extent, rounded};
use crate::analysis::percentiles::Samples;
use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::{Figure, Metrics, RequestMetric, RunMetric, Statistic};
use crate::results::{Check, ClientStats, Run, RunSpec, micros, ms};

/// How far lag may have moved a median.
struct Tolerance {
    share: f64,
    /// A wait is not spoiled by less lag than this, however short the wait.
    wait_ms: f64,
    /// Nor is a TPOT, which is next to nothing when a reply arrives all at once.
    tpot_ms: f64,
}

impl Tolerance {
    fn is_exceeded_by(&self, lag: &LagFinding) -> bool {
        let least_ms = match lag.effect {
            LagEffect::Tpot => self.tpot_ms,
            LagEffect::Ttft | LagEffect::Send => self.wait_ms,
        };
        lag.share > self.share && lag.lag_ms > least_ms
    }
}

const WITHOUT_WARNING: Tolerance = Tolerance {
    share: 0.01,
    wait_ms: 1.0,
    tpot_ms: 0.01,
};
const IN_A_VALID_RUN: Tolerance = Tolerance {
    share: 0.05,
    wait_ms: 5.0,
    tpot_ms: 0.01,
};
/// This keeps the bounds of a rate finite.
const MAX_LOST_SHARE: f64 = 0.99;

/// What each request's TTFT and TPOT could have been, had none of its stamps been late.
#[derive(Default)]
pub struct ClientLag {
    lowest_ttft: Samples,
    lowest_tpot: Samples,
    highest_tpot: Samples,
    send_lag: Samples,
    shared_reads: u64,
    /// The run from its first write to its last end, had each request been written on time.
    extent_on_time: Extent,
    /// How long slots stood empty between requests for want of the client, in all.
    refill_lag_ms: f64,
}

impl ClientLag {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest) {
        let MeasuredRequest {
            request, metrics, ..
        } = measured;
        if let Some(span) = request.span() {
            let late = micros(request.lag.send_ms);
            self.extent_on_time.add(span.start.saturating_sub(late));
            self.extent_on_time.add(span.end.saturating_sub(late));
        }
        if !request.ok {
            return;
        }
        let lag = request.lag;
        self.shared_reads += lag.shared_reads;
        // A wave is written one request after another. That is no lag, since each has its own
        // clock.
        let is_first_wave = !spec.open_loop && request.index < u64::from(spec.streams);
        if !is_first_wave {
            self.send_lag.add(lag.send_ms);
        }
        if !spec.open_loop && (!is_first_wave || !request.is_first_turn()) {
            self.refill_lag_ms += lag.send_ms;
        }
        if let Some(ttft) = metrics.get(RequestMetric::TtftMs) {
            self.lowest_ttft
                .add(((ttft - lag.first_ms) * 1e3).round() / 1e3);
        }
        if let Some(tpot) = tpot_bounds(measured) {
            self.lowest_tpot.add(tpot.low);
            self.highest_tpot.add(tpot.high);
        }
    }

    /// The share of a run's time that may have been the client's own lag, and not the server's
    /// work.
    pub fn lost_share(&self, spec: &RunSpec, extent: Extent) -> f64 {
        let Some((whole, on_time)) = extent.0.zip(self.extent_on_time.0) else {
            return 0.0;
        };
        let stretched_ms = ms(whole.length().saturating_sub(on_time.length()));
        let lost_ms = stretched_ms + self.refill_lag_ms / f64::from(spec.streams.max(1));
        let share = lost_ms / ms(whole.length());
        if lost_ms > NEGLIGIBLE_MS && share > NEGLIGIBLE_SHARE {
            share.min(MAX_LOST_SHARE)
        } else {
            0.0
        }
    }

    pub fn stats(&self, metrics: &Metrics) -> ClientStats {
        let shift = |bound: &Samples, metric| {
            Some(rounded(
                (bound.median()? - metrics.summary(metric)?.p50).abs(),
            ))
        };
        let tpot_shifts = [&self.lowest_tpot, &self.highest_tpot]
            .map(|bound| shift(bound, RequestMetric::TpotMs));
        ClientStats {
            cpu: None,
            send_lag_ms: self.send_lag.median(),
            shared_reads: self.shared_reads,
            ttft_doubt_ms: shift(&self.lowest_ttft, RequestMetric::TtftMs),
            tpot_doubt_ms: tpot_shifts.into_iter().flatten().reduce(f64::max),
        }
    }
}

/// A rehearsal that `is_hurried` runs faster than real time, and its figures are not a measurement
/// to protect.
pub fn check(
    spec: &RunSpec,
    client: &ClientStats,
    metrics: &Metrics,
    is_hurried: bool,
    findings: &mut Vec<Finding>,
) -> Check {
    let median = |metric| metrics.summary(metric).map(|summary| summary.p50);
    let ttft = median(RequestMetric::TtftMs);
    let e2e = median(RequestMetric::E2eMs);
    // A late send delays an open loop's user, but only leaves a closed loop's slot empty.
    let delayed = if spec.open_loop { ttft.or(e2e) } else { e2e };
    let lag_on = |effect, lag_ms: Option<f64>, median: Option<f64>| {
        Some(LagFinding {
            effect,
            lag_ms: lag_ms?,
            share: lag_ms? / median?,
        })
    };
    let lags = [
        lag_on(LagEffect::Ttft, client.ttft_doubt_ms, ttft),
        lag_on(
            LagEffect::Tpot,
            client.tpot_doubt_ms,
            median(RequestMetric::TpotMs),
        ),
        lag_on(LagEffect::Send, client.send_lag_ms, delayed),
    ];
    if is_hurried || e2e.is_none() {
        return Check::Unverified;
    }
    let mut check = Check::Verified;
    for lag in lags.into_iter().flatten() {
        if IN_A_VALID_RUN.is_exceeded_by(&lag) {
            findings.push(Finding::ClientFellBehind(lag));
            check = Check::Broken;
        } else if WITHOUT_WARNING.is_exceeded_by(&lag) {
            findings.push(Finding::ClientLagged(lag));
        }
    }
    check
}

/// The first of a run's main figures that lag leaves in doubt, though no median was moved so far as
/// to make the run invalid.
pub fn figure_in_doubt(run: &Run) -> Option<Finding> {
    let figures = [
        RunMetric::OutputTps.into(),
        RunMetric::RequestRate.into(),
        RunMetric::Attainment.into(),
        RequestMetric::StallMs.median(),
        RequestMetric::TtftMs.at(Statistic::P99),
        RequestMetric::E2eMs.at(Statistic::P99),
        RequestMetric::TpotMs.at(Statistic::P99),
        RequestMetric::GapMs.at(Statistic::P99),
    ];
    figures.into_iter().find_map(|figure: Figure| {
        let bounds = lag_bounds(run, &figure, None)?;
        is_wide(&figure, bounds).then_some(Finding::FigureInDoubt { figure, bounds })
    })
}
