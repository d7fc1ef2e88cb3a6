//! Judges a plan's gates, and gives the exit code.
//!
//! A gate starts inconclusive. It may fail on part of the evidence, but it passes in a cell only if
//! the results answer the plan, all their evidence counts and there is enough of it, the load was
//! delivered, the figure is the server's, and nothing else got worse to pay for it. `Unproved` has
//! each way in which that can fall short.

mod by_prompt;
mod capacity_regression;
mod cell_judge;
mod coverage;
mod ladder;
mod limits;
mod regression;
mod stopping;
mod unproved;
mod work_done;

use std::collections::HashSet;

use indexmap::IndexMap;

use self::capacity_regression::CapacityRegression;
use self::cell_judge::CellJudge;
pub use self::coverage::Basis;
use self::coverage::{PlannedCell, planned_cells};
use self::ladder::Ladder;
pub use self::stopping::could_more_runs_decide;
use self::unproved::{Unproved, all_of, cell_verdict};
pub(super) use self::work_done::WorkDone;
use super::answers::{prompt_token_change, ungraded_mismatches};
use super::capacity::ladder_of;
use super::cause::{Stretch, diagnose};
use super::pairing::{PairedCell, Pairing};
use crate::json::Object;
use crate::metric::Figure;
use crate::planner::{CheckedPlan, GateRule};
use crate::results::{CellVerdict, Exit, GateVerdict, Results, Status, Verdict, cell_key};

/// The verdict of each of the plan's gates, in order. One more follows, named `(plan)`, if cells
/// that no gate judges do not answer the plan. `baseline` has its sittings, oldest first.
pub fn judge(
    plan: &CheckedPlan,
    basis: Basis,
    results: &Results,
    baseline: &[Results],
) -> Vec<GateVerdict> {
    let cells = planned_cells(plan, basis, results);
    let judged_by = |gate: &GateRule| -> Vec<&PlannedCell> {
        cells
            .iter()
            .filter(|cell| gate.judges(cell.runs.axes))
            .collect()
    };
    let family = plan.regression_checks();
    let with_baseline = Pairing::with_baseline(baseline, results);

    let mut verdicts = Vec::new();
    for gate in &plan.gates {
        let within = gate
            .against
            .as_ref()
            .map(|against| Pairing::within(results, against));
        let pairing = within.as_ref().unwrap_or(&with_baseline);
        let cell_verdicts = if gate.figure == Figure::Capacity {
            judge_ladders(gate, family, &cells, results, pairing)
        } else {
            let judge = CellJudge::new(gate, family, &cells, results, pairing);
            judged_by(gate)
                .into_iter()
                .map(|cell| judge.verdict(cell))
                .collect()
        };
        verdicts.push(GateVerdict {
            name: gate.name.clone(),
            metric: gate.figure.to_string(),
            rule: gate.to_string(),
            part: gate.part.clone(),
            references: references_of(gate, &cells),
            status: worst(&cell_verdicts),
            cells: cell_verdicts,
        });
    }
    // An unfinished file already says that it lacks runs.
    if results.is_finished() {
        verdicts.extend(judge_the_rest(plan, &cells));
    }
    verdicts
}

/// Adds to a verdict that is not a pass what differs between the two servers, and to a failure its cause.
fn explain(
    verdict: &mut CellVerdict,
    gate: &GateRule,
    paired: &PairedCell,
    stretch: Option<Stretch>,
    results: &Results,
) {
    verdict.prompt_token_change = prompt_token_change(paired);
    if verdict.status != Verdict::Pass {
        verdict.server_changes = paired.server_changes(results);
    }
    if verdict.status == Verdict::Fail
        && let Some(change) = verdict.change
    {
        let loss = change.loss(gate.figure.better());
        // A gate can fail its `min` or `max` with nothing lost.
        verdict.diagnosis = Some(diagnose(paired, stretch.filter(|_| loss > 0.0), loss));
    }
}

fn references_of(gate: &GateRule, cells: &[PlannedCell]) -> Vec<Object> {
    let Some(against) = &gate.against else {
        return Vec::new();
    };
    let all_axes = || cells.iter().map(|cell| cell.runs.axes);
    let judged: HashSet<String> = all_axes()
        .filter(|axes| gate.judges(axes))
        .map(|axes| against.key(axes))
        .collect();
    all_axes()
        .filter(|axes| against.is_reference(axes) && judged.contains(&against.key(axes)))
        .cloned()
        .collect()
}

