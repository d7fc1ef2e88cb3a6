//! Files that a release wrote open, pair, resume and rerun in every later one.

use serde_json::{Value, json};

use crate::support::*;

fn released(project: &Project) -> Outcome {
    Outcome::of_file(project.read("results.jsonl"))
}

fn reported_runs(project: &Project, file: &str) -> Vec<Value> {
    let report = project
        .call(&format!("report {file} --format json"))
        .exits(0)
        .json();
    report["files"][0]["runs"].as_array().unwrap().clone()
}

/// A newer analysis may add figures.
fn assert_holds(read: &Value, written: &Value, path: &str) {
    match written {
        Value::Object(fields) => {
            for (name, field) in fields {
                assert_holds(&read[name], field, &format!("{path}.{name}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(read.as_array().unwrap().len(), items.len(), "{path}");
            for (index, item) in items.iter().enumerate() {
                assert_holds(&read[index], item, &format!("{path}.{index}"));
            }
        }
        _ => assert_eq!(read, written, "{path}"),
    }
}

#[test]
fn every_field_of_a_run_comes_out_as_it_was_written() {
    let project = Project::of_first_release();
    let written = released(&project).runs();
    let read = reported_runs(&project, "results.jsonl");
    assert_eq!(read.len(), 5);
    for (written, read) in written.iter().zip(&read) {
        for (field, value) in written.as_object().unwrap() {
            if field != "type" {
                assert_holds(&read[field], value, field);
            }
        }
    }
    project
        .call("report results.jsonl")
        .has_no("analysed again");
}

#[test]
fn results_and_a_baseline_pair_with_new_runs() {
    let project = Project::of_first_release();
    project
        .call("gate results.jsonl --baseline baseline.jsonl")
        .exits(0);
    for baseline in ["baseline.jsonl", "results.jsonl"] {
        let gates = project
            .run_with(&format!("--simulate --baseline {baseline}"))
            .exits(0)
            .records("gate");
        assert_eq!(gates[1]["cells"][1]["value"], 1.0);
    }
    project
        .call("compare baseline.jsonl 0.jsonl")
        .exits(0)
        .has_no("not comparable");
}

#[test]
fn a_rerun_sends_the_same_prompts() {
    let project = Project::of_first_release();
    let again = project
        .call("rerun results.jsonl --out again.jsonl --baseline baseline.jsonl")
        .exits(0);
    assert_eq!(again.prompts(), released(&project).prompts());
}

#[test]
fn a_file_that_was_cut_short_resumes_with_the_same_prompts() {
    let project = Project::of_first_release();
    let whole = released(&project);
    project.write("cut.jsonl", &whole.file[..whole.file.len() / 2]);
    let resumed = project
        .call("resume cut.jsonl --baseline baseline.jsonl")
        .exits(0);
    assert_eq!(resumed.runs()[0], whole.runs()[0]);
    assert_eq!(resumed.prompts(), whole.prompts());
}

#[test]
fn a_figure_from_an_older_analysis_is_worked_out_again_from_the_requests() {
    let project = Project::of_first_release();
    project.edit_runs("results.jsonl", "wrong.jsonl", |run| {
        run["metrics"]["error_rate"] = json!(0.5);
        run["metrics"]["ttft_ms"]["p50"] = json!(1e6);
    });
    let before = project.read("wrong.jsonl");
    assert_eq!(
        reported_runs(&project, "wrong.jsonl"),
        reported_runs(&project, "results.jsonl")
    );
    project.call("report wrong.jsonl").says("analysed again");
    project
        .call("gate wrong.jsonl --baseline baseline.jsonl")
        .exits(0);
    assert_eq!(project.read("wrong.jsonl"), before);
}

#[test]
fn analysing_a_new_file_again_gives_the_records_that_the_run_wrote() {
    let project = Project::of_first_release();
    project
        .run_with("--simulate --baseline baseline.jsonl")
        .exits(0);
    project.edit_runs("0.jsonl", "stale.jsonl", |run| {
        run["analysis"] = json!(0);
        run["metrics"] = json!({});
    });
    assert_eq!(
        reported_runs(&project, "stale.jsonl"),
        reported_runs(&project, "0.jsonl")
    );
}

#[test]
fn a_run_whose_records_are_not_all_there_stands_as_it_was_written() {
    let project = Project::new(&sim_plan("", "concurrency = 2\nrequests = 6\nwarmup = 1"));
    project.simulate().exits(0);
    project.edit_runs("0.jsonl", "stale.jsonl", |run| run["analysis"] = json!(0));
    project.edit_runs("stale.jsonl", "uncounted.jsonl", |run| {
        run["other_requests"] = Value::Null
    });
    let edits: [fn(&str) -> String; 5] = [
        |line| {
            if line.contains(r#""phase":"warmup""#) {
                String::new()
            } else {
                line.into()
            }
        },
        |line| {
            if line.contains(r#""index":5,"phase""#) {
                String::new()
            } else {
                line.into()
            }
        },
        |line| line.replace(r#""timeline""#, r#""unknown""#),
        |line| line.replace(r#""output_sha256""#, r#""unknown""#),
        |line| line.replace(r#""index":5,"phase""#, r#""index":5,"pha"#),
    ];
    for file in ["stale.jsonl", "uncounted.jsonl"] {
        let written = &reported_runs(&project, file)[0];
        for edit in edits {
            let text: String = project.read(file).split_inclusive('\n').map(edit).collect();
            project.write("slim.jsonl", text);
            project
                .call("gate slim.jsonl")
                .exits(0)
                .says("as an older release wrote them");
            let read = &reported_runs(&project, "slim.jsonl")[0];
            assert_eq!(read["metrics"], written["metrics"]);
            assert_eq!(read["hashes"], written["hashes"]);
        }
    }
}

#[test]
fn a_released_file_can_come_through_a_pipe() {
    let line = format!("cat results.jsonl | {BINARY} gate /dev/stdin --baseline baseline.jsonl");
    let project = Project::of_first_release();
    let output = project.program("sh", &["-c", &line]).output().unwrap();
    Outcome::new(output, String::new())
        .exits(0)
        .says("2 gates passed");
}
