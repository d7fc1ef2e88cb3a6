//! Whether requests, and then a run, met an SLO.

use indexmap::IndexMap;

use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::{Metrics, RequestMetric, RunMetric};
use crate::results::{Flag, RunSpec, SloOutcome};

/// What an SLO's `missed` calls a request that failed. Its other names are those of the limits.
pub const FAILED_REQUEST: &str = "failed";

/// The first limit that a request missed. A limit that it cannot be shown to have kept is missed.
pub fn missed_limit(spec: &RunSpec, measured: &MeasuredRequest) -> Option<&'static str> {
    let slo = spec.slo?;
    let MeasuredRequest {
        request, metrics, ..
    } = measured;
    if !request.ok {
        return Some(FAILED_REQUEST);
    }
    // A user who arrives in an open loop waits through the send lag too, as does one whose request
    // is sent again.
    let mut waited = 0.0;
    if spec.open_loop || request.flags.contains(&Flag::Resent) {
        waited = metrics.get(RequestMetric::SendLagMs).unwrap_or_default();
    }
    let ttft = metrics
        .get(RequestMetric::TtftMs)
        .or(request.e2e_ms)
        .map(|time| time + waited);
    let e2e = request.e2e_ms.map(|time| time + waited);
    let mut tpot = metrics.get(RequestMetric::TpotMs);
    let mut stall = metrics.get(RequestMetric::StallMs);
    // One token and the end token, which has no text, make one event. Such a reply has no gap to be
    // too long.
    let events = request.timeline.events;
    let is_single_token = events <= 1 && request.output_tokens.is_some_and(|tokens| tokens <= 2);
    if is_single_token {
        tpot = Some(0.0);
    }
    if is_single_token || events == 1 {
        stall = Some(0.0);
    }

    let misses = |limit: Option<f64>, time: Option<f64>| {
        limit.is_some_and(|limit| time.is_none_or(|time| time > limit))
    };
    if misses(slo.ttft_ms, ttft) {
        Some("ttft")
    } else if misses(slo.tpot_ms, tpot) {
        Some("tpot")
    } else if misses(slo.stall_ms, stall) {
        Some("stall")
    } else if misses(slo.e2e_ms, e2e) {
        Some("e2e")
    } else {
        None
    }
}

pub fn outcome(
    spec: &RunSpec,
    metrics: &Metrics,
    missed: &IndexMap<String, u64>,
) -> Option<SloOutcome> {
    let attainment = metrics.of_run(RunMetric::Attainment)?;
    // 19 of 20 must meet "95%", whatever floating point makes of the two.
    Some(SloOutcome {
        met: attainment >= spec.slo?.share - 1e-12,
        missed: missed.clone(),
    })
}
