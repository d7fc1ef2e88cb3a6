//! Adds up measured requests into metrics, for a whole run and for each part of it.

use std::collections::BTreeMap;

use enum_map::EnumMap;
use indexmap::IndexMap;

use super::slo::missed_limit;
use crate::analysis::optional_math::{Extent, Total, per_second, ratio};
use crate::analysis::percentiles::Samples;
use crate::analysis::request_metrics::MeasuredRequest;
use crate::metric::{Metrics, RequestMetric, RequestValue, RunMetric};
use crate::request_error::RequestErrorKind;
use crate::results::{Flag, PartKind, RunSpec, Span};

const MAX_PARTS: usize = 200;

#[derive(Default)]
pub struct Tally {
    samples: EnumMap<RequestMetric, Samples>,
    pub requests: u64,
    pub failed: u64,
    /// Turns that were never sent. They miss an SLO, but are neither requests nor errors.
    unsent_turns: u64,
    has_clumped_reply: bool,
    judged: u64,
    correct: u64,
    short: u64,
    pub slo_misses: IndexMap<String, u64>,
    prompt_tokens: Total,
    output_tokens: Total,
    cached_tokens: Total,
    expected_cached_tokens: Total,
    /// From the first write to the last end.
    pub extent: Extent,
    first_tokens: Extent,
}

impl Tally {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest) {
        let request = &measured.request;
        if let Some(limit) = missed_limit(spec, measured) {
            *self.slo_misses.entry(limit.into()).or_default() += 1;
        }
        if request
            .error
            .as_ref()
            .is_some_and(|error| error.kind == RequestErrorKind::Skipped)
        {
            self.unsent_turns += 1;
            return;
        }
        self.requests += 1;
        if let Some(span) = request.span() {
            self.extent.add(span.start);
            self.extent.add(span.end);
            if let Some(first) = measured.first_event {
                self.first_tokens.add(span.start.saturating_add(first.at));
            }
        }
        if !request.ok {
            self.failed += 1;
            return;
        }
        for (metric, samples) in &mut self.samples {
            match measured.metrics.value(metric) {
                RequestValue::Unknown => {}
                RequestValue::One(value) => samples.add(*value),
                RequestValue::Times(times) => samples.add_times(times),
            }
        }
        self.has_clumped_reply |= request.flags.contains(&Flag::Clumped);
        self.judged += u64::from(request.correct.is_some());
        self.correct += u64::from(request.correct == Some(true));
        self.short += u64::from(request.flags.contains(&Flag::Short));
        self.prompt_tokens.add(request.prompt_tokens);
        self.output_tokens.add(request.output_tokens);
        self.cached_tokens.add(request.cached_tokens);
        self.expected_cached_tokens.add(request.asked.cached_tokens);
    }

    pub fn succeeded(&self) -> u64 {
        self.requests - self.failed
    }

    /// From the first write to the last first token.
    pub fn prefill_span(&self) -> Option<Span> {
        let whole = self.extent.0?;
        Some(Span {
            start: whole.start,
            end: self.first_tokens.latest().unwrap_or(whole.end),
        })
    }

    /// Rates are over `whole_run`, so that the parts of a run add up to it.
    pub fn metrics(&self, spec: &RunSpec, whole_run: Extent) -> Metrics {
        let mut metrics = Metrics::default();
        for (metric, samples) in &self.samples {
            metrics.set_summary(metric, samples.summary());
        }
        let succeeded = self.succeeded() as f64;
        let over_run = |amount: Option<f64>| per_second(amount?, whole_run.0?.length());
        let share_of_prompts = |tokens: Total| ratio(tokens.get()?, self.prompt_tokens.get()?);
        metrics.set(RunMetric::OutputTps, over_run(self.output_tokens.get()));
        metrics.set(RunMetric::InputTps, over_run(self.prompt_tokens.get()));
        metrics.set(RunMetric::RequestRate, over_run(Some(succeeded)));
        metrics.set(RunMetric::SpanTps, self.span_tps(&metrics, whole_run));
        metrics.set(
            RunMetric::ErrorRate,
            ratio(self.failed as f64, self.requests as f64),
        );
        metrics.set(
            RunMetric::CorrectRate,
            ratio(self.correct as f64, self.judged as f64),
        );
        metrics.set(
            RunMetric::CacheHitRate,
            share_of_prompts(self.cached_tokens),
        );
        if spec.shared_prefix {
            metrics.set(
                RunMetric::ExpectedHitRate,
                share_of_prompts(self.expected_cached_tokens),
            );
        }
        if spec.ignore_eos {
            // Without every count, a short reply could go unnoticed.
            metrics.set(
                RunMetric::ShortRate,
                self.output_tokens
                    .get()
                    .and(ratio(self.short as f64, succeeded)),
            );
        }
        let due = self.requests + self.unsent_turns;
        let missed: u64 = self.slo_misses.values().sum();
        let met = spec.slo.map(|_| (due - missed) as f64);
        metrics.set(RunMetric::Goodput, over_run(met));
        metrics.set(
            RunMetric::Attainment,
            met.and_then(|met| ratio(met, due as f64)),
        );
        metrics
    }

    fn span_tps(&self, metrics: &Metrics, whole_run: Extent) -> Option<f64> {
        // A reply that was held back has many tokens at its first event, whose time the span would
        // leave out.
        if self.has_clumped_reply || metrics.summary(RequestMetric::DecodeTps).is_none() {
            return None;
        }
        let span = Span {
            start: self.first_tokens.earliest()?,
            end: whole_run.latest()?,
        };
        per_second(self.output_tokens.get()?, span.length())
    }
}

/// A part of a run's requests. The order of the variants is the order in tables.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Depth(String),
    Turn(u32),
    Workload(String),
}

impl Part {
    fn name(&self) -> String {
        match self {
            Self::Depth(depth) => PartKind::Depth.name(depth),
            Self::Turn(turn) => PartKind::Turn.name(turn),
            Self::Workload(workload) => PartKind::Workload.name(workload),
        }
    }
}

#[derive(Default)]
pub struct PartTallies(BTreeMap<Part, Tally>);

impl PartTallies {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest) {
        let request = &measured.request;
        let mut add_to = |part: Part| {
            if self.0.len() < MAX_PARTS || self.0.contains_key(&part) {
                self.0.entry(part).or_default().add(spec, measured);
            }
        };
        if spec.mixed {
            add_to(Part::Workload(request.workload.clone()));
        }
        if let Some(turn) = request.turn {
            add_to(Part::Turn(turn));
        }
        if let Some(depth) = request.depth {
            add_to(Part::Depth(depth.to_string()));
        }
    }

    pub fn metrics(&self, spec: &RunSpec, whole_run: Extent) -> IndexMap<String, Metrics> {
        self.0
            .iter()
            .map(|(part, tally)| (part.name(), tally.metrics(spec, whole_run)))
            .collect()
    }
}