fn worst(cells: &[CellVerdict]) -> Verdict {
    cells
        .iter()
        .map(|cell| cell.status)
        .max()
        .unwrap_or(Verdict::Skipped)
}

fn judge_ladders<'a>(
    gate: &GateRule,
    family: usize,
    cells: &'a [PlannedCell<'a>],
    results: &Results,
    pairing: &Pairing<'a>,
) -> Vec<CellVerdict> {
    let mut ladders = IndexMap::<String, Vec<&PlannedCell>>::new();
    for cell in cells {
        ladders
            .entry(cell_key(&ladder_of(cell.runs.axes)))
            .or_default()
            .push(cell);
    }
    let mut verdicts = Vec::new();
    for rungs in ladders.values() {
        if !rungs.iter().any(|rung| gate.judges(rung.runs.axes)) {
            continue;
        }
        let ladder = Ladder::new(rungs);
        let mut outcomes = vec![ladder.judge(gate)];
        outcomes.extend(
            gate.unmatched
                .clone()
                .map(|value| Err(Unproved::UnmatchedValue(value))),
        );
        let mut regression = None;
        if let Some(allowed) = gate.max_regression {
            match CapacityRegression::new(gate, allowed, &ladder, pairing) {
                Ok(found) => outcomes.push(regression.insert(found).judge(family)),
                Err(why) => outcomes.push(Err(why)),
            }
        }
        let mut verdict = CellVerdict {
            value: ladder.capacity().map(|found| found.capacity),
            ..cell_verdict(&ladder_of(rungs[0].runs.axes), all_of(outcomes))
        };
        if let Some(regression) = regression {
            verdict.change = Some(regression.change());
            explain(
                &mut verdict,
                gate,
                regression.highest_rung(),
                Some(regression.stretch()),
                results,
            );
        }
        verdicts.push(verdict);
    }
    verdicts
}

/// A cell with no gate still has to succeed and to meet its `expect`, so it cannot be left out.
fn judge_the_rest(plan: &CheckedPlan, cells: &[PlannedCell]) -> Option<GateVerdict> {
    let mut unanswered = Vec::new();
    for cell in cells {
        let axes: &Object = cell.runs.axes;
        let is_judged = plan.gates.iter().any(|gate| gate.judges(axes));
        let objection = match &cell.objection {
            None => cell.check_expects().err(),
            // These show in the runs' own status.
            Some(Unproved::NoValidRun { .. } | Unproved::Skipped) => None,
            Some(objection) => (!is_judged).then(|| objection.clone()),
        };
        if let Some(objection) = objection {
            unanswered.push(cell_verdict(axes, Err(objection)));
        }
    }
    (!unanswered.is_empty()).then(|| GateVerdict {
        name: "(plan)".into(),
        metric: "results".into(),
        rule: "answer the whole plan".into(),
        part: None,
        references: Vec::new(),
        status: Verdict::Inconclusive,
        cells: unanswered,
    })
}

/// The exit code that a file and its verdicts call for.
pub fn exit_of(results: &Results) -> Exit {
    let mut exit = if results.is_finished() && !results.runs.is_empty() {
        Exit::Passed
    } else {
        Exit::NoMeasurement
    };
    for run in results.runs.values() {
        exit = exit.max(match run.status {
            Status::Failed | Status::Invalid | Status::Interrupted => Exit::NoMeasurement,
            // A shard's answers are judged with its gates, when it is merged.
            Status::Ok
                if results.header.shard.is_none() && ungraded_mismatches(results, run) > 0 =>
            {
                Exit::Failed
            }
            Status::Ok | Status::Skipped => Exit::Passed,
        });
    }
    for gate in &results.gates {
        exit = exit.max(match gate.status {
            Verdict::Fail => Exit::Failed,
            Verdict::Inconclusive => Exit::Inconclusive,
            Verdict::Pass | Verdict::Skipped => Exit::Passed,
        });
    }
    exit
}
