//! A gate passes only if the results answer the plan, and hold enough evidence.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::mock::*;
use crate::support::*;

const LOOSE: &str = "[gate.g]\nmetric = 'e2e_ms.p50'\nmax = '1m'";

fn healthy_mock() -> Mock {
    Mock::generating(|_| healthy())
}

/// The same plan, without its `reps = 1`.
fn with_default_reps(plan: &str) -> String {
    plan.replace("reps = 1, ", "")
}

#[test]
fn results_that_were_narrowed_or_loosened_do_not_answer_the_plan() {
    let mock = healthy_mock();
    let bench = format!("concurrency = [1, 2]\nreps = 2\nslo.ttft = '1m'\n{LOOSE}");
    let project = Project::new(&plan(&mock.url, "", "prompts = { file = 'a.txt' }", &bench));
    project.write("a.txt", "a\nb").write("b.txt", "c\nd");
    let cases = [
        ("--simulate", "a rehearsal"),
        ("--where concurrency=2", "the cell was not run"),
        ("--set bench.b.reps=1", "repetition 2 was not run"),
        ("--set bench.b.slo.ttft=1h", "slo.ttft: 1h -> 1m"),
        ("--set bench.b.max_errors=50%", "max_errors: 50% -> unset"),
        ("--set bench.b.warmup=2", "warmup: 2 -> 0"),
        ("--set endpoint.e.model=m", "endpoint.model: m -> unset"),
        ("--set workload.w.model=m", "w.model: m -> unset"),
        (
            "--set endpoint.e.timeout.stall=1h",
            "endpoint.timeout.stall",
        ),
        ("--set endpoint.e.cold_by=nonce", "endpoint.cold_by"),
        ("--set endpoint.e.cache_block=9999", "endpoint.cache_block"),
        (
            "--set workload.w.prompts.file=b.txt",
            "`prompts.file` is another file",
        ),
    ];
    for (number, (flags, note)) in cases.into_iter().enumerate() {
        project.run_with(flags).exits(0);
        project.call(&format!("gate {number}.jsonl")).exits(0);
        project
            .call(&format!(
                "baseline {number}.jsonl --out base-{number}.jsonl"
            ))
            .exits(0);
        for file in [format!("{number}.jsonl"), format!("base-{number}.jsonl")] {
            project
                .call(&format!("gate {file} --plan plan.toml"))
                .exits(4)
                .says(note);
        }
    }
}

#[test]
fn results_still_answer_a_plan_whose_work_is_the_same() {
    let mock = healthy_mock();
    let text = plan(
        &mock.url,
        "fingerprint = 'launch.sh'",
        "prompts = { file = 'a.txt' }",
        LOOSE,
    );
    let project = Project::new(&text);
    project.write("a.txt", "a\nb").write("launch.sh", "--tp 2");
    project
        .run_with("--set endpoint.e.timeout.ready=1h --set bench.b.reps=2")
        .exits(0);
    let gate = || project.call("gate 0.jsonl --plan plan.toml");
    gate().exits(0);

    // A private dataset need not be where the results are judged.
    std::fs::rename(project.path("a.txt"), project.path("moved.txt")).unwrap();
    gate().exits(0).says("a.txt is not here");
    project.write(
        "plan.toml",
        text.replace("a.txt", "moved.txt")
            .replace(&mock.url, "http://127.0.0.1:1"),
    );
    gate().exits(0);

    project
        .call("gate 0.jsonl --plan plan.toml --set bench.b.max_errors=0 --set endpoint.e.api=chat")
        .exits(0);
    project
        .call("gate 0.jsonl --plan plan.toml --set endpoint.e.api=responses")
        .exits(4);
    project.write("launch.sh", "--tp 4");
    gate()
        .exits(4)
        .says("`endpoint.fingerprint` is another file, or was edited");
}

#[test]
fn a_simulator_at_another_address_is_not_the_plans_server() {
    let sim = Sim::start("--speed 1");
    let project = Project::new(&plan("http://127.0.0.1:1", "", "", LOOSE));
    project
        .run_with(&format!("--set endpoint.e.url={}", sim.url))
        .exits(0);
    project
        .call("gate 0.jsonl --plan plan.toml")
        .exits(4)
        .says("endpoint.url");
}

