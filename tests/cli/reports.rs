//! Report formats, and reading results files.

use indoc::indoc;

use crate::support::*;

#[test]
fn hostile_text_stays_text_in_every_format() {
    let project = Project::new(&sim_plan(
        "",
        "concurrency = [1, 2]\nvary.model = [\"=cmd|' /C calc'!A0\", \"<img src=x>\"]",
    ));
    project
        .run_with(
            "--simulate --label '@me <script>alert(1)</script> [a](http://b) \u{1b}[31m\u{9b}2J'",
        )
        .exits(0);
    project.edit_runs("0.jsonl", "1.jsonl", |run| {
        (run["status"], run["reasons"]) = (
            "failed".into(),
            serde_json::json!(["</p><script>\u{1b}]0;x\u{7}\n# heading"]),
        )
    });
    for format in ["text", "markdown", "html", "csv", "json", "junit"] {
        let report = project
            .call(&format!("report 0.jsonl 1.jsonl --format {format}"))
            .exits(0)
            .stdout;
        assert!(!report.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{format}");
        assert!(!report.contains("\n# heading"), "{format}");
        match format {
            "markdown" | "html" | "junit" => {
                assert!(
                    !report.contains("<script")
                        && !report.contains("<img")
                        && report.contains("&lt;"),
                    "{format}"
                )
            }
            "csv" => assert!(report.contains(",'=cmd") && report.contains(",'@me")),
            _ => {}
        }
    }
    project
        .call("report 0.jsonl --format markdown")
        .has_no("[a](")
        .has_no("@me")
        .says("cmd\\|");
}

#[test]
fn text_fits_100_columns_and_shows_the_chosen_columns() {
    let columns = ["ttft_ms", "e2e_ms", "decode_tps", "first_answer_ms"]
        .iter()
        .flat_map(|name| ["p50", "p99", "max"].map(|statistic| format!("{name}.{statistic}")));
    let project = Project::new(&sim_plan(
        "",
        &format!(
            "concurrency = [1, 2]\ncolumns = {:?}",
            columns.collect::<Vec<_>>()
        ),
    ));
    let outcome = project
        .simulate()
        .exits(0)
        .says("first_answer_ms")
        .says("too few samples");
    assert!(
        outcome
            .stdout
            .lines()
            .all(|line| line.chars().count() <= 100)
    );
    assert!(!outcome.stdout.contains("output_tps"));
    assert_eq!(project.call("report 0.jsonl").stdout, outcome.stdout);
    assert!(outcome.stderr.contains("run 2 of 2"));
    assert!(!outcome.stderr.contains(['\r', '\u{1b}']));
}

#[test]
fn each_format_carries_the_figures_and_the_verdict() {
    let project = Project::new(&sim_plan(
        "",
        indoc! {r#"
            concurrency = [1, 2]
            reps = 2
            [gate.g]
            metric = "peak_concurrency"
            max = 1"#},
    ));
    let rate = project.simulate().exits(1).metric("output_tps");
    let report = |format: &str| {
        project
            .call(&format!("report 0.jsonl --format {format}"))
            .exits(0)
    };
    assert_eq!(
        report("json").json()["files"][0]["cells"][1]["metrics"]["peak_concurrency"],
        2.0
    );
    let csv = report("csv").stdout;
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 5);
    assert_eq!(
        rows[1][rows[0]
            .iter()
            .position(|name| *name == "output_tps")
            .unwrap()],
        rate.to_string().as_str()
    );
    report("junit").says("tests=\"4\"").says("failures=\"1\"");
    let html = report("html")
        .says("Throughput against stream speed")
        .says("Timeline of each stream")
        .says("Provenance")
        .has_no("http:")
        .has_no("NaN")
        .stdout;
    assert!(html.find("FAIL (simulated)") < html.find("<h2>"));
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_place() {
    let project = Project::new(&sim_plan("", ""));
    let file = project.simulate().file;
    project
        .call("report plan.toml")
        .exits(2)
        .says("not a results file");
    project
        .write("new.jsonl", file.replace("\"format\":1", "\"format\":99"))
        .call("report new.jsonl")
        .exits(2)
        .says("upgrade");
    project
        .write("bad.jsonl", file.replacen("\n", "\n{oops\n", 1))
        .call("report bad.jsonl")
        .exits(2)
        .says("line 2");
    project
        .write("torn.jsonl", &file[..file.len() - 9])
        .call("report torn.jsonl")
        .exits(0)
        .says("torn")
        .says("did not run to its end");
    project
        .write("crlf.jsonl", file.replace('\n', "\r\n"))
        .call("report crlf.jsonl --format html")
        .exits(0)
        .says("Timeline of each stream");
}

#[test]
fn a_file_that_ended_before_any_load_is_reported_as_not_run() {
    let project = Project::new(&sim_plan("", ""));
    let header = project.simulate().exits(0).records("header").remove(0);
    let end = r#"{"type":"end","time":"","exit":2,"stopped":"the prompt is too long"}"#;
    project
        .write("1.jsonl", format!("{header}\n{end}\n"))
        .call("report 1.jsonl")
        .says("NOT RUN");
}
