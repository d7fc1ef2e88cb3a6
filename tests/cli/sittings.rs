//! Baselines of several sittings, and the drift between them.

use serde_json::{Value, json};

use crate::support::{Project, number, sim_plan};

/// A project whose `0.jsonl` has three runs, under a 5% gate on throughput.
fn measured() -> Project {
    let gate = "reps = 3\n[gate.g]\nmetric = 'output_tps'\nmax_regression = '5%'";
    let project = Project::new(&sim_plan("", gate));
    project.simulate().exits(4);
    project
}

/// A sitting whose runs all have one throughput.
fn sitting(project: &Project, name: &str, output_tps: f64) {
    project.edit_runs("0.jsonl", name, |run| {
        run["id"] = format!("{name} {}", run["rep"]).into();
        run["metrics"]["output_tps"] = output_tps.into();
    });
}

fn change_of(project: &Project, flags: &str) -> Value {
    let outcome = project.call(&format!("gate new.jsonl --format json {flags}"));
    outcome.json()["files"][0]["gates"][0]["cells"][0]["change"].clone()
}

/// In hundredths of a percent.
fn half_width(change: &Value) -> f64 {
    ((number(&change["interval"][1]) - number(&change["change"])) * 1e4).round()
}

#[test]
fn drift_is_assumed_given_or_measured_and_the_report_says_which() {
    let project = measured();
    for (name, output_tps) in [("a", 100.0), ("b", 99.5), ("c", 100.5)] {
        sitting(&project, &format!("old/{name}.jsonl"), output_tps);
    }
    sitting(&project, "new.jsonl", 99.0);

    // 1.96 * 1% * sqrt(2), the same for 0.5%, and 4.303 * 0.5% * sqrt(4 / 3).
    assert_eq!(
        half_width(&change_of(&project, "--baseline old/a.jsonl")),
        277.0
    );
    assert_eq!(
        half_width(&change_of(
            &project,
            "--baseline old/a.jsonl --set gate.g.drift=0.5%"
        )),
        139.0
    );
    let measured = change_of(&project, "--baseline old");
    assert_eq!(half_width(&measured), 248.0);
    assert_eq!(
        measured["drift"],
        json!({"deviation": 0.005, "source": "measured", "sittings": 3, "left_out": 0})
    );

    project
        .call("gate new.jsonl --baseline old/a.jsonl")
        .exits(0)
        .says("(100 -> 99, -1.0%)")
        .says("assumed to be 1%, since 1 sitting cannot measure it")
        .says("could detect is 7.8%");
    project
        .call("compare old new.jsonl")
        .exits(0)
        .says("as measured from 3 sittings");
}

#[test]
fn a_gate_that_is_tighter_than_the_drift_says_so_before_any_load() {
    let project = measured();
    sitting(&project, "base.jsonl", 100.0);
    sitting(&project, "new.jsonl", 100.0);
    let tight = "--baseline base.jsonl --set gate.g.max_regression=2%";
    project
        .call(&format!("plan plan.toml {tight}"))
        .exits(0)
        .says("cannot pass an unchanged server");
    project
        .run_with(&format!("--simulate {tight}"))
        .says("cannot pass an unchanged server");
    project
        .call(&format!("gate new.jsonl {tight}"))
        .exits(4)
        .says("more repetitions would not help");
    project
        .call(&format!("gate new.jsonl {tight} --set gate.g.drift=0%"))
        .exits(0);
}

#[test]
fn two_sittings_that_disagree_are_not_taken_for_a_steady_baseline() {
    let project = measured();
    sitting(&project, "old/slow.jsonl", 70.0);
    sitting(&project, "old/fast.jsonl", 100.0);
    sitting(&project, "new.jsonl", 85.0);
    project.call("gate new.jsonl --baseline old").exits(4);
}

#[test]
fn old_slow_sittings_do_not_hide_the_loss_of_a_recent_gain() {
    let project = measured();
    for night in 10..70 {
        sitting(&project, &format!("old/{night}.jsonl"), 100.0);
    }
    sitting(&project, "old/99.jsonl", 115.0);
    sitting(&project, "new.jsonl", 100.0);
    project
        .call("gate new.jsonl --baseline old")
        .exits(4)
        .says("13.0% worse than the latest or the median one");
}

