//! Each gate's verdict, and the cells in which it did not pass.

use std::cmp::Reverse;

use itertools::Itertools;

use super::comparison::describe_change;
use crate::report::document::{Document, Tone};
use crate::results::{CellVerdict, GateVerdict, Results, Verdict, describe_cell, varying_axes};
use crate::text::counted;

pub fn add_gates(results: &Results, document: &mut Document) {
    if !results.gates.is_empty() {
        document.heading("Gates");
    }
    for gate in &results.gates {
        add_gate(gate, document);
    }
}

fn add_gate(gate: &GateVerdict, document: &mut Document) {
    let tone = match gate.status {
        Verdict::Pass => Tone::Good,
        Verdict::Skipped => Tone::Quiet,
        Verdict::Inconclusive => Tone::Doubtful,
        Verdict::Fail => Tone::Bad,
    };
    let status = gate.status.to_string().to_uppercase();
    document.line(
        tone,
        format!(
            "{status}  {}: {} {} ({})",
            gate.name,
            gate.metric,
            gate.rule,
            range_of_values(gate)
        ),
    );

    let axes = varying_axes(gate.cells.iter().map(|cell| &cell.cell));
    let (passed, others): (Vec<_>, Vec<_>) = gate
        .cells
        .iter()
        .partition(|cell| cell.status == Verdict::Pass);
    let worst_first = others
        .into_iter()
        .sorted_by_key(|cell| Reverse(cell.status));
    document.list(worst_first.map(|cell| {
        let place = describe_cell(&cell.cell, &axes);
        (
            Tone::Quiet,
            format!(
                "  {} in {place}: {}",
                cell.status,
                describe_cell_verdict(gate, cell)
            ),
        )
    }));
    if let Some(note) = passed.iter().find_map(|cell| cell.note.as_ref()) {
        document.line(Tone::Quiet, format!("  note: {note}"));
    }
}

fn range_of_values(gate: &GateVerdict) -> String {
    if gate.cells.is_empty() {
        return "none of its cells was chosen to run".into();
    }
    let values = gate.cells.iter().filter_map(|cell| cell.value);
    let Some((min, max)) = values.minmax().into_option() else {
        return format!("no figure in {}", counted(gate.cells.len(), "cell"));
    };
    let min = gate.unit().format(min);
    let max = gate.unit().format(max);
    let cells = counted(gate.cells.len(), "cell");
    if min == max {
        format!("{min} in {cells}")
    } else {
        format!("{min} to {max} in {cells}")
    }
}

pub fn describe_cell_verdict(gate: &GateVerdict, cell: &CellVerdict) -> String {
    let value = cell.value.map(|value| gate.unit().format(value));
    let change = cell.change.as_ref().map(describe_change);
    [value, change, cell.note.clone()]
        .into_iter()
        .flatten()
        .join("; ")
}
