//! Holds a cell to a gate's `max_regression`, run by run against a baseline.

use super::coverage::PlannedCell;
use super::unproved::Unproved;
use super::work_done::WorkDone;
use crate::analysis::differences::{LossLimit, PairedDifferences, PairedValues};
use crate::analysis::drift::DriftPrior;
use crate::analysis::estimate::lag_bounds;
use crate::analysis::pairing::{PairedCell, RunPair};
use crate::analysis::pooling;
use crate::metric::{Better, Figure};
use crate::planner::GateRule;
use crate::results::{Bounds, Change, Run, Verdict};

pub struct Regression<'a> {
    gate: &'a GateRule,
    limit: LossLimit,
    cell: &'a PlannedCell<'a>,
    paired: &'a PairedCell<'a>,
    differences: PairedDifferences,
}

impl<'a> Regression<'a> {
    /// `family` is how many regression judgements the whole plan makes.
    pub fn new(
        gate: &'a GateRule,
        allowed: f64,
        family: usize,
        cell: &'a PlannedCell<'a>,
        paired: &'a PairedCell<'a>,
    ) -> Result<Self, Unproved> {
        let differences =
            PairedDifferences::of_figure(paired, &gate.figure, gate.part.as_deref(), gate.drift);
        Ok(Self {
            gate,
            limit: LossLimit {
                better: gate.figure.better(),
                allowed,
                family,
            },
            cell,
            paired,
            differences: differences.ok_or(Unproved::UnknownInBaseline)?,
        })
    }

    fn part(&self) -> Option<&str> {
        self.gate.part.as_deref()
    }

    pub fn change(&self) -> Change {
        self.differences.change_under(self.limit)
    }

    pub fn judge(&self) -> Result<Verdict, Unproved> {
        let verdict = self.differences.judge(self.limit)?;
        self.check_lag(verdict)?;
        if verdict == Verdict::Pass {
            self.check_unpaired_runs()?;
            self.check_latest_sitting()?;
            if self.gate.figure.definition().is_speed() {
                let work = WorkDone {
                    paired: self.paired,
                    new: &self.cell.runs,
                    family: self.limit.family,
                };
                work.check_no_less(self.part(), self.limit.allowed)?;
            }
            self.check_pooled_percentile()?;
        }
        Ok(verdict)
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
                PairedValues {
                    base: base.high,
                    new: new.low,
                }
            } else {
                PairedValues {
                    base: base.low,
                    new: new.high,
                }
            })
        };
        let prior = DriftPrior::new(&self.gate.figure, self.gate.drift);
        let moved = PairedDifferences::new(self.paired, Some(prior), least_favourable);
        match moved.map(|moved| moved.judge(self.limit)) {
            Some(Ok(same)) if same == verdict => Ok(()),
            _ => Err(Unproved::ClientLagDecides),
        }
    }

    /// A server that got faster leaves slower sittings in its baseline, whose mean would hide a loss.
    fn check_latest_sitting(&self) -> Result<(), Unproved> {
        let latest = PairedCell {
            sittings: vec![self.paired.latest().clone()],
            ..*self.paired
        };
        let differences =
            PairedDifferences::of_figure(&latest, &self.gate.figure, self.part(), None);
        let loss = differences.map_or(0.0, |differences| {
            differences.change().loss(self.limit.better)
        });
        match self.change().detectable {
            Some(failing) if loss > failing => Err(Unproved::BehindLatestSitting(loss)),
            _ => Ok(()),
        }
    }

    /// A run with no partner has other prompts than any in the baseline, so it cannot be in the
    /// interval. It is not dropped either: with it, the mean must still be within the limit. Runs
    /// that were added only for a percentile's samples need no partner.
    fn check_unpaired_runs(&self) -> Result<(), Unproved> {
        let paired = self.differences.change();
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
        let base_runs: Vec<&Run> = self
            .paired
            .sittings
            .iter()
            .flat_map(|sitting| sitting.cell.valid())
            .collect();
        let Some((base, new)) = pooling::estimate(&base_runs, figure, self.part()).zip(new) else {
            return Ok(());
        };
        let is_all_paired =
            new.unanswered == 0 && self.cell.runs.valid().count() == self.paired.new_runs().count();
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
        let allowed = self.limit.allowed;
        if self.limit.better == Better::Higher {
            new >= base * (1.0 - allowed)
        } else {
            new <= base * (1.0 + allowed)
        }
    }
}
