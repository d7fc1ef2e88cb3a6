//! CSV, with a row for each run.

use indexmap::IndexSet;

use crate::json::to_text;
use crate::results::Results;
use crate::text::printable;

pub fn render(files: &[Results]) -> String {
    let runs = || {
        files
            .iter()
            .flat_map(|file| file.runs.values().map(move |run| (file, run)))
    };
    let axes: IndexSet<&String> = runs().flat_map(|(_, run)| run.cell.keys()).collect();
    let figures: IndexSet<String> = runs().flat_map(|(_, run)| run.metrics.figures()).collect();
    let fixed = ["rep", "status", "simulated", "reasons"];
    let header = ["file", "label"]
        .into_iter()
        .chain(axes.iter().map(|axis| axis.as_str()))
        .chain(fixed)
        .chain(figures.iter().map(String::as_str));
    let mut table = csv::Writer::from_writer(Vec::new());
    let _ = table.write_record(header.map(as_text));
    for (file, run) in runs() {
        let source = [
            &file.path.display().to_string(),
            file.header.label.as_deref().unwrap_or_default(),
        ]
        .map(as_text);
        let cell = axes.iter().map(|axis| match run.cell.get(*axis) {
            None | Some(serde_json::Value::Null) => String::new(),
            Some(number) if number.is_number() => to_text(number),
            Some(other) => as_text(&to_text(other)),
        });
        let outcome = [
            run.rep.to_string(),
            run.status.name(),
            run.simulated.to_string(),
            as_text(&run.reasons.join("; ")),
        ];
        let values = figures.iter().map(|figure| {
            run.metrics
                .get(figure)
                .map(|value| value.to_string())
                .unwrap_or_default()
        });
        let _ = table.write_record(source.into_iter().chain(cell).chain(outcome).chain(values));
    }
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned()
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
