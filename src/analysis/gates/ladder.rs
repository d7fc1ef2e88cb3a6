//! Holds the capacity of a ladder or a search to a gate's limits.

use super::coverage::PlannedCell;
use super::limits::verdict_within;
use super::unproved::Unproved;
use crate::analysis::capacity::{Capacity, load_of};
use crate::metric::Figure;
use crate::planner::GateRule;
use crate::results::{Bounds, Run, Verdict};

/// The cells that differ only in their load.
pub struct Ladder<'a> {
    /// Lowest first.
    pub rungs: Vec<(f64, &'a PlannedCell<'a>)>,
    /// Why they do not answer the plan.
    objection: Option<Unproved>,
}

impl<'a> Ladder<'a> {
    pub fn new(cells: &[&'a PlannedCell<'a>]) -> Self {
        let rung = |cell: &&'a PlannedCell<'a>| Some((load_of(&cell.runs)?, *cell));
        let mut rungs: Vec<_> = cells.iter().filter_map(rung).collect();
        rungs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut objections = cells.iter().filter_map(|cell| cell.objection.clone());
        Self {
            rungs,
            objection: objections.find(|objection| !matches!(objection, Unproved::Skipped)),
        }
    }

    pub fn capacity(&self) -> Option<Capacity> {
        Capacity::of(self.rungs.iter().map(|(_, cell)| &cell.runs))
    }

    fn first_miss(&self) -> Option<usize> {
        self.rungs
            .iter()
            .position(|(_, cell)| cell.runs.valid().any(surely_missed))
    }

    fn below_first_miss(&self) -> &[(f64, &'a PlannedCell<'a>)] {
        &self.rungs[..self.first_miss().unwrap_or(self.rungs.len())]
    }

    /// The highest load that was shown to be carried, and why no higher one was.
    pub fn proved(&self) -> (f64, Option<Unproved>) {
        highest_proved(self.below_first_miss())
    }

    /// Holds it to the gate's `min` and `max`.
    pub fn judge(&self, gate: &GateRule) -> Result<Verdict, Unproved> {
        let (low, doubt) = self.proved();
        // With no miss, there is no telling how far above the last rung the capacity lies.
        let high = match self.first_miss() {
            Some(_) => self
                .below_first_miss()
                .last()
                .map_or(0.0, |(load, _)| *load),
            None => f64::INFINITY,
        };
        match (verdict_within(gate, Bounds { low, high }), &self.objection) {
            (Some(Verdict::Fail), _) => Ok(Verdict::Fail),
            (_, Some(objection)) => Err(objection.clone()),
            _ if self.rungs.is_empty() => Err(Unproved::Unknown(Figure::Capacity)),
            (Some(verdict), None) => Ok(verdict),
            (None, None) => Err(doubt.unwrap_or(Unproved::NoMiss)),
        }
    }
}

fn is_in_doubt(run: &Run) -> bool {
    run.slo.as_ref().is_some_and(|slo| slo.in_doubt)
}

pub fn surely_missed(run: &Run) -> bool {
    run.is_beyond_capacity() && (!is_in_doubt(run) || run.is_sustained() == Some(false))
}

fn highest_proved(rungs: &[(f64, &PlannedCell)]) -> (f64, Option<Unproved>) {
    let mut proved = 0.0;
    let mut doubt = None;
    for &(load, cell) in rungs {
        if let Err(objection) = cell.check_answers_plan() {
            return (proved, Some(objection));
        }
        if cell.runs.valid().any(is_in_doubt) {
            return (proved, Some(Unproved::ClientLagDecides));
        }
        // A low rung that shows little does not matter, if a higher one shows more.
        doubt = check_carried(load, cell).err();
        if doubt.is_none() {
            proved = load;
        }
    }
    (proved, doubt)
}

fn check_carried(load: f64, cell: &PlannedCell) -> Result<(), Unproved> {
    cell.check_mix()?;
    if cell.runs.met_slo() != Some(true) {
        return Err(Unproved::Unknown(Figure::Capacity));
    }
    cell.check_overlapped()?;
    if cell.cell.is_open_loop()
        && !cell
            .runs
            .valid()
            .any(|run| run.is_sustained() == Some(true))
    {
        return Err(Unproved::TooShort(load));
    }
    Ok(())
}
