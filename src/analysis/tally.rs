//! Adds up measured requests into a run's metrics, one request at a time.

use indexmap::IndexMap;

use super::request::slo_miss;
use super::samples::Samples;
use super::{per_second, ratio};
use crate::planner::Cell;
use crate::request_error::RequestErrorKind;
use crate::results::{Figure, Flag, Metrics, OutputEvent, Request, micros, ms};

type Getter = fn(&Request) -> Option<f64>;

const REQUEST_METRICS: [(&str, Getter); 15] = [
    ("ttft_ms", |request| request.ttft_ms),
    ("first_answer_ms", |request| request.first_answer_ms),
    ("e2e_ms", |request| request.e2e_ms),
    ("e2e_tps", |request| request.e2e_tps),
    ("decode_tps", |request| request.decode_tps),
    ("tpot_ms", |request| request.tpot_ms),
    ("reasoning_tps", |request| request.reasoning_tps),
    ("answer_tps", |request| request.answer_tps),
    ("window_tps", |request| request.window_tps),
    ("prefill_tps", |request| request.prefill_tps),
    ("stall_ms", |request| request.stall_ms),
    ("send_lag_ms", |request| request.send_lag_ms),
    ("prompt_tokens", |request| {
        request.prompt_tokens.map(|tokens| tokens as f64)
    }),
    ("output_tokens", |request| {
        request.output_tokens.map(|tokens| tokens as f64)
    }),
    ("reasoning_tokens", |request| {
        request.reasoning_tokens.map(|tokens| tokens as f64)
    }),
];

/// A sum that is unknown if any of its terms is, or if it has none.
#[derive(Clone, Copy, Default)]
pub struct Total {
    sum: f64,
    known: u64,
    unknown: u64,
}

impl Total {
    pub fn add(&mut self, term: Option<u64>) {
        self.sum += term.unwrap_or_default() as f64;
        *if term.is_some() {
            &mut self.known
        } else {
            &mut self.unknown
        } += 1;
    }

    pub fn get(self) -> Option<f64> {
        (self.known > 0 && self.unknown == 0).then_some(self.sum)
    }
}

/// The earliest and the latest of some times.
#[derive(Clone, Copy, Default)]
pub struct Extent(pub Option<(u64, u64)>);

impl Extent {
    pub fn add(&mut self, at: u64) {
        self.0 = Some(
            self.0
                .map_or((at, at), |(first, last)| (first.min(at), last.max(at))),
        );
    }

    pub fn first(self) -> Option<u64> {
        Some(self.0?.0)
    }

    pub fn last(self) -> Option<u64> {
        Some(self.0?.1)
    }

    pub fn length(self) -> Option<u64> {
        self.0.map(|(first, last)| last - first)
    }
}

#[derive(Default)]
pub struct Tally {
    samples: [Samples; REQUEST_METRICS.len()],
    gaps: Samples,
    pub requests: u64,
    pub failed: u64,
    /// Turns that were never sent. They miss an SLO, but are neither requests nor errors.
    skipped: u64,
    is_clumped: bool,
    judged: u64,
    correct: u64,
    short: u64,
    pub slo_misses: IndexMap<String, u64>,
    pub prompt_tokens: Total,
    pub output_tokens: Total,
    cached_tokens: Total,
    meant_cached: Total,
    /// From the first write to the last end.
    pub extent: Extent,
    pub first_tokens: Extent,
}

impl Tally {
    pub fn add(&mut self, cell: &Cell, request: &Request, points: &[OutputEvent]) {
        if let Some(limit) = cell
            .bench
            .slo
            .and_then(|slo| slo_miss(request, &slo, cell.is_open()))
        {
            *self.slo_misses.entry(limit.into()).or_default() += 1;
        }
        if request
            .error
            .as_ref()
            .is_some_and(|fault| fault.kind == RequestErrorKind::Skipped)
        {
            return self.skipped += 1;
        }
        self.requests += 1;
        self.is_clumped |= request.flags.contains(&Flag::Clumped);
        let span = request.span();
        span.into_iter()
            .flat_map(<[u64; 2]>::from)
            .for_each(|at| self.extent.add(at));
        if !request.ok {
            return self.failed += 1;
        }
        self.samples
            .iter_mut()
            .zip(REQUEST_METRICS)
            .for_each(|(samples, (_, get))| samples.extend(get(request)));
        self.gaps
            .extend(points.windows(2).map(|pair| ms(pair[1].at - pair[0].at)));
        span.zip(request.ttft_ms)
            .into_iter()
            .for_each(|((start, _), ttft)| {
                self.first_tokens.add(start.saturating_add(micros(ttft)))
            });
        self.judged += u64::from(request.correct.is_some());
        self.correct += u64::from(request.correct == Some(true));
        self.short += u64::from(request.flags.contains(&Flag::Short));
        self.prompt_tokens.add(request.prompt_tokens);
        self.output_tokens.add(request.output_tokens);
        self.cached_tokens.add(request.cached_tokens);
        self.meant_cached.add(request.asked.cached_tokens);
    }

    /// Rates are over `whole`, the whole run's extent, so that the parts of a run add up to it.
    pub fn metrics(&mut self, cell: &Cell, whole: Extent) -> Metrics {
        let mut metrics = Metrics::default();
        let named = REQUEST_METRICS
            .iter()
            .map(|(name, _)| *name)
            .zip(&mut self.samples)
            .chain([("gap_ms", &mut self.gaps)]);
        metrics.0.extend(
            named.map(|(name, samples)| (name.to_owned(), samples.spread().map(Figure::Spread))),
        );
        let over_run = |amount: Option<f64>| per_second(amount?, whole.length()?);
        let (requests, succeeded) = (self.requests as f64, (self.requests - self.failed) as f64);
        let of_prompts = |tokens: Total| ratio(tokens.get()?, self.prompt_tokens.get()?);
        metrics.set("output_tps", over_run(self.output_tokens.get()));
        metrics.set("input_tps", over_run(self.prompt_tokens.get()));
        metrics.set("request_rate", over_run(Some(succeeded)));
        let span = whole
            .last()
            .zip(self.first_tokens.first())
            .and_then(|(end, first)| end.checked_sub(first));
        // A reply that was held back has many tokens at its first event, whose time the span would leave out.
        let was_streamed = metrics.get("decode_tps.n").is_some() && !self.is_clumped;
        metrics.set(
            "span_tps",
            span.filter(|_| was_streamed)
                .and_then(|span| per_second(self.output_tokens.get()?, span)),
        );
        metrics.set("error_rate", ratio(self.failed as f64, requests));
        metrics.set(
            "correct_rate",
            ratio(self.correct as f64, self.judged as f64),
        );
        metrics.set("cache_hit_rate", of_prompts(self.cached_tokens));
        if cell.parts.iter().any(|part| part.workload.prefix.is_some()) {
            metrics.set("expected_hit_rate", of_prompts(self.meant_cached));
        }
        if cell
            .parts
            .iter()
            .any(|part| part.workload.ignore_eos == Some(true))
        {
            metrics.set(
                "short_rate",
                self.output_tokens
                    .get()
                    .and(ratio(self.short as f64, succeeded)),
            );
        }
        let due = requests + self.skipped as f64;
        let met = cell
            .bench
            .slo
            .map(|_| due - self.slo_misses.values().sum::<u64>() as f64);
        metrics.set("goodput", over_run(met));
        metrics.set("attainment", met.and_then(|met| ratio(met, due)));
        metrics
    }
}
