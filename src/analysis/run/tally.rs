//! Adds up measured requests into metrics.

use enum_map::EnumMap;

use super::grading::Grading;
use super::metric_samples::MetricSamples;
use super::slo::SloCounts;
use crate::analysis::doubt::{Doubts, Missing};
use crate::analysis::optional_math::{Extent, Proportion, Total, per_second, ratio, rounded};
use crate::analysis::request_metrics::MeasuredRequest;
use crate::analysis::token_shares::CountProblem;
use crate::metric::{Metrics, RequestMetric, RequestValue, RunMetric};
use crate::request_error::RequestErrorKind;
use crate::results::{Bounds, Evidence, Flag, RunSpec, Span};

/// With more of a run's output miscounted than this, it has no rate of tokens.
const MAX_MISCOUNTED_SHARE: f64 = 0.01;

const RATES_OVER_THE_RUN: [RunMetric; 5] = [
    RunMetric::OutputTps,
    RunMetric::InputTps,
    RunMetric::RequestRate,
    RunMetric::SpanTps,
    RunMetric::SteadyTps,
];

#[derive(Default)]
pub struct Tally {
    samples: EnumMap<RequestMetric, MetricSamples>,
    pub requests: u64,
    pub failed: u64,
    /// Turns that were never sent. They miss an SLO, but are neither requests nor errors.
    unsent_turns: u64,
    empty: u64,
    /// Whether some reply had tokens that were generated well before its first event.
    has_late_tokens: bool,
    /// How far the server's counts are known to be out.
    miscounted_tokens: u64,
    grading: Grading,
    pub degenerate: Proportion,
    pub tools_valid: Proportion,
    short: u64,
    calling: u64,
    pub slo: SloCounts,
    prompt_tokens: Total,
    output_tokens: Total,
    cached_tokens: Total,
    expected_cached_tokens: Total,
    /// From the first write to the last end.
    pub extent: Extent,
    first_tokens: Extent,
}

impl Tally {
    pub fn add(&mut self, spec: &RunSpec, measured: &MeasuredRequest, doubts: &Doubts) {
        let request = &measured.request;
        self.slo.add(spec, measured, doubts);
        self.grading.add(request);
        self.degenerate.add(request.degenerate);
        self.tools_valid.add(request.tools_valid);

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
        self.empty += u64::from(!request.is_answered());
        self.add_samples(measured, doubts);
        let late_flags = [Flag::Clumped, Flag::HiddenReasoning, Flag::CountExceedsText];
        self.has_late_tokens |= late_flags.iter().any(|flag| request.flags.contains(flag));
        if let Some(CountProblem::Wrong { tokens, .. }) = measured.count_problem {
            self.miscounted_tokens = self.miscounted_tokens.saturating_add(tokens);
        }
        self.short += u64::from(request.flags.contains(&Flag::Short));
        self.calling += u64::from(!request.tool_calls.is_empty());
        self.prompt_tokens.add(request.prompt_tokens);
        // What a filter took away was not delivered.
        let is_filtered = request.flags.contains(&Flag::Filtered);
        self.output_tokens.add(if is_filtered {
            Some(0)
        } else {
            request.output_tokens
        });
        self.cached_tokens.add(request.cached_tokens);
        self.expected_cached_tokens.add(request.asked.cached_tokens);
    }

    fn add_samples(&mut self, measured: &MeasuredRequest, doubts: &Doubts) {
        let is_answered = measured.request.is_answered();
        for (metric, samples) in &mut self.samples {
            // An empty reply ends quickly, and that must not count as speed.
            if !is_answered && metric.definition().is_latency {
                continue;
            }
            match measured.metrics.value(metric) {
                RequestValue::Unknown => samples.add_missing(Missing::of(metric, measured)),
                RequestValue::One(value) => samples.measured.add(*value),
                RequestValue::Times(times) => samples.measured.add_times(times),
            }
        }
        for doubt in &doubts.0 {
            self.samples[doubt.metric].add_doubt(doubt);
        }
    }

