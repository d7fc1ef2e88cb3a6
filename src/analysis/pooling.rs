//! One figure over several runs. A request metric is taken over all their requests together.

use super::estimate::{Estimate, samples_of};
use super::percentiles::Samples;
use crate::metric::{Better, Figure, RequestMetric, RunMetric, Statistic, Summary};
use crate::results::{Bounds, Distribution, Run, ValueCount, ValueCounts};

/// None if no run has the figure.
pub fn estimate(runs: &[&Run], figure: &Figure, part: Option<&str>) -> Option<Estimate> {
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
        _ => Estimate::combined(runs, figure, part),
    }
}

/// Which of a distribution's sets of values to take.
#[derive(Clone, Copy)]
enum Side {
    Measured,
    Lowest,
    Highest,
}

impl Side {
    fn of(self, distribution: &Distribution) -> &ValueCounts {
        let moved = match self {
            Self::Measured => None,
            Self::Lowest => distribution.lowest.as_ref(),
            Self::Highest => distribution.highest.as_ref(),
        };
        moved.unwrap_or(&distribution.values)
    }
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

    fn unanswered(&self) -> u64 {
        if !self.metric.definition().is_latency {
            return 0;
        }
        let evidence = self
            .runs
            .iter()
            .filter_map(|run| run.evidence_of(self.part));
        evidence.map(|evidence| evidence.unanswered).sum()
    }

    /// The values of every request, the unanswered ones included.
    fn samples(&self, side: Side) -> Samples {
        let mut samples = samples_of(
            self.distributions()
                .map(|distribution| side.of(distribution)),
        );
        samples.add_many(self.worst_values(self.unanswered() * self.values_per_request()));
        samples
    }

    /// The same at their worst, with the replies that could not be timed.
    fn samples_at_worst(&self) -> Samples {
        let side = if self.is_higher_better() {
            Side::Lowest
        } else {
            Side::Highest
        };
        let mut samples = self.samples(side);
        for distribution in self.distributions() {
            for entry in distribution.untimed.iter().flat_map(ValueCounts::iter) {
                samples.add_many(entry);
            }
            samples.add_many(self.worst_values(distribution.unknown.unwrap_or_default()));
        }
        samples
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
        // Replies that do not have this metric at all are not made to have it by one that failed.
        if self.count(self.metric) == 0 && self.count(RequestMetric::E2eMs) > 0 {
            return None;
        }
        let measured = self.samples(Side::Measured);
        let pooled = measured.summary()?.get(self.statistic);
        let unanswered = self.unanswered();
        let exact = self.exact_figure().filter(|_| unanswered == 0);
        let value = exact.unwrap_or(pooled);
        // Each bound is as far from the value as its set is from the measured one, so that any
        // rounding of the two sets cancels.
        let bound_from = |samples: &Samples| match samples
            .summary()
            .map(|summary| summary.get(self.statistic))
        {
            Some(moved) if moved != pooled && pooled.is_finite() => {
                (value + moved - pooled).max(0.0)
            }
            _ => value,
        };

        let mut estimate = Estimate {
            samples: Some(measured.len()),
            unanswered,
            ..Estimate::exactly(value)
        };
        if self.distributions().any(Distribution::has_lag) {
            estimate.lag.low = bound_from(&self.samples(Side::Lowest)).min(value);
            estimate.lag.high = bound_from(&self.samples(Side::Highest)).max(value);
            estimate.bounds = estimate.lag;
        }
        if self.distributions().any(Distribution::has_untimed) {
            let at_worst = self.samples_at_worst();
            estimate.untimed = at_worst.len().saturating_sub(measured.len());
            estimate.bounds = estimate.bounds.with(Bounds::exactly(bound_from(&at_worst)));
        }
        if exact.is_none() {
            let rounding = self
                .distributions()
                .map(|distribution| distribution.values.rounding_at(value));
            let rounding = rounding.fold(0.0, f64::max);
            estimate.bounds.low -= rounding;
            estimate.bounds.high += rounding;
        }
        Some(estimate)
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
        let share_beyond = if self.is_higher_better() {
            below
        } else {
            1.0 - below
        };
        if failed_share >= share_beyond {
            return no_answer;
        }
        let summaries = self.summaries(self.metric);
        if self.is_higher_better() {
            summaries
                .map(|summary| summary.min)
                .fold(f64::INFINITY, f64::min)
        } else {
            summaries.map(|summary| summary.max).fold(0.0, f64::max)
        }
    }
}
