//! How far the client's own lag could have moved each figure of one request, and the worst that a
//! figure could be where it could not be measured.

use super::optional_math::rounded;
use super::request_metrics::MeasuredRequest;
use super::token_shares::CountProblem;
use crate::metric::RequestMetric;
use crate::results::{Bounds, Flag, Request, RunSpec, micros, ms};

/// A figure that could have moved by less than this share of itself counts as exact.
pub const NEGLIGIBLE_SHARE: f64 = 0.002;
/// So does a time that could have moved by less than this.
pub const NEGLIGIBLE_MS: f64 = 1.0;
/// Bounds are rounded outward to this many microseconds, so that a million of them have few values.
const BOUND_STEP: u64 = 100;
/// No time is taken to be shorter, so that its rate stays finite.
const SHORTEST_MS: f64 = 0.001;

/// One measured value, and where the true one may lie.
pub struct Doubt {
    pub metric: RequestMetric,
    pub value: f64,
    pub bounds: Bounds,
}

/// The doubts about one request. Most have none.
#[derive(Default)]
pub struct Doubts(pub Vec<Doubt>);

impl Doubts {
    pub fn of(measured: &MeasuredRequest, spec: &RunSpec) -> Self {
        let mut doubts = Self::default();
        if measured.request.is_answered() {
            doubts.add_waits(measured, spec);
            doubts.add_decode(measured);
            doubts.add_gaps(measured);
        }
        doubts
    }

    pub fn bounds(&self, metric: RequestMetric) -> Option<Bounds> {
        Some(self.0.iter().find(|doubt| doubt.metric == metric)?.bounds)
    }

    fn add(&mut self, metric: RequestMetric, value: f64, bounds: Bounds) {
        if bounds != Bounds::exactly(value) {
            self.0.push(Doubt {
                metric,
                value,
                bounds,
            });
        }
    }

    /// Adds a time that may have been `less` or `more` than it was measured to be.
    fn add_time(&mut self, metric: RequestMetric, time: f64, less: f64, more: f64) -> Bounds {
        let negligible = NEGLIGIBLE_MS.max(time * NEGLIGIBLE_SHARE);
        let mut bounds = Bounds::exactly(time);
        if less > negligible {
            bounds.low = ms(micros(time - less) / BOUND_STEP * BOUND_STEP);
        }
        if more > negligible {
            bounds.high = ms(micros(time + more).next_multiple_of(BOUND_STEP));
        }
        self.add(metric, time, bounds);
        bounds
    }

    /// Adds a rate that was taken over `time`.
    fn add_rate(
        &mut self,
        measured: &MeasuredRequest,
        metric: RequestMetric,
        time: f64,
        times: Bounds,
    ) {
        if let Some(rate) = measured.metrics.get(metric)
            && times != Bounds::exactly(time)
        {
            let bounds = Bounds {
                low: rounded(rate * time / times.high).min(rate),
                high: rounded(rate * time / times.low.max(SHORTEST_MS)).max(rate),
            };
            self.add(metric, rate, bounds);
        }
    }

    /// A late stamp lengthens a wait. A request that was sent late hides part of its user's wait,
    /// which the server might have made as long.
    fn add_waits(&mut self, measured: &MeasuredRequest, spec: &RunSpec) {
        let MeasuredRequest {
            request, metrics, ..
        } = measured;
        let unsent = wait_before_sending(measured, spec);
        let ttft = metrics.get(RequestMetric::TtftMs);
        if let Some(ttft) = ttft {
            let times = self.add_time(RequestMetric::TtftMs, ttft, request.lag.first_ms, unsent);
            let prefill_times = Bounds {
                high: ttft,
                ..times
            };
            self.add_rate(measured, RequestMetric::PrefillTps, ttft, prefill_times);
        }
        if let Some(time) = metrics.get(RequestMetric::FirstAnswerMs) {
            let late = if ttft == Some(time) {
                request.lag.first_ms
            } else {
                request.lag.max_ms
            };
            self.add_time(RequestMetric::FirstAnswerMs, time, late, unsent);
        }
        if let Some(e2e) = request.e2e_ms {
            // The kernel's stamp on a reply's last packet is exact, however late it is read.
            let late = if is_stamped_at_read(request) {
                request.lag.last_ms
            } else {
                0.0
            };
            let times = self.add_time(RequestMetric::E2eMs, e2e, late, unsent);
            self.add_rate(measured, RequestMetric::E2eTps, e2e, times);
        }
    }

    fn add_decode(&mut self, measured: &MeasuredRequest) {
        let Some((tpot, bounds)) = measured
            .metrics
            .get(RequestMetric::TpotMs)
            .zip(tpot_bounds(measured))
        else {
            return;
        };
        if bounds.high - bounds.low <= tpot * NEGLIGIBLE_SHARE {
            return;
        }
        self.add(RequestMetric::TpotMs, tpot, bounds);
        for rate in [
            RequestMetric::DecodeTps,
            RequestMetric::ReasoningTps,
            RequestMetric::AnswerTps,
        ] {
            self.add_rate(measured, rate, tpot, bounds);
        }
    }

