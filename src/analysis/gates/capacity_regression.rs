//! Holds the capacity of a ladder or a search to a gate's `max_regression`.
//!
//! A capacity has no runs to pair. It lies between the highest load that was carried and the lowest
//! that missed, so the verdict must hold wherever in those two ranges the truth is.

use itertools::Itertools;

use super::coverage::PlannedCell;
use super::ladder::{Ladder, surely_missed};
use super::regression::check_one_level;
use super::unproved::Unproved;
use super::work_done::WorkDone;
use crate::analysis::capacity::{Capacity, load_of};
use crate::analysis::cause::Stretch;
use crate::analysis::cells::CellRuns;
use crate::analysis::differences::{PairedDifferences, Undecided};
use crate::analysis::drift::{DriftEstimate, DriftPrior};
use crate::analysis::pairing::{PairedCell, PairedSitting, Pairing, PairingError, Sides};
use crate::analysis::stats::{Moments, TAIL};
use crate::metric::{Better, Figure, RequestMetric, Statistic};
use crate::plan::LoadAxis;
use crate::planner::GateRule;
use crate::results::{Bounds, Change, Verdict};

/// One run can miss by chance.
const MIN_MISSES_TO_FAIL: usize = 2;
/// Just beyond what the assumed drift explains.
const MIN_CLEAR_SLOWDOWN: f64 = 0.03;

/// A rung that the baseline has too.
struct SharedRung<'a> {
    load: f64,
    cell: &'a PlannedCell<'a>,
    paired: PairedCell<'a>,
}

pub struct CapacityRegression<'a, 'b> {
    allowed: f64,
    ladder: &'b Ladder<'a>,
    /// Lowest first, and never empty.
    shared: Vec<SharedRung<'a>>,
    /// Every load that either side tried. None for a search, whose capacity may be any load.
    rungs: Option<Vec<f64>>,
    /// The mean of the sittings' bounds.
    base: Bounds,
    /// The capacity in each sitting, oldest first.
    base_capacities: Vec<f64>,
    left_out: usize,
    drift: Option<DriftEstimate>,
}

impl<'a, 'b> CapacityRegression<'a, 'b> {
    pub fn new(
        gate: &GateRule,
        allowed: f64,
        ladder: &'b Ladder<'a>,
        pairing: &Pairing<'a>,
    ) -> Result<Self, Unproved> {
        let shared = shared_rungs(ladder, pairing)?;
        // Searches part ways as they go, so only their first loads are in every sitting.
        let widest = shared.iter().max_by_key(|rung| rung.paired.sittings.len());
        let mut widest = widest.ok_or(PairingError::NoSuchCell)?.paired.clone();
        let is_search = shared[0].cell.cell.bench.search.is_some();
        if is_search {
            widest.prefer(|sitting| lowest_sure_miss(&sitting.ladder()).is_some());
        } else {
            // Other rungs give another capacity on the same server.
            let own_rungs = ladder.rungs.iter().map(|(load, _)| *load).collect_vec();
            widest.prefer(|sitting| rungs_of(sitting) == own_rungs);
            let latest_rungs = rungs_of(widest.latest());
            widest.prefer(|sitting| rungs_of(sitting) == latest_rungs);
        }
        let base_ladders = widest
            .sittings
            .iter()
            .map(PairedSitting::ladder)
            .collect_vec();
        let capacities: Vec<Capacity> = base_ladders.iter().filter_map(Capacity::of).collect();
        if capacities.iter().all(|found| found.capacity == 0.0) {
            return Err(Unproved::NoCapacityInBaseline);
        }
        let loads = base_ladders
            .iter()
            .flatten()
            .filter_map(load_of)
            .chain(ladder.rungs.iter().map(|(load, _)| *load));

        let lows = capacities.iter().map(|found| found.capacity).collect_vec();
        let mut regression = Self {
            allowed,
            ladder,
            rungs: (!is_search).then(|| loads.collect()),
            base: Bounds::exactly(Moments::of(&lows).mean),
            base_capacities: lows.clone(),
            left_out: widest.left_out,
            drift: None,
            shared,
        };
        let highs = base_ladders
            .iter()
            .map(|rungs| regression.most_below(lowest_sure_miss(rungs)))
            .collect_vec();
        regression.base.high = Moments::of(&highs).mean;
        if widest.sides == Sides::Sittings {
            let prior = DriftPrior::new(&gate.figure, gate.drift);
            regression.drift = Some(prior.estimate(regression.base.low, &lows, 0.0));
        }
        Ok(regression)
    }

