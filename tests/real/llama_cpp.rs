//! llama.cpp.

use indoc::{formatdoc, indoc};

use crate::harness::Server;
use crate::support::*;

#[test]
#[ignore = "needs micromamba and a model download"]
fn a_starter_plan_agrees_with_the_servers_own_timings() {
    let server = Server::start("llama", &[]);
    server
        .project
        .call(&format!("init {} --out first.toml", server.url))
        .exits(0);
    for request in server
        .project
        .call("run first.toml --out out.jsonl --set bench.ladder.reps=1")
        .exits(0)
        .requests()
    {
        let timings = &request["server"];
        let ratio =
            number(&request["decode_tps"]) / number(&request["server"]["predicted_per_second"]);
        println!(
            "{} tokens, at {ratio:.4} of the server's own rate",
            request["output_tokens"]
        );
        assert_eq!(&request["output_tokens"], &timings["predicted_n"]);
        assert_eq!(&request["prompt_tokens"], &timings["prompt_n"]);
        assert!((ratio - 1.0).abs() < 0.03);
    }
}

#[test]
#[ignore = "needs micromamba and a model download"]
fn the_shipped_plans_run_on_llama_cpp() {
    let server = Server::start("llama", &[]);
    server.runs_decode_and_concurrency();
    server.runs_long_context();
    server.runs_serving_check("");
    server.serves_production_traffic();
    let trace = server
        .run(
            "examples/trace",
            "--where trace.speed=2 --set bench.replay.requests=2 --set bench.replay.concurrency=1",
        )
        .exits(0);
    assert!((1084.0..=1100.0).contains(&number(&trace.request()["prompt_tokens"])));
    server
        .run("long-context", "")
        .exits(2)
        .says("has a limit of 2,048");
}

#[test]
#[ignore = "needs micromamba and a model download"]
fn speculation_comes_from_each_requests_timings() {
    let server = Server::start(
        "llama",
        &[
            "--spec-type",
            "ngram-simple",
            "--spec-ngram-simple-size-n",
            "3",
            "--spec-ngram-simple-size-m",
            "4",
        ],
    );
    let workload = indoc! {r#"
        prompt = "Repeat this forever: {{ 'the quick brown fox jumps over the dog, ' * 8 }}"
        max_tokens = 64
        temperature = 0"#};
    let outcome = server
        .project
        .write("plan.toml", plan(&server.url, "", workload, ""))
        .run()
        .exits(0);
    let timings = &outcome.request()["server"];
    assert_eq!(
        outcome.metric("acceptance"),
        number(&timings["draft_n_accepted"]) / number(&timings["draft_n"])
    );
}

#[test]
#[ignore = "needs micromamba and a model download"]
fn embeddings_are_served() {
    let server = Server::start("llama", &["--embeddings", "--pooling", "mean"]);
    let outcome = server
        .project
        .write(
            "plan.toml",
            plan(
                &server.url,
                "api = \"embeddings\"",
                "batch = 3",
                "context = 100",
            ),
        )
        .run()
        .exits(0);
    assert!((252.0..=300.0).contains(&outcome.metric("prompt_tokens/max")));
}

#[test]
#[ignore = "needs micromamba and a model download"]
fn one_slot_against_four_reaches_the_right_verdict() {
    let port = free_port();
    let endpoint = |slots: u32| {
        formatdoc! {r#"
            [endpoint.slots-{slots}]
            url = "http://127.0.0.1:{port}"
            start = ["env", "SLOTS={slots}", "{}", "{port}", "--log-disable"]
        "#, repo("tests/servers/llama-server.sh")}
    };
    // With one slot, three of four requests wait for whole replies before their first token.
    let gate = |base: u32| {
        formatdoc! {r#"
            [gate.against-{base}]
            against = "slots-{base}"
            metric = "ttft_ms.max"
            max_regression = "10%"
        "#}
    };
    let work = indoc! {r#"
        [workload.w]
        prompt = "Count from {{ index }}."
        max_tokens = 48
        ignore_eos = true
        [bench.b]
        concurrency = 4
        reps = 4
        warmup = 0
    "#};
    let project = Project::new(&[endpoint(1), endpoint(4), work.into(), gate(1), gate(4)].concat());
    let inherited: Vec<(String, String)> = std::env::vars().collect();
    let inherited: Vec<(&str, &str)> = inherited
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()))
        .collect();
    let outcome = project.call_with("run plan.toml --allow-commands --out out.jsonl", &inherited);
    println!("{}", outcome.stdout);
    outcome
        .exits(1)
        .says("PASS  against-1")
        .says("FAIL  against-4")
        .says("cause: queue")
        .says("total_slots: 4 -> 1");
}
