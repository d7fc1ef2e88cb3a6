//! Everything that went wrong in a bench. What differs only in its numbers is said once.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::analysis::{CellRuns, ungraded_mismatches};
use crate::report::document::Tone;
use crate::results::{Results, Run, Status, describe_cell};
use crate::text::counted;

struct Trouble {
    tone: Tone,
    label: String,
    text: String,
}

/// Like troubles, shown by the first of them.
struct TroubleGroup {
    first: Trouble,
    place: String,
    more: usize,
}

pub fn troubles<'a>(
    results: &Results,
    cells: &[CellRuns<'a>],
    replaced: impl Iterator<Item = &'a Run>,
    axes: &[String],
) -> Vec<(Tone, String)> {
    let mut groups = IndexMap::<String, TroubleGroup>::new();
    let runs = cells
        .iter()
        .flat_map(|cell| &cell.runs)
        .filter(|run| run.status != Status::Skipped);
    let found = runs.map(|run| (*run, troubles_of(results, run)));
    let found = found.chain(replaced.map(|run| (run, vec![replacement_of(run)])));
    for (run, troubles) in found {
        for trouble in troubles {
            // Without its numbers and plurals.
            let shape = trouble
                .text
                .replace(|c: char| c.is_ascii_digit() || "s,.".contains(c), "");
            groups
                .entry(trouble.label.clone() + &shape)
                .and_modify(|group| group.more += 1)
                .or_insert_with(|| TroubleGroup {
                    first: trouble,
                    place: format!("{} rep {}", describe_cell(&run.cell, axes), run.rep + 1),
                    more: 0,
                });
        }
    }
    let worst_first = groups
        .into_values()
        .sorted_by_key(|group| group.first.tone != Tone::Bad);
    let line = |TroubleGroup { first, place, more }| {
        let more = if more > 0 {
            format!(", and {more} more")
        } else {
            String::new()
        };
        (
            first.tone,
            format!("{} ({place}{more}): {}", first.label, first.text),
        )
    };
    worst_first.map(line).collect()
}

fn replacement_of(run: &Run) -> Trouble {
    let mut text = format!("`resume` repeated a run that was {}", run.status);
    if run.status != Status::Interrupted
        && let Some(reason) = run.reasons.first()
    {
        text += &format!(": {reason}");
    }
    Trouble {
        tone: Tone::Doubtful,
        label: "replaced".into(),
        text,
    }
}

fn troubles_of(results: &Results, run: &Run) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    let mut add = |tone, label: &str, text| {
        troubles.push(Trouble {
            tone,
            label: label.into(),
            text,
        })
    };
    for reason in &run.reasons {
        add(Tone::Bad, &run.status.to_string(), reason.clone());
    }
    let (tone, label) = match ungraded_mismatches(results, run) {
        0 => (Tone::Quiet, "not right"),
        _ => (Tone::Bad, "expect failed"),
    };
    for (mismatch, count) in &run.mismatches {
        add(
            tone,
            label,
            format!(
                "{count} of {}: {mismatch}",
                counted(run.requests, "request")
            ),
        );
    }
    for group in &run.errors {
        let message = &group.error.message;
        let is_already_said = run.reasons.iter().any(|reason| reason.ends_with(message));
        if run.status != Status::Interrupted && !is_already_said {
            add(
                Tone::Doubtful,
                "errors",
                format!("{}: {message}", counted(group.count, "request")),
            );
        }
    }
    for warning in &run.warnings {
        add(Tone::Doubtful, "note", warning.clone());
    }
    troubles
}
