//! Makes plans, and results that answer them, without a server.

use std::path::Path;

use indoc::formatdoc;
use serde_json::{Value, json};

use super::records::from_json;
use crate::analysis::{Basis, analyse_run, exit_of, judge};
use crate::plan::{Access, InputHashes, LoadedPlan, Overrides, PlanSource};
use crate::planner::{Cell, CheckedPlan, RecordedWork};
use crate::results::{CellVerdict, Exit, Request, Results, Run, RunObservations, Selection};

/// A plan with the endpoint `new`, the workload `w` and the gate `g`. `bench` may end with more
/// tables.
pub fn plan_with(bench: &str, gate: &str) -> CheckedPlan {
    let text = formatdoc! {r#"
        [endpoint.new]
        url = "http://127.0.0.1:1"
        [workload.w]
        prompt = "Hello"
        temperature = 0
        [bench.b]
        {bench}
        [gate.g]
        {gate}
    "#};
    let tree: Value = toml::from_str(&text).unwrap();
    let source = PlanSource::Recorded(&tree, Path::new(""));
    let loaded = LoadedPlan::read(source, &Overrides::default(), Access::Offline).unwrap();
    CheckedPlan::new(loaded, &Selection::default()).unwrap()
}

/// The record of a run of `cell` that had these requests.
pub fn run_of(plan: &CheckedPlan, cell: &Cell, rep: u32, requests: &[Request]) -> Run {
    let work = RecordedWork::of(&plan.loaded.recorded, cell, &InputHashes::new());
    let observed = RunObservations {
        id: uuid::Uuid::new_v4().to_string(),
        cell: cell.axes.clone(),
        rep,
        until_decided: cell.until_decided,
        spec: cell.run_spec(&plan.loaded.plan),
        terms: work.terms,
        wording: work.wording,
        setup: work.setup,
        ..RunObservations::default()
    };
    analyse_run(observed, requests, &[]).unwrap()
}

/// A finished file.
pub fn results_of(runs: impl IntoIterator<Item = Run>) -> Results {
    let mut results = Results::default();
    for run in runs {
        results.add_run(run, 0);
    }
    results.end = Some(from_json(json!({"time": "", "exit": 0})));
    results
}

/// The results of a plan with one cell, from the requests of each of its runs.
pub fn results_from(plan: &CheckedPlan, runs: &[Vec<Request>]) -> Results {
    results_of(
        (0..)
            .zip(runs)
            .map(|(rep, requests)| run_of(plan, &plan.cells[0], rep, requests)),
    )
}

/// The verdict of the plan's first gate in its first cell.
pub fn first_verdict(
    plan: &CheckedPlan,
    results: &Results,
    baseline: Option<&Results>,
) -> CellVerdict {
    judge(
        plan,
        Basis::AsRun,
        results,
        baseline.map_or(&[], std::slice::from_ref),
    )
    .remove(0)
    .cells
    .remove(0)
}

/// What `gate --plan` would exit with.
pub fn exit_under(plan: &CheckedPlan, mut results: Results) -> Exit {
    results.gates = judge(plan, Basis::PlanFile(&InputHashes::new()), &results, &[]);
    exit_of(&results)
}
