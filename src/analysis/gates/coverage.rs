//! Whether results answer a plan: every cell and repetition that it asks for, doing its work, on
//! one server.

use indexmap::IndexMap;

use super::unproved::Unproved;
use crate::analysis::capacity::{Capacity, next_probe};
use crate::analysis::cells::{CellRuns, by_cell};
use crate::analysis::repetitions::is_imprecise;
use crate::analysis::run::MAX_PARTS;
use crate::metric::RunMetric;
use crate::plan::{InputHashes, Search};
use crate::planner::{Cell, CheckedPlan, RecordedWork};
use crate::results::{PartKind, Results, Run, Status};

/// Where the plan that results are held to came from.
#[derive(Clone, Copy)]
pub enum Basis<'a> {
    /// It is the one that ran, with its flags.
    AsRun,
    /// It is that plan with other settings, so the work may differ. It has these inputs.
    Overridden(&'a InputHashes),
    /// It is a file of its own, which only a real run of the same work can answer.
    PlanFile(&'a InputHashes),
}

/// A cell that the plan asks for, with the runs that there are of it.
pub struct PlannedCell<'a> {
    pub runs: CellRuns<'a>,
    pub cell: &'a Cell,
    /// Why those runs do not answer the plan.
    pub objection: Option<Unproved>,
}

/// A search stands for each cell that it had to try.
pub fn planned_cells<'a>(
    plan: &'a CheckedPlan,
    basis: Basis,
    results: &'a Results,
) -> Vec<PlannedCell<'a>> {
    let mut run = by_cell(results);
    let check = WorkCheck {
        plan,
        basis,
        results,
    };
    let mut planned = Vec::new();
    for cell in &plan.cells {
        if let Some(search) = &cell.bench.search {
            planned.extend(replay(cell, search, &check));
            continue;
        }
        let runs = run
            .swap_remove(cell.key().as_str())
            .unwrap_or_else(|| no_runs(cell));
        let objection = check
            .check(cell, &runs)
            .and_then(|()| check_repetitions(cell, &runs))
            .err();
        planned.push(PlannedCell {
            runs,
            cell,
            objection,
        });
    }
    planned
}

fn no_runs(cell: &Cell) -> CellRuns<'_> {
    CellRuns {
        axes: &cell.axes,
        runs: Vec::new(),
    }
}

/// Takes a search through its steps again, so that a probe that is missing shows.
fn replay<'a>(cell: &'a Cell, search: &Search, check: &WorkCheck<'a, '_>) -> Vec<PlannedCell<'a>> {
    let mut tried = IndexMap::<u64, PlannedCell>::new();
    let mut unfinished = None;
    loop {
        let found = Capacity::of(tried.values().map(|probe| &probe.runs));
        let Some(load) = next_probe(search, cell.reps.min, found.as_ref()) else {
            break;
        };
        let at_load = cell.at_load(load);
        let rep = tried
            .get(&load.to_bits())
            .map_or(0, |probe| probe.runs.runs.len());
        let run = check.results.runs.get(&at_load.run_key(rep as u32));
        let Some(run) = run.filter(|run| run.status == Status::Ok && run.slo.is_some()) else {
            unfinished = Some(PlannedCell {
                runs: no_runs(cell),
                cell,
                objection: Some(Unproved::SearchUnfinished(load)),
            });
            break;
        };
        let probe = tried.entry(load.to_bits()).or_insert_with(|| PlannedCell {
            runs: CellRuns {
                axes: &run.cell,
                runs: Vec::new(),
            },
            cell,
            objection: None,
        });
        probe.runs.runs.push(run);
        probe.objection = check.check(&at_load, &probe.runs).err();
    }
    tried.into_values().chain(unfinished).collect()
}

fn check_repetitions(cell: &Cell, runs: &CellRuns) -> Result<(), Unproved> {
    let last = runs
        .runs
        .iter()
        .map(|run| run.rep)
        .max()
        .ok_or(Unproved::NotRun)?;
    let by_rep: IndexMap<u32, Status> = runs.runs.iter().map(|run| (run.rep, run.status)).collect();
    for rep in 0..=last.max(cell.reps.min - 1) {
        match by_rep.get(&rep) {
            None => return Err(Unproved::MissingRun(rep)),
            Some(status) if status.is_settled() => {}
            Some(&status) => return Err(Unproved::NoValidRun { rep, status }),
        }
    }
    let valid: Vec<&Run> = runs.valid().collect();
    if valid.len() < runs.runs.len() {
        return Err(Unproved::Skipped);
    }
    if last + 1 < cell.reps.max && is_imprecise(cell, &valid) {
        return Err(Unproved::MissingRun(last + 1));
    }
    Ok(())
}

