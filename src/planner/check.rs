//! Problems that show only once a plan is expanded into cells.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::Cell;
use crate::json::to_text;
use crate::metric::CAPACITY;
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::plan::{Cache, Gate, Plan, Problem, Selector, is_among};
use crate::text::{counted, suggest};

pub fn problems(plan: &Plan, cells: &[Cell]) -> Vec<Problem> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for cell in cells {
        let at = |key: &str, why: String| Problem::at(&["bench", &cell.bench_name, key], why);
        found.extend(
            conflicts(plan, cell)
                .into_iter()
                .filter(|conflict| seen.insert((&cell.bench_name, conflict.clone())))
                .map(|(key, why)| at(key, why)),
        );
    }
    let expanded: HashSet<&String> = cells.iter().map(|cell| &cell.bench_name).collect();
    for (name, bench) in &plan.bench {
        let ours: Vec<&Cell> = cells
            .iter()
            .filter(|cell| &cell.bench_name == name)
            .take(1)
            .collect();
        for (index, selector) in bench.skip.iter().enumerate() {
            let axes = || ours.iter().flat_map(|cell| cell.axes.keys());
            for axis in selector
                .0
                .keys()
                .filter(|axis| !ours.is_empty() && !axes().any(|known| known == *axis))
            {
                found.push(
                    Problem::at(
                        &["bench", name, "skip", &index.to_string(), axis],
                        format!("there is no axis `{axis}`"),
                    )
                    .help(suggest(axis, axes())),
                );
            }
        }
    }
    // A bench that could not be expanded has its own problem, and may be what a gate selects.
    let may_select_unexpanded = |gate: &Gate| {
        let names = |bench: &String| {
            gate.cells
                .0
                .get("bench")
                .is_none_or(|wanted| is_among(&bench.as_str().into(), wanted))
        };
        plan.bench
            .keys()
            .any(|bench| !expanded.contains(bench) && names(bench))
    };
    for (name, gate) in plan
        .gate
        .iter()
        .filter(|(_, gate)| !may_select_unexpanded(gate))
    {
        found.extend(gate_problem(name, gate, cells));
    }
    found
}

/// Keys of one cell that cannot go together, each with the bench key to point at.
fn conflicts(plan: &Plan, cell: &Cell) -> Vec<(&'static str, String)> {
    let api = plan
        .endpoint
        .get(&cell.endpoint)
        .map(|endpoint| endpoint.api)
        .unwrap_or_default();
    let (input, bench, mut found) = (api.prompt_format(), &cell.bench, Vec::new());
    let mut forbid =
        |conflicts: bool, key, why: &str| found.extend(conflicts.then(|| (key, why.to_owned())));
    let has_own_pace =
        bench.rate.is_some() || bench.search.is_some() || bench.requests_per_stream.is_some();
    forbid(
        cell.is_trace() && has_own_pace,
        "workload",
        "a trace sets its own pace, so it takes no `rate`, `search` or `requests_per_stream`",
    );
    forbid(
        cell.is_trace() && (cell.context > 0 || cell.cache == Cache::Warm),
        "workload",
        "a trace sets its own sizes and cache hits",
    );
    forbid(
        bench
            .order
            .as_ref()
            .is_some_and(|order| !order.contains(&cell.endpoint)),
        "order",
        "`order` must name each of the bench's endpoints",
    );
    if let Some(part) = &cell.background {
        let streams = part.workload.mix.is_none()
            && part.workload.trace.is_none()
            && part.workload.stream != Some(false)
            && input != PromptFormat::Batch;
        forbid(
            !streams,
            "background",
            "a background workload must stream, and cannot be a mix or a trace",
        );
    }
    for (name, workload) in cell.parts.iter().map(|part| (&part.name, &part.workload)) {
        let mut forbid = |conflicts: bool, key, why: &str| {
            forbid(
                conflicts,
                key,
                &if conflicts {
                    format!("workload `{name}` {why}")
                } else {
                    String::new()
                },
            )
        };
        let is_sized = cell.context > 0 || workload.input_tokens.is_some();
        let converses = !workload.turns.is_empty()
            || workload.dataset().is_some_and(|source| source.conversation);
        forbid(
            cell.context > 0 && workload.input_tokens.is_some(),
            "context",
            "has `input_tokens`, so it takes no `context`",
        );
        forbid(
            workload.prefix.is_some() && !is_sized,
            "workload",
            "has a `prefix`, which needs a `context` or `input_tokens`",
        );
        forbid(
            workload.images.is_some() && is_sized,
            "workload",
            "has images, whose tokens cannot be fitted to a size",
        );
        let needs_stream = bench
            .slo
            .is_some_and(|slo| slo.tpot.is_some() || slo.stall.is_some());
        forbid(
            needs_stream && (workload.stream == Some(false) || input == PromptFormat::Batch),
            "slo",
            "is not streamed, so it has no `tpot` or `stall`",
        );
        let needs_messages = converses || workload.images.is_some() || !workload.tools.is_empty();
        let only_tools =
            !converses && workload.images.is_none() && input == PromptFormat::Templated;
        forbid(
            needs_messages && input != PromptFormat::Messages && !only_tools,
            "workload",
            "has turns, images or tools, which need `chat`, `responses` or `messages`",
        );
        forbid(
            workload.batch.is_some() && input != PromptFormat::Batch,
            "workload",
            "has a `batch`, which needs `embeddings` or `rerank`",
        );
        forbid(
            workload.prefix.is_some() && input == PromptFormat::Batch,
            "workload",
            "has a `prefix`, which `embeddings` and `rerank` cannot share",
        );
        forbid(
            api == Api::Messages && workload.max_tokens.is_none() && workload.trace.is_none(),
            "workload",
            "needs `max_tokens` for the `messages` API",
        );
    }
    found
}

