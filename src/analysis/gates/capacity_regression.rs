//! Holds the capacity of a ladder or a search to a gate's `max_regression`.
//!
//! A capacity has no runs to pair. It lies between the highest load that was carried and the lowest
//! that missed, so the verdict must hold wherever in those two ranges the truth is.

use itertools::Itertools;

use super::coverage::PlannedCell;
use super::ladder::{Ladder, surely_missed};
use super::unproved::Unproved;
use super::work_done::WorkDone;
use crate::analysis::capacity::{Capacity, ladder_of, load_of};
use crate::analysis::cause::Stretch;
use crate::analysis::cells::{CellRuns, by_cell};
use crate::analysis::differences::Undecided;
use crate::analysis::drift::{DriftEstimate, DriftPrior};
use crate::analysis::pairing::{PairedCell, PairedSitting, Pairing, PairingError};
use crate::analysis::stats::{Moments, TAIL};
use crate::metric::Figure;
use crate::plan::LoadAxis;
use crate::planner::GateRule;
use crate::results::{Bounds, Change, Verdict};

/// One run can miss by chance.
const MIN_MISSES_TO_FAIL: usize = 2;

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
        let widest = &shared
            .iter()
            .max_by_key(|rung| rung.paired.sittings.len())
            .ok_or(PairingError::NoSuchCell)?
            .paired;
        let base_ladders = widest.sittings.iter().map(ladder_in).collect_vec();
        let capacities: Vec<Capacity> = base_ladders.iter().filter_map(Capacity::of).collect();
        if capacities.iter().all(|found| found.capacity == 0.0) {
            return Err(Unproved::NoCapacityInBaseline);
        }
        let loads = base_ladders
            .iter()
            .flatten()
            .filter_map(load_of)
            .chain(ladder.rungs.iter().map(|(load, _)| *load));
        let is_search = shared[0].cell.cell.bench.search.is_some();
        let is_interleaved = widest.is_interleaved;

        let lows = capacities.iter().map(|found| found.capacity).collect_vec();
        let mut regression = Self {
            allowed,
            ladder,
            rungs: (!is_search).then(|| loads.collect()),
            base: Bounds::exactly(Moments::of(&lows).mean),
            drift: None,
            shared,
        };
        let highs = capacities
            .iter()
            .map(|found| regression.most_below(found.missed_at))
            .collect_vec();
        regression.base.high = Moments::of(&highs).mean;
        if !is_interleaved {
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
            return Ok(Verdict::Fail);
        }
        let (proved, doubt) = self.ladder.proved();
        if proved >= self.base.high * kept + drift {
            self.check_work_done(proved, family)?;
            return Ok(Verdict::Pass);
        }
        let would_decide_without_drift =
            proved >= self.base.high * kept || self.is_surely_under(self.base.low * kept);
        Err(match (doubt, self.drift) {
            (Some(doubt), _) => doubt,
            _ if self.base.high.is_infinite() => Unproved::NoMissInBaseline,
            (None, Some(drift)) if would_decide_without_drift => {
                Undecided::WithinDrift(drift.source).into()
            }
            _ => Unproved::CoarseCapacity,
        })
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
            detectable: Some(self.allowed + drift / self.base.low),
            drift: self
                .drift
                .map(|drift| drift.to_record(self.base.low, self.shared[0].paired.left_out)),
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

/// All the rungs of the ladder that a sitting's cell is in.
fn ladder_in<'a>(sitting: &PairedSitting<'a>) -> Vec<CellRuns<'a>> {
    let ladder = ladder_of(sitting.cell.axes);
    let cells = by_cell(sitting.results).into_values();
    cells
        .filter(|cell| ladder_of(cell.axes) == ladder)
        .collect()
}
