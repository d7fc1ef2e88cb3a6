//! The fourth rule of a valid run: the client kept up, so that the figures are the server's.

use super::finding::{Finding, LagEffect, LagFinding};
use crate::analysis::optional_math::rounded;
use crate::analysis::percentiles::Samples;
use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::{Metrics, RequestMetric};
use crate::results::{Check, ClientStats, RunSpec};

/// Lag that could have moved a median by this share is worth a warning.
const WARNING_SHARE: f64 = 0.01;
/// By this share, it makes the run invalid.
const INVALID_SHARE: f64 = 0.05;
/// A wait is not spoiled by less lag than this, however short the wait.
const WARNING_WAIT_MS: f64 = 1.0;
const INVALID_WAIT_MS: f64 = 5.0;

/// What each request's TTFT and TPOT could have been, had none of its stamps been late.
#[derive(Default)]
pub struct ClientLag {
    lowest_ttft: Samples,
    lowest_tpot: Samples,
    highest_tpot: Samples,
    send_lag: Samples,
    shared_reads: u64,
}

impl ClientLag {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest) {
        let MeasuredRequest {
            request, metrics, ..
        } = measured;
        let lag = request.lag;
        self.shared_reads += lag.shared_reads;
        // A wave is written one request after another. That is no lag, since each has its own
        // clock.
        let is_first_wave = !spec.open_loop && request.index < u64::from(spec.streams);
        if !is_first_wave {
            self.send_lag.add(lag.send_ms);
        }
        if let Some(ttft) = metrics.get(RequestMetric::TtftMs) {
            self.lowest_ttft
                .add(((ttft - lag.first_ms) * 1e3).round() / 1e3);
        }
        if let Some(tpot) = metrics.get(RequestMetric::TpotMs)
            && let Some(tokens) = request.output_tokens
        {
            // A late last stamp stretches the decode, and a late first one shortens it.
            let steps = (tokens.max(2) - 1) as f64;
            self.lowest_tpot.add(rounded(tpot - lag.last_ms / steps));
            self.highest_tpot.add(rounded(tpot + lag.first_ms / steps));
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
        let exceeds = |share, wait_ms| {
            lag.share > share && (lag.effect == LagEffect::Tpot || lag.lag_ms > wait_ms)
        };
        if exceeds(INVALID_SHARE, INVALID_WAIT_MS) {
            findings.push(Finding::ClientFellBehind(lag));
            check = Check::Broken;
        } else if exceeds(WARNING_SHARE, WARNING_WAIT_MS) {
            findings.push(Finding::ClientLagged(lag));
        }
    }
    check
}
