//! A figure, with how far the true one could lie from it.

use super::percentiles::Samples;
use crate::metric::{Combine, Figure, RequestMetric, Unit};
use crate::results::{Bounds, Run, ValueCounts};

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

    /// From one figure of each run, as the metric's definition combines them.
    pub fn combined(runs: &[&Run], figure: &Figure, part: Option<&str>) -> Option<Self> {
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

pub fn samples_of<'a>(lists: impl IntoIterator<Item = &'a ValueCounts>) -> Samples {
    let mut samples = Samples::default();
    for entry in lists.into_iter().flat_map(ValueCounts::iter) {
        samples.add_many(entry);
    }
    samples
}