#[test]
fn a_baseline_of_several_sittings_gates_as_their_folder_does_and_grows() {
    let project = measured();
    for (name, output_tps) in [("a", 100.0), ("b", 99.5), ("c", 100.5)] {
        sitting(&project, &format!("old/{name}.jsonl"), output_tps);
    }
    sitting(&project, "new.jsonl", 80.0);
    project
        .call("baseline old/a.jsonl old/b.jsonl --out two.jsonl")
        .exits(0);
    let three = project
        .call("baseline two.jsonl old --out three.jsonl")
        .exits(0)
        .says("repeats a sitting");
    assert_eq!(three.records("header").len(), 3);
    let appended =
        project.read("two.jsonl") + &project.call("baseline old/c.jsonl").exits(0).stdout;
    project.write("appended.jsonl", appended);

    let expected = change_of(&project, "--baseline old");
    for file in ["three.jsonl", "appended.jsonl"] {
        assert_eq!(change_of(&project, &format!("--baseline {file}")), expected);
    }
    project
        .call("report three.jsonl")
        .exits(0)
        .says("three.jsonl, sitting 3");
    project
        .call("report three.jsonl new.jsonl --format html")
        .exits(0)
        .says("a baseline of 3 sittings");
    project
        .call("gate three.jsonl --plan plan.toml")
        .exits(2)
        .says("several sittings");
    project
        .call("job kubernetes plan.toml --image i --baseline old")
        .exits(0)
        .says("inferplan-baseline.jsonl");
}

#[test]
fn what_cannot_stand_for_a_cell_is_left_out_of_a_folder_and_counted() {
    let project = measured();
    sitting(&project, "old/a.jsonl", 100.0);
    sitting(&project, "new.jsonl", 50.0);
    project.write("old/the new one.jsonl", project.read("new.jsonl"));
    project.call("run plan.toml --simulate --set workload.w.max_tokens=8 --out old/other.jsonl");
    project
        .write("old/notes.md", "Nightly runs")
        .write("old/prompts.jsonl", "{\"prompt\": \"Hi\"}\n");

    project
        .call("gate new.jsonl --baseline old")
        .exits(1)
        .says("100 -> 50")
        .says("Left out of the baseline: 2 sittings")
        .says("notes.md is not a results file")
        .says("prompts.jsonl is not a results file");

    project.write(
        "old/damaged.jsonl",
        format!("<<<<<<< HEAD\n{}", project.read("0.jsonl")),
    );
    project
        .call("gate new.jsonl --baseline old")
        .exits(2)
        .says("its first line is damaged");
    project.write(
        "old/damaged.jsonl",
        project.read("0.jsonl").replace("{\"type\":\"end\"", "{"),
    );
    project
        .call("gate new.jsonl --baseline old")
        .exits(2)
        .says("damaged.jsonl");
    project
        .write("empty/notes.md", "")
        .call("gate new.jsonl --baseline empty")
        .exits(2)
        .says("holds no results");
}

#[test]
fn drift_belongs_to_a_gate_against_a_baseline() {
    let plan = |gate: &str| {
        let bench = format!(
            "[endpoint.old]\nsim = true\n[gate.g]\nmetric = 'output_tps'\ndrift = '1%'\n{gate}"
        );
        Project::new(&sim_plan("", &bench))
            .call("plan plan.toml")
            .exits(2)
    };
    plan("min = 1").says("`drift` needs `max_regression`");
    plan("max_regression = '5%'\nagainst = 'old'").says("there is no drift");
}

#[test]
fn a_figure_that_one_side_lacks_is_shown_as_such() {
    let project = measured();
    project.call("run plan.toml --simulate --set endpoint.e.sim.speculation=3 --out drafts.jsonl");
    project
        .call("compare drafts.jsonl 0.jsonl")
        .exits(0)
        .says("only in base");
    let compared = project
        .call("compare 0.jsonl drafts.jsonl --format json")
        .exits(0)
        .json();
    let acceptance = &compared["cells"][0]["one_sided"]["acceptance"];
    assert!(acceptance["base"].is_null() && number(&acceptance["new"]) > 0.0);
}
