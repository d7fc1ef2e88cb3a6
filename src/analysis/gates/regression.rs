//! Holds a cell to a gate's `max_regression`, run by run against a baseline.

use super::coverage::PlannedCell;
use super::unproved::Unproved;
use super::work_done::WorkDone;
use crate::analysis::cells::CellRuns;
use crate::analysis::estimate::lag_bounds;
use crate::analysis::pairing::{RunPair, check_same_slo};
use crate::analysis::stats::PairedDifferences;
use crate::metric::{Better, Figure};
use crate::planner::GateRule;
use crate::results::{Bounds, Change, Run, Verdict};

pub struct Regression<'a> {
    pub gate: &'a GateRule,
    /// The loss that the gate allows, as a share of the baseline.
    pub allowed: f64,
    /// How many regression judgements the whole plan makes.
    pub family: usize,
    pub cell: &'a PlannedCell<'a>,
    pub base: &'a CellRuns<'a>,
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
        let differences = self.differences()?;
        let verdict = self.verdict_of(&differences)?;
        self.check_lag(verdict)?;
        if verdict == Verdict::Pass {
            self.check_unpaired_runs(differences.change())?;
            if self.gate.figure.definition().is_speed() {
                let work = WorkDone {
                    pairs: &self.pairs,
                    new: &self.cell.runs,
                    family: self.family,
                };
                work.check_no_less(self.part(), self.allowed)?;
            }
            self.check_pooled_percentile()?;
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
    fn check_unpaired_runs(&self, paired: Change) -> Result<(), Unproved> {
        let figure = &self.gate.figure;
        let runs = self.cell.runs.valid().filter(|run| {
            !self.cell.is_added_for_samples(run) && run.metrics_of(self.part()).is_some()
        });
        let mut values = Vec::new();
        for run in runs {
            let value = run.figure(figure, self.part());
            values.push(value.ok_or_else(|| Unproved::UnknownInRun {
                rep: run.rep,
                figure: figure.clone(),
            })?);
        }

        if values.len() <= paired.pairs {
            return Ok(());
        }
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        if !self.is_allowed(paired.base, mean) {
            return Err(Unproved::UnpairedRuns(mean / paired.base - 1.0));
        }
        Ok(())
    }

    /// The pairs have neither the requests that got no answer nor the runs that have no partner. If
    /// there are any, a percentile over all the requests of each side must be within the limit too.
    fn check_pooled_percentile(&self) -> Result<(), Unproved> {
        let figure = &self.gate.figure;
        if !matches!(figure, Figure::Request(_, statistic) if statistic.share_below().is_some()) {
            return Ok(());
        }
        let new = self.cell.runs.estimate(figure, self.part());
        let Some((base, new)) = self.base.estimate(figure, self.part()).zip(new) else {
            return Ok(());
        };
        let is_all_paired =
            new.unanswered == 0 && self.cell.runs.valid().count() == self.pairs.len();
        if is_all_paired || (new.value.is_finite() && self.is_allowed(base.value, new.value)) {
            return Ok(());
        }
        Err(Unproved::PooledChange {
            figure: figure.clone(),
            base: base.value,
            new: new.value,
        })
    }

    fn is_allowed(&self, base: f64, new: f64) -> bool {
        if self.gate.figure.better() == Better::Higher {
            new >= base * (1.0 - self.allowed)
        } else {
            new <= base * (1.0 + self.allowed)
        }
    }
}
