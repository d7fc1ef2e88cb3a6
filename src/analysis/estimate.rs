//! One figure over several runs, with how far the true figure could lie from it.

use super::percentiles::Samples;
use crate::metric::{Better, Combine, Figure, RequestMetric, RunMetric, Statistic, Summary, Unit};
use crate::results::{Bounds, Distribution, Run, ValueCount, ValueCounts};

/// Bounds that are further apart than this share of the figure are worth a mark beside it.
const WIDE_SHARE: f64 = 0.05;
/// A wait's must also be further apart than this.
const WIDE_MS: f64 = 5.0;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// For a time, infinite if it falls among requests that had no answer.
    pub value: f64,
    /// Where the client's own lag, and waits to be sent, leave it.
    pub lag: Bounds,
    /// Where all that is unknown leaves it.
    pub bounds: Bounds,
    /// How many values it rests on. None for a figure that needs no least number of them.
    pub samples: Option<u64>,
    /// The requests among them that had no answer.
    pub unanswered: u64,
    /// Replies that should have a value, and could not be timed.
    pub untimed: u64,
    /// False if some run's record has no distribution, so that the worst run stands for all.
    pub is_pooled: bool,
}

impl Estimate {
    pub fn exactly(value: f64) -> Self {
        Self {
            value,
            lag: Bounds::exactly(value),
            bounds: Bounds::exactly(value),
            samples: None,
            unanswered: 0,
            untimed: 0,
            is_pooled: true,
        }
    }

    /// None if no run has the figure.
    pub fn of(runs: &[&Run], figure: &Figure, part: Option<&str>) -> Option<Self> {
        match *figure {
            Figure::Request(metric, statistic) if statistic != Statistic::N => {
                let pool = Pool {
                    runs,
                    metric,
                    statistic,
                    part,
                };
                if runs.iter().all(|run| run.evidence.is_some()) {
                    pool.estimate()
                } else {
                    pool.worst_run()
                }
            }
            _ => Self::combined(runs, figure, part),
        }
    }

    fn combined(runs: &[&Run], figure: &Figure, part: Option<&str>) -> Option<Self> {
        let combine = |value_in: &dyn Fn(&Run) -> Option<f64>| {
            let summary =
                Samples::from_iter(runs.iter().filter_map(|run| value_in(run))).summary()?;
            Some(match figure.definition().combine {
                Combine::Median => summary.p50,
                Combine::Mean => summary.mean,
                Combine::Max => summary.max,
                Combine::Min => summary.min,
            })
        };
        let value = combine(&|run| run.figure(figure, part))?;
        let lag = Bounds {
            low: combine(&|run| Some(lag_bounds(run, figure, part)?.low))?,
            high: combine(&|run| Some(lag_bounds(run, figure, part)?.high))?,
        };
        Some(Self {
            lag,
            bounds: lag,
            ..Self::exactly(value)
        })
    }

    /// Whether it is a tail percentile with no sample beyond it.
    pub fn is_thin(&self, figure: &Figure) -> bool {
        self.samples
            .is_some_and(|samples| samples < figure.min_samples())
    }

    pub fn is_in_doubt(&self, figure: &Figure) -> bool {
        is_wide(figure, self.lag)
    }
}

pub fn is_wide(figure: &Figure, bounds: Bounds) -> bool {
    let width = bounds.high - bounds.low;
    let is_wait = figure.unit() == Unit::Milliseconds
        && !matches!(figure, Figure::Request(RequestMetric::TpotMs, _));
    width > bounds.high * WIDE_SHARE && (!is_wait || width > WIDE_MS)
}

