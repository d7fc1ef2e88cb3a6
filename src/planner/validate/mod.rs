//! Every rule about a plan that its types cannot express. All problems are gathered, so that all
//! are shown together.

mod against;
mod bench;
mod cells;
mod endpoint;
mod gate;
mod limits;
mod table;
mod templates;
mod vary;
mod workload;

use std::collections::HashSet;

pub use cells::{underfilled, unshardable};
pub use endpoint::{SimSettingsError, check_sim_settings};
pub use limits::{ServerLimits, against_open_files, against_server, against_supply};

use self::table::TableCheck;
use super::cell::Cell;
use super::expand::BenchAxes;
use crate::plan::{Bench, Plan, Problem};
use crate::text::with_commas;

const MAX_CELLS: usize = 200_000;

pub struct Expanded {
    /// In the order that tables show them. A bench with a problem has none.
    pub cells: Vec<Cell>,
    pub problems: Vec<Problem>,
    /// The benches that could not be expanded.
    pub broken_benches: Vec<String>,
}

pub fn expand_and_check(plan: &Plan) -> Expanded {
    let mut problems = top_level(plan);
    for (name, table) in &plan.endpoint {
        endpoint::check(
            &mut TableCheck::new(plan, "endpoint", name, &mut problems),
            table,
        );
    }
    for (name, table) in &plan.telemetry {
        endpoint::check_telemetry(
            &mut TableCheck::new(plan, "telemetry", name, &mut problems),
            table,
        );
    }
    for (name, table) in &plan.workload {
        workload::check(
            &mut TableCheck::new(plan, "workload", name, &mut problems),
            table,
        );
    }
    let mut cells = Vec::new();
    let mut broken_benches = Vec::new();
    for (name, table) in &plan.bench {
        match expand_bench(plan, name, table, MAX_CELLS - cells.len()) {
            Ok(more) => {
                cells::check(
                    &mut TableCheck::new(plan, "bench", name, &mut problems),
                    table,
                    &more,
                );
                cells.extend(more);
            }
            Err(found) => {
                problems.extend(found);
                broken_benches.push(name.clone());
            }
        }
    }
    let expanded: HashSet<&String> = cells.iter().map(|cell| &cell.bench_name).collect();
    let unexpanded: Vec<&String> = plan
        .bench
        .keys()
        .filter(|name| !expanded.contains(name))
        .collect();
    for (name, table) in &plan.gate {
        gate::check(
            &mut TableCheck::new(plan, "gate", name, &mut problems),
            table,
            &cells,
            &unexpanded,
        );
    }
    templates::check(plan, &cells, &mut problems);
    Expanded {
        cells,
        problems,
        broken_benches,
    }
}

fn top_level(plan: &Plan) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut missing = |kind: &str, example: &str| {
        let problem = Problem::at(&[kind], format!("the plan has no {kind}"));
        problems.push(problem.help(format!("add [{kind}.NAME] {example}")));
    };
    if plan.endpoint.is_empty() {
        missing("endpoint", "with a `url`, or with `sim = true`");
    }
    if plan.workload.is_empty() {
        missing("workload", "with a `prompt`");
    }
    if plan.bench.is_empty() {
        missing("bench", "with a `workload`");
    }
    if plan.finally.as_ref().is_some_and(Vec::is_empty) {
        problems.push(Problem::at(&["finally"], "a command needs a program"));
    }
    problems
}

/// `room` is how many more cells the plan may have.
fn expand_bench(
    plan: &Plan,
    name: &str,
    table: &Bench,
    room: usize,
) -> Result<Vec<Cell>, Vec<Problem>> {
    let mut problems = Vec::new();
    let mut check = TableCheck::new(plan, "bench", name, &mut problems);
    bench::check(&mut check, table);
    bench::check_axes(&mut check, table);
    if !problems.is_empty() {
        return Err(problems);
    }
    let axes = BenchAxes::new(plan, name, table);
    if axes.cell_count() > room {
        let message = format!(
            "a plan is limited to {} cells",
            with_commas(MAX_CELLS as u64)
        );
        return Err(vec![Problem::at(&["bench", name], message)]);
    }
    let mut cells = Vec::new();
    for workload in &axes.workloads {
        for variation in axes.variations() {
            let prototype = vary::checked_prototype(plan, name, &axes, workload, &variation)?;
            axes.multiply(&prototype, &mut cells);
        }
    }
    Ok(cells)
}
