//! When a run's requests were in flight: its peak, its arrival rates, and its steady state.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::finding::Finding;
use crate::analysis::optional_math::{Extent, per_second};
use crate::analysis::request_metrics::MeasuredRequest;
use crate::analysis::token_shares::CountedEvents;
use crate::metric::{Metrics, RunMetric};
use crate::results::{OutputEvent, Phase, Request, RunSpec, Span, micros, ms};

/// A closed loop delivered its load if this share of its streams were open together.
const MIN_SHARE_OPEN: f64 = 0.9;
/// Requests that are written within this many microseconds reach the server together, even if it
/// answers the first before the last.
const MAX_BURST: u64 = 5_000;
/// Shards that start within this time of each other started together, however short the run.
const MAX_SKEW_MS: f64 = 50.0;

/// A summary of neighbouring requests. If all their tokens came within the steady state, they need
/// not be read again.
#[derive(Clone, Default)]
struct RequestBlock {
    extent: Extent,
    tokens: f64,
    has_background: bool,
}

impl RequestBlock {
    fn is_within(&self, window: Span) -> bool {
        !self.has_background && self.extent.0.is_none_or(|span| window.contains(span))
    }
}

#[derive(Default)]
pub struct Concurrency {
    starts: Vec<u64>,
    ends: Vec<u64>,
    /// The first tokens of the first wave.
    first_wave: Extent,
    /// Its writes.
    first_writes: Extent,
    /// The last tokens of the conversations that ended last, one for each slot.
    last_wave: BinaryHeap<Reverse<u64>>,
    /// Requests that opened a conversation or stood alone, and when they were due and were written.
    arrivals: u64,
    scheduled: Extent,
    sent: Extent,
    blocks: Vec<RequestBlock>,
}

impl Concurrency {
    pub fn add(&mut self, spec: &RunSpec, block_index: usize, measured: &MeasuredRequest) {
        let request = &measured.request;
        if block_index >= self.blocks.len() {
            self.blocks.resize(block_index + 1, RequestBlock::default());
        }
        let block = &mut self.blocks[block_index];
        block.has_background |= request.phase == Phase::Background;
        let Some(span) = request.span().filter(|_| request.phase == Phase::Measure) else {
            return;
        };

        // A failed request has no metrics, but it held its slot, and any output that it had counts
        // as being under way.
        let partial_events = if request.ok {
            Vec::new()
        } else {
            request.timeline.decode()
        };
        let time_of = |event: Option<&OutputEvent>| {
            event.map_or(span.end, |event| span.start.saturating_add(event.at))
        };
        let first_token = time_of(measured.first_event.as_ref().or(partial_events.first()));
        let last_token = time_of(measured.last_event.as_ref().or(partial_events.last()));
        if let Some(last) = measured.last_event {
            block.extent.add(first_token);
            block.extent.add(last_token);
            block.tokens += last.tokens;
        }

        self.starts.push(span.start);
        self.ends.push(span.end);
        if request.is_first_turn() {
            self.arrivals += 1;
            self.scheduled.add(micros(request.scheduled_ms));
            self.sent.add(span.start);
            if request.index < u64::from(spec.streams) {
                self.first_wave.add(first_token);
                self.first_writes.add(span.start);
            }
        }
        if request.turn == request.turns && !spec.open_loop {
            self.last_wave.push(Reverse(last_token));
            if self.last_wave.len() > spec.streams as usize {
                self.last_wave.pop();
            }
        }
    }

    pub fn set_metrics(&mut self, spec: &RunSpec, metrics: &mut Metrics) {
        metrics.set(
            RunMetric::PeakConcurrency,
            self.peak().map(|peak| peak as f64),
        );
        if spec.open_loop {
            let rate = |times: Extent| per_second(self.arrivals as f64 - 1.0, times.0?.length());
            metrics.set(RunMetric::OfferedRate, rate(self.scheduled));
            metrics.set(RunMetric::SentRate, rate(self.sent));
        }
    }

    /// Set if a closed loop's first replies ended before its last streams had started. A request
    /// that was not answered left its slot by the server's doing, so it counts as if it had stayed.
    pub fn shortfall(&mut self, spec: &RunSpec, unanswered: u64) -> Option<Finding> {
        let peak = self.peak()? as u64;
        let streams = u64::from(spec.streams).min(self.arrivals);
        let was_one_burst = self.first_writes.0?.length() <= MAX_BURST;
        let is_short = ((peak + unanswered) as f64) < streams as f64 * MIN_SHARE_OPEN;
        (is_short && !was_one_burst).then_some(Finding::StreamsApart { peak, streams })
    }

    fn peak(&mut self) -> Option<usize> {
        self.starts.sort_unstable();
        self.ends.sort_unstable();
        let mut peak = None;
        let mut ended = 0;
        for (earlier, start) in self.starts.iter().enumerate() {
            while ended < earlier && self.ends[ended] <= *start {
                ended += 1;
            }
            peak = peak.max(Some(earlier + 1 - ended));
        }
        peak
    }

    /// The time in which every stream was under way.
    pub fn steady_window(&self, spec: &RunSpec) -> Option<Span> {
        let window = if spec.open_loop {
            // An open loop is full once requests are leaving, and drains once they stop arriving.
            Span {
                start: *self.ends.iter().min()?,
                end: self.sent.latest()?,
            }
        } else {
            Span {
                start: self.first_wave.latest()?,
                end: self.last_wave.peek()?.0,
            }
        };
        (window.length() > 0).then_some(window)
    }

    /// Whether all of a block's tokens came within `window`.
    pub fn is_within(&self, block_index: usize, window: Option<Span>) -> bool {
        let Some(block) = self.blocks.get(block_index) else {
            return true;
        };
        match window {
            Some(window) => block.is_within(window),
            None => !block.has_background,
        }
    }
}

/// Set if a closed loop's shards started so far apart that much of the run had only some of them.
pub fn shards_apart(skew_ms: f64, run: Extent) -> Option<Finding> {
    let is_much = skew_ms > MAX_SKEW_MS && skew_ms > ms(run.0?.length()) * (1.0 - MIN_SHARE_OPEN);
    is_much.then_some(Finding::ShardsApart { skew_ms })
}

/// The tokens that arrived in the steady state.
pub struct SteadyTokens {
    window: Span,
    tokens: f64,
}

impl SteadyTokens {
    /// Starts with the blocks that lie within the window. The requests of the others must be added.
    pub fn new(window: Span, concurrency: &Concurrency) -> Self {
        let within = concurrency
            .blocks
            .iter()
            .filter(|block| block.is_within(window));
        Self {
            window,
            tokens: within.fold(0.0, |sum, block| sum + block.tokens),
        }
    }

    pub fn add(&mut self, request: &Request) {
        if request.ok
            && let Some(span) = request.span()
        {
            self.tokens +=
                tokens_within(&CountedEvents::of(request).events, span.start, self.window);
        }
    }

    pub fn rate(self) -> Option<f64> {
        per_second(self.tokens, self.window.length())
    }
}

/// The tokens of a request, written at `start`, that arrived after `window` began and by its end.
pub fn tokens_within(events: &[OutputEvent], start: u64, window: Span) -> f64 {
    let tokens_by = |time: u64| {
        let arrived = events.partition_point(|event| start.saturating_add(event.at) <= time);
        events[..arrived].last().map_or(0.0, |event| event.tokens)
    };
    tokens_by(window.end) - tokens_by(window.start)
}
