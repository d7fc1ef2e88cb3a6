//! Each gate's verdict, and the cells in which it did not pass.

use std::cmp::Reverse;

use itertools::Itertools;

use super::change::{describe_briefly, describe_change, describe_drift, describe_range};
use super::diagnosis::{describe_diagnosis, describe_server_changes};
use super::replies::{describe_replies, describe_token_change};
use crate::metric::Unit;
use crate::report::document::{Document, Tone};
use crate::results::{
    CellVerdict, Change, GateVerdict, Results, Verdict, describe_cell, varying_axes,
};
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
    let axes = varying_axes(gate.cells.iter().map(|cell| &cell.cell));
    let figures = worst_change(gate, &axes).unwrap_or_else(|| range_of_values(gate));
    let status = gate.status.to_string().to_uppercase();
    document.line(
        tone,
        format!(
            "{status}  {}: {} {} ({figures})",
            gate.name, gate.metric, gate.rule
        ),
    );

    let (passed, others): (Vec<_>, Vec<_>) = gate
        .cells
        .iter()
        .partition(|cell| cell.status == Verdict::Pass && cell.replies.is_none());
    let worst_first = others
        .into_iter()
        .sorted_by_key(|cell| Reverse(cell.status));
    document.list_groups(worst_first.map(|cell| {
        let place = describe_cell(&cell.cell, &axes);
        let mut lines = vec![format!(
            "  {} in {place}: {}",
            cell.status,
            describe_cell_verdict(gate, cell)
        )];
        lines.extend(cell.diagnosis.iter().flat_map(describe_diagnosis));
        lines.extend(cell.replies.iter().flat_map(describe_replies));
        (Tone::Quiet, lines)
    }));
    let is_explained =
        |cell: &CellVerdict| cell.diagnosis.is_some() || !cell.server_changes.is_empty();
    if gate.cells.iter().any(is_explained) {
        let changes =
            describe_server_changes(gate.cells.iter().flat_map(|cell| &cell.server_changes));
        document.line(Tone::Quiet, format!("  {changes}"));
    }
    if let Some(note) = describe_token_change(
        gate.cells
            .iter()
            .filter_map(|cell| cell.prompt_token_change),
    ) {
        document.line(Tone::Doubtful, format!("  {note}"));
    }
    if let Some(note) = passed.iter().find_map(|cell| cell.note.as_ref()) {
        document.line(Tone::Quiet, format!("  note: {note}"));
    }
    if let Some(evidence) = describe_evidence(gate) {
        document.line(Tone::Quiet, format!("  {evidence}"));
    }
}

/// The change in the cell with the worst verdict, and among those the greatest loss.
fn worst_change(gate: &GateVerdict, axes: &[String]) -> Option<String> {
    let better = gate.figure()?.better();

    let changed = gate
        .cells
        .iter()
        .filter_map(|cell| Some((cell, cell.change?)));
    let (cell, change) = changed.max_by(|(a, change_a), (b, change_b)| {
        a.status
            .cmp(&b.status)
            .then(change_a.loss(better).total_cmp(&change_b.loss(better)))
    })?;
    let step = describe_briefly(gate.unit(), &change);
    Some(match gate.cells.len() {
        1 => step,
        cells => format!(
            "{step} in {}, the worst of {cells} cells",
            describe_cell(&cell.cell, axes)
        ),
    })
}

fn describe_evidence(gate: &GateVerdict) -> Option<String> {
    let changes: Vec<&Change> = gate
        .cells
        .iter()
        .filter_map(|cell| cell.change.as_ref())
        .collect();
    let detectable = describe_range(
        Unit::Fraction,
        changes.iter().filter_map(|change| change.detectable),
    );
    let unit = if changes.iter().any(|change| change.in_points) {
        " points"
    } else {
        "%"
    };
    let detectable = detectable.map(|loss| {
        format!(
            "The least loss that these runs could detect is {}.",
            loss.replace('%', unit)
        )
    });
    let sentences = [describe_drift(&changes), detectable]
        .into_iter()
        .flatten()
        .join(" ");
    (!sentences.is_empty()).then_some(sentences)
}

fn range_of_values(gate: &GateVerdict) -> String {
    if gate.cells.is_empty() {
        return "none of its cells was chosen to run".into();
    }
    let values = gate.cells.iter().filter_map(|cell| cell.value);
    let range = describe_range(gate.unit(), values).unwrap_or("no figure".into());
    format!("{range} in {}", counted(gate.cells.len(), "cell"))
}

pub fn describe_cell_verdict(gate: &GateVerdict, cell: &CellVerdict) -> String {
    let figures = match &cell.change {
        Some(change) => Some(describe_change(gate.unit(), change)),
        None => cell.value.map(|value| gate.unit().format(value)),
    };
    figures.iter().chain(&cell.note).join("; ")
}