    /// A total of tokens. That of a run in which every request failed is known to be 0.
    fn tokens(&self, total: Total) -> Option<f64> {
        if self.succeeded() == 0 {
            Some(0.0)
        } else {
            total.get()
        }
    }

    /// None if the server's counts are too far out to give a rate.
    fn credible_output(&self) -> Option<f64> {
        let output = self.tokens(self.output_tokens)?;
        (self.miscounted_tokens as f64 <= output * MAX_MISCOUNTED_SHARE).then_some(output)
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
        metrics.set(
            RunMetric::OutputTps,
            over_run(self.credible_output().filter(|_| !spec.no_output)),
        );
        metrics.set(
            RunMetric::InputTps,
            over_run(self.tokens(self.prompt_tokens)),
        );
        metrics.set(
            RunMetric::RequestRate,
            over_run(Some(succeeded - self.empty as f64)),
        );
        metrics.set(RunMetric::SpanTps, self.span_tps(&metrics, whole_run));
        metrics.set(
            RunMetric::ErrorRate,
            ratio(self.failed as f64, self.requests as f64),
        );
        metrics.set(
            RunMetric::EmptyRate,
            ratio(self.empty as f64, self.requests as f64),
        );
        metrics.set(RunMetric::DegenerateRate, self.degenerate.share());
        metrics.set(
            RunMetric::ToolCallRate,
            ratio(self.calling as f64, succeeded),
        );
        metrics.set(RunMetric::ToolValidRate, self.tools_valid.share());
        let grades = self.grading.grades;
        metrics.set(
            RunMetric::CorrectRate,
            ratio(grades.right as f64, grades.total() as f64),
        );
        metrics.set(
            RunMetric::CutRate,
            ratio(grades.cut as f64, grades.total() as f64),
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
        metrics.set(RunMetric::Goodput, over_run(self.slo.met()));
        metrics.set(
            RunMetric::Attainment,
            self.slo.met().map(|met| self.slo.share_of(met)),
        );
        metrics
    }

    /// `lost_share` is how much of `whole_run` may have been the client's own lag.
    pub fn evidence(&self, metrics: &Metrics, whole_run: Extent, lost_share: f64) -> Evidence {
        let mut evidence = Evidence {
            unanswered: self.failed + self.empty + self.unsent_turns,
            grades: self.grading.grades,
            questions: self.grading.questions(),
            ..Evidence::default()
        };
        for (metric, samples) in &self.samples {
            if let Some(distribution) = samples.distribution() {
                evidence
                    .distributions
                    .insert(metric.name().into(), distribution);
            }
        }
        let mut set = |metric: RunMetric, low: f64, high: f64| {
            if low != high {
                evidence
                    .bounds
                    .insert(metric.name().into(), Bounds { low, high });
            }
        };
        let without_lag = |rate: f64| rounded(rate / (1.0 - lost_share));
        for metric in RATES_OVER_THE_RUN {
            if let Some(rate) = metrics.of_run(metric) {
                set(metric, rate, without_lag(rate));
            }
        }
        if self.slo.met().is_some() {
            let Bounds { low, high } = self.slo.met_bounds();
            set(
                RunMetric::Attainment,
                self.slo.share_of(low),
                self.slo.share_of(high),
            );
            let length = whole_run.0.map_or(0, Span::length);
            if let Some((low, high)) = per_second(low, length).zip(per_second(high, length)) {
                set(RunMetric::Goodput, low, without_lag(high));
            }
        }
        evidence
    }

    fn span_tps(&self, metrics: &Metrics, whole_run: Extent) -> Option<f64> {
        // A reply that was held back has many tokens at its first event, whose time the span would
        // leave out.
        if self.has_late_tokens || metrics.summary(RequestMetric::DecodeTps).is_none() {
            return None;
        }
        let span = Span {
            start: self.first_tokens.earliest()?,
            end: whole_run.latest()?,
        };
        per_second(self.credible_output()?, span.length())
    }
}
