//! Two sets of runs side by side.

use indexmap::IndexSet;

use super::columns::{axis_values, for_comparison};
use super::document::{Document, Table, Tone};
use crate::analysis::{Agreement, CellRuns, Comparison, Pairing, by_cell};
use crate::metric::{Better, direction_of, show};
use crate::planner::{describe, varying_axes};
use crate::results::{Change, Results};
use crate::text::counted;

fn percent(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}

fn interval_words(change: &Change) -> Option<String> {
    change
        .interval
        .map(|[low, high]| format!("{} to {}", percent(low), percent(high)))
}

pub fn change_words(change: &Change) -> String {
    let interval = interval_words(change)
        .map(|interval| format!(" (95% interval {interval})"))
        .unwrap_or_default();
    format!(
        "{}{interval}",
        change.change.map_or("up from 0".into(), percent)
    )
}

pub fn add(comparison: &Comparison, document: &mut Document) {
    document.heading(format!("{} against {}", comparison.new, comparison.base));
    let mut axes = varying_axes(
        comparison
            .cells
            .iter()
            .map(|cell| &cell.cell)
            .chain(&comparison.only_in_base),
    );
    if axes.is_empty() {
        axes.push("bench".into());
    }
    let row = |cell, (figure, change): (&String, &Change)| {
        let sense = match change.interval {
            Some([low, high])
                if (low > 0.0 || high < 0.0) && direction_of(figure) != Better::Neither =>
            {
                if (low > 0.0) == (direction_of(figure) == Better::Higher) {
                    "better"
                } else {
                    "worse"
                }
            }
            _ => "",
        };
        let numbers = [
            show(figure, change.base),
            show(figure, change.new),
            change.change.map_or("-".into(), percent),
            interval_words(change).unwrap_or("-".into()),
        ];
        axis_values(cell, &axes)
            .into_iter()
            .chain([figure.clone()])
            .chain(numbers)
            .chain([change.pairs.to_string(), sense.into()])
            .collect()
    };
    let rows: Vec<_> = comparison
        .cells
        .iter()
        .flat_map(|cell| cell.changes.iter().map(|change| row(&cell.cell, change)))
        .collect();
    let header = axes
        .iter()
        .cloned()
        .chain(
            [
                "metric",
                "base",
                "new",
                "change",
                "95% interval",
                "pairs",
                "",
            ]
            .map(String::from),
        )
        .collect();
    let has_rows = !rows.is_empty();
    document.table(Table {
        header,
        rows,
        keys: axes.len() + 1,
    });
    if has_rows {
        document.line(
            Tone::Quiet,
            "Figures are means of paired runs. By chance alone, one interval in twenty leaves out zero.",
        );
    }
    let refused = comparison.cells.iter().filter_map(|cell| {
        Some((
            Tone::Doubtful,
            format!(
                "{}: {}",
                describe(&cell.cell, &axes),
                cell.refused.as_ref()?
            ),
        ))
    });
    document.lines(refused);
    document.lines(comparison.only_in_base.iter().map(|cell| {
        (
            Tone::Quiet,
            format!("{}: only in {}", describe(cell, &axes), comparison.base),
        )
    }));
    let words =
        |agreement: Agreement| format!("{} of {}", agreement.same, counted(agreement.of, "pair"));
    if comparison.outputs.of > 0 {
        let own = match comparison.base_with_itself.of {
            0 => "never repeats a prompt, so its agreement with itself is unknown; set `same_every_rep = true`".into(),
            _ => format!("agrees with itself in {}", words(comparison.base_with_itself)),
        };
        document.line(
            Tone::Plain,
            format!(
                "Greedy output is unchanged in {}. The base {own}.",
                words(comparison.outputs)
            ),
        );
    }
}

/// Holds each later endpoint of one file against the first, in the cells that they share.
pub fn between_endpoints(results: &Results, document: &mut Document) {
    let endpoints: IndexSet<&str> = results
        .runs
        .values()
        .map(|run| run.axis("endpoint"))
        .collect();
    let Some(base) = endpoints.first().filter(|_| endpoints.len() > 1) else {
        return;
    };
    let (pairing, cells) = (Pairing::with_endpoint(results, base), by_cell(results));
    for other in endpoints.iter().skip(1) {
        let shared: Vec<CellRuns> = cells
            .values()
            .filter(|cell| cell.runs[0].axis("endpoint") == *other && pairing.has(cell.axes))
            .cloned()
            .collect();
        if !shared.is_empty() {
            let compared = Comparison::new(
                [base, other].map(|name| format!("endpoint {name}")),
                &pairing,
                &shared,
                |cell| for_comparison(results, cell),
            );
            add(
                &Comparison {
                    only_in_base: Vec::new(),
                    ..compared
                },
                document,
            );
        }
    }
}