    /// The most that a capacity can be, given the lowest load that missed.
    fn most_below(&self, miss: Option<f64>) -> f64 {
        let Some(miss) = miss else {
            return f64::INFINITY;
        };
        match (&self.rungs, self.shared[0].cell.cell.load_axis()) {
            (Some(rungs), _) => rungs
                .iter()
                .copied()
                .filter(|load| *load < miss)
                .fold(0.0, f64::max),
            (None, LoadAxis::Concurrency) => miss - 1.0,
            (None, LoadAxis::Rate) => miss,
        }
    }

    fn drift_half_width(&self) -> f64 {
        self.drift.map_or(0.0, |drift| drift.half_width(TAIL))
    }

    /// Whether the capacity is surely under `limit`. That takes a load at which every run missed.
    fn is_surely_under(&self, limit: f64) -> bool {
        let under = || {
            self.ladder
                .rungs
                .iter()
                .filter(|(load, _)| self.most_below(Some(*load)) < limit)
        };
        let misses =
            |cell: &PlannedCell| cell.runs.valid().filter(|run| surely_missed(run)).count();
        let always_missed =
            |cell: &PlannedCell| misses(cell) > 0 && misses(cell) == cell.runs.valid().count();
        under().any(|(_, cell)| always_missed(cell))
            && under().map(|(_, cell)| misses(cell)).sum::<usize>() >= MIN_MISSES_TO_FAIL
    }

    pub fn judge(&self, family: usize) -> Result<Verdict, Unproved> {
        let kept = 1.0 - self.allowed;
        let drift = self.drift_half_width();
        if self.is_surely_under(self.base.low * kept - drift) {
            self.check_miss_is_clear()?;
            return Ok(Verdict::Fail);
        }
        let (proved, doubt) = self.ladder.proved();
        if proved >= self.base.high * kept + drift {
            let losses = self
                .base_capacities
                .iter()
                .map(|capacity| 1.0 - proved / capacity);
            check_one_level(losses.collect(), self.allowed)?;
            self.check_work_done(proved, family)?;
            return Ok(Verdict::Pass);
        }
        let would_decide_without_drift =
            proved >= self.base.high * kept || self.is_surely_under(self.base.low * kept);
        Err(match (doubt, self.drift) {
            (Some(doubt), _) => doubt,
            _ if self.base.high.is_infinite() => Unproved::NoMissInBaseline,
            (None, Some(drift))
                if would_decide_without_drift
                    && self.base.high - self.base.low < self.drift_half_width() =>
            {
                Undecided::WithinDrift(drift.source).into()
            }
            _ => Unproved::CoarseCapacity,
        })
    }

    /// A ladder loses a whole rung when a latency that was just inside the SLO drifts just outside.
    fn check_miss_is_clear(&self) -> Result<(), Unproved> {
        let Some(found) = self.ladder.capacity() else {
            return Ok(());
        };
        let Some(rung) = self
            .shared
            .iter()
            .find(|rung| Some(rung.load) == found.missed_at)
        else {
            return Ok(());
        };
        let Some(metric) = found
            .missed
            .and_then(|limit| format!("{limit}_ms").parse::<RequestMetric>().ok())
        else {
            return Ok(());
        };
        let is_within_drift = |statistic| {
            let differences =
                PairedDifferences::of_figure(&rung.paired, &metric.at(statistic), None, None);
            differences
                .is_some_and(|differences| differences.loss(Better::Lower) < MIN_CLEAR_SLOWDOWN)
        };
        if rung.load <= self.base.low
            && [Statistic::Mean, Statistic::P95]
                .into_iter()
                .all(is_within_drift)
        {
            return Err(Unproved::NearSlo(rung.load));
        }
        Ok(())
    }