/// Where the client's own lag leaves one run's own figure, which is over its answered requests.
pub fn lag_bounds(run: &Run, figure: &Figure, part: Option<&str>) -> Option<Bounds> {
    let value = run.figure(figure, part)?;
    let exact = Bounds::exactly(value);
    let Some(evidence) = run.evidence_of(part) else {
        return Some(exact);
    };
    let Figure::Request(metric, statistic) = *figure else {
        return Some(evidence.bounds_of(figure).unwrap_or(exact));
    };
    let Some(distribution) = evidence.distribution(metric) else {
        return Some(exact);
    };
    // A shift is taken between two sets that were both rounded, so that the rounding cancels.
    let shift_to = |moved: &Option<ValueCounts>| {
        let figure_of = |counts: &ValueCounts| Some(samples_of([counts]).summary()?.get(statistic));
        Some(figure_of(moved.as_ref()?)? - figure_of(&distribution.values)?)
    };
    Some(Bounds {
        low: (value + shift_to(&distribution.lowest).unwrap_or_default())
            .clamp(0.0, value.max(0.0)),
        high: value + shift_to(&distribution.highest).unwrap_or_default().max(0.0),
    })
}

fn samples_of<'a>(lists: impl IntoIterator<Item = &'a ValueCounts>) -> Samples {
    let mut samples = Samples::default();
    for entry in lists.into_iter().flat_map(ValueCounts::iter) {
        samples.add_many(entry);
    }
    samples
}

/// One request metric over all the requests of some runs.
struct Pool<'a> {
    runs: &'a [&'a Run],
    metric: RequestMetric,
    statistic: Statistic,
    part: Option<&'a str>,
}

