//! Interrupting, resuming and rerunning.

use std::time::Duration;

use indoc::indoc;
use nix::sys::signal::Signal;

use crate::support::mock::*;
use crate::support::*;

#[test]
fn killing_at_random_moments_and_resuming_ends_like_an_unbroken_run() {
    let project = Project::new(&plan(
        "",
        "sim.speed = 4",
        "prompts.builtin = \"prose\"",
        indoc! {r#"
            context = 300
            cache = ["cold", "warm"]
            concurrency = [1, 3]
            reps = 3
            warmup = 1"#},
    ));
    let unbroken = project.simulate().exits(0);
    let mut rng = inferplan::random::Rng::named(&[&"kills"]);
    for line in ["run plan.toml --simulate --out cut.jsonl"]
        .into_iter()
        .chain(["resume cut.jsonl"; 5])
    {
        let before = project.read("cut.jsonl");
        let mut child = project.command(line).spawn().unwrap();
        wait_until("progress", 60, || {
            project.read("cut.jsonl").len() > before.len() + 100
                || child.try_wait().unwrap().is_some()
        });
        std::thread::sleep(Duration::from_millis(rng.below(150)));
        let _ = child.kill();
        let _ = child.wait();
        let whole = &before[..before.rfind('\n').map_or(0, |end| end + 1)];
        assert!(project.read("cut.jsonl").starts_with(whole));
        project.write(
            "cut.jsonl",
            project.read("cut.jsonl") + "{\"type\":\"request\",\"run\":\"tor",
        );
    }
    let resumed = project.call("resume cut.jsonl").exits(0).says("torn");
    assert_eq!(resumed.prompts(), unbroken.prompts());
    assert_eq!(resumed.runs().len(), 12);
    assert_eq!(
        distinct(&resumed.requests(), "salt"),
        resumed.requests().len()
    );
}

#[test]
fn ctrl_c_cancels_saves_and_prints_the_resume_command_and_two_processes_cannot_share_a_file() {
    let mock = Mock::new(|seen, before| {
        if !seen.generates() {
            generic(seen)
        } else if before.len() == 1 {
            stream(&[words(2), wait(600_000)])
        } else {
            healthy()
        }
    });
    let project = Project::new(&plan(&mock.url, "", "", "reps = 3"));
    let child = project
        .command("run plan.toml --out 'my run.jsonl'")
        .spawn()
        .unwrap();
    wait_until("the second run", 30, || mock.generated().len() == 2);
    project
        .call("resume 'my run.jsonl'")
        .exits(2)
        .says("another inferplan is writing");
    signal(&child, Signal::SIGINT);
    let outcome = Outcome::new(
        child.wait_with_output().unwrap(),
        project.read("my run.jsonl"),
    )
    .exits(130)
    .says("inferplan resume 'my run.jsonl'");
    assert!(outcome.runs()[1]["status"] == "interrupted");
    assert!(outcome.requests()[1]["error"]["kind"] == "cancelled");
    project.call("gate 'my run.jsonl'").exits(3);
    let resumed = project.call("resume 'my run.jsonl'");
    assert!(resumed.file.starts_with(&outcome.file));
    assert!(resumed.prompts().len() == 3);
    assert!(resumed.records("end")[1]["stopped"].is_null());
}

#[test]
fn resume_refuses_a_changed_plan_or_fingerprint() {
    let text = plan("", "sim.speed = 20\nfingerprint = \"launch.json\"", "", "");
    let project = Project::new(&text);
    project
        .write("launch.json", "{}")
        .run_with("--simulate --set bench.b.reps=2")
        .exits(0);
    project
        .write("plan.toml", format!("# Only a comment.\n{text}"))
        .call("resume 0.jsonl")
        .exits(0);
    project
        .call("resume 0.jsonl --set seed=4")
        .exits(2)
        .says("seed");
    project
        .write("launch.json", "{\"tp\": 2}")
        .call("resume 0.jsonl")
        .exits(2)
        .says("launch.json has changed");
    project
        .write("plan.toml", text.replace("= 32", "= 64"))
        .call("resume 0.jsonl")
        .exits(2)
        .says("max_tokens: 32 -> 64");
}

#[test]
fn rerun_needs_only_the_file_and_its_inputs_and_says_what_differs() {
    let version = std::sync::Arc::new(std::sync::Mutex::new("1.0"));
    let project = Project::new("");
    let current = version.clone();
    let mock = Mock::new(move |seen, _| match () {
        () if seen.generates() => healthy(),
        () if seen.is("/version") => ok(serde_json::json!({ "version": *current.lock().unwrap() })),
        () => vllm(seen, ""),
    });
    project
        .write(
            "plan.toml",
            plan(
                "",
                "url = { env = \"URL\" }",
                "prompts.file = \"d.txt\"",
                "concurrency = 2",
            ),
        )
        .write("d.txt", "a\nb\nc");
    let first = project
        .call_with("run plan.toml --out 0.jsonl", &[("URL", &mock.url)])
        .exits(0);
    std::fs::remove_file(project.path("plan.toml")).unwrap();
    *version.lock().unwrap() = "2.0";
    assert_eq!(
        project
            .call("rerun 0.jsonl --out 1.jsonl")
            .exits(0)
            .says("version: 1.0 -> 2.0")
            .prompts(),
        first.prompts()
    );
    project
        .write("d.txt", "x\ny")
        .call("rerun 0.jsonl --out 2.jsonl")
        .exits(2)
        .says("d.txt has changed");
}

#[test]
fn rerun_says_when_the_prompts_came_out_differently() {
    let project = Project::new(&sim_plan("", ""));
    project.simulate().exits(0);
    project.edit_runs("0.jsonl", "other.jsonl", |run| {
        run["prompts_digest"] = "0".into()
    });
    project
        .call("rerun other.jsonl --out 1.jsonl")
        .exits(0)
        .says("its prompts differ from those in other.jsonl");
}