    /// Shorter replies would make room for more of them.
    fn check_work_done(&self, capacity: f64, family: usize) -> Result<(), Unproved> {
        let carried = self.shared.iter().rfind(|rung| rung.load <= capacity);
        let SharedRung { cell, paired, .. } = carried.unwrap_or(&self.shared[0]);
        WorkDone {
            paired,
            new: &cell.runs,
            family,
        }
        .check_no_less(None, self.allowed)
    }

    pub fn change(&self) -> Change {
        let found = self.ladder.capacity();
        let new = found.as_ref().map_or(0.0, |found| found.capacity);
        let new_high = self.most_below(found.and_then(|found| found.missed_at));
        let drift = self.drift_half_width();
        let interval = [
            (new - drift).max(0.0) / self.base.high - 1.0,
            (new_high + drift) / self.base.low - 1.0,
        ];
        Change {
            pairs: self
                .shared
                .iter()
                .map(|rung| rung.paired.new_runs().count())
                .sum(),
            base: self.base.low,
            new,
            change: Some(new / self.base.low - 1.0),
            interval: Some(interval).filter(|[_, high]| high.is_finite()),
            in_points: false,
            detectable: Some(self.allowed + drift / self.base.low),
            drift: self
                .drift
                .map(|drift| drift.to_record(self.base.low, self.left_out)),
        }
    }

    /// The heaviest load that the baseline carried and the new runs tried.
    pub fn highest_rung(&self) -> &PairedCell<'a> {
        let carried = self.shared.iter().rfind(|rung| rung.load <= self.base.low);
        &carried.unwrap_or(&self.shared[0]).paired
    }

    /// The stretch of a request whose limit was missed.
    pub fn stretch(&self) -> Stretch {
        match self
            .ladder
            .capacity()
            .and_then(|found| found.missed)
            .as_deref()
        {
            Some("ttft") => Stretch::FirstToken,
            Some("tpot" | "stall") => Stretch::Decode,
            _ => Stretch::Whole,
        }
    }
}

/// An error if no rung pairs.
fn shared_rungs<'a>(
    ladder: &Ladder<'a>,
    pairing: &Pairing<'a>,
) -> Result<Vec<SharedRung<'a>>, PairingError> {
    let pair = |&(load, cell): &(f64, &'a PlannedCell<'a>)| {
        let paired = pairing.pair_to_judge(&cell.runs, &Figure::Capacity)?;
        Ok(SharedRung { load, cell, paired })
    };
    let (shared, errors): (Vec<_>, Vec<PairingError>) =
        ladder.rungs.iter().map(pair).partition_result();
    if shared.is_empty() {
        let telling = errors
            .into_iter()
            .find(|error| !matches!(error, PairingError::NoSuchCell));
        return Err(telling.unwrap_or(PairingError::NoSuchCell));
    }
    Ok(shared)
}

fn rungs_of(sitting: &PairedSitting) -> Vec<f64> {
    sitting
        .ladder()
        .iter()
        .filter_map(load_of)
        .sorted_by(f64::total_cmp)
        .collect()
}

/// The lowest load that missed above every load that was carried. A miss below one was chance.
fn lowest_sure_miss(rungs: &[CellRuns]) -> Option<f64> {
    let loads = |has_met: bool| {
        rungs
            .iter()
            .filter(move |rung| rung.met_slo() == Some(has_met))
            .filter_map(load_of)
    };
    let carried = loads(true).fold(0.0, f64::max);
    loads(false).filter(|load| *load > carried).reduce(f64::min)
}
