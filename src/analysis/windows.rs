//! Metrics over stretches of a run whose edges are known only once it has ended, and so need a second pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::per_second;
use super::samples::Samples;
use super::tally::{Extent, Tally};
use crate::planner::Cell;
use crate::results::{Metrics, OutputEvent, Phase, Request, micros, ms};

/// When measured requests started and ended, gathered in the first pass.
#[derive(Default)]
pub struct Edges {
    starts: Vec<u64>,
    ends: Vec<u64>,
    /// The first tokens of the first wave.
    first_wave: Extent,
    /// The last tokens of the conversations that ended last, one for each slot.
    last_wave: BinaryHeap<Reverse<u64>>,
    scheduled: Extent,
    sent: Extent,
    openings: u64,
}

impl Edges {
    pub fn add(&mut self, cell: &Cell, request: &Request, points: &[OutputEvent]) {
        let Some((start, end)) = request.span() else {
            return;
        };
        self.starts.push(start);
        self.ends.push(end);
        if request.is_opening() {
            self.openings += 1;
            self.scheduled.add(micros(request.scheduled_ms));
            self.sent.add(start);
            if request.index < u64::from(cell.streams()) {
                self.first_wave.add(
                    points
                        .first()
                        .map_or(end, |point| start.saturating_add(point.at)),
                );
            }
        }
        if request.turn == request.turns {
            self.last_wave.push(Reverse(
                points
                    .last()
                    .map_or(end, |point| start.saturating_add(point.at)),
            ));
            if self.last_wave.len() > cell.streams() as usize {
                self.last_wave.pop();
            }
        }
    }

    pub fn finish(mut self, cell: &Cell, tally: &Tally, metrics: &mut Metrics) -> Windows {
        self.starts.sort_unstable();
        self.ends.sort_unstable();
        let open_at = |(started, at): (usize, &u64)| {
            started - self.ends.partition_point(|end| end <= at).min(started - 1)
        };
        metrics.set(
            "peak_concurrency",
            (1..)
                .zip(&self.starts)
                .map(open_at)
                .max()
                .map(|peak| peak as f64),
        );
        let steady = match cell.is_open() {
            true => {
                let rate = |times: Extent| per_second(self.openings as f64 - 1.0, times.length()?);
                metrics.set("offered_rate", rate(self.scheduled));
                metrics.set("sent_rate", rate(self.sent));
                // An open loop is full once requests are leaving, and drains once they stop arriving.
                self.ends.first().copied().zip(self.sent.last())
            }
            false => self
                .first_wave
                .last()
                .zip(self.last_wave.peek().map(|last| last.0)),
        };
        let prefill = tally
            .extent
            .first()
            .zip(tally.first_tokens.last().or(tally.extent.last()));
        Windows {
            steady: steady.filter(|(from, to)| from < to && metrics.get("decode_tps.n").is_some()),
            prefill: prefill.filter(|_| cell.background.is_some()),
            ..Windows::default()
        }
    }
}

#[derive(Default)]
pub struct Windows {
    steady: Option<(u64, u64)>,
    steady_tokens: f64,
    /// From the first measured write to the last measured first token.
    prefill: Option<(u64, u64)>,
    /// Each background stream's rate before, during and after the prefill.
    background: [Samples; 3],
    background_stall: Option<u64>,
    is_outlasted: bool,
}

fn tokens_by(points: &[OutputEvent], start: u64, at: u64) -> f64 {
    points[..points.partition_point(|point| start.saturating_add(point.at) <= at)]
        .last()
        .map_or(0.0, |point| point.tokens)
}

impl Windows {
    pub fn needs_requests(&self) -> bool {
        self.steady.is_some() || self.prefill.is_some()
    }

    pub fn add(&mut self, request: &Request) {
        let Some((start, _)) = request.span().filter(|_| request.ok) else {
            return;
        };
        let points = request.points();
        match (request.phase, self.steady, self.prefill) {
            (Phase::Measure, Some((from, to)), _) => {
                self.steady_tokens +=
                    tokens_by(&points, start, to) - tokens_by(&points, start, from)
            }
            (Phase::Background, _, Some(prefill)) => self.add_background(&points, start, prefill),
            _ => {}
        }
    }

    fn add_background(&mut self, points: &[OutputEvent], start: u64, (sent, answered): (u64, u64)) {
        let at = |point: &OutputEvent| start.saturating_add(point.at);
        let (Some(first), Some(last)) = (points.first().map(at), points.last().map(at)) else {
            return;
        };
        for (samples, (from, to)) in
            self.background
                .iter_mut()
                .zip([(first, sent), (sent, answered), (answered, last)])
        {
            let (from, to) = (from.max(first), to.min(last));
            samples.extend(to.checked_sub(from).and_then(|time| {
                per_second(
                    tokens_by(points, start, to) - tokens_by(points, start, from),
                    time,
                )
            }));
        }
        self.is_outlasted |= last < answered;
        let overlapping = points
            .windows(2)
            .filter(|pair| at(&pair[1]) > sent && at(&pair[0]) < answered);
        self.background_stall = self
            .background_stall
            .max(overlapping.map(|pair| pair[1].at - pair[0].at).max());
    }

    /// Returns a warning, if there is one.
    pub fn finish(mut self, metrics: &mut Metrics) -> Option<String> {
        metrics.set(
            "steady_tps",
            self.steady
                .and_then(|(from, to)| per_second(self.steady_tokens, to - from)),
        );
        if self.prefill.is_some() {
            for (name, samples) in [
                "background_before_tps",
                "background_during_tps",
                "background_after_tps",
            ]
            .into_iter()
            .zip(&mut self.background)
            {
                metrics.set(name, samples.spread().map(|spread| spread.mean));
            }
            metrics.set("background_stall_ms", self.background_stall.map(ms));
        }
        self.is_outlasted.then(|| "a background stream ended during the prefill, so its figures cover only the start of it; raise its `max_tokens`".into())
    }
}
