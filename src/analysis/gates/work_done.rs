//! Whether a server did as much as in the baseline. One that answers fewer requests, or answers
//! more briefly or with nonsense, is quicker at what is left.
//!
//! Each change is tested twice. The paired runs show one that is steady, however small. The
//! requests taken together show one that is large, even if it differs from run to run.

use super::unproved::Unproved;
use crate::analysis::cells::CellRuns;
use crate::analysis::differences::{PairedDifferences, PairedValues};
use crate::analysis::pairing::PairedCell;
use crate::analysis::stats::is_surely_lower;
use crate::metric::{Better, Figure, RequestMetric, RunMetric, Statistic};
use crate::results::{Run, ValueCount};

/// Requests are not quite independent, so their counts must differ by this many deviations.
const MIN_COUNT_DEVIATIONS: f64 = 3.0;
/// Replies that are shorter by less than this share of the allowed loss cannot have hidden one.
const MIN_SHARE_OF_ALLOWANCE: f64 = 0.25;

pub struct WorkDone<'a> {
    pub paired: &'a PairedCell<'a>,
    pub new: &'a CellRuns<'a>,
    /// How many such checks the whole plan makes. Any one of them can withhold a pass.
    pub family: usize,
}

impl WorkDone<'_> {
    /// Less work in another part makes room for this one, so the whole run is checked as well.
    pub fn check_no_less(&self, part: Option<&str>, allowed_loss: f64) -> Result<(), Unproved> {
        for metric in [RunMetric::ErrorRate, RunMetric::EmptyRate] {
            if self.has_risen(metric, part) {
                return Err(Unproved::FewerAnswers(metric.into()));
            }
        }
        for metric in [RunMetric::DegenerateRate, RunMetric::ToolValidRate] {
            if self.has_risen(metric, part) {
                return Err(Unproved::BrokenAnswers(metric.into()));
            }
        }
        // A broken parser sends calls as plain text, and leaves none to be invalid.
        let calling = RunMetric::ToolCallRate;
        if self
            .base_runs()
            .all(|run| run.metrics.of_run(calling).is_some())
            && self.has_risen(calling, part)
        {
            return Err(Unproved::BrokenAnswers(calling.into()));
        }
        match self.shortening(None).or_else(|| self.shortening(part)) {
            Some(share) if share > allowed_loss * MIN_SHARE_OF_ALLOWANCE => {
                Err(Unproved::ShorterReplies(share))
            }
            _ => Ok(()),
        }
    }

    fn base_runs(&self) -> impl Iterator<Item = &Run> {
        self.paired.pairs().map(|pair| pair.base)
    }

    /// Whether the share of bad replies that `metric` counts has risen beyond doubt.
    fn has_risen(&self, metric: RunMetric, part: Option<&str>) -> bool {
        self.share_has_risen(metric, None)
            || self.share_has_risen(metric, part)
            || self.count_has_risen(metric)
    }

    fn share_has_risen(&self, metric: RunMetric, part: Option<&str>) -> bool {
        let differences = PairedDifferences::new(self.paired, None, |pair| {
            Some(PairedValues {
                base: share_in(pair.base, metric, part),
                new: share_in(pair.new, metric, part),
            })
        });
        differences.and_then(|shares| shares.sure_change(self.family)) > Some(0.0)
    }

    /// The test for two proportions.
    fn count_has_risen(&self, metric: RunMetric) -> bool {
        let base = RequestCount::of(self.base_runs(), metric);
        let new = RequestCount::of(self.new.valid(), metric);
        let share = (base.affected + new.affected) / (base.requests + new.requests);
        let variance = share * (1.0 - share) * (1.0 / base.requests + 1.0 / new.requests);
        new.affected / new.requests - base.affected / base.requests
            > MIN_COUNT_DEVIATIONS * variance.sqrt()
    }

    /// The share by which replies are shorter, if they are beyond doubt.
    fn shortening(&self, part: Option<&str>) -> Option<f64> {
        let length = RequestMetric::OutputTokens.at(Statistic::Mean);
        let lengths = PairedDifferences::of_figure(self.paired, &length, part, None)?;
        let is_steady = lengths
            .sure_change(self.family)
            .is_some_and(|change| change < 0.0);
        let base = lengths_in(self.base_runs(), part);
        let new = lengths_in(self.paired.new_runs(), part);
        let is_shorter = is_steady || is_surely_lower(&new, &base, self.family);
        Some(-lengths.change().change?).filter(|_| is_shorter)
    }
}

fn lengths_in<'a>(runs: impl Iterator<Item = &'a Run>, part: Option<&str>) -> Vec<ValueCount> {
    let distributions = runs.filter_map(|run| {
        run.evidence_of(part)?
            .distribution(RequestMetric::OutputTokens)
    });
    distributions
        .flat_map(|distribution| distribution.values.iter())
        .collect()
}

/// The share of replies that were bad. A baseline that does not have it is given no allowance.
fn share_in(run: &Run, metric: RunMetric, part: Option<&str>) -> f64 {
    match (
        run.figure(&Figure::Run(metric), part),
        metric.definition().better,
    ) {
        (None, _) => 0.0,
        (Some(share), Better::Higher) => 1.0 - share,
        (Some(share), _) => share,
    }
}

#[derive(Default)]
struct RequestCount {
    requests: f64,
    affected: f64,
}

impl RequestCount {
    fn of<'a>(runs: impl Iterator<Item = &'a Run>, metric: RunMetric) -> Self {
        let mut count = Self::default();
        for run in runs {
            count.requests += run.requests as f64;
            count.affected += run.requests as f64 * share_in(run, metric, None);
        }
        count
    }
}
