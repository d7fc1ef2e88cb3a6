//! Whether requests, and then a run, met an SLO.

use indexmap::IndexMap;

use crate::analysis::doubt::{Doubts, Missing, is_single_token, wait_before_sending};
use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::RequestMetric;
use crate::results::{Bounds, RunSpec, SloLimits, SloOutcome};

/// What an SLO's `missed` calls a request that failed, and one that had no output or was filtered.
/// Its other names are those of the limits.
pub const FAILED_REQUEST: &str = "failed";
pub const EMPTY_REPLY: &str = "empty";

/// A request's times as its user saw them. None where one is unknown.
#[derive(Clone, Copy)]
struct UserTimes {
    ttft: Option<f64>,
    tpot: Option<f64>,
    stall: Option<f64>,
    e2e: Option<f64>,
}

impl UserTimes {
    fn of(
        measured: &MeasuredRequest,
        waited: f64,
        time_of: impl Fn(RequestMetric) -> Option<f64>,
    ) -> Self {
        let request = &measured.request;
        let e2e = time_of(RequestMetric::E2eMs);
        let mut times = Self {
            ttft: time_of(RequestMetric::TtftMs)
                .or(e2e)
                .map(|time| time + waited),
            tpot: time_of(RequestMetric::TpotMs),
            stall: time_of(RequestMetric::StallMs),
            e2e: e2e.map(|time| time + waited),
        };
        if is_single_token(request) {
            times.tpot = Some(0.0);
        } else if times.tpot.is_none()
            && let Missing::NoWorseThan(tpot) = Missing::of(RequestMetric::TpotMs, measured)
        {
            times.tpot = Some(tpot);
        }
        if is_single_token(request) || request.timeline.events == 1 {
            times.stall = Some(0.0);
        }
        times
    }

    /// The first limit that they miss. One that they cannot be shown to keep is missed.
    fn missed_limit(self, slo: SloLimits) -> Option<&'static str> {
        let misses = |limit: Option<f64>, time: Option<f64>| {
            limit.is_some_and(|limit| time.is_none_or(|time| time > limit))
        };
        if misses(slo.ttft_ms, self.ttft) {
            Some("ttft")
        } else if misses(slo.tpot_ms, self.tpot) {
            Some("tpot")
        } else if misses(slo.stall_ms, self.stall) {
            Some("stall")
        } else if misses(slo.e2e_ms, self.e2e) {
            Some("e2e")
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct SloCounts {
    due: u64,
    met: u64,
    /// Those that met it, however much of their times was the client's lag.
    surely_met: u64,
    /// Those that may have met it but for that lag.
    maybe_met: u64,
    missed: IndexMap<String, u64>,
}

impl SloCounts {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest, doubts: &Doubts) {
        let Some(slo) = spec.slo else { return };
        let MeasuredRequest {
            request, metrics, ..
        } = measured;
        self.due += 1;
        if !request.is_answered() {
            self.add_miss(if request.ok {
                EMPTY_REPLY
            } else {
                FAILED_REQUEST
            });
            return;
        }
        let waited = wait_before_sending(measured, spec);
        let as_measured = UserTimes::of(measured, waited, |metric| metrics.get(metric));
        let lowest = |metric| {
            doubts
                .bounds(metric)
                .map(|bounds| bounds.low)
                .or(metrics.get(metric))
        };
        let highest = |metric| doubts.bounds(metric).map(|bounds| bounds.high);
        let at_best = UserTimes::of(measured, (waited - request.lag.send_ms).max(0.0), lowest);
        let at_worst = UserTimes {
            tpot: highest(RequestMetric::TpotMs).or(as_measured.tpot),
            stall: highest(RequestMetric::StallMs).or(as_measured.stall),
            ..as_measured
        };
        match as_measured.missed_limit(slo) {
            Some(limit) => self.add_miss(limit),
            None => self.met += 1,
        }
        self.maybe_met += u64::from(at_best.missed_limit(slo).is_none());
        self.surely_met += u64::from(at_worst.missed_limit(slo).is_none());
    }

    fn add_miss(&mut self, limit: &str) {
        *self.missed.entry(limit.into()).or_default() += 1;
    }

    /// How many requests met it. None without an SLO or a request.
    pub fn met(&self) -> Option<f64> {
        (self.due > 0).then_some(self.met as f64)
    }

    pub fn met_bounds(&self) -> Bounds {
        Bounds {
            low: self.surely_met as f64,
            high: self.maybe_met as f64,
        }
    }

    pub fn share_of(&self, requests: f64) -> f64 {
        requests / self.due as f64
    }

    pub fn outcome(&self, slo: SloLimits) -> Option<SloOutcome> {
        // 19 of 20 must meet "95%", whatever floating point makes of the two.
        let is_enough = |requests| self.share_of(requests) >= slo.share - 1e-12;
        let bounds = self.met_bounds();
        Some(SloOutcome {
            met: is_enough(self.met()?),
            in_doubt: is_enough(bounds.low) != is_enough(bounds.high),
            missed: self.missed.clone(),
        })
    }
}
