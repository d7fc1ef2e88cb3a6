//! JSON, for scripts.

use indexmap::IndexMap;
use serde::Serialize;

use crate::analysis::{Capacity, CellRuns, by_cell, capacities};
use crate::json::Object;
use crate::metric::Figure;
use crate::results::{End, GateVerdict, Header, Results, Run};
use crate::text::is_control;

#[derive(Serialize)]
struct JsonReport<'a> {
    files: Vec<FileReport<'a>>,
}

#[derive(Serialize)]
struct FileReport<'a> {
    path: String,
    header: &'a Header,
    cells: Vec<CellReport<'a>>,
    runs: Vec<&'a Run>,
    replaced: &'a [Run],
    capacity: Vec<Capacity>,
    gates: &'a [GateVerdict],
    end: &'a Option<End>,
}

#[derive(Serialize)]
struct CellReport<'a> {
    cell: &'a Object,
    runs: usize,
    valid_runs: usize,
    /// Each figure over the valid runs, as tables and gates see it.
    metrics: IndexMap<Figure, Option<f64>>,
}

pub fn render(files: &[Results]) -> String {
    pretty(&JsonReport {
        files: files.iter().map(file_report).collect(),
    })
}

fn file_report(file: &Results) -> FileReport<'_> {
    FileReport {
        path: file.path.display().to_string(),
        header: &file.header,
        cells: by_cell(file).into_values().map(cell_report).collect(),
        runs: file.runs.values().collect(),
        replaced: &file.replaced,
        capacity: capacities(file),
        gates: &file.gates,
        end: &file.end,
    }
}

fn cell_report(cell: CellRuns) -> CellReport {
    let mut metrics = IndexMap::new();
    for figure in cell.valid().flat_map(|run| run.metrics.figures()) {
        metrics
            .entry(figure)
            .or_insert_with_key(|figure| cell.value(figure, None));
    }
    CellReport {
        cell: cell.axes,
        runs: cell.runs.len(),
        valid_runs: cell.valid().count(),
        metrics,
    }
}

/// JSON escapes only the low control characters. A terminal obeys the others too.
pub fn pretty(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).unwrap_or_default() + "\n";
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_control(c) && c != '\n' {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
