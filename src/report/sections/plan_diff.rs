//! What a change to a plan does.

use indexmap::IndexSet;

use crate::json::Object;
use crate::planner::{Cost, Diff, GateChange};
use crate::report::document::{Document, Table, Tone};
use crate::results::{describe_cell, varying_axes};
use crate::text::{counted, with_commas};

/// A cost as it is shown. A `+` marks a count that more will be added to.
pub struct CostTexts {
    pub runs: String,
    pub requests: String,
    pub prompt_tokens: String,
    pub output_tokens: String,
}

impl CostTexts {
    pub fn of(cost: Cost) -> Self {
        let mark = if cost.open_ended { "+" } else { "" };
        Self {
            runs: if cost.max_runs > cost.runs {
                format!(
                    "{} to {}",
                    with_commas(cost.runs),
                    with_commas(cost.max_runs)
                )
            } else {
                with_commas(cost.runs)
            },
            requests: with_commas(cost.requests) + mark,
            prompt_tokens: with_commas(cost.prompt_tokens) + mark,
            output_tokens: with_commas(cost.output_tokens) + mark,
        }
    }
}

pub fn add_diff(diff: &Diff, document: &mut Document) {
    document.heading("Changes to the plan");
    if diff.is_empty() {
        document.line(Tone::Good, "Nothing that is sent or judged has changed.");
        return;
    }
    document.line(
        Tone::Plain,
        format!(
            "Cells: {} added, {} removed, {} changed.",
            diff.added.len(),
            diff.removed.len(),
            diff.changed.len()
        ),
    );
    let incomparable = diff.changed.iter().filter(|cell| !cell.comparable).count();
    if incomparable > 0 {
        document.line(
            Tone::Doubtful,
            format!(
                "{} can no longer be compared with a baseline from the old plan.",
                counted(incomparable, "cell")
            ),
        );
    }
    document.table(cost_table(diff.old_cost, diff.new_cost));

    if !diff.gates.is_empty() {
        document.heading("Gates");
    }
    for gate in &diff.gates {
        let tone = match gate.change {
            GateChange::Added | GateChange::Tightened => Tone::Plain,
            GateChange::Removed | GateChange::Loosened | GateChange::Changed => Tone::Doubtful,
        };
        document.line(
            tone,
            format!("{} {}: {}", gate.name, gate.change, gate.details.join(", ")),
        );
    }
    add_cell_lists(diff, document);
    add_list(
        "Other changes",
        diff.other
            .iter()
            .map(|change| (Tone::Plain, change.clone()))
            .collect(),
        document,
    );
}

fn cost_table(old: Cost, new: Cost) -> Table {
    let old_texts = CostTexts::of(old);
    let new_texts = CostTexts::of(new);
    let change = |old: u64, new: u64| {
        let sign = if new < old { "-" } else { "+" };
        format!("{sign}{}", with_commas(new.abs_diff(old)))
    };
    let rows = vec![
        vec![
            "runs".into(),
            old_texts.runs,
            new_texts.runs,
            change(old.runs, new.runs),
        ],
        vec![
            "requests".into(),
            old_texts.requests,
            new_texts.requests,
            change(old.requests, new.requests),
        ],
        vec![
            "prompt tokens".into(),
            old_texts.prompt_tokens,
            new_texts.prompt_tokens,
            change(old.prompt_tokens, new.prompt_tokens),
        ],
        vec![
            "output tokens".into(),
            old_texts.output_tokens,
            new_texts.output_tokens,
            change(old.output_tokens, new.output_tokens),
        ],
    ];
    Table {
        header: ["", "old", "new", "change"].map(String::from).into(),
        rows,
        key_columns: 1,
    }
}

fn add_cell_lists(diff: &Diff, document: &mut Document) {
    let touched = diff
        .added
        .iter()
        .chain(&diff.removed)
        .chain(diff.changed.iter().map(|changed| &changed.cell));
    let mut axes = IndexSet::<String>::from_iter(varying_axes(touched));
    axes.extend(["workload", "concurrency"].map(String::from));
    let axes = Vec::from_iter(axes);

    let names = |cells: &[Object]| {
        cells
            .iter()
            .map(|cell| (Tone::Plain, describe_cell(cell, &axes)))
            .collect()
    };
    add_list("Cells added", names(&diff.added), document);
    add_list("Cells removed", names(&diff.removed), document);
    let mut changed = Vec::new();
    for cell in &diff.changed {
        let text = format!(
            "{}: {}",
            describe_cell(&cell.cell, &axes),
            cell.changes.join(", ")
        );
        if cell.comparable {
            changed.push((Tone::Plain, text));
        } else {
            changed.push((Tone::Doubtful, text + " (not comparable with the baseline)"));
        }
    }
    add_list("Cells changed", changed, document);
}

fn add_list(heading: &str, lines: Vec<(Tone, String)>, document: &mut Document) {
    if !lines.is_empty() {
        document.heading(heading);
        document.list(lines);
    }
}
