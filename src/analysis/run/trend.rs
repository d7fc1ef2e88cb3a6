//! How a run changed from its start to its end: its trends, and whether its queue was growing.

use itertools::Itertools;

use crate::analysis::optional_math::{ratio, rounded};
use crate::analysis::percentiles::Samples;
use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::{Metrics, RequestMetric, RunMetric};
use crate::request_error::RequestErrorKind;
use crate::results::RunSpec;

/// A longer run is thinned evenly to this many requests, to keep its analysis in bounded memory.
const MAX_POINTS: usize = 1 << 15;
/// Arrivals are taken in this many slices, each by its median wait.
const SLICES: usize = 10;
/// With fewer arrivals, even waits that only ever rose could be chance.
const MIN_ARRIVALS: usize = 6;
/// Kendall's statistic must be this many of its deviations from none, which is one chance in 200.
const MIN_DEVIATIONS: f64 = 2.6;
/// A server that falls behind by less than this share of the time is keeping up.
const MIN_SLOPE: f64 = 0.02;
/// A run starts with an empty queue, and this many requests may gather in any.
const QUEUE_SLACK: f64 = 2.0;

struct Point {
    /// Decides whether it is kept when the run is thinned.
    lot: u64,
    scheduled_ms: f64,
    ttft: Option<f32>,
    tpot: Option<f32>,
    /// From its arrival to its first output and to its end, without the client's own lag. Only for
    /// a request that opened a conversation or stood alone.
    waits: Option<Waits>,
}

#[derive(Clone, Copy)]
struct Waits {
    first: f32,
    whole: f32,
}

#[derive(Default)]
pub struct Trend {
    points: Vec<Point>,
    /// How many times the points have been halved.
    halvings: u32,
}

impl Trend {
    pub fn add(&mut self, measured: &MeasuredRequest) {
        let MeasuredRequest {
            request, metrics, ..
        } = measured;
        // Fibonacci hashing spreads the kept indexes evenly, and out of step with any mix.
        let lot = request.index.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        if lot.leading_zeros() < self.halvings {
            return;
        }
        let time = |metric| metrics.get(metric).filter(|_| request.is_answered());
        self.points.push(Point {
            lot,
            scheduled_ms: request.scheduled_ms,
            ttft: time(RequestMetric::TtftMs).map(|time| time as f32),
            tpot: time(RequestMetric::TpotMs).map(|time| time as f32),
            waits: waits_of(measured),
        });
        if self.points.len() > MAX_POINTS {
            self.halvings += 1;
            self.points
                .retain(|point| point.lot.leading_zeros() >= self.halvings);
        }
    }

    /// `speed` is how many times faster than real time the run went.
    pub fn set_metrics(mut self, spec: &RunSpec, speed: f64, metrics: &mut Metrics) {
        self.points.sort_by(|a, b| {
            a.scheduled_ms
                .total_cmp(&b.scheduled_ms)
                .then(a.lot.cmp(&b.lot))
        });
        metrics.set(RunMetric::TtftTrend, self.trend_of(|point| point.ttft));
        metrics.set(RunMetric::TpotTrend, self.trend_of(|point| point.tpot));
        if spec.open_loop {
            let is_sustained = self.is_sustained(spec, speed);
            metrics.set(RunMetric::Sustained, is_sustained.map(f64::from));
        }
    }

    /// None for a single wave, whose requests were all due at once.
    fn trend_of(&self, time_of: fn(&Point) -> Option<f32>) -> Option<f64> {
        if self.points.first()?.scheduled_ms == self.points.last()?.scheduled_ms {
            return None;
        }
        let times = self.points.iter().filter_map(time_of).collect_vec();
        let third = times.len() / 3;
        let first = median(times[..third].iter().copied())?;
        let last = median(times[times.len() - third..].iter().copied())?;
        Some((rounded(ratio(last, first)?) * 1e5 - 1e5).round() / 1e5)
    }

