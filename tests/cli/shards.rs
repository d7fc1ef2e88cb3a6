//! One plan from several processes.

use std::process::Child;

use indoc::indoc;

use crate::support::mock::*;
use crate::support::*;

fn start(project: &Project, shard: u32, count: u32, name: &str) -> Child {
    let mut command = project.command(&format!(
        "run plan.toml --rendezvous meet --out {name}-{{shard}}.jsonl"
    ));
    command
        .env("JOB_COMPLETION_INDEX", shard.to_string())
        .env("JOB_COMPLETIONS", count.to_string())
        .spawn()
        .unwrap()
}

fn finish(child: Child) -> Outcome {
    Outcome::new(child.wait_with_output().unwrap(), String::new())
}

fn job(project: &Project, count: u32, name: &str) {
    let shards: Vec<Child> = (0..count)
        .rev()
        .map(|shard| start(project, shard, count, name))
        .collect();
    for shard in shards {
        finish(shard).exits(0);
    }
}

#[test]
fn shards_together_send_exactly_what_one_process_would() {
    let sim = Sim::start("");
    let benches = indoc! {r#"
        context = 200
        concurrency = [2, 5]
        requests = 7
        warmup = 1
        [bench.open]
        workload = "w"
        rate = 50
        requests = 6
        cache = "warm"
        [gate.g]
        metric = "error_rate"
        max = 0"#};
    let project = Project::new(&plan(
        &sim.url,
        "",
        "max_tokens = 12\nturns = [\"More.\"]",
        benches,
    ));
    let alone = project.run().exits(0);
    job(&project, 3, "a");
    let merged = project
        .call("merge a-2.jsonl a-0.jsonl a-1.jsonl --out all.jsonl")
        .exits(0)
        .says("Merged from 3 shards")
        .says("ms apart");
    assert_eq!(merged.prompts(), alone.prompts());
    let run = &merged.runs()[1];
    assert!(number(&run["metrics"]["peak_concurrency"]) <= 5.0);
    assert!(run["metrics"]["e2e_ms"]["n"] == 14);
    assert!(run["checks"]["idle"] == "verified");
    assert_eq!(merged.records("gate").len(), 1);
    project
        .call("gate a-0.jsonl")
        .exits(2)
        .says("`merge` the shards first");
}

#[test]
fn a_directory_from_an_earlier_job_confuses_nothing_and_merge_refuses_the_wrong_shards() {
    let project = Project::new(&plan(
        &Mock::generating(|_| healthy()).url,
        "",
        "",
        "concurrency = 2",
    ));
    job(&project, 2, "old");
    for shard in ["0/2", "1/2"] {
        project
            .call(&format!("run plan.toml --shard {shard} --rendezvous meet --out x.jsonl --shard-timeout 300ms"))
            .exits(3)
            .says("did not come");
    }
    job(&project, 2, "new");
    project
        .call("merge new-0.jsonl --out all.jsonl")
        .exits(2)
        .says("shard 1 of 2 is missing");
    project
        .call("merge new-0.jsonl new-1.jsonl new-1.jsonl --out all.jsonl")
        .exits(2)
        .says("shard 1 is repeated");
    project
        .call("merge new-0.jsonl old-1.jsonl --out all.jsonl")
        .exits(2)
        .says("different jobs");
    project
        .call("merge new-0.jsonl new-1.jsonl --out all.jsonl --wait 1m")
        .exits(0);
}

#[test]
fn a_shard_that_dies_ends_the_others_and_loses_nothing() {
    let project = Project::new(&plan(
        &Mock::generating(|_| healthy()).url,
        "",
        "",
        "concurrency = 2\nreps = 50",
    ));
    let line = |shard| {
        format!(
            "run plan.toml --shard {shard}/2 --rendezvous meet --out {shard}.jsonl --shard-timeout 3s"
        )
    };
    let [leader, mut other] = [0, 1].map(|shard| project.command(&line(shard)).spawn().unwrap());
    wait_until("a run", 60, || {
        project.read("1.jsonl").contains("\"type\":\"run\"")
    });
    let _ = other.kill();
    let _ = other.wait();
    finish(leader).exits(3).says("shard 1 has stopped");
    assert_eq!(
        project
            .call("merge 0.jsonl 1.jsonl --out all.jsonl")
            .exits(3)
            .runs()[0]["requests"],
        2
    );
}

#[test]
fn what_cannot_be_sharded_is_refused_before_any_load() {
    let mock = Mock::generating(|_| healthy());
    let project = Project::new(&plan(
        &mock.url,
        "",
        "",
        "search = { axis = \"rate\", to = 9 }\nslo.ttft = \"1s\"",
    ));
    project
        .call("run plan.toml --shard 0/2 --rendezvous meet --out x.jsonl")
        .exits(2)
        .says("a search cannot be sharded");
    project.write("plan.toml", plan(&mock.url, "", "", ""));
    let leader = start(&project, 0, 2, "a");
    project
        .call("run plan.toml --shard 1/2 --rendezvous meet --out x.jsonl --set seed=9")
        .exits(2)
        .says("another plan");
    finish(leader).exits(2);
    assert!(mock.seen().is_empty());
}

#[test]
fn a_manifest_carries_the_plan_and_its_inputs_but_no_key() {
    let project = Project::new("");
    project.write(
        "plans/p.toml",
        plan(
            "",
            "url = { env = \"URL\" }\nkey.file = \"key.txt\"",
            "prompts.file = \"../data/d.txt\"",
            "",
        ),
    );
    project
        .write("data/d.txt", "hello")
        .write("plans/key.txt", SECRET);
    let manifest = project
        .call("job kubernetes plans/p.toml --image inferplan:1 --shards 2 --name nightly")
        .exits(0);
    manifest
        .says("\"aGVsbG8=\"")
        .says("path: \"data/d.txt\"")
        .says("\"/plan/plans/p.toml\"")
        .says("key: \"URL\", optional: false")
        .says("nightly-merge")
        .has_no("c2stdGVzdC");
    let script = project
        .call("job slurm plans/p.toml --shards 2 --set 'label=a $(b)'")
        .exits(0)
        .says("'label=a $(b)'");
    assert!(
        project
            .write("job.sh", script.stdout)
            .program("bash", &["-n", "job.sh"])
            .status()
            .unwrap()
            .success()
    );
}
