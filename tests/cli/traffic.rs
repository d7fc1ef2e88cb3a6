//! Production traffic: shapes, prefixes, conversations, traces, more APIs and images.

use base64::prelude::{BASE64_STANDARD, Engine};
use indoc::indoc;
use serde_json::{Value, json};

use crate::support::mock::*;
use crate::support::*;

#[test]
fn lengths_follow_their_distributions() {
    let workload = "input_tokens = { min = 100, max = 900, mean = 300, sd = 100, lognormal = true }\nmax_tokens = { min = 4, max = 8 }";
    let outcome = Project::new(&sim_plan(workload, "concurrency = 16\nrequests = 120"))
        .simulate()
        .exits(0);
    assert!((outcome.metric("prompt_tokens/mean") - 287.0).abs() < 30.0);
    assert!(outcome.metric("prompt_tokens/p90") > 370.0);
    assert_eq!(outcome.metric("output_tokens/min"), 4.0);
    assert_eq!(outcome.metric("output_tokens/max"), 8.0);
    assert_eq!(outcome.runs()[0]["checks"]["size"], "verified");
}

#[test]
fn a_mix_keeps_its_weights_and_reports_each_part() {
    let bench = indoc! {"
        concurrency = 4
        requests = 16
        [workload.a]
        max_tokens = 8
        [workload.c]
        max_tokens = 16"};
    let outcome = Project::new(&sim_plan("mix = { a = 3, c = 1 }", bench))
        .simulate()
        .exits(0)
        .says("workload=c");
    let parts = &outcome.runs()[0]["parts"];
    assert_eq!(
        json!([
            parts["workload=a"]["e2e_ms"]["n"],
            parts["workload=c"]["e2e_ms"]["n"],
            parts["workload=c"]["output_tokens"]["max"]
        ]),
        json!([12, 4, 16.0])
    );
}

#[test]
fn any_key_can_be_an_axis() {
    let mock = Mock::generating(|_| healthy());
    let outcome = Project::new(&plan(
        &mock.url,
        "",
        "",
        "vary = { model = [\"m\", \"lora\"], \"body.top_k\" = [1, 5], requests = 1 }",
    ))
    .run()
    .exits(0);
    let sent: Value = mock
        .generated()
        .iter()
        .map(|seen| json!([seen.body["model"], seen.body["top_k"]]))
        .collect();
    assert_eq!(sent, json!([["m", 1], ["m", 5], ["lora", 1], ["lora", 5]]));
    assert_eq!(&outcome.runs()[3]["cell"]["body.top_k"], &json!(5));
}

#[test]
fn shared_prefixes_hit_as_often_as_expected_in_every_repetition() {
    let workload = "prefix = { groups = 3, share = \"60%\" }\nsame_every_rep = true";
    let outcome = Project::new(&sim_plan(
        workload,
        "context = 2000\nconcurrency = 3\nrequests = 6\nreps = 2",
    ))
    .simulate()
    .exits(0);
    for metrics in outcome.runs().iter().map(|run| &run["metrics"]) {
        assert!(
            (number(&metrics["cache_hit_rate"]) - 0.6).abs() < 0.02,
            "{metrics}"
        );
        assert!(
            (number(&metrics["expected_hit_rate"]) - 0.6).abs() < 0.01,
            "{metrics}"
        );
    }
}

#[test]
fn a_conversation_carries_real_replies_and_tool_results() {
    let mock = Mock::generating(|seen| {
        let call = json!({ "tool_calls": [{ "index": 0, "id": "c7", "function": { "name": "f", "arguments": "{}" } }] });
        stream(&[
            vec![delta(if seen.prompt() == "Look it up." {
                call
            } else {
                json!({ "content": "Real reply." })
            })],
            end(1),
        ])
    });
    let workload = "turns = [\"Look it up.\", { tool = \"42\" }]\nthink_time = \"100ms\"";
    let outcome = Project::new(&plan(&mock.url, "", workload, ""))
        .run()
        .exits(0);
    let history = json!([
        { "role": "assistant", "content": "Real reply." },
        { "role": "user", "content": "Look it up." },
        { "role": "assistant", "tool_calls": [{ "id": "c7", "type": "function", "function": { "name": "f", "arguments": "{}" } }] },
        { "role": "tool", "tool_call_id": "c7", "content": "42" },
    ]);
    assert_eq!(
        mock.generated()[2].body["messages"].as_array().unwrap()[1..],
        history.as_array().unwrap()[..]
    );
    let turns = outcome.requests();
    assert!(
        number(&turns[1]["start_ms"])
            >= number(&turns[0]["start_ms"]) + number(&turns[0]["e2e_ms"]) + 99.9
    );
    assert_eq!(outcome.runs()[0]["parts"]["turn=3"]["e2e_ms"]["n"], 1);
}

#[test]
fn a_failed_turn_marks_the_rest_skipped() {
    let mock = Mock::generating(|seen| {
        if seen.prompt() == "two" {
            reply(500, "", "no")
        } else {
            healthy()
        }
    });
    let project = Project::new(&plan(
        &mock.url,
        "",
        "prompts = { file = \"d.jsonl\", conversation = true }",
        "",
    ));
    let turns = ["one", "x", "two", "x", "three", "x", "four"]
        .iter()
        .zip(["human", "gpt"].iter().cycle());
    project.write(
        "d.jsonl",
        json!({ "conversations": turns.map(|(text, from)| json!({ "from": from, "value": text })).collect::<Value>() })
            .to_string(),
    );
    let outcome = project.run().exits(3);
    assert_eq!(
        outcome.runs()[0]["metrics"]["error_rate"],
        0.5,
        "a turn that was never sent is no error"
    );
    let kinds: Value = outcome
        .requests()
        .iter()
        .map(|request| request["error"]["kind"].clone())
        .collect();
    assert_eq!(kinds, json!([null, "http", "skipped", "skipped"]));
    assert_eq!(mock.generated().len(), 2);
}

#[test]
fn a_trace_keeps_its_times_sizes_and_shared_blocks() {
    let project = Project::new(&plan(
        "",
        "sim = { speed = 2 }",
        "trace = { file = \"t.jsonl\", speed = 2, block = 100 }",
        "reps = 2",
    ));
    let lines = [
        r#"{"timestamp": 5000, "input_length": 350, "output_length": 5, "hash_ids": [1, 2, 3, 4]}"#,
        r#"{"timestamp": 9000, "input_length": 300, "output_length": 6, "hash_ids": [1, 2, 9]}"#,
        r#"{"timestamp": 9200, "prompt": "Hello", "max_tokens": 7}"#,
    ];
    let mut requests = project
        .write("t.jsonl", lines.join("\n"))
        .simulate()
        .exits(0)
        .requests()
        .split_off(3);
    requests.sort_by_key(|request| request["index"].as_u64());
    let column = |field: &str| {
        requests
            .iter()
            .map(|request| number(&request[field]))
            .collect::<Vec<_>>()
    };
    assert_eq!(column("output_tokens"), vec![5.0, 6.0, 7.0]);
    assert_eq!(
        (column("scheduled_ms")[1] - column("scheduled_ms")[0]).round(),
        1000.0
    );
    assert!((334.0..=350.0).contains(&column("prompt_tokens")[0]));
    assert!(column("cached_tokens")[0] == 0.0);
    assert!((190.0..=210.0).contains(&column("cached_tokens")[1]));
    project
        .write("t.jsonl", [lines[1], lines[0]].join("\n"))
        .simulate()
        .exits(2)
        .says("line 2: it is earlier");
}

#[test]
fn every_generating_api_reads_reasoning_answers_and_tool_calls_streamed_or_not() {
    for api in ["chat", "responses", "messages", "completions", "sglang"] {
        let has_tools = !["completions", "sglang"].contains(&api);
        let workload = match has_tools {
            true => {
                indoc! {r#"
                    system = "Be brief."
                    thinking = true
                    tools = [{ name = "f" }]
                    turns = ["Again."]
                    expect.tool_call = { name = "f", arguments.a = "b" }"#}
            }
            false => "expect.equals = \"say \\\"hi\\\"\"",
        };
        let endpoint = format!("api = \"{api}\"\nsim.speed = 20");
        let outcome = Project::new(&plan(
            "",
            &endpoint,
            workload,
            "context = 200\nvary.stream = [true, false]",
        ))
        .simulate()
        .exits(0);
        let last: Vec<Value> = outcome
            .requests()
            .into_iter()
            .filter(|request| request["correct"] == true)
            .collect();
        assert_eq!(last.len(), 2, "{api}");
        assert_eq!(distinct(&last, "output_sha256"), 1, "{api}");
        assert_eq!(distinct(&last, "prompt_tokens"), 1, "{api}");
        assert_eq!(
            last[0]["timeline"]["channels"]
                .as_str()
                .unwrap()
                .starts_with('r'),
            has_tools
        );
    }
}

#[test]
fn a_batch_must_come_back_whole() {
    let mock =
        Mock::generating(|_| ok(json!({ "data": [{}, {}, {}], "usage": { "total_tokens": 30 } })));
    let run = |api: &str, batch| {
        Project::new(&plan(
            &mock.url,
            &format!("api = \"{api}\""),
            &format!("batch = {batch}"),
            "",
        ))
        .run()
    };
    assert_eq!(
        run("embeddings", 3).exits(0).metric("prompt_tokens/max"),
        30.0
    );
    run("rerank", 4).exits(3).says("3 results for 4 texts");
    let sent = mock.generated();
    let inputs: Vec<Value> = sent[0].body["input"]
        .as_array()
        .unwrap()
        .iter()
        .map(|text| json!({ "text": text }))
        .collect();
    assert!(distinct(&inputs, "text") == 3);
    assert!(sent[1].body["query"].is_string());
    assert!(sent[1].body["documents"][3].is_string());
}

#[test]
fn images_are_generated_at_their_size_or_read_from_files() {
    let mock = Mock::generating(|_| healthy());
    Project::new(&plan(
        &mock.url,
        "",
        "images = { size = [40, 30], count = 2 }",
        "",
    ))
    .run()
    .exits(0);
    Project::new(&plan(&mock.url, "", "images.file = \"a.jpg\"", ""))
        .write("a.jpg", "jpeg")
        .run()
        .exits(0);
    let urls = |seen: &Seen| {
        seen.body["messages"][0]["content"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|part| part["image_url"]["url"].as_str().map(String::from))
            .collect::<Vec<_>>()
    };
    let generated = urls(&mock.generated()[0]);
    let read = urls(&mock.generated()[1]);
    let bytes = BASE64_STANDARD
        .decode(generated[0].strip_prefix("data:image/png;base64,").unwrap())
        .unwrap();
    assert_eq!(
        png::Decoder::new(std::io::Cursor::new(bytes))
            .read_info()
            .unwrap()
            .info()
            .size(),
        (40, 30)
    );
    assert!(generated[0] != generated[1]);
    assert!(read == ["data:image/jpeg;base64,anBlZw=="]);
}

#[test]
fn a_local_tokenizer_sizes_prompts_with_one_request_to_the_server() {
    let mock = Mock::generating(|seen| {
        stream(&[
            words(1),
            end_with("stop", json!({ "prompt_tokens": seen.tokens() })),
        ])
    });
    let by_words = json!({
        "version": "1.0", "added_tokens": [], "normalizer": null, "pre_tokenizer": { "type": "WhitespaceSplit" }, "post_processor": null, "decoder": null,
        "model": { "type": "WordLevel", "vocab": { "?": 0 }, "unk_token": "?" },
    });
    let project = Project::new(&plan(
        &mock.url,
        "tokenizer = \"tokenizer.json\"",
        "",
        "context = 1000\nrequests = 20",
    ));
    let outcome = project
        .write("tokenizer.json", by_words.to_string())
        .run()
        .exits(0);
    assert_eq!(outcome.in_phase("calibrate").len(), 1);
    assert_eq!(&outcome.runs()[0]["checks"]["size"], &json!("verified"));
}

#[test]
fn a_chat_template_file_is_applied_for_the_native_api() {
    let meta = json!({ "completion_tokens": 1, "finish_reason": { "type": "stop" } });
    let mock = Mock::generating(move |_| {
        stream(&[vec![data(
            json!({ "text": "x", "output_ids": [1], "meta_info": meta }),
        )]])
    });
    let project = Project::new(&plan(
        &mock.url,
        indoc! {r#"
            api = "sglang"
            cold_by = "salt"
            chat_template.file = "t.jinja""#},
        "thinking = true",
        "",
    ));
    project.write("t.jinja", "{% for m in messages %}\n[{{ m.role.upper() }}]{{ m.content }}{% endfor %}\n{% if enable_thinking %}<think>{% endif %}").run().exits(0);
    assert_eq!(
        mock.generated()[0].body["text"],
        "[USER]Describe harbour 0.<think>"
    );
}

#[test]
fn a_server_that_fails_everything_is_a_finding_only_when_it_is_overloaded() {
    let run = |status| {
        let mock = Mock::generating(move |_| reply(status, "", "no"));
        Project::new(&plan(
            &mock.url,
            "",
            "",
            "slo.ttft = \"1s\"\nmax_errors = \"100%\"",
        ))
        .run()
    };
    assert_eq!(run(429).exits(0).metric("attainment"), 0.0);
    run(400).exits(3);
}
