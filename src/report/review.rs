//! A plan before it is run: what it will send, and what a change to it does.

use indexmap::IndexMap;
use serde::Serialize;

use super::columns::axis_values;
use super::document::{Document, Table, Tone};
use crate::analysis::by_cell;
use crate::json::Object;
use crate::plan::Plan;
use crate::planner::{Cell, Cost, Diff, GateChange, describe, varying_axes};
use crate::results::Results;
use crate::text::{counted, elapsed, with_commas};

#[derive(Serialize)]
pub struct Review<'a> {
    cells: Vec<Listed<'a>>,
    total: Cost,
    /// How many cells each gate selects.
    gates: IndexMap<&'a str, usize>,
    runs_commands: bool,
    estimate: Option<Estimate>,
    diff: Option<Diff>,
}

#[derive(Serialize)]
struct Listed<'a> {
    cell: &'a Object,
    #[serde(flatten)]
    cost: Cost,
}

/// The wall time, from how long a baseline's runs took.
#[derive(Serialize)]
struct Estimate {
    seconds: Option<f64>,
    /// Cells that the baseline has. The others are taken at its mean time for a request.
    known_cells: usize,
}

impl Estimate {
    fn new(cells: &[Cell], baseline: &Results) -> Self {
        let known = by_cell(baseline);
        let (all_seconds, all_requests) = known
            .values()
            .flat_map(|cell| cell.valid())
            .fold((0.0, 0.0), |sum, run| {
                (sum.0 + run.wall_s, sum.1 + run.requests as f64)
            });
        let (mut seconds, mut known_cells) = (0.0, 0);
        for (cell, cost) in cells.iter().map(|cell| (cell, Cost::of(cell))) {
            let runs: Vec<_> = match cell.bench.search {
                Some(_) => baseline
                    .runs
                    .values()
                    .filter(|run| cell.covers(&run.cell))
                    .collect(),
                None => known
                    .get(cell.key().as_str())
                    .map(|cell| cell.valid().collect())
                    .unwrap_or_default(),
            };
            let (took, sent) = runs.iter().fold((0.0, 0.0), |sum, run| {
                (sum.0 + run.wall_s, sum.1 + run.requests as f64)
            });
            known_cells += usize::from(!runs.is_empty());
            seconds += match cell.duration() {
                _ if cell.bench.search.is_some() && !runs.is_empty() => took,
                Some(duration) => duration.as_secs_f64() * cost.runs as f64,
                None if runs.is_empty() => all_seconds / all_requests * cost.requests as f64,
                None if cost.open_ended => took / runs.len() as f64 * cost.runs as f64,
                None => took / sent * cost.requests as f64,
            };
        }
        Self {
            seconds: Some(seconds).filter(|seconds| seconds.is_finite() && *seconds >= 0.0),
            known_cells,
        }
    }
}

impl<'a> Review<'a> {
    pub fn new(
        plan: &'a Plan,
        cells: &'a [Cell],
        diff: Option<Diff>,
        baseline: Option<&Results>,
    ) -> Self {
        let listed: Vec<Listed> = cells
            .iter()
            .map(|cell| Listed {
                cell: &cell.axes,
                cost: Cost::of(cell),
            })
            .collect();
        Self {
            total: listed.iter().map(|listed| listed.cost).sum(),
            cells: listed,
            gates: plan
                .gate
                .iter()
                .map(|(name, gate)| {
                    (
                        name.as_str(),
                        cells
                            .iter()
                            .filter(|cell| gate.cells.selects(&cell.axes))
                            .count(),
                    )
                })
                .collect(),
            runs_commands: plan.has_commands(),
            estimate: baseline.map(|baseline| Estimate::new(cells, baseline)),
            diff,
        }
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        match &self.diff {
            Some(diff) => changes(diff, &mut document),
            None => self.listing(&mut document),
        }
        if self.total.open_ended {
            document.line(
                Tone::Quiet,
                "A + marks counts to which a duration, a trace or a search adds.",
            );
        }
        if let Some(Estimate {
            seconds,
            known_cells,
        }) = &self.estimate
        {
            let time = seconds.map_or("unknown".into(), |seconds| {
                format!("about {}", elapsed(seconds.max(1.0)))
            });
            document.line(
                Tone::Plain,
                format!(
                    "Wall time: {time}, from a baseline that has {known_cells} of the {}.",
                    counted(self.cells.len(), "cell")
                ),
            );
        }
        if self.runs_commands {
            document.line(
                Tone::Doubtful,
                "This plan starts commands, and runs only with --allow-commands.",
            );
        }
        document
    }

