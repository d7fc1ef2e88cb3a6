//! What to run next in a bench, given the results so far. Resuming a file is the same question.

use std::collections::VecDeque;

use crate::analysis::{
    CellRuns, capacities, could_more_runs_decide, is_imprecise, needs_samples, next_probe,
};
use crate::planner::{Cell, CheckedPlan, GateRule, run_order};
use crate::results::{Incident, Results, Run, RunKey, Status, cell_key};

pub struct ScheduledRun {
    pub cell: Cell,
    pub rep: u32,
    /// Why the run is to be recorded without being performed, if it is.
    pub skip: Option<Incident>,
}

pub struct Scheduler<'a> {
    cells: &'a [Cell],
    gates: &'a [GateRule],
    regression_checks: usize,
    queue: VecDeque<(&'a Cell, u32)>,
    last_probe: Option<RunKey>,
}

pub fn is_settled(results: &Results, cell: &Cell, rep: u32) -> bool {
    results
        .runs
        .get(&cell.run_key(rep))
        .is_some_and(|run| run.status.is_settled())
}

/// The valid runs among a cell's first `reps`.
fn valid_runs<'a>(
    results: &'a Results,
    cell: &'a Cell,
    reps: u32,
) -> impl Iterator<Item = &'a Run> {
    (0..reps)
        .filter_map(|rep| results.runs.get(&cell.run_key(rep)))
        .filter(|run| run.status == Status::Ok)
}

impl<'a> Scheduler<'a> {
    /// `cells` are those of one of the plan's benches.
    pub fn new(plan: &'a CheckedPlan, cells: &'a [Cell], restarts_server: bool) -> Self {
        let is_search = cells.iter().any(|cell| cell.bench.search.is_some());
        let queue = if is_search {
            cells.iter().map(|cell| (cell, 0)).collect()
        } else {
            run_order(cells, &plan.gates, restarts_server).into()
        };
        Self {
            cells,
            gates: &plan.gates,
            regression_checks: plan.regression_checks(),
            queue,
            last_probe: None,
        }
    }

    pub fn next(&mut self, results: &Results) -> Option<ScheduledRun> {
        while let Some((cell, rep)) = self.queue.pop_front() {
            if cell.bench.search.is_some() {
                if let Some(probe) = self.next_probe(cell, results) {
                    self.queue.push_front((cell, rep));
                    return Some(probe);
                }
            } else if !is_settled(results, cell, rep) && self.needs_rep(cell, rep, results) {
                return Some(ScheduledRun {
                    cell: cell.clone(),
                    rep,
                    skip: self.miss_on_lower_rung(cell, results),
                });
            }
        }
        None
    }

    /// A search ends when it has its answer, or when a run gives none and would only be asked for
    /// again.
    fn next_probe(&mut self, search: &Cell, results: &Results) -> Option<ScheduledRun> {
        let key = search.key();
        let found = capacities(results)
            .into_iter()
            .find(|found| cell_key(&found.cell) == key);
        let load = next_probe(
            search.bench.search.as_ref()?,
            search.bench.reps().min,
            found.as_ref(),
        )?;
        let cell = search.at_load(load);
        let rep = (0..).find(|rep| !is_settled(results, &cell, *rep))?;
        let probe = Some(cell.run_key(rep));
        if probe == self.last_probe {
            return None;
        }
        self.last_probe = probe;
        Some(ScheduledRun {
            cell,
            rep,
            skip: None,
        })
    }

    /// Whether the repetitions before `rep` are too few. Those alone are looked at, so that both
    /// sides of a pair get one answer, whichever of them goes first.
    fn needs_rep(&self, cell: &Cell, rep: u32, results: &Results) -> bool {
        if rep < cell.reps.min {
            return true;
        }
        if !results.runs.contains_key(&cell.run_key(rep - 1)) {
            return false;
        }
        let mut counterparts = self
            .cells
            .iter()
            .filter(|other| cell.matches_except(&other.axes, Some("endpoint")));
        // For precision and for samples, all endpoints stop together, to stay paired.
        let lacks_runs = |cell: &Cell| {
            let runs: Vec<&Run> = valid_runs(results, cell, rep).collect();
            is_imprecise(cell, &runs) || needs_samples(cell, &runs, self.gates)
        };
        counterparts.any(lacks_runs)
            || self
                .gates
                .iter()
                .any(|gate| self.could_decide(gate, cell, rep, results))
    }

    /// Whether `cell` is on either side of a comparison that is still undecided.
    fn could_decide(&self, gate: &GateRule, cell: &Cell, rep: u32, results: &Results) -> bool {
        let Some(against) = gate.taking_turns().filter(|_| cell.until_decided) else {
            return false;
        };
        let key = against.key(&cell.axes);
        let group: Vec<&Cell> = self
            .cells
            .iter()
            .filter(|other| against.key(&other.axes) == key)
            .collect();
        let Some(reference) = group.iter().find(|other| against.is_reference(&other.axes)) else {
            return false;
        };
        let involved = group
            .iter()
            .filter(|other| against.is_reference(&cell.axes) || other.axes == cell.axes);
        let mut judged = involved.filter(|other| gate.judges(&other.axes));
        judged.any(|judged| {
            let reference = CellRuns::before(results, reference, rep);
            let runs = CellRuns::before(results, judged, rep);
            could_more_runs_decide(
                gate,
                self.regression_checks,
                judged,
                runs,
                &reference,
                results,
            )
        })
    }

    fn miss_on_lower_rung(&self, cell: &Cell, results: &Results) -> Option<Incident> {
        if !cell.bench.slo?.stop_at_miss {
            return None;
        }
        let axis = cell.load_axis().name();
        let is_lower_rung = |other: &&Cell| {
            other.load() < cell.load() && cell.matches_except(&other.axes, Some(axis))
        };
        let missed =
            |rung: &&Cell| valid_runs(results, rung, rung.reps.max).any(Run::is_beyond_capacity);
        let rung = self.cells.iter().filter(is_lower_rung).find(missed)?;
        Some(Incident::SkippedAfterMiss {
            axis: axis.into(),
            load: rung.load()?,
        })
    }
}