    /// A late event lengthens the gap before it, and shortens the one after.
    fn add_gaps(&mut self, measured: &MeasuredRequest) {
        let request = &measured.request;
        if max_stamp_error(request) <= NEGLIGIBLE_MS {
            return;
        }
        let Some(stall) = measured.metrics.get(RequestMetric::StallMs) else {
            return;
        };
        let Some(first) = measured.first_event else {
            return;
        };
        let gaps = measured.metrics.times(RequestMetric::GapMs);
        let errors = stamp_errors(request, first.at, gaps);
        let mut longest = Bounds::exactly(0.0);
        for (&gap, errors) in gaps.iter().zip(errors.windows(2)) {
            let gap = self.add_time(RequestMetric::GapMs, ms(gap), errors[1], errors[0]);
            longest.low = longest.low.max(gap.low);
            longest.high = longest.high.max(gap.high);
        }
        self.add_time(
            RequestMetric::StallMs,
            stall,
            stall - longest.low,
            longest.high - stall,
        );
    }
}

/// A user who arrives in an open loop waits through the send lag too, as does one whose request is
/// sent again.
pub fn wait_before_sending(measured: &MeasuredRequest, spec: &RunSpec) -> f64 {
    if spec.open_loop || measured.request.flags.contains(&Flag::Resent) {
        measured
            .metrics
            .get(RequestMetric::SendLagMs)
            .unwrap_or_default()
    } else {
        0.0
    }
}

/// A late last stamp stretches the decode, and a late first one shortens it.
pub fn tpot_bounds(measured: &MeasuredRequest) -> Option<Bounds> {
    let request = &measured.request;
    let tpot = measured.metrics.get(RequestMetric::TpotMs)?;
    let steps = (request.output_tokens?.max(2) - 1) as f64;
    Some(Bounds {
        low: rounded(tpot - request.lag.last_ms / steps).max(0.0),
        high: rounded(tpot + request.lag.first_ms / steps),
    })
}

fn is_stamped_at_read(request: &Request) -> bool {
    request.flags.contains(&Flag::StampedAtRead)
}

pub fn max_stamp_error(request: &Request) -> f64 {
    request
        .lag
        .max_ms
        .max(request.lag.first_ms)
        .max(request.lag.last_ms)
}

/// How late each event's stamp may be. Events that shared a read have its one stamp, which is exact
/// only for the last of them.
fn stamp_errors(request: &Request, first_at: u64, gaps: &[u64]) -> Vec<f64> {
    let max_error = max_stamp_error(request);
    let mut errors = Vec::with_capacity(gaps.len() + 1);
    let mut error_of_read = request.lag.first_ms.min(ms(first_at));
    for &gap in gaps {
        let ends_read = gap > 0;
        let is_exact = ends_read && !is_stamped_at_read(request);
        errors.push(if is_exact { 0.0 } else { error_of_read });
        if ends_read {
            error_of_read = max_error.min(ms(gap));
        }
    }
    errors.push(request.lag.last_ms);
    errors
}

/// What can be said of a figure that an answered request does not have.
pub enum Missing {
    /// The reply had nothing of the kind to measure.
    NotApplicable,
    /// It could not be timed, and is no worse than this.
    NoWorseThan(f64),
    Unknown,
}

impl Missing {
    pub fn of(metric: RequestMetric, measured: &MeasuredRequest) -> Self {
        let request = &measured.request;
        let is_streamed = request.timeline.events > 0;
        match metric {
            // The reply ended in its reasoning, so its answer would have come later still.
            RequestMetric::FirstAnswerMs
                if measured
                    .last_event
                    .is_some_and(|event| event.channel.has_reasoning()) =>
            {
                Self::Unknown
            }
            RequestMetric::E2eTps if is_streamed => Self::Unknown,
            RequestMetric::TpotMs | RequestMetric::DecodeTps
                if is_streamed && !is_single_token(request) =>
            {
                match longest_tpot(measured) {
                    Some(tpot) if metric == RequestMetric::TpotMs => Self::NoWorseThan(tpot),
                    Some(tpot) => Self::NoWorseThan(rounded(1e3 / tpot.max(SHORTEST_MS))),
                    None => Self::Unknown,
                }
            }
            _ => Self::NotApplicable,
        }
    }
}

/// One token and the end token, which has no text, make one event. Such a reply has no decode.
pub fn is_single_token(request: &Request) -> bool {
    request.timeline.events <= 1 && request.output_tokens.is_some_and(|tokens| tokens <= 2)
}

/// However the tokens were delivered, they were all generated between the write and the end.
fn longest_tpot(measured: &MeasuredRequest) -> Option<f64> {
    if matches!(measured.count_problem, Some(CountProblem::Wrong { .. })) {
        return None;
    }
    let steps = measured.request.output_tokens?.max(2) - 1;
    Some(rounded(measured.request.e2e_ms? / steps as f64))
}