    fn listing(&self, document: &mut Document) {
        for bench in self
            .cells
            .chunk_by(|a, b| a.cell["bench"] == b.cell["bench"])
        {
            let axes: Vec<String> = bench[0]
                .cell
                .keys()
                .filter(|axis| *axis != "bench")
                .cloned()
                .collect();
            let row = |listed: &Listed| {
                axis_values(listed.cell, &axes)
                    .into_iter()
                    .chain(numbers(listed.cost))
                    .collect()
            };
            document.heading(format!("Bench {}", describe(bench[0].cell, &[])));
            let header = axes
                .iter()
                .cloned()
                .chain(["runs", "requests", "prompt.tokens", "output.tokens"].map(String::from))
                .collect();
            document.table(Table {
                header,
                rows: bench.iter().map(row).collect(),
                keys: axes.len(),
            });
        }
        document.heading("Total");
        let [runs, requests, prompt, output] = numbers(self.total);
        document.line(
            Tone::Plain,
            format!(
                "{}, {runs} runs, {requests} measured requests.",
                counted(self.cells.len(), "cell")
            ),
        );
        document.line(
            Tone::Plain,
            format!("Tokens: {prompt} in prompts that have a size, and at most {output} in replies that have a cap."),
        );
        document.lines(self.gates.iter().map(|(name, cells)| {
            (
                Tone::Plain,
                format!("Gate {name} judges {}.", counted(*cells, "cell")),
            )
        }));
    }
}

fn numbers(cost: Cost) -> [String; 4] {
    let open = |count| with_commas(count) + if cost.open_ended { "+" } else { "" };
    [
        with_commas(cost.runs),
        open(cost.requests),
        open(cost.prompt_tokens),
        open(cost.output_tokens),
    ]
}

fn changes(diff: &Diff, document: &mut Document) {
    document.heading("Changes to the plan");
    if diff.is_empty() {
        return document.line(Tone::Good, "Nothing that is sent or judged has changed.");
    }
    let lost = diff.changed.iter().filter(|cell| !cell.comparable).count();
    document.line(
        Tone::Plain,
        format!(
            "Cells: {} added, {} removed, {} changed.",
            diff.added.len(),
            diff.removed.len(),
            diff.changed.len()
        ),
    );
    if lost > 0 {
        document.line(
            Tone::Doubtful,
            format!(
                "{} can no longer be compared with a baseline from the old plan.",
                counted(lost, "cell")
            ),
        );
    }
    let names = ["runs", "requests", "prompt tokens", "output tokens"].map(String::from);
    let [old, new] = [diff.old_cost, diff.new_cost].map(|cost| {
        [
            cost.runs,
            cost.requests,
            cost.prompt_tokens,
            cost.output_tokens,
        ]
    });
    let change = |at: usize| {
        format!(
            "{}{}",
            if new[at] < old[at] { "-" } else { "+" },
            with_commas(new[at].abs_diff(old[at]))
        )
    };
    let rows = (0..4)
        .map(|at| {
            vec![
                names[at].clone(),
                numbers(diff.old_cost)[at].clone(),
                numbers(diff.new_cost)[at].clone(),
                change(at),
            ]
        })
        .collect();
    document.table(Table {
        header: ["", "old", "new", "change"].map(String::from).into(),
        rows,
        keys: 1,
    });
    if !diff.gates.is_empty() {
        document.heading("Gates");
    }
    for gate in &diff.gates {
        let tone = if matches!(gate.change, GateChange::Added | GateChange::Tightened) {
            Tone::Plain
        } else {
            Tone::Doubtful
        };
        document.line(
            tone,
            format!(
                "{} {}: {}",
                gate.name,
                crate::json::to_text(&serde_json::json!(gate.change)),
                gate.details.join(", ")
            ),
        );
    }
    let touched = || {
        diff.added
            .iter()
            .chain(&diff.removed)
            .chain(diff.changed.iter().map(|changed| &changed.cell))
    };
    let axes: Vec<String> = varying_axes(touched())
        .into_iter()
        .chain(["workload", "concurrency"].map(String::from))
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .collect();
    let changed = diff.changed.iter().map(|changed| {
        let (tone, loss) = if changed.comparable {
            (Tone::Plain, "")
        } else {
            (Tone::Doubtful, " (not comparable with the baseline)")
        };
        (
            tone,
            format!(
                "{}: {}{loss}",
                describe(&changed.cell, &axes),
                changed.changes.join(", ")
            ),
        )
    });
    let listed = |cells: &[Object]| {
        cells
            .iter()
            .map(|cell| (Tone::Plain, describe(cell, &axes)))
            .collect()
    };
    let other = diff
        .other
        .iter()
        .map(|change| (Tone::Plain, change.clone()))
        .collect();
    let sections: [(_, Vec<_>); 4] = [
        ("Cells added", listed(&diff.added)),
        ("Cells removed", listed(&diff.removed)),
        ("Cells changed", changed.collect()),
        ("Other changes", other),
    ];
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        document.heading(heading);
        document.lines(lines);
    }
}
