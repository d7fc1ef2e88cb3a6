//! Holds a cell to a gate's `max_regression`, run by run against a baseline.

use super::coverage::PlannedCell;
use super::unproved::Unproved;
use super::work_done::WorkDone;
use crate::analysis::differences::{LossLimit, PairedDifferences, PairedValues};
use crate::analysis::drift::DriftPrior;
use crate::analysis::estimate::lag_bounds;
use crate::analysis::pairing::{PairedCell, PairedSitting, RunPair};
use crate::analysis::pooling;
use crate::analysis::stats::{Moments, mean_interval};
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
            self.check_single_sittings()?;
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

    /// Sittings of another level would move the baseline's mean, and so hide a loss. The server may
    /// have got faster since most of them, or one may have been a bad night.
    fn check_single_sittings(&self) -> Result<(), Unproved> {
        let loss_against = |sitting: &PairedSitting| {
            let alone = PairedCell {
                sittings: vec![sitting.clone()],
                left_out: 0,
                sides: self.paired.sides,
            };
            let values = |pair: &RunPair| PairedValues::of(pair, &self.gate.figure, self.part());
            Some(PairedDifferences::new(&alone, None, values)?.loss(self.limit.better))
        };
        let losses: Vec<f64> = self
            .paired
            .sittings
            .iter()
            .filter_map(loss_against)
            .collect();
        check_one_level(losses, self.limit.allowed)
    }

    /// A run with no partner has other prompts than any in the baseline, so it cannot be in the
    /// interval. It is not dropped either: with it, the mean must still be within the limit. A run
    /// that inferplan added is allowed as much more as the baseline's runs differ among themselves.
    fn check_unpaired_runs(&self) -> Result<(), Unproved> {
        let paired = self.differences.change();
        let figure = &self.gate.figure;
        let mut values = Vec::new();
        let mut asked_for = 0;
        for run in self
            .cell
            .runs
            .valid()
            .filter(|run| run.metrics_of(self.part()).is_some())
        {
            let is_added = self.cell.is_added_for_samples(run);
            match run.figure(figure, self.part()) {
                Some(value) => values.push(value),
                None if is_added => {}
                None => {
                    return Err(Unproved::UnknownInRun {
                        rep: run.rep,
                        figure: figure.clone(),
                    });
                }
            }
            asked_for += usize::from(!is_added);
        }
        if values.len() <= paired.pairs {
            return Ok(());
        }
        let mut base = paired.base;
        if asked_for <= paired.pairs
            && let Some([low, high]) =
                mean_interval(&self.paired.latest().cell.values(figure, self.part()))
        {
            base = if self.limit.better == Better::Higher {
                low.min(base)
            } else {
                high.max(base)
            };
        }
        let mean = Moments::of(&values).mean;
        if !self.is_allowed(base, mean) {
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
        let base_runs: Vec<&Run> = self.paired.base_runs().collect();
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

/// `losses` are against each of a baseline's sittings alone, oldest first. The loss against the
/// latest, and against the median one, must each be allowed.
pub fn check_one_level(mut losses: Vec<f64>, allowed: f64) -> Result<(), Unproved> {
    let [_, .., latest] = losses[..] else {
        return Ok(());
    };
    losses.sort_by(f64::total_cmp);
    let worst = latest.max(losses[(losses.len() - 1) / 2]);
    if worst > allowed {
        return Err(Unproved::UnevenBaseline(worst));
    }
    Ok(())
}
