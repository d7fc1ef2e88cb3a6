//! Trends over a folder of sittings.

use serde_json::{Value, json};

use crate::support::{Project, number, sim_plan};

/// A project whose `base.jsonl` is a baseline of two cells.
fn measured() -> Project {
    let project = Project::new(&sim_plan("", "concurrency = [1, 2]\nreps = 2"));
    project.simulate().exits(0);
    project.call("baseline 0.jsonl --out base.jsonl").exits(0);
    project
}

/// One night's sitting, in which the second cell has this throughput.
fn night(project: &Project, day: u32, output_tps: f64, edit: impl Fn(&mut Value)) -> String {
    let mut lines = String::new();
    for line in project.read("base.jsonl").lines() {
        let mut record: Value = serde_json::from_str(line).unwrap();
        if record["type"] == "header" {
            record["label"] = format!("night {day}").into();
            record["time"] = format!("2030-03-{day:02}T02:00:00Z").into();
            record["git_commit"] = format!("{day:02}c0ffee0123456789").into();
        } else if record["cell"]["concurrency"] == 2 {
            // Half a percent above or below, on alternate nights.
            let drift = if day.is_multiple_of(2) { 1.005 } else { 0.995 };
            record["metrics"]["output_tps"] = (output_tps * drift).into();
        }
        edit(&mut record);
        lines += &format!("{record}\n");
    }
    lines
}

/// Twelve nights, of which the last four have a new server that is a tenth slower. The files' names
/// are not in the order of time.
fn with_a_change() -> Project {
    let project = measured();
    for day in 1..=12 {
        let text = match day {
            ..=8 => night(&project, day, 100.0, |_| {}),
            _ => night(&project, day, 90.0, |record| {
                if let Some(version) = record.pointer_mut("/servers/e/version") {
                    *version = "2.0".into();
                }
            }),
        };
        project.write(&format!("nights/{day}.jsonl"), text);
    }
    project
}

#[test]
fn a_change_is_put_at_its_first_night_with_what_changed_in_the_server() {
    let project = with_a_change();
    let history = project.call("history nights --format json").exits(0).json();
    let [change] = &history["changes"].as_array().unwrap()[..] else {
        panic!("{}", history["changes"]);
    };
    assert_eq!(
        json!([
            change["cell"]["concurrency"],
            change["metric"],
            change["first"]
        ]),
        json!([2, "output_tps", "night 9"])
    );
    assert!((number(&change["change"]) + 0.1).abs() < 1e-9);

    project
        .call("history nights")
        .exits(0)
        .says("Changed at night 9 (2030-03-09, commit 09c0ffee)")
        .says("output_tps in b concurrency=2: 100 -> 90, -10.0%, worse")
        .says("version: inferplan-sim -> 2.0");
}

#[test]
fn every_format_has_the_change_and_keeps_a_label_as_text() {
    let project = with_a_change();
    let hostile = project.read("nights/9.jsonl").replace("night 9", "=<b>|x");
    project.write("nights/9.jsonl", hostile);
    let printed = |format: &str| {
        project
            .call(&format!("history nights --format {format}"))
            .exits(0)
    };

    printed("markdown").says("=&lt;b&gt;\\|x");
    let page = printed("html").has_no("<b>").says("change worse");
    assert_eq!(page.stdout.matches("<svg").count(), 6);
    let table = printed("csv").stdout;
    assert_eq!(table.lines().count(), 1 + 12 * 6);
    assert!(
        table
            .lines()
            .any(|row| row.contains(",'=<b>|x,") && row.contains(",-0.1"))
    );
}

#[test]
fn one_bad_night_is_unconfirmed_and_then_forgotten() {
    let project = measured();
    let mut sittings: String = (1..=9)
        .map(|day| night(&project, day, 100.0, |_| {}))
        .collect();
    let mut after = |day: u32, output_tps: f64| {
        sittings += &night(&project, day, output_tps, |_| {});
        let history = project
            .write("all.jsonl", &sittings)
            .call("history all.jsonl --format json")
            .exits(0)
            .json();
        ["changes", "unconfirmed"].map(|list| history[list].as_array().unwrap().len())
    };
    assert_eq!(after(10, 50.0), [0, 1]);
    assert_eq!(after(11, 100.0), [0, 0]);
    project
        .call("history all.jsonl")
        .says("left out of its noise: night 10");
}

#[test]
fn work_that_changed_starts_a_new_series() {
    let project = measured();
    for day in 1..=12 {
        let text = match day {
            ..=6 => night(&project, day, 100.0, |_| {}),
            _ => night(&project, day, 50.0, |record| {
                if let Some(cap) = record.pointer_mut("/terms/max_tokens") {
                    *cap = 64.into();
                }
            }),
        };
        project.write(&format!("nights/{day}.jsonl"), text);
    }
    let history = project
        .call("history nights --metric output_tps --format json")
        .exits(0)
        .json();
    assert_eq!(history["changes"], json!([]));
    assert_eq!(history["series"].as_array().unwrap().len(), 4);
    project
        .call("history nights")
        .says("The work changed at night 7")
        .says("max_tokens: 32 -> 64");
}

#[test]
fn a_stray_damaged_or_repeated_file_is_named_and_the_rest_are_read() {
    let project = with_a_change();
    let whole = night(&project, 20, 90.0, |_| {});
    project
        .write("nights/README.md", "Nightly runs")
        .write("nights/empty.jsonl", "")
        .write("nights/older/copy.jsonl", project.read("nights/1.jsonl"))
        .write(
            "nights/damaged.jsonl",
            whole.replacen("\"rep\":0", "\"rep\":", 1),
        )
        .write("nights/cut.jsonl", &whole[..whole.len() - 200])
        .write("nights/.git/hidden.jsonl", "");
    let outcome = project
        .call("history nights missing.jsonl --format json")
        .exits(0)
        .says("README.md is not a results file")
        .says("empty.jsonl is not a results file")
        .says("copy.jsonl repeats a sitting")
        .says("damaged.jsonl: line 2")
        .says("cut.jsonl is not whole")
        .says("cannot read missing.jsonl")
        .has_no("hidden");
    assert_eq!(outcome.json()["sittings"].as_array().unwrap().len(), 13);
    assert_eq!(outcome.json()["changes"][0]["first"], "night 9");

    project
        .call("history nights/README.md")
        .exits(2)
        .says("no valid run");
    project
        .call("history 0.jsonl base.jsonl")
        .exits(0)
        .says("too few sittings");
}

#[test]
fn more_repetitions_with_other_prompts_are_no_change() {
    let project = measured();
    for day in 1..=12 {
        let mut text = night(&project, day, 100.0, |_| {});
        if day > 8 {
            let slow = night(&project, day, 50.0, |record| record["rep"] = 2.into());
            let extra = slow
                .lines()
                .find(|line| line.contains("\"concurrency\":2"))
                .unwrap();
            text = text.replacen(
                "{\"type\":\"end\"",
                &format!("{extra}\n{{\"type\":\"end\""),
                1,
            );
        }
        project.write(&format!("nights/{day}.jsonl"), text);
    }
    project
        .call("history nights")
        .exits(0)
        .says("No change stands out");
}
