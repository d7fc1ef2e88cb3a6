//! Naming the cause of a loss, on the simulator. Each loss is many times any noise.

use indoc::formatdoc;

use crate::support::mock::{Mock, end, stream, wait, words};
use crate::support::{Outcome, Project, plan};

/// Holds the simulator `new` against `old`, under a gate on each of `metrics`.
fn change_simulator(api: &str, old: &str, new: &str, metrics: &[&str]) -> Outcome {
    let mut text = formatdoc! {r#"
        [endpoint.old]
        api = "{api}"
        sim = {{ speed = 1, {old} }}
        [endpoint.new]
        api = "{api}"
        sim = {{ speed = 1, {new} }}
        [workload.w]
        prompt = "Tell story {{{{ index }}}}."
        max_tokens = 16
        [bench.b]
        concurrency = 4
        context = 200
        warmup = 0
        reps = 4
    "#};
    for (number, metric) in metrics.iter().enumerate() {
        text += &format!(
            "[gate.g{number}]\nagainst = 'old'\nmetric = '{metric}'\nmax_regression = '10%'\n"
        );
    }
    Project::new(&text).simulate().exits(1)
}

#[track_caller]
fn assert_cause(outcome: Outcome, cause: &str, setting: &str) {
    for gate in outcome.records("gate") {
        assert_eq!(gate["cells"][0]["cause"], cause, "{}", outcome.stdout);
    }
    outcome.says(&format!("cause: {cause}")).says(setting);
}

#[test]
fn fewer_slots_are_the_queue() {
    // Replies of the first API have their times, and for the second there are only histograms.
    for api in ["chat", "responses"] {
        let outcome = change_simulator(
            api,
            "slots = 4",
            "slots = 1",
            &["ttft_ms.mean", "output_tps"],
        );
        let comparison = outcome.stdout.split("against endpoint old").nth(1).unwrap();
        assert!(!comparison.contains("prefill_tps"), "{comparison}");
        assert_cause(outcome, "queue", "slots: 4 -> 1");
    }
}

#[test]
fn slower_prefill_is_the_prefill() {
    let outcome = change_simulator(
        "chat",
        "prefill_tps = 20000",
        "prefill_tps = 1500",
        &["ttft_ms.p50", "output_tps"],
    );
    assert_cause(outcome, "prefill", "prefill_tps: 20000 -> 1500");
}

#[test]
fn slower_steps_are_the_step_even_where_they_lengthen_a_queue() {
    let metrics = ["decode_tps.p50", "output_tps", "ttft_ms.mean"];
    let outcome = change_simulator(
        "chat",
        "slots = 2, step = '5ms'",
        "slots = 2, step = '20ms'",
        &metrics,
    );
    assert_cause(outcome, "step", "step: 5ms -> 20ms");
}

#[test]
fn lost_speculation_is_the_speculation() {
    let outcome = change_simulator(
        "chat",
        "step = '30ms', speculation = 8",
        "step = '30ms'",
        &["tpot_ms.mean", "e2e_ms.mean"],
    );
    assert_cause(
        outcome.says("tokens a step"),
        "speculation",
        "speculation: 8 -> 0",
    );
}

#[test]
fn a_server_with_no_times_has_no_known_cause_but_its_fingerprint_is_named() {
    let project = |ttft: u64, config: &str| {
        let mock = Mock::generating(move |_| stream(&[wait(ttft), words(3), end(3)]));
        let gate = "reps = 3\n[gate.g]\nmetric = 'ttft_ms.p50'\nmax_regression = '10%'";
        let project = Project::new(&plan(&mock.url, "fingerprint = ['serve.env']", "", gate));
        project.write("serve.env", config).run().exits(4);
        project
    };
    let old = project(50, "TP=2");
    let new = project(600, "TP=1");
    new.write("base.jsonl", old.call("baseline 0.jsonl").stdout);
    for (line, code) in [
        ("gate 0.jsonl --baseline base.jsonl", 1),
        ("compare base.jsonl 0.jsonl", 0),
    ] {
        new.call(line)
            .exits(code)
            .says("cause: unknown (the server does not report its own times)")
            .says("the fingerprint serve.env");
    }
}

#[test]
fn a_warm_cell_has_no_prefill_rate() {
    let bench = "context = 300\ncache = ['cold', 'warm']";
    let runs = Project::new(&plan("", "sim.speed = 20", "", bench))
        .simulate()
        .exits(0)
        .runs();
    let has_rate = runs
        .iter()
        .map(|run| !run["metrics"]["prefill_tps"].is_null());
    assert_eq!(has_rate.collect::<Vec<_>>(), [true, false]);
}
