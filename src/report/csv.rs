//! CSV, with a row for each run.

use indexmap::IndexSet;
use serde_json::Value;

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
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(header).expect("it is written to memory");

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
            for figure in &figures {
                row.push(
                    run.metrics
                        .get(figure)
                        .map(|value| value.to_string())
                        .unwrap_or_default(),
                );
            }
            table
                .write_record(row)
                .expect("every row is as long as the header");
        }
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned()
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
