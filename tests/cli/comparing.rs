//! Comparing results, regression gates and baselines.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::support::mock::{Mock, healthy, reply};
use crate::support::*;

const GATE: &str = indoc! {r#"
    [gate.g]
    metric = "output_tps"
    max_regression = "2%"
    drift = "0%"
    [gate.t]
    metric = "ttft_ms.p50"
    max_regression = "2%"
    drift = "0%""#};

/// A project whose `0.jsonl` has four repetitions.
fn measured() -> Project {
    let project = Project::new(&sim_plan(
        "temperature = 0\nsame_every_rep = true",
        &format!("reps = 4\n{GATE}"),
    ));
    project.simulate().exits(4).says("no baseline");
    project
}

fn with_figures(project: &Project, name: &str, output_tps: [f64; 4], ttft: f64) {
    project.edit_runs("0.jsonl", name, |run| {
        run["metrics"]["output_tps"] = output_tps[run["rep"].as_u64().unwrap() as usize].into();
        run["metrics"]["ttft_ms"]["p50"] = ttft.into();
    });
}

#[test]
fn a_regression_gate_passes_fails_or_says_how_many_repetitions_would_decide() {
    let project = measured();
    with_figures(&project, "base.jsonl", [100.0, 200.0, 100.0, 200.0], 10.0);
    let gate = |output_tps, ttft| {
        with_figures(&project, "new.jsonl", output_tps, ttft);
        project.call("gate new.jsonl --baseline base.jsonl")
    };
    gate([99.5, 199.0, 99.0, 199.5], 5.0).exits(0);
    gate([150.0, 251.0, 149.0, 250.0], 10.0).exits(0);
    gate([90.0, 190.5, 89.5, 190.0], 10.0)
        .exits(1)
        .says("-6.7% (95% interval -7.1% to -6.2%)");
    gate([100.0, 200.0, 100.0, 200.0], 11.0)
        .exits(1)
        .says("FAIL  t");
    gate([104.0, 196.0, 103.0, 197.0], 10.0)
        .exits(4)
        .says("about 10 repetitions would decide");
}

#[test]
fn compare_gives_each_change_with_its_interval_and_checks_greedy_output() {
    let project = measured();
    with_figures(&project, "base.jsonl", [100.0; 4], 10.0);
    with_figures(&project, "new.jsonl", [109.0, 111.0, 109.0, 111.0], 10.0);
    let change = &project
        .call("compare base.jsonl new.jsonl --format json")
        .exits(0)
        .json()["cells"][0]["changes"]["output_tps"];
    assert!(change["pairs"] == 4, "{change}");
    assert!(number(&change["change"]) == 0.1, "{change}");
    // The runs give ±1.837%, and an assumed drift of 1% gives ±2.772%.
    assert!(
        (number(&change["interval"][1]) - 0.133_255).abs() < 1e-5,
        "{change}"
    );
    project.edit_runs("new.jsonl", "other.jsonl", |run| {
        if run["rep"] == 0 {
            run["hashes"][0]["output"] = "changed".into();
        }
    });
    project
        .call("compare base.jsonl other.jsonl")
        .exits(0)
        .says("better")
        .says("unchanged in 3 of 4 pairs")
        .says("agrees with itself in 3 of 3");
    project
        .call("gate other.jsonl --baseline base.jsonl --set gate.o.metric=output_match --set gate.o.min=100%")
        .exits(1)
        .says("FAIL  o");
}

#[test]
fn unlike_things_are_not_paired_and_the_difference_is_named() {
    let project = measured();
    for (number, (set, words)) in (1..).zip([
        ("max_tokens=16", "max_tokens: 32 -> 16"),
        ("temperature=1", "temperature: 0 -> 1"),
        ("prompt=Other", "the prompts differ"),
    ]) {
        project
            .run_with(&format!(
                "--simulate --set workload.w.{set} --baseline 0.jsonl"
            ))
            .exits(4)
            .says(words);
        project
            .call(&format!("compare 0.jsonl {number}.jsonl"))
            .exits(2)
            .says(words);
    }
    project.edit_runs("0.jsonl", "real.jsonl", |run| {
        run["simulated"] = false.into()
    });
    project
        .call("compare real.jsonl 0.jsonl")
        .exits(2)
        .says("one side is simulated");
}

#[test]
fn a_baseline_is_small_has_no_address_or_path_and_still_gates() {
    let sim = Sim::start("--speed 2");
    let project = Project::new(&plan(
        &sim.url,
        "snapshots = \"/v1/loads\"",
        "prompts.file = \"private/d.txt\"",
        "reps = 2",
    ));
    project.write("private/d.txt", "a\nb").run().exits(0);
    project.edit_runs("0.jsonl", "valid.jsonl", |run| run["status"] = "ok".into());
    let baseline = project
        .call("baseline valid.jsonl --out base.jsonl")
        .exits(0)
        .has_no("127.0.0.1")
        .has_no("private")
        .has_no("plan.toml")
        .has_no("timeline");
    assert_eq!(baseline.runs().len(), 2);
    project
        .call("gate valid.jsonl --baseline base.jsonl --set gate.g.metric=output_tps --set gate.g.max_regression=1%")
        .exits(4).says("the baseline is these same results");
    project
        .call("gate base.jsonl --plan plan.toml --set gate.g.metric=e2e_ms.p50 --set gate.g.max=1m")
        .exits(0)
        .says("1 gate passed");
    project
        .call("rerun base.jsonl")
        .exits(2)
        .says("holds no plan");
}

#[test]
fn a_gate_from_another_plan_expects_all_its_cells() {
    let mock = Mock::generating(|_| healthy());
    let project = Project::new(&plan(
        &mock.url,
        "",
        "",
        indoc! {r#"
            concurrency = [1, 2]
            [gate.g]
            metric = "output_tps"
            min = 1"#},
    ));
    project.run_with("--max-concurrency 1").exits(0);
    project.call("gate 0.jsonl").exits(0);
    project
        .call("gate 0.jsonl --plan plan.toml")
        .exits(4)
        .says("the cell was not run");
}

#[test]
fn repetitions_go_on_until_precise_or_capped() {
    let runs = |metric: &str, within: &str| {
        let reps =
            format!("reps = {{ min = 2, max = 5, metric = \"{metric}\", within = \"{within}\" }}");
        Project::new(&sim_plan("max_tokens = { min = 8, max = 60 }", &reps))
            .simulate()
            .exits(0)
            .runs()
            .len()
    };
    assert_eq!(
        [
            runs("peak_concurrency", "1%"),
            runs("output_tokens.mean", "1%")
        ],
        [2, 5]
    );
}

#[test]
fn endpoints_take_turns_and_are_compared() {
    let bench = indoc! {r#"
        concurrency = 4
        reps = 4
        [endpoint.slow]
        sim = { speed = 4, slots = 1 }
        [gate.g]
        against = "e"
        metric = "e2e_ms.max"
        max_regression = "10%""#};
    let project = Project::new(&plan("", "sim.speed = 4", "max_tokens = 100", bench));
    let order = |outcome: &Outcome| {
        outcome
            .runs()
            .iter()
            .map(|run| run["cell"]["endpoint"].clone())
            .collect::<Value>()
    };
    let outcome = project
        .simulate()
        .exits(1)
        .says("endpoint slow against endpoint e");
    assert_eq!(
        order(&outcome),
        json!(["e", "slow", "slow", "e", "e", "slow", "slow", "e"])
    );
    let chosen = project.run_with(
        "--simulate --set bench.b.reps=2 --set workload.w.max_tokens=4 --set 'bench.b.order=[\"slow\", \"slow\", \"e\"]'",
    );
    assert_eq!(order(&chosen), json!(["slow", "e", "slow", "e"]));
}

#[test]
fn results_of_an_older_plan_pass_no_gate_of_the_new_one() {
    let mock = Mock::generating(|_| healthy());
    let text = |workload| {
        plan(
            &mock.url,
            "",
            workload,
            "[gate.g]\nmetric = \"output_tps\"\nmin = 1",
        )
    };
    let project = Project::new(&text(""));
    project.run().exits(0);
    let gate = |workload| {
        project
            .write("plan.toml", text(workload))
            .call("gate 0.jsonl --plan plan.toml")
    };
    gate("stream = true").exits(0);
    gate("max_tokens = 64")
        .exits(4)
        .says("other work than these results did (max_tokens: 32 -> 64)");
    gate("prompt = \"another\"").exits(4).says("w.prompt: ");
}

#[test]
fn shorter_replies_do_not_pass_for_a_faster_server() {
    let project = Project::new(&sim_plan(
        "",
        indoc! {r#"
            reps = 3
            [gate.g]
            metric = "e2e_ms.p50"
            max_regression = "2%""#},
    ));
    project.simulate().exits(4);
    for (name, e2e, tokens) in [
        ("base.jsonl", 100, 32),
        ("short.jsonl", 90, 16),
        ("fast.jsonl", 90, 32),
    ] {
        project.edit_runs("0.jsonl", name, |run| {
            (
                run["metrics"]["e2e_ms"]["p50"],
                run["metrics"]["output_tokens"]["mean"],
            ) = (e2e.into(), tokens.into());
        });
    }
    project
        .call("gate short.jsonl --baseline base.jsonl")
        .exits(4)
        .says("are 50.0% shorter");
    project
        .call("gate fast.jsonl --baseline base.jsonl")
        .exits(0);
}

#[test]
fn without_reps_an_against_gate_goes_on_only_where_it_is_undecided() {
    let steady = Mock::generating(|_| healthy());
    let requests = AtomicUsize::new(0);
    let flaky = Mock::generating(move |_| match requests.fetch_add(1, Relaxed) % 8 {
        0 => reply(500, "", "no"),
        _ => healthy(),
    });
    let text = formatdoc! {r#"
        [endpoint.old]
        url = "{0}"
        [endpoint.same]
        url = "{0}"
        [endpoint.flaky]
        url = "{1}"
        [workload.w]
        prompt = "Hello"
        max_tokens = 32
        [bench.b]
        concurrency = 4
        warmup = 0
        max_errors = "50%"
        [gate.g]
        against = "old"
        metric = "error_rate"
        max_regression = "1%"
    "#, steady.url, flaky.url};
    let project = Project::new(&text);
    project.call("plan plan.toml").exits(0).says("3 to 20");
    let runs_on = |outcome: &Outcome| {
        let runs = outcome.runs();
        ["old", "same", "flaky"].map(|name| {
            runs.iter()
                .filter(|run| run["cell"]["endpoint"] == name)
                .count()
        })
    };

    // Every other run of `flaky` loses one request, and it takes 17 runs to be sure of that.
    let outcome = project.run().exits(1);
    assert_eq!(runs_on(&outcome), [17, 3, 17]);
    assert_eq!(
        runs_on(&project.call("resume 0.jsonl").exits(1)),
        [17, 3, 17]
    );
    project.call("baseline 0.jsonl --out small.jsonl").exits(0);
    project.call("gate small.jsonl --plan plan.toml").exits(1);

    assert_eq!(
        runs_on(&project.run_with("--set bench.b.reps=3").exits(4)),
        [3, 3, 3]
    );
}