fn gate_problem(name: &str, gate: &Gate, cells: &[Cell]) -> Option<Problem> {
    let selected: Vec<&Cell> = cells
        .iter()
        .filter(|cell| gate.cells.selects(&cell.axes))
        .collect();
    if selected.is_empty() {
        return Some(unmatched(name, &gate.cells, cells));
    }
    let at = |key: &str, why: &str| Some(Problem::at(&["gate", name, key], why));
    let needs_slo = [CAPACITY, "goodput", "attainment"].contains(&gate.metric.as_str());
    if needs_slo && selected.iter().any(|cell| cell.bench.slo.is_none()) {
        return at(
            "metric",
            &format!(
                "`{}` needs an `slo` on every bench that the gate selects",
                gate.metric
            ),
        );
    }
    let against = gate.against.as_ref()?;
    if gate.max_regression.is_none() && gate.metric != crate::metric::OUTPUT_MATCH {
        return at("against", "`against` needs `max_regression`");
    }
    selected
        .iter()
        .all(|cell| &cell.endpoint == against)
        .then(|| {
            at(
                "against",
                "the gate selects no other endpoint to hold against this one",
            )
        })?
}

/// Why a gate's selector matches no cell.
fn unmatched(gate: &str, selector: &Selector, cells: &[Cell]) -> Problem {
    for (axis, wanted) in &selector.0 {
        let at = |why: String| {
            Problem::at(
                &["gate", gate, "where", axis],
                format!("gate `{gate}` selects no cell: {why}"),
            )
        };
        let values: Vec<_> = cells
            .iter()
            .filter_map(|cell| cell.axes.get(axis))
            .collect();
        if values.is_empty() {
            let axes: IndexSet<&String> = cells.iter().flat_map(|cell| cell.axes.keys()).collect();
            return at(format!("there is no axis `{axis}`"))
                .about_key()
                .help(suggest(axis, axes));
        }
        if !values.iter().any(|value| is_among(value, wanted)) {
            let (first, known): (_, IndexSet<_>) = (
                wanted.first().map(to_text).unwrap_or_default(),
                values.into_iter().map(to_text).collect(),
            );
            let numeric = wanted.first().is_some_and(serde_json::Value::is_number);
            return at(format!("no {axis} is `{first}`"))
                .help(suggest(if numeric { "" } else { &first }, known));
        }
    }
    Problem::at(
        &["gate", gate, "where"],
        format!("gate `{gate}` selects no cell"),
    )
    .help("each value is in some cell, but no cell has them all")
}

/// What several processes cannot share, because each would decide it alone.
pub fn unshardable(plan: &Plan, cells: &[Cell]) -> Vec<Problem> {
    let mut found = Vec::new();
    let mut forbid = |is_used: bool, path: &[&str], what: &str| {
        found.extend(is_used.then(|| {
            Problem::at(path, format!("{what} cannot be sharded")).help("run it as one shard")
        }));
    };
    forbid(plan.finally.is_some(), &["finally"], "a plan with commands");
    for cell in cells {
        let (bench, endpoint, at) = (&cell.bench, &plan.endpoint[&cell.endpoint], |key| {
            ["bench", &cell.bench_name, key]
        });
        forbid(bench.search.is_some(), &at("search"), "a search");
        forbid(
            bench.reps().min != bench.reps().max,
            &at("reps"),
            "`reps` that adapts",
        );
        forbid(
            bench.slo.is_some_and(|slo| slo.stop_at_miss),
            &at("slo"),
            "`stop_at_miss`",
        );
        forbid(
            bench.background.is_some(),
            &at("background"),
            "`background`",
        );
        forbid(
            endpoint.start.is_some() || endpoint.stop.is_some(),
            &["endpoint", &cell.endpoint],
            "a plan with commands",
        );
        forbid(
            endpoint.is_simulated(),
            &["endpoint", &cell.endpoint, "sim"],
            "the embedded simulator",
        );
    }
    found
}

/// Closed loops with too few requests to fill their streams. The load would not be the one that their rows name.
pub fn underfilled(cells: &[Cell]) -> Vec<Problem> {
    let problem = |cell: &Cell| {
        let (requests, streams) = (
            cell.bench.requests?,
            cell.heaviest().concurrency.filter(|_| !cell.is_open())?,
        );
        let why = || {
            format!(
                "{} cannot fill {streams} streams",
                counted(requests, "request")
            )
        };
        (requests < streams.into()).then(|| {
            Problem::at(&["bench", &cell.bench_name, "requests"], why())
                .help("raise it, or use `requests_per_stream`")
        })
    };
    cells.iter().filter_map(problem).collect()
}
