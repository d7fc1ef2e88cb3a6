//! Holds a cell to a gate's `max_regression`, run by run against a baseline.

use super::coverage::PlannedCell;
use super::unproved::Unproved;
use crate::analysis::estimate::lag_bounds;
use crate::analysis::pairing::{RunPair, check_same_slo};
use crate::analysis::stats::PairedDifferences;
use crate::metric::{Better, Figure, RequestMetric, RunMetric, Statistic};
use crate::planner::GateRule;
use crate::results::{Bounds, Change, Run, Verdict};

/// Requests are not quite independent, so their counts must differ by this many deviations.
const MIN_COUNT_DEVIATIONS: f64 = 3.0;

pub struct Regression<'a> {
    pub gate: &'a GateRule,
    /// The loss that the gate allows, as a share of the baseline.
    pub allowed: f64,
    /// How many regression judgements the whole plan makes.
    pub family: usize,
    pub cell: &'a PlannedCell<'a>,
    pub pairs: Vec<RunPair<'a>>,
}

impl Regression<'_> {
    fn part(&self) -> Option<&str> {
        self.gate.part.as_deref()
    }

    fn differences(&self) -> Result<PairedDifferences, Unproved> {
        check_same_slo(&self.pairs, &self.gate.figure)?;
        PairedDifferences::of_figure(&self.pairs, &self.gate.figure, self.part())
            .ok_or(Unproved::UnknownInBaseline)
    }

    pub fn change(&self) -> Option<Change> {
        Some(self.differences().ok()?.change())
    }

    pub fn judge(&self) -> Result<Verdict, Unproved> {
        let verdict = self.verdict_of(&self.differences()?)?;
        self.check_lag(verdict)?;
        if verdict == Verdict::Pass {
            self.check_unpaired_runs()?;
            if self.gate.figure.definition().is_speed() {
                self.check_nothing_paid_for_it()?;
            }
        }
        Ok(verdict)
    }

    fn verdict_of(&self, differences: &PairedDifferences) -> Result<Verdict, Unproved> {
        Ok(differences.judge(self.gate.figure.better(), self.allowed, self.family)?)
    }

    /// The verdict must stand even if all of the client's lag, on both sides, worked in its favour.
    fn check_lag(&self, verdict: Verdict) -> Result<(), Unproved> {
        let is_higher_better = self.gate.figure.better() == Better::Higher;
        let lowers_new = is_higher_better == (verdict == Verdict::Pass);
        let bounds = |run: &Run| lag_bounds(run, &self.gate.figure, self.part());
        let least_favourable = |pair: &RunPair| {
            let base: Bounds = bounds(pair.base)?;
            let new = bounds(pair.new)?;
            Some(if lowers_new {
                (base.high, new.low)
            } else {
                (base.low, new.high)
            })
        };
        let moved: Vec<(f64, f64)> = self.pairs.iter().filter_map(least_favourable).collect();
        match PairedDifferences::new(&moved).map(|moved| self.verdict_of(&moved)) {
            Some(Ok(same)) if same == verdict => Ok(()),
            _ => Err(Unproved::ClientLagDecides),
        }
    }

    /// A run with no partner has other prompts than any in the baseline, so it cannot be in the
    /// interval. It is not dropped either: with it, the mean must still be within the limit. Runs
    /// that were added only for a percentile's samples need no partner.
    fn check_unpaired_runs(&self) -> Result<(), Unproved> {
        let figure = &self.gate.figure;
        let planned = self.cell.cell;
        let is_added = |run: &Run| planned.bench.reps.is_none() && run.rep >= planned.reps.min;
        let runs = self
            .cell
            .runs
            .valid()
            .filter(|run| !is_added(run) && run.metrics_of(self.part()).is_some());
        let mut values = Vec::new();
        for run in runs {
            let value = run.figure(figure, self.part());
            values.push(value.ok_or_else(|| Unproved::UnknownInRun {
                rep: run.rep,
                figure: figure.clone(),
            })?);
        }
        let paired = self.differences()?.change();
        if values.len() <= paired.pairs {
            return Ok(());
        }
        let rise = values.iter().sum::<f64>() / values.len() as f64 - paired.base;
        let loss = if figure.better() == Better::Higher {
            -rise
        } else {
            rise
        };
        if loss > self.allowed * paired.base.abs() {
            return Err(Unproved::UnpairedRuns(rise / paired.base.abs()));
        }
        Ok(())
    }

    /// A server that answers fewer requests, or more briefly, is quicker at what is left.
    fn check_nothing_paid_for_it(&self) -> Result<(), Unproved> {
        for metric in [RunMetric::ErrorRate, RunMetric::EmptyRate] {
            if self.share_has_risen(metric, None)
                || self.share_has_risen(metric, self.part())
                || self.count_has_risen(metric)
            {
                return Err(Unproved::FewerAnswers(metric.into()));
            }
        }
        let length = RequestMetric::OutputTokens.at(Statistic::Mean);
        for part in [None, self.part()] {
            let lengths = PairedDifferences::of_figure(&self.pairs, &length, part);
            if let Some([_, high]) = lengths.and_then(|lengths| lengths.change().interval)
                && high < 0.0
            {
                return Err(Unproved::ShorterReplies(-high));
            }
        }
        Ok(())
    }

    fn share_has_risen(&self, metric: RunMetric, part: Option<&str>) -> bool {
        let shares = self.pairs.iter().map(|pair| {
            (
                share_in(pair.base, metric, part),
                share_in(pair.new, metric, part),
            )
        });
        PairedDifferences::new(&shares.collect::<Vec<_>>()).is_some_and(|shares| shares.has_risen())
    }

    /// A large rise that differs from run to run has a wide interval. The counts show it even so,
    /// by the test for two proportions.
    fn count_has_risen(&self, metric: RunMetric) -> bool {
        let base = RequestCount::of(self.pairs.iter().map(|pair| pair.base), metric);
        let new = RequestCount::of(self.cell.runs.valid(), metric);
        let share = (base.affected + new.affected) / (base.requests + new.requests);
        let variance = share * (1.0 - share) * (1.0 / base.requests + 1.0 / new.requests);
        new.affected / new.requests - base.affected / base.requests
            > MIN_COUNT_DEVIATIONS * variance.sqrt()
    }
}

/// A baseline that does not have the share is given no allowance.
fn share_in(run: &Run, metric: RunMetric, part: Option<&str>) -> f64 {
    run.figure(&Figure::Run(metric), part).unwrap_or_default()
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