#[test]
fn a_bench_with_no_gate_cannot_be_left_out() {
    let mock = healthy_mock();
    let more = indoc! {"
        where.bench = 'b'
        [workload.n]
        expect.equals = 'right'
        [bench.needle]
        workload = 'n'"};
    let project = Project::new(&plan(&mock.url, "", "", &format!("{LOOSE}\n{more}")));
    project.run_with("--only b").exits(0);
    project
        .call("gate 0.jsonl --plan plan.toml")
        .exits(4)
        .says("inconclusive in needle: no data");
    project
        .call("gate 0.jsonl --plan plan.toml --format junit")
        .exits(4)
        .says("errors=\"1\"");
}

#[test]
fn a_limit_that_is_not_read_is_not_a_limit_that_holds() {
    let mock = healthy_mock();
    let bench =
        "slo.ttft = { file = 'slo.txt' }\n[gate.g]\nmetric = 'attainment'\nmax = { env = 'MAX' }";
    let project = Project::new(&plan(&mock.url, "", "", bench));
    project.write("slo.txt", "1m\n");
    project
        .call_with("run plan.toml --out 0.jsonl", &[("MAX", "50%")])
        .exits(1);
    project.call("gate 0.jsonl").exits(1);
    project
        .call("gate 0.jsonl --plan plan.toml")
        .exits(2)
        .says("bench `b` takes a value");
    project
        .call("gate 0.jsonl --plan plan.toml --set bench.b.slo.ttft=1m")
        .exits(2)
        .says("gate `g` takes a value");
    project
        .call("gate 0.jsonl --plan plan.toml --set bench.b.slo.ttft=1m --set gate.g.max=100%")
        .exits(0);
}

#[test]
fn resume_refuses_another_model_and_shows_what_it_replaced() {
    let mock = Mock::new(|seen, before| match (seen.generates(), before.len()) {
        (true, 1) => reply(500, "", "out of memory"),
        (true, _) => healthy(),
        (false, _) => generic(seen),
    });
    let project = Project::new(&plan(&mock.url, "", "", &format!("reps = 2\n{LOOSE}")));
    project.run().exits(3);
    project.write(
        "other.jsonl",
        project
            .read("0.jsonl")
            .replace(r#""model":"m""#, r#""model":"big""#),
    );
    project
        .call("resume other.jsonl")
        .exits(2)
        .says("model: big -> m");
    assert_eq!(mock.generated().len(), 2);
    project
        .call("resume 0.jsonl")
        .exits(0)
        .says("replaced (b workload=w rep 2)")
        .says("out of memory")
        .says("1 run replaced");

    // An earlier release went on with the other model, and recorded it.
    let server = json!({ "type": "server", "endpoint": "e", "server": { "model": "tiny" } });
    project.write(
        "mixed.jsonl",
        format!("{}{server}\n", project.read("0.jsonl")),
    );
    project
        .call("gate mixed.jsonl")
        .exits(4)
        .says("more than one server");
}

#[test]
fn traces_with_other_times_do_not_pair() {
    let mock = healthy_mock();
    let project = Project::new(&plan(&mock.url, "", "trace.file = 't.jsonl'", ""));
    for last in [10, 10, 90] {
        let lines = [
            json!({ "timestamp": 0, "prompt": "a" }),
            json!({ "timestamp": last, "prompt": "b" }),
        ];
        project
            .write("t.jsonl", format!("{}\n{}\n", lines[0], lines[1]))
            .run()
            .exits(0);
    }
    project.call("compare 0.jsonl 1.jsonl").exits(0);
    project
        .call("compare 0.jsonl 2.jsonl")
        .exits(2)
        .says("`trace.file` is another file");
}

#[test]
fn a_cell_repeats_until_its_percentile_has_a_sample_beyond_it() {
    let gate = "concurrency = [4, 8]\n[gate.g]\nmetric = 'ttft_ms.p95'\nmax = '1m'";
    let project = Project::new(&with_default_reps(&sim_plan("", gate)));
    project
        .call("plan plan.toml")
        .exits(0)
        .says("3 to 20")
        .has_no("warning");
    let runs = project.simulate().exits(0).runs();
    let streams: Value = runs
        .iter()
        .map(|run| run["cell"]["concurrency"].clone())
        .collect();
    assert_eq!(streams, json!([4, 4, 4, 4, 4, 8, 8, 8]));
}

#[test]
fn a_gate_that_cannot_be_decided_is_named_before_any_load_with_the_line_to_add() {
    let mix = "mix = { a = 9, c = 1 }\n[workload.a]\n[workload.c]";
    let cases = [
        (
            "",
            "",
            "metric = 'ttft_ms.p99'",
            "set `requests_per_stream = 34` in that bench",
        ),
        (
            "",
            "",
            "metric = 'ttft_ms.max'\nwhere.concurrency = [1, 64]",
            "its `where` has concurrency = 64",
        ),
        (
            "",
            "",
            "metric = 'ttft_ms.max'\npart = 'turn=2'",
            "sends nothing in the part `turn=2`",
        ),
        (
            mix,
            "requests = 2",
            "metric = 'ttft_ms.max'",
            "set `requests = 6` in that bench",
        ),
    ];
    for (workload, bench, gate, warning) in cases {
        let text = sim_plan(workload, &format!("{bench}\n[gate.g]\nmax = '1m'\n{gate}"));
        let project = Project::new(&with_default_reps(&text));
        project.call("plan plan.toml").exits(0).says(warning);
        let outcome = project.simulate().exits(4).says(warning);
        assert!(outcome.stderr.starts_with("warning: gate `g` cannot pass"));
        assert_eq!(outcome.runs().len(), 3);
    }
}

#[test]
fn one_wave_grows_to_send_every_workload_of_a_mix() {
    let mix = "mix = { a = 3, c = 1 }\n[workload.a]\n[workload.c]";
    let requests = Project::new(&sim_plan(mix, LOOSE))
        .simulate()
        .exits(0)
        .requests();
    let sent: Value = requests
        .iter()
        .map(|request| request["workload"].clone())
        .collect();
    assert_eq!(sent, json!(["a", "a", "c"]));
}

#[test]
fn a_part_of_a_figure_that_has_none_is_refused() {
    for metric in ["capacity", "output_match", "preemptions"] {
        let gate =
            format!("slo.ttft = '1s'\n[gate.g]\nmetric = '{metric}'\nmin = 0\npart = 'turn=1'");
        Project::new(&sim_plan("", &gate))
            .call("plan plan.toml")
            .exits(2)
            .says("takes no `part`");
    }
}

#[test]
fn empty_and_filtered_replies_miss_every_slo() {
    let bench = "slo.e2e = '1m'\n[gate.g]\nmetric = 'capacity'\nmin = 1";
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": 1 });
    let whole = json!({ "choices": [{ "message": { "content": "" }, "finish_reason": "stop" }], "usage": usage });
    let cases = [
        (stream(&[role(), end(1)]), "", "had no output"),
        (ok(whole), "stream = false", "had no output"),
        (
            stream(&[words(1), end_with("content_filter", usage)]),
            "",
            "`content_filter`",
        ),
    ];
    for (script, workload, note) in cases {
        let mock = Mock::generating(move |_| script.clone());
        let outcome = Project::new(&plan(&mock.url, "", workload, bench))
            .run()
            .exits(1)
            .says(note);
        assert_eq!(outcome.metric("empty_rate"), 1.0);
    }
}

#[test]
fn expect_judges_a_background_stream() {
    let mock = Mock::generating(|seen| match seen.prompt().contains("Ramble") {
        true => stream(&[words(20), end(20)]),
        false => healthy(),
    });
    let bench = indoc! {"
        background = { workload = 'back', delay = '10ms' }
        [workload.back]
        prompt = 'Ramble'
        expect.contains = 'tide'"};
    Project::new(&plan(&mock.url, "", "", bench))
        .run()
        .exits(1)
        .says("1 answer wrong");
}

#[test]
fn the_worst_run_decides_a_count_of_bad_events() {
    let mock = Mock::new(|seen, before| match seen.generates() {
        true => healthy(),
        false => vllm(
            seen,
            &format!("aborts_total {}\n", u8::from(before.len() > 1) * 7),
        ),
    });
    let bench = "reps = 3\n[gate.g]\nmetric = 'server.aborts'\nmax = 0";
    Project::new(&plan(
        &mock.url,
        "series.aborts = 'aborts_total'",
        "",
        bench,
    ))
    .run()
    .exits(1)
    .says("(7 in 1 cell)");
}

#[test]
fn layers_keep_every_key_of_a_body() {
    let mock = healthy_mock();
    let text = plan(&mock.url, "", "body = { env = 'prod', file = 'f' }", "");
    Project::new(&text.replace("max_tokens = 32", "max_tokens = 32, body.size = 'big'"))
        .run()
        .exits(0);
    let body = &mock.generated()[0].body;
    assert_eq!(
        [&body["env"], &body["file"], &body["size"]],
        ["prod", "f", "big"]
    );
}

#[test]
fn a_server_that_is_replaced_between_runs_is_noticed() {
    let mock = Mock::new(
        |seen, before| match seen.is("/v1/models") && !before.is_empty() {
            true => ok(json!({ "data": [{ "id": "tiny" }] })),
            false if seen.generates() => healthy(),
            false => generic(seen),
        },
    );
    let project = Project::new(&plan(&mock.url, "", "", &format!("reps = 2\n{LOOSE}")));
    project
        .run()
        .exits(3)
        .says("was replaced while the plan ran (model: m -> tiny)");
    project
        .call("resume 0.jsonl")
        .exits(4)
        .says("more than one server");
}

#[test]
fn an_expect_whose_requests_all_failed_has_not_held() {
    let mock = Mock::generating(|seen| match seen.prompt() {
        "Again" => reply(500, "", "no"),
        _ => healthy(),
    });
    let workload = "turns = ['Again', 'And again']\nexpect.contains = 'word'";
    let project = Project::new(&plan(&mock.url, "", workload, "max_errors = '50%'"));
    let outcome = project.run().exits(4).says("no reply was checked");
    assert_eq!(outcome.metric("correct_rate"), 0.0);
}
