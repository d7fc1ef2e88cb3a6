//! `plan --diff`.

use indoc::formatdoc;
use serde_json::json;

use crate::support::*;

fn text(workload: &str, concurrency: &str, gates: [&str; 2]) -> String {
    sim_plan(
        workload,
        &formatdoc! {r#"
            concurrency = {concurrency}
            [gate.a]
            metric = "ttft_ms.p50"
            {}
            [gate.b]
            metric = "output_tps"
            {}"#, gates[0], gates[1]},
    )
}

#[test]
fn a_diff_names_cells_gates_cost_and_lost_baselines() {
    let project = Project::new(&text(
        "max_tokens = 64",
        "[2, 4]",
        ["max = \"2s\"", "min = 2"],
    ));
    project.write("old.toml", text("", "[1, 2]", ["max = 1000", "min = 1"]));
    let diff = &project
        .call("plan plan.toml --diff old.toml --format json")
        .exits(0)
        .json()["diff"];
    assert_eq!(
        json!([
            diff["added"][0]["concurrency"],
            diff["removed"][0]["concurrency"]
        ]),
        json!([4, 1])
    );
    assert_eq!(
        json!([
            diff["changed"][0]["changes"],
            diff["changed"][0]["comparable"]
        ]),
        json!([["max_tokens: 32 -> 64"], false])
    );
    assert_eq!(
        json!([
            diff["gates"][0]["change"],
            diff["gates"][1]["change"],
            diff["new_cost"]["output_tokens"]
        ]),
        json!(["loosened", "tightened", 384])
    );
    project
        .call("plan plan.toml --diff old.toml --format markdown")
        .exits(0)
        .says("| output tokens | 96 | 384 | +288 |");
}

#[test]
fn narrowing_a_gate_loosens_it_and_respelling_changes_nothing() {
    let project = Project::new(&text(
        "",
        "[1, 2]",
        ["max = \"1s\"", "min = 1\nwhere.concurrency = 1"],
    ));
    let outcome = project
        .write("old.toml", text("", "[1, 2]", ["max = 1000", "min = 1"]))
        .call("plan plan.toml --diff old.toml");
    outcome
        .exits(0)
        .says("b loosened")
        .says("no longer judges 1 cell")
        .has_no("a loosened")
        .has_no("a tightened");
}

#[test]
fn a_diff_reads_a_git_revision_with_its_includes_and_estimates_time() {
    let project = Project::new("");
    project
        .write("plans/p.toml", "include = [\"../base.toml\"]")
        .write("base.toml", sim_plan("", ""));
    for line in [
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@localhost commit -qm first",
    ] {
        assert!(
            project
                .program("git", &line.split(' ').collect::<Vec<_>>())
                .status()
                .unwrap()
                .success()
        );
    }
    project
        .call("plan plans/p.toml --diff HEAD")
        .exits(0)
        .says("Nothing that is sent or judged has changed");
    assert!(
        project
            .call("run plans/p.toml --simulate --out 0.jsonl")
            .exits(0)
            .records("header")[0]["git_commit"]
            .is_string()
    );
    project.edit_runs("0.jsonl", "base.jsonl", |run| run["wall_s"] = 30.into());
    project
        .write("base.toml", sim_plan("", "reps = 4"))
        .call("plan plans/p.toml --diff HEAD --baseline base.jsonl")
        .exits(0)
        .says("reps: 1 -> 4")
        .says("about 2m,");
    project
        .write("plans/new.toml", sim_plan("", ""))
        .call("plan plans/new.toml --diff HEAD")
        .exits(0)
        .says("1 added");
    project
        .call("plan plans/p.toml --diff=--output=x")
        .exits(2)
        .says("neither a file nor a git revision");
}

#[test]
fn a_diff_sees_an_edited_input() {
    let project = Project::new("");
    let text = sim_plan("prompts.file = \"d.txt\"", "");
    project
        .write("old/p.toml", &text)
        .write("old/d.txt", "one")
        .write("new/p.toml", &text)
        .write("new/d.txt", "two");
    project
        .call("plan new/p.toml --diff old/p.toml")
        .exits(0)
        .says("d.txt was edited");
}
