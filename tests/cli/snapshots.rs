//! What each report looks like. After a change that is meant, `cargo insta review` updates these.

use insta::assert_snapshot;

use crate::support::*;

#[test]
fn reports_look_as_they_did() {
    let project = Project::of_first_release();
    let commands = [
        ("report_text", "report results.jsonl"),
        ("report_markdown", "report results.jsonl --format markdown"),
        ("report_html", "report results.jsonl --format html"),
        ("report_csv", "report results.jsonl --format csv"),
        ("report_junit", "report results.jsonl --format junit"),
        ("compare", "compare baseline.jsonl results.jsonl"),
        ("gate_without_baseline", "gate results.jsonl"),
        ("plan", "plan plan.toml"),
    ];
    for (name, line) in commands {
        assert_snapshot!(name, project.call(line).stdout);
    }
}