struct WorkCheck<'a, 'b> {
    plan: &'a CheckedPlan,
    basis: Basis<'b>,
    results: &'a Results,
}

impl WorkCheck<'_, '_> {
    fn check(&self, cell: &Cell, runs: &CellRuns) -> Result<(), Unproved> {
        if let Some(change) = self.results.mixed_servers.get(&cell.endpoint) {
            return Err(Unproved::MixedServers(change.clone()));
        }
        let inputs = match self.basis {
            Basis::AsRun => return Ok(()),
            Basis::PlanFile(_) if self.results.header.rehearsal => return Err(Unproved::Rehearsal),
            Basis::Overridden(inputs) | Basis::PlanFile(inputs) => inputs,
        };
        let wanted = RecordedWork::of(&self.plan.loaded.recorded, cell, inputs);
        for run in &runs.runs {
            let differences = wanted.differences_from(run);
            if !differences.is_empty() {
                return Err(Unproved::OtherWork(differences));
            }
        }
        Ok(())
    }
}

impl PlannedCell<'_> {
    pub fn check_answers_plan(&self) -> Result<(), Unproved> {
        self.objection.clone().map_or(Ok(()), Err)
    }

    pub fn check_overlapped(&self) -> Result<(), Unproved> {
        if self.runs.valid().any(|run| run.overlapped == Some(false)) {
            return Err(Unproved::StreamsApart);
        }
        Ok(())
    }

    /// Such a run needs no partner in a baseline.
    pub fn is_added_for_samples(&self, run: &Run) -> bool {
        self.cell.bench.reps.is_none() && run.rep >= self.cell.reps.min
    }

    /// Every workload of a mix must have been sent.
    pub fn check_mix(&self) -> Result<(), Unproved> {
        let workloads = self
            .cell
            .workloads
            .iter()
            .filter(|_| self.cell.workloads.len() > 1);
        self.check_sent(workloads.map(|sent| PartKind::Workload.name(&sent.name)))
    }

    /// Every workload that has an `expect` must have been answered, at each depth of its needle.
    pub fn check_expects(&self) -> Result<(), Unproved> {
        let has_needles = self
            .runs
            .valid()
            .flat_map(|run| run.parts.keys())
            .any(|part| matches!(PartKind::split(part), Some((PartKind::Depth, _))));
        let mut parts = Vec::new();
        for sent in self
            .cell
            .workloads
            .iter()
            .filter(|sent| sent.workload.expect.is_some())
        {
            if self.cell.workloads.len() > 1 {
                parts.push(PartKind::Workload.name(&sent.name));
            }
            if has_needles {
                parts.extend(
                    sent.workload
                        .depths()
                        .iter()
                        .map(|depth| PartKind::Depth.name(depth)),
                );
            }
        }
        self.check_sent(parts.iter().cloned())?;
        // Under an SLO, a load at which everything fails is a measurement.
        if self.cell.bench.slo.is_some() {
            return Ok(());
        }
        let mut wholes = parts.iter().map(|part| Some(part.as_str())).chain([None]);
        let has_mismatch = self.runs.valid().any(|run| !run.mismatches.is_empty());
        let is_unchecked =
            |part| self.runs.value(&RunMetric::CorrectRate.into(), part) == Some(0.0);
        if !has_mismatch && wholes.any(is_unchecked) {
            return Err(Unproved::NothingChecked);
        }
        Ok(())
    }

    fn check_sent(&self, mut parts: impl Iterator<Item = String>) -> Result<(), Unproved> {
        // A run with as many parts as a record holds may have had more.
        let was_sent = |part: &String| {
            self.runs
                .valid()
                .any(|run| run.parts.contains_key(part) || run.parts.len() >= MAX_PARTS)
        };
        match parts.find(|part| !was_sent(part)) {
            Some(part) => Err(Unproved::PartNotSent(part)),
            None => Ok(()),
        }
    }
}
