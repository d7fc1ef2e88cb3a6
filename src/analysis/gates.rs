//! Judges a plan's gates, and gives the exit code. A gate with no data never passes.

use indexmap::IndexMap;

use super::capacity::capacities;
use super::cells::{CellRuns, by_cell};
use super::compare::{Agreement, Pairing, paired};
use crate::json::{Object, changes as differences};
use crate::metric::{self, CAPACITY, OUTPUT_MATCH};
use crate::plan::{Bound, Gate, Plan};
use crate::planner::{Cell, cell_key, terms, wording};
use crate::results::{CellVerdict, Exit, GateVerdict, Results, Status, Verdict};

/// `planned` holds the cells that should have been run. One that was not has no data.
pub fn judge(
    plan: &Plan,
    planned: &[Cell],
    results: &Results,
    baseline: Option<&Results>,
) -> Vec<GateVerdict> {
    let mut cells = by_cell(results)
        .into_iter()
        .map(|(key, cell)| (key.to_owned(), cell))
        .collect::<IndexMap<_, _>>();
    for cell in planned.iter().filter(|cell| {
        cell.bench.search.is_none() || !results.runs.values().any(|run| cell.covers(&run.cell))
    }) {
        cells.entry(cell.key()).or_insert(CellRuns {
            axes: &cell.axes,
            runs: Vec::new(),
        });
    }
    let selected = |gate: &Gate| -> Vec<&CellRuns> {
        let is_reference = |cell: &CellRuns| {
            gate.against.as_ref().is_some_and(|endpoint| {
                cell.axes
                    .get("endpoint")
                    .is_some_and(|ours| ours == endpoint)
            })
        };
        cells
            .values()
            .filter(|cell| gate.cells.selects(cell.axes) && !is_reference(cell))
            .collect()
    };
    let family = plan
        .gate
        .values()
        .filter(|gate| gate.max_regression.is_some())
        .map(|gate| selected(gate).len())
        .sum();
    let verdict = |(name, gate): (&String, &Gate)| {
        let within = gate
            .against
            .as_ref()
            .map(|endpoint| Pairing::with_endpoint(results, endpoint));
        let pairing =
            within.or_else(|| baseline.map(|baseline| Pairing::with_file(baseline, results)));
        let cells: Vec<CellVerdict> = match gate.metric.as_str() {
            CAPACITY => judge_capacity(gate, &selected(gate), results),
            _ => selected(gate)
                .into_iter()
                .map(|cell| judge_cell(gate, cell, pairing.as_ref(), family))
                .collect(),
        };
        let status = cells
            .iter()
            .map(|cell| cell.status)
            .max()
            .unwrap_or(Verdict::Skipped);
        GateVerdict {
            name: name.clone(),
            metric: gate.metric.clone(),
            rule: rule(gate),
            status,
            cells,
        }
    };
    plan.gate.iter().map(verdict).collect()
}

fn limits(gate: &Gate) -> [Option<f64>; 2] {
    [&gate.min, &gate.max].map(|bound| {
        bound
            .as_ref()
            .and_then(|bound: &Bound| bound.in_unit(metric::unit_of(&gate.metric)).ok())
    })
}

