//! When a cell that repeats until its `against` gate is decided may stop.

use super::coverage::PlannedCell;
use super::limits::judge_limits;
use super::regression::Regression;
use super::unproved::Unproved;
use crate::analysis::cells::CellRuns;
use crate::analysis::pairing::PairedCell;
use crate::planner::{Cell, GateRule};
use crate::results::{Results, Status, Verdict};

/// Whether the gate is undecided in `cell` for want of runs. It asks the code that will judge the
/// gate, so a cell that stops on a verdict keeps it.
pub fn could_more_runs_decide<'a>(
    gate: &GateRule,
    family: usize,
    cell: &'a Cell,
    runs: CellRuns<'a>,
    reference: &CellRuns<'a>,
    results: &'a Results,
) -> bool {
    // Such a run keeps the gate from passing until it is done again.
    if runs
        .runs
        .iter()
        .chain(&reference.runs)
        .any(|run| run.status != Status::Ok)
    {
        return false;
    }
    let estimate = runs.estimate(&gate.figure, gate.part.as_deref());
    if estimate.is_some_and(|estimate| matches!(judge_limits(gate, &estimate), Ok(Verdict::Fail))) {
        return false;
    }
    let Some((allowed, against)) = gate.max_regression.zip(gate.taking_turns()) else {
        return false;
    };
    let Ok(paired) = PairedCell::within(results, against, reference, &runs) else {
        return false;
    };
    let planned = PlannedCell {
        runs,
        cell,
        objection: None,
    };
    let outcome = Regression::new(gate, allowed, family, &planned, &paired)
        .and_then(|regression| regression.judge());
    matches!(
        outcome,
        Err(Unproved::Undecided(_) | Unproved::ClientLagDecides)
    )
}