    fn is_sustained(&self, spec: &RunSpec, speed: f64) -> Option<bool> {
        let arrival = |point: &Point| Some((point.scheduled_ms, point.waits?));
        let arrivals = self.points.iter().filter_map(arrival).collect_vec();
        let ramp_end = self.points.first()?.scheduled_ms + spec.ramp_ms / speed;
        let at_full_rate = &arrivals[arrivals.partition_point(|(at, _)| *at < ramp_end)..];
        let weight = f64::from(2u32.saturating_pow(self.halvings));
        let grows = |arrivals: &[(f64, Waits)], wait_of: fn(&Waits) -> f32| {
            let waits = arrivals.iter().map(|(at, waits)| Wait {
                at_ms: *at,
                ms: wait_of(waits),
            });
            is_growing(&waits.collect_vec(), weight)
        };
        // A server that takes every request into its batch has no queue for the first token, and
        // its replies slow down instead. Under a rate that is rising, they would do that anyway.
        if grows(&arrivals, |waits| waits.first)
            || (spec.rate.is_some() && grows(at_full_rate, |waits| waits.whole))
        {
            return Some(false);
        }
        if at_full_rate.len() < MIN_ARRIVALS.max(arrivals.len() / 2) {
            return None;
        }
        // A server is as full as a rate makes it only after one reply's time.
        let span_ms = at_full_rate.last()?.0 - at_full_rate.first()?.0;
        let has_filled = span_ms >= median(at_full_rate.iter().map(|(_, waits)| waits.whole))?;
        // By chance, a short run can draw far fewer arrivals than its rate says.
        let drawn_rate = (at_full_rate.len() - 1) as f64 * weight * 1e3 / span_ms;
        let was_offered = spec
            .rate
            .is_none_or(|rate| drawn_rate >= rate * speed / 2.0);
        (has_filled && was_offered).then_some(true)
    }
}

/// A request that was refused waited for nothing. One that timed out waited at least that long.
fn waits_of(measured: &MeasuredRequest) -> Option<Waits> {
    let MeasuredRequest {
        request, metrics, ..
    } = measured;
    let was_refused = request
        .error
        .as_ref()
        .is_some_and(|error| error.kind != RequestErrorKind::Timeout);
    if was_refused || !request.is_first_turn() {
        return None;
    }
    let unsent = metrics.get(RequestMetric::SendLagMs)? - request.lag.send_ms;
    let whole = request.e2e_ms?;
    let first = metrics.get(RequestMetric::TtftMs).unwrap_or(whole) - request.lag.first_ms;
    Some(Waits {
        first: (unsent + first) as f32,
        whole: (unsent + whole) as f32,
    })
}

fn median(values: impl Iterator<Item = f32>) -> Option<f64> {
    Samples::from_iter(values.map(f64::from)).median()
}

#[derive(Clone, Copy)]
struct Wait {
    at_ms: f64,
    ms: f32,
}

/// Whether waits rose all through the run, or through its second half, as when a cache fills first.
/// Each stands for `weight` arrivals.
///
/// By Little's law, a rise in the wait times the rate is a rise in the queue. Over n random
/// arrivals, the queue of a server that just keeps up wanders by about the square root of n, so
/// only more than that is growth.
fn is_growing(waits: &[Wait], weight: f64) -> bool {
    let [first, .., last] = waits else {
        return false;
    };
    let arrivals = waits.len() as f64 * weight;
    let min_rise_ms = (arrivals.sqrt() + QUEUE_SLACK) * (last.at_ms - first.at_ms) / arrivals;
    rises_steadily(waits, min_rise_ms) || rises_steadily(&waits[waits.len() / 2..], min_rise_ms)
}

/// The Mann-Kendall test for a trend, on the medians of slices.
fn rises_steadily(waits: &[Wait], min_rise_ms: f64) -> bool {
    if waits.len() < MIN_ARRIVALS {
        return false;
    }
    let count = SLICES.min(waits.len());
    let slices = (0..count).map(|index| {
        let slice = &waits[index * waits.len() / count..(index + 1) * waits.len() / count];
        Wait {
            at_ms: slice[slice.len() / 2].at_ms,
            ms: median(slice.iter().map(|wait| wait.ms)).unwrap_or_default() as f32,
        }
    });
    let slices = slices.collect_vec();
    let mut score = 0.0;
    for (position, earlier) in slices.iter().enumerate() {
        for later in &slices[position + 1..] {
            score += f64::from(later.ms > earlier.ms) - f64::from(later.ms < earlier.ms);
        }
    }
    let n = count as f64;
    let deviation = (n * (n - 1.0) * (2.0 * n + 5.0) / 18.0).sqrt();
    let last = slices[count - 1];
    let middle = slices[count / 2];
    // Waits that have levelled off were only the server filling up.
    let is_still_rising = f64::from(last.ms - middle.ms) > MIN_SLOPE * (last.at_ms - middle.at_ms);
    score >= MIN_DEVIATIONS * deviation
        && f64::from(last.ms - slices[0].ms) > min_rise_ms
        && is_still_rising
}
