//! CSV, with a row for each run of some results, or for each point of a history.

use indexmap::IndexSet;
use serde_json::Value;

use crate::analysis::{History, LevelChange};
use crate::json::to_text;
use crate::metric::Figure;
use crate::results::Results;
use crate::text::printable;

pub fn render(files: &[Results]) -> String {
    let runs = || files.iter().flat_map(|file| file.runs.values());
    let axes: IndexSet<&String> = runs().flat_map(|run| run.cell.keys()).collect();
    let figures: IndexSet<Figure> = runs().flat_map(|run| run.metrics.figures()).collect();

    let mut header = vec!["file".to_owned(), "label".to_owned()];
    header.extend(axes.iter().map(|axis| as_text(axis)));
    header.extend(["rep", "status", "simulated", "reasons"].map(String::from));
    header.extend(figures.iter().map(|figure| as_text(&figure.to_string())));
    let mut rows = vec![header];
    for file in files {
        for run in file.runs.values() {
            let mut row = vec![
                as_text(&file.path.to_string_lossy()),
                as_text(file.header.label.as_deref().unwrap_or_default()),
            ];
            row.extend(axes.iter().map(|axis| axis_field(run.cell.get(*axis))));
            row.push(run.rep.to_string());
            row.push(run.status.to_string());
            row.push(run.simulated.to_string());
            row.push(as_text(&run.reasons.join("; ")));
            row.extend(
                figures
                    .iter()
                    .map(|figure| number_field(run.metrics.get(figure))),
            );
            rows.push(row);
        }
    }
    write_rows(rows)
}

pub fn render_history(history: &History) -> String {
    let axes: IndexSet<&String> = history
        .series
        .iter()
        .flat_map(|series| series.cell.keys())
        .collect();
    let mut header =
        Vec::from(["file", "label", "time", "commit", "server", "simulated"].map(String::from));
    header.extend(axes.iter().map(|axis| as_text(axis)));
    header.extend(
        [
            "metric",
            "series",
            "value",
            "level",
            "change",
            "noise",
            "tightest_gate",
        ]
        .map(String::from),
    );

    let mut rows = vec![header];
    for (number, series) in history.series.iter().enumerate() {
        let endpoint = series.cell.get("endpoint").map(to_text).unwrap_or_default();
        let changes: Vec<&LevelChange> = history.changes_in(series).collect();
        for point in &series.points {
            let sitting = &history.sittings[point.sitting];
            let commit = sitting.commit.as_deref().unwrap_or_default();
            let server = sitting.servers.get(&endpoint).map_or("", String::as_str);
            let change = changes
                .iter()
                .find(|change| change.sitting == point.sitting)
                .and_then(|change| change.change);
            let mut row = Vec::from(
                [&sitting.file, &sitting.label, &sitting.time, commit, server].map(as_text),
            );
            row.push(sitting.simulated.to_string());
            row.extend(axes.iter().map(|axis| axis_field(series.cell.get(*axis))));
            row.push(as_text(&series.metric.to_string()));
            row.push(number.to_string());
            row.extend(
                [
                    Some(point.value),
                    point.level,
                    change,
                    series.noise,
                    series.tightest_gate,
                ]
                .map(number_field),
            );
            rows.push(row);
        }
    }
    write_rows(rows)
}

fn write_rows(rows: Vec<Vec<String>>) -> String {
    let mut table = csv::Writer::from_writer(Vec::new());
    for row in rows {
        table
            .write_record(row)
            .expect("every row is as long as the header");
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned()
}

fn number_field(number: Option<f64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

fn axis_field(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(number @ Value::Number(_)) => to_text(number),
        Some(other) => as_text(&to_text(other)),
    }
}

/// A spreadsheet would run text that begins like a formula.
fn as_text(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}
