//! The rules for a bench's `vary`: each choice of its values must make right tables.

use serde_json::Value;

use super::table::TableCheck;
use super::{bench, workload};
use crate::plan::{BENCH_KEYS, Bench, Plan, Problem, Role, Workload, explain};
use crate::planner::cell::Cell;
use crate::planner::expand::{BenchAxes, Variation};

pub fn checked_prototype(
    plan: &Plan,
    bench_name: &str,
    axes: &BenchAxes,
    workload: &str,
    variation: &Variation,
) -> Result<Cell, Vec<Problem>> {
    if let Some((axis, _)) = variation.0.iter().find(|(axis, _)| is_reserved(axis)) {
        let message = format!("`{axis}` cannot go in `vary`; list it as an axis of the bench");
        return Err(vec![
            Problem::at(&["bench", bench_name, "vary", axis], message).about_key(),
        ]);
    }
    let is_varied = !variation.0.is_empty();
    let cell = match axes.prototype(plan, workload, variation) {
        Ok(cell) => cell,
        Err(error) if is_varied => {
            return Err(vec![blame_axis(
                plan, bench_name, workload, variation, &error,
            )]);
        }
        // A table that it names is missing or wrong, which is reported where that stands.
        Err(_) => return Err(Vec::new()),
    };
    let mut problems = Vec::new();
    for sent in cell.workloads.iter().chain(&cell.background) {
        workload::check(
            &mut TableCheck::new(plan, "workload", &sent.name, &mut problems),
            &sent.workload,
        );
    }
    bench::check(
        &mut TableCheck::new(plan, "bench", bench_name, &mut problems),
        &cell.bench,
    );
    if problems.is_empty() {
        return Ok(cell);
    }
    // The plain tables are checked where they stand, so anything new comes from `vary`.
    if is_varied {
        problems = problems
            .into_iter()
            .map(|problem| problem.moved_to(&["bench", bench_name, "vary"]))
            .collect();
    }
    Err(problems)
}

fn is_reserved(axis: &str) -> bool {
    let key = axis.split('.').next().unwrap_or_default();
    key == "bench" || key == "mix" || BENCH_KEYS.of(key) == Some(Role::Axis)
}

/// Finds the axis that made a table wrong, by applying them one at a time.
fn blame_axis(
    plan: &Plan,
    bench_name: &str,
    workload: &str,
    variation: &Variation,
    error: &serde_json::Error,
) -> Problem {
    let mut so_far = Variation::default();
    for &(axis, value) in &variation.0 {
        so_far.0.push((axis, value));
        let bench_error = plan
            .variant::<Bench>("bench", bench_name, &so_far.patch("bench").resolved)
            .err();
        let workload_error = plan
            .variant::<Workload>("workload", workload, &so_far.patch("workload").resolved)
            .err();
        for message in bench_error
            .into_iter()
            .chain(workload_error)
            .map(|error| error.to_string())
        {
            // A table's other keys may come from a later axis.
            if !message.starts_with("missing field") {
                return explain(
                    &["bench", bench_name, "vary", axis].map(String::from),
                    &message,
                    &value.resolved,
                );
            }
        }
    }
    explain(
        &["bench", bench_name, "vary"].map(String::from),
        &error.to_string(),
        &Value::Null,
    )
}
