//! JSON, for scripts.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use crate::analysis::{Capacity, CellRuns, by_cell, capacities};
use crate::json::Object;
use crate::results::{End, GateVerdict, Header, Results, Run};
use crate::text::is_control;

#[derive(Serialize)]
struct File<'a> {
    path: String,
    header: &'a Header,
    cells: Vec<Cell<'a>>,
    runs: Vec<&'a Run>,
    capacity: Vec<Capacity>,
    gates: &'a [GateVerdict],
    end: &'a Option<End>,
}

#[derive(Serialize)]
struct Cell<'a> {
    cell: &'a Object,
    runs: usize,
    valid_runs: usize,
    /// Each figure over the valid runs, as tables and gates see it.
    metrics: IndexMap<String, Option<f64>>,
}

pub fn render(files: &[Results]) -> String {
    fn cell(cell: CellRuns) -> Cell {
        let figures: IndexSet<String> =
            cell.valid().flat_map(|run| run.metrics.figures()).collect();
        let metrics = figures
            .into_iter()
            .map(|figure| (cell.value(&figure, None), figure))
            .map(|(value, figure)| (figure, value))
            .collect();
        Cell {
            cell: cell.axes,
            runs: cell.runs.len(),
            valid_runs: cell.valid().count(),
            metrics,
        }
    }
    let files = files.iter().map(|file| File {
        path: file.path.display().to_string(),
        header: &file.header,
        cells: by_cell(file).into_values().map(cell).collect(),
        runs: file.runs.values().collect(),
        capacity: capacities(file),
        gates: &file.gates,
        end: &file.end,
    });
    pretty(&IndexMap::from([("files", files.collect::<Vec<_>>())]))
}

/// JSON escapes only the low control characters. A terminal obeys the others too.
pub fn pretty(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).unwrap_or_default() + "\n";
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    json.chars().fold(String::new(), |mut safe, c| {
        let _ = if is_control(c) && c != '\n' {
            write!(safe, "\\u{:04x}", u32::from(c))
        } else {
            safe.write_char(c)
        };
        safe
    })
}
