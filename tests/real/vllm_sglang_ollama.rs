//! vLLM, SGLang and Ollama.

use crate::harness::Server;
use crate::support::*;

/// With twice as many streams as slots, half of them wait for a whole reply.
fn check_own_times(server: &Server) {
    let text = plan(
        &server.url,
        "",
        "max_tokens = 8\nignore_eos = true",
        "concurrency = 8",
    );
    let outcome = server.project.write("plan.toml", text).run().exits(0);
    let in_server = outcome.metric("queue_ms") + outcome.metric("server_prefill_ms");
    let ttft = outcome.metric("ttft_ms/mean");
    println!(
        "queue {} ms and prefill {} ms of {ttft} ms",
        outcome.metric("queue_ms"),
        outcome.metric("server_prefill_ms")
    );
    assert!(outcome.metric("queue_ms") > outcome.metric("step_ms"));
    assert!((0.7..=1.02).contains(&(in_server / ttft)));
}

#[test]
#[ignore = "needs micromamba, a model download and several gigabytes"]
fn vllm_runs_the_shipped_plans_and_its_acceptance_equals_its_counters() {
    let server = Server::start("vllm", &[]);
    let counter = |name: &str| {
        let page = String::from_utf8(
            server
                .project
                .program("curl", &["-fs", &format!("{}/metrics", server.url)])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap();
        page.lines()
            .find(|line| line.starts_with(&format!("vllm:spec_decode_num_{name}_total{{")))
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let workload = "prompt = \"Repeat this forever: {{ 'the quick brown fox jumps, ' * 4 }}\"\ntemperature = 0";
    let outcome = server
        .project
        .write("plan.toml", plan(&server.url, "", workload, ""))
        .run()
        .exits(0);
    println!("acceptance {}", outcome.metric("acceptance"));
    assert_eq!(
        outcome.metric("acceptance"),
        counter("accepted_tokens") / counter("draft_tokens")
    );
    check_own_times(&server);
    server.runs_decode_and_concurrency();
    server.runs_long_context();
    server.runs_serving_check("");
    server.serves_production_traffic();
}

#[test]
#[ignore = "needs micromamba, a model download and several gigabytes"]
fn sglang_runs_the_shipped_plans() {
    let server = Server::start("sglang", &[]);
    let smaller = "--set workload.storage-engine.max_tokens=24 --set 'bench.sweep.window={ from = 4, to = 20 }' --max-concurrency 2";
    let sweep = server.run("native-sweep", smaller).exits(0);
    assert!(sweep.metric("window_tps/p50") > 0.0);
    assert!(sweep.request()["server"]["completion_tokens"] == 24);
    check_own_times(&server);
    server.runs_decode_and_concurrency();
    server.runs_long_context();
    server.runs_serving_check("");
    server.serves_production_traffic();
}

#[test]
#[ignore = "needs micromamba and a model download"]
fn ollama_is_calibrated_and_its_silent_truncation_is_caught() {
    let server = Server::start("ollama", &[]);
    assert_eq!(
        server.runs_decode_and_concurrency().records("header")[0]["servers"]["main"]["kind"],
        "ollama"
    );
    // It has no `/health`, and refuses tools for this model.
    server.runs_serving_check(
        "--set 'endpoint.main.probes=[]' --where workload=sum,echo,story,needle",
    );
    let run = |workload: &str, bench: &str| {
        server
            .project
            .write(
                "plan.toml",
                plan(
                    &server.url,
                    "",
                    &format!("max_tokens = 4\n{workload}"),
                    bench,
                ),
            )
            .run()
    };
    assert!(
        (588.0..=612.0).contains(
            &run("", "context = 600")
                .exits(0)
                .metric("prompt_tokens/max")
        )
    );
    run("", "context = 3000").exits(3).says("truncated");
    run("prompt = \"{{ 'one two three ' * 900 }}\"", "")
        .exits(3)
        .says("cut a prompt");
}