fn rule(gate: &Gate) -> String {
    let [min, max] =
        limits(gate).map(|limit| limit.map(|limit| metric::show_limit(&gate.metric, limit)));
    let against = gate.against.as_deref().unwrap_or("the baseline");
    let regression = gate.max_regression.map(|share| {
        format!(
            "at most {}% worse than {against}",
            (share.0 * 1e6).round() / 1e4
        )
    });
    let part = gate.part.as_ref().map(|part| format!("in {part}"));
    let words = [
        min.map(|min| format!(">= {min}")),
        max.map(|max| format!("<= {max}")),
        regression,
        part,
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The verdict of `min` and `max` alone. `Err` says why there is no value.
fn bounded(gate: &Gate, axes: &Object, value: Result<f64, String>) -> CellVerdict {
    let [min, max] = limits(gate);
    let status = match value {
        Ok(value) if min.is_some_and(|min| value < min) || max.is_some_and(|max| value > max) => {
            Verdict::Fail
        }
        Ok(_) => Verdict::Pass,
        Err(_) => Verdict::Inconclusive,
    };
    CellVerdict {
        cell: axes.clone(),
        status,
        value: value.as_ref().ok().copied(),
        change: None,
        note: value.err(),
    }
}

fn judge_cell(
    gate: &Gate,
    cell: &CellRuns,
    pairing: Option<&Pairing>,
    family: usize,
) -> CellVerdict {
    let (figure, part) = (gate.metric.as_str(), gate.part.as_deref());
    let pairs = || {
        pairing
            .ok_or("no baseline; give one with --baseline")?
            .pairs(cell)
    };
    let value = match figure {
        _ if cell.runs.is_empty() => Err("no data: the cell was not run".into()),
        _ if cell.valid().next().is_none() => Err("no data: the cell has no valid run".into()),
        OUTPUT_MATCH => pairs().and_then(|pairs| {
            Agreement::between(&pairs)
                .share()
                .ok_or("no data: outputs are compared only at temperature = 0".into())
        }),
        _ => cell
            .value(figure, part)
            .ok_or_else(|| "no data: the metric is unknown in every run".to_owned()),
    };
    let mut verdict = bounded(gate, cell.axes, value);
    if let Some(allowed) = gate.max_regression.filter(|_| verdict.value.is_some()) {
        let differences = pairs().and_then(|pairs| {
            paired(&pairs, figure, part).ok_or("no data: the baseline lacks this metric".into())
        });
        verdict.change = differences
            .as_ref()
            .ok()
            .map(|differences| differences.change());
        let (status, note) = differences.map_or_else(
            |why| (Verdict::Inconclusive, Some(why)),
            |found| found.judge(metric::direction_of(figure), allowed.0, family),
        );
        (verdict.status, verdict.note) = (verdict.status.max(status), note);
        // Shorter replies end sooner, which says nothing good about the server.
        let depends_on_length = ["e2e_ms", "request_rate", "goodput", "attainment"]
            .iter()
            .any(|name| figure.starts_with(name));
        let lengths = pairs()
            .ok()
            .and_then(|pairs| paired(&pairs, "output_tokens.mean", part))
            .map(|lengths| lengths.change());
        if let Some([_, most @ ..0.0]) = lengths
            .and_then(|change| change.interval)
            .filter(|_| depends_on_length && verdict.status == Verdict::Pass)
        {
            let why = format!(
                "replies are at least {:.0}% shorter than the baseline's; set `ignore_eos`, or gate a rate of tokens",
                -most * 100.0
            );
            (verdict.status, verdict.note) = (Verdict::Inconclusive, Some(why));
        }
    }
    if verdict.note.is_none() && cell.is_thin(figure, part) {
        verdict.note =
            Some("this percentile rests on too few samples in a run; raise `requests`".into());
    }
    verdict
}

fn judge_capacity(gate: &Gate, selected: &[&CellRuns], results: &Results) -> Vec<CellVerdict> {
    let found: IndexMap<String, f64> = capacities(results)
        .iter()
        .map(|found| (cell_key(&found.cell), found.capacity))
        .collect();
    let mut ladders = IndexMap::new();
    for cell in selected {
        let mut axes = cell.axes.clone();
        axes.insert(
            if axes.contains_key("rate") {
                "rate"
            } else {
                "concurrency"
            }
            .into(),
            serde_json::Value::Null,
        );
        ladders.insert(cell_key(&axes), axes);
    }
    ladders
        .iter()
        .map(|(key, axes)| {
            bounded(
                gate,
                axes,
                found
                    .get(key)
                    .copied()
                    .ok_or("no data: no valid run".into()),
            )
        })
        .collect()
}

/// Takes back every pass in a cell whose runs did other work than the `recorded` plan now asks for.
pub fn distrust_stale(
    gates: &mut [GateVerdict],
    recorded: &serde_json::Value,
    planned: &[Cell],
    results: &Results,
) {
    let runs = by_cell(results);
    let stale = |cell: &Cell| {
        let found = runs
            .get(cell.key().as_str())
            .map(|cell| cell.runs[0])
            .or_else(|| results.runs.values().find(|run| cell.covers(&run.cell)))?;
        let load = found
            .cell
            .get(cell.load_axis().name())
            .and_then(serde_json::Value::as_f64);
        let cell = load.map_or_else(|| cell.clone(), |load| cell.at_load(load));
        let wanted: Object = terms(recorded, &cell, true)
            .into_iter()
            .chain(wording(recorded, &cell))
            .collect();
        // What a variable will be is not known offline.
        let is_known = |change: &String| {
            !wanted
                .keys()
                .filter_map(|key| key.strip_suffix(".env"))
                .any(|key| change.starts_with(key))
        };
        let changes = differences(
            &found
                .terms
                .clone()
                .into_iter()
                .chain(found.wording.clone())
                .collect(),
            &wanted,
        );
        changes
            .into_iter()
            .filter(is_known)
            .reduce(|a, b| format!("{a}, {b}"))
    };
    for (cell, changes) in planned.iter().filter_map(|cell| Some((cell, stale(cell)?))) {
        for gate in gates.iter_mut() {
            for verdict in gate
                .cells
                .iter_mut()
                .filter(|verdict| verdict.status == Verdict::Pass && cell.covers(&verdict.cell))
            {
                (verdict.status, verdict.note) = (
                    Verdict::Inconclusive,
                    Some(format!(
                        "the plan has changed since these results ({changes})"
                    )),
                );
                gate.status = gate.status.max(Verdict::Inconclusive);
            }
        }
    }
}

/// The exit code that a file and its verdicts call for.
pub fn exit_of(results: &Results, gates: &[GateVerdict]) -> Exit {
    let of_runs = results.runs.values().map(|run| match run.status {
        Status::Failed | Status::Invalid | Status::Interrupted => Exit::NoMeasurement,
        Status::Ok if !run.mismatches.is_empty() => Exit::Failed,
        Status::Ok | Status::Skipped => Exit::Passed,
    });
    let of_gates = gates.iter().map(|gate| match gate.status {
        Verdict::Fail => Exit::Failed,
        Verdict::Inconclusive => Exit::Inconclusive,
        Verdict::Pass | Verdict::Skipped => Exit::Passed,
    });
    of_runs
        .chain(of_gates)
        .chain((!results.is_finished()).then_some(Exit::NoMeasurement))
        .max()
        .unwrap_or(Exit::NoMeasurement)
}