impl Pool<'_> {
    fn summaries(&self, metric: RequestMetric) -> impl Iterator<Item = &Summary> {
        self.runs
            .iter()
            .filter_map(move |run| run.metrics_of(self.part)?.summary(metric))
    }

    fn distributions(&self) -> impl Iterator<Item = &Distribution> {
        self.runs
            .iter()
            .filter_map(|run| run.evidence_of(self.part)?.distribution(self.metric))
    }

    fn count(&self, metric: RequestMetric) -> u64 {
        self.summaries(metric).map(|summary| summary.n).sum()
    }

    fn is_higher_better(&self) -> bool {
        self.metric.definition().better == Better::Higher
    }

    /// Values that are worse than any: no rate at all, or an endless wait.
    fn worst_values(&self, count: u64) -> ValueCount {
        let value = if self.is_higher_better() {
            0.0
        } else {
            f64::INFINITY
        };
        ValueCount { value, count }
    }

    /// A reply has many gaps, so one that never came stands for as many as the others had.
    fn values_per_request(&self) -> u64 {
        self.count(self.metric)
            .div_ceil(self.count(RequestMetric::E2eMs).max(1))
            .max(1)
    }

    fn statistic_with(&self, mut samples: Samples, worst: u64) -> Option<f64> {
        samples.add_many(self.worst_values(worst));
        Some(samples.summary()?.get(self.statistic))
    }

    /// The figure where the runs' own summaries give it, since those are never rounded.
    fn exact_figure(&self) -> Option<f64> {
        let summaries: Vec<&Summary> = self.summaries(self.metric).collect();
        let values = summaries.iter().map(|summary| summary.get(self.statistic));
        match (self.statistic, &summaries[..]) {
            (_, [only]) => Some(only.get(self.statistic)),
            (Statistic::Min, _) => values.reduce(f64::min),
            (Statistic::Max, _) => values.reduce(f64::max),
            (Statistic::Mean, _) => {
                let mut means = Samples::default();
                for summary in summaries {
                    means.add_many(ValueCount {
                        value: summary.mean,
                        count: summary.n,
                    });
                }
                Some(means.summary()?.mean)
            }
            _ => None,
        }
    }

    fn estimate(&self) -> Option<Estimate> {
        let mut unanswered = 0;
        if self.metric.definition().is_latency {
            let evidence = self
                .runs
                .iter()
                .filter_map(|run| run.evidence_of(self.part));
            unanswered = evidence.map(|evidence| evidence.unanswered).sum();
        }
        // Replies that do not have this metric at all are not made to have it by one that failed.
        if self.count(self.metric) == 0 && self.count(RequestMetric::E2eMs) > 0 {
            return None;
        }
        let worst = unanswered * self.values_per_request();
        let moved = |side: fn(&Distribution) -> &Option<ValueCounts>| {
            samples_of(
                self.distributions()
                    .map(|one| side(one).as_ref().unwrap_or(&one.values)),
            )
        };
        let pooled = self.statistic_with(moved(|_| &None), worst)?;
        let exact = self.exact_figure().filter(|_| unanswered == 0);
        let value = exact.unwrap_or(pooled);
        let shifted = |samples: Samples, worst: u64| {
            let figure = self.statistic_with(samples, worst).unwrap_or(pooled);
            if figure == pooled {
                value
            } else if pooled.is_finite() {
                (value + figure - pooled).max(0.0)
            } else {
                figure
            }
        };

        let mut lag = Bounds::exactly(value);
        if self
            .distributions()
            .any(|one| one.lowest.is_some() || one.highest.is_some())
        {
            lag.low = shifted(moved(|one| &one.lowest), worst).min(value);
            lag.high = shifted(moved(|one| &one.highest), worst).max(value);
        }

        let mut bounds = lag;
        let untimed = samples_of(self.distributions().filter_map(|one| one.untimed.as_ref()));
        let unknown: u64 = self.distributions().filter_map(|one| one.unknown).sum();
        if untimed.len() + unknown > 0 {
            let mut samples = if self.is_higher_better() {
                moved(|one| &one.lowest)
            } else {
                moved(|one| &one.highest)
            };
            for entry in untimed.counts() {
                samples.add_many(entry);
            }
            bounds = bounds.with(Bounds::exactly(shifted(samples, worst + unknown)));
        }
        if exact.is_none() {
            let rounding = self
                .distributions()
                .map(|one| one.values.rounding_at(value));
            let rounding = rounding.fold(0.0, f64::max);
            bounds.low -= rounding;
            bounds.high += rounding;
        }
        Some(Estimate {
            value,
            lag,
            bounds,
            samples: Some(self.count(self.metric) + worst),
            unanswered,
            untimed: untimed.len() + unknown,
            is_pooled: true,
        })
    }

    /// For records that have only summaries.
    fn worst_run(&self) -> Option<Estimate> {
        let values = self
            .summaries(self.metric)
            .map(|summary| summary.get(self.statistic));
        let over_runs = Samples::from_iter(values).summary()?;
        let definition = self.metric.definition();
        let value = match (self.statistic, definition.better) {
            (Statistic::Min, _) => over_runs.min,
            (Statistic::Max, _) | (_, Better::Lower) => over_runs.max,
            (_, Better::Higher) => over_runs.min,
            (_, Better::Neither) => over_runs.p50,
        };
        let mut estimate = Estimate {
            samples: Some(self.count(self.metric)),
            is_pooled: false,
            ..Estimate::exactly(value)
        };
        let error_rates = self
            .runs
            .iter()
            .filter_map(|run| run.figure(&RunMetric::ErrorRate.into(), self.part));
        let failed_share = error_rates.fold(0.0, f64::max);
        if definition.is_latency && failed_share > 0.0 {
            estimate.bounds = estimate
                .bounds
                .with(Bounds::exactly(self.worst_with(failed_share)));
        }
        Some(estimate)
    }

    /// Failures move a percentile toward the worst answered request, and past it if they are many.
    fn worst_with(&self, failed_share: f64) -> f64 {
        let no_answer = self.worst_values(1).value;
        let Some(below) = self.statistic.share_below() else {
            return no_answer;
        };
        let summaries = self.summaries(self.metric);
        let (share_beyond, worst_answered) = if self.is_higher_better() {
            (
                below,
                summaries
                    .map(|summary| summary.min)
                    .fold(f64::INFINITY, f64::min),
            )
        } else {
            (
                1.0 - below,
                summaries.map(|summary| summary.max).fold(0.0, f64::max),
            )
        };
        if failed_share < share_beyond {
            worst_answered
        } else {
            no_answer
        }
    }
}
