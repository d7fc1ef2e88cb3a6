//! Replies recorded from real servers, played back.

use serde_json::json;

use crate::support::mock::*;
use crate::support::*;

#[test]
fn recorded_replies_give_the_servers_own_counts() {
    for (name, wanted) in [
        (
            "vllm-chat_stream_continuous_usage",
            json!({ "prompt_tokens": 39, "cached_tokens": 32, "output_tokens": 8, "sources/events": "running" }),
        ),
        (
            "vllm-chat_stream_multibyte",
            json!({ "output_tokens": 12, "sources/events": "spread" }),
        ),
        (
            "vllm-tool_call_stream",
            json!({ "tool_calls/0": "get_weather", "output_tokens": 32 }),
        ),
        (
            "vllm-reasoning_stream",
            json!({ "first_answer_ms": null, "reasoning_tokens": 8 }),
        ),
        (
            "vllm-reasoning",
            json!({ "reasoning_tokens": 8, "sources/reasoning": "usage", "finish": "length" }),
        ),
        (
            "vllm-err_engine_crash_midstream",
            json!({ "error/kind": "error_event" }),
        ),
        (
            "vllm-err_no_key",
            json!({ "error/message": "HTTP 401: Unauthorized" }),
        ),
        (
            "sglang-chat_stream_continuous_usage",
            json!({ "cached_tokens": 38, "output_tokens": 8, "timeline/events": 8 }),
        ),
        (
            "sglang-generate_stream",
            json!({ "output_tokens": 6, "finish": "length", "server/num_retractions": 0 }),
        ),
        (
            "sglang-generate_overflow_stream",
            json!({ "error/kind": "error_event" }),
        ),
        ("sglang-err_overflow", json!({ "error/status": 400 })),
        (
            "llama.cpp-chat_stream_timings_per_token",
            json!({ "output_tokens": 8, "timeline/events": 8, "timeline/tokens": "BBBBBBBB" }),
        ),
        (
            "llama.cpp-completions_stream",
            json!({ "prompt_tokens": 5, "output_tokens": 8, "server/predicted_n": 8 }),
        ),
        (
            "llama.cpp-spec_chat_stream",
            json!({ "speculation": { "drafted": 9, "accepted": 9, "rounds": 6 } }),
        ),
        (
            "ollama-completions_stream",
            json!({ "prompt_tokens": 14, "output_tokens": 8, "cached_tokens": null }),
        ),
        (
            "ollama-chat_stream_no_usage",
            json!({ "ok": true, "output_tokens": null }),
        ),
    ] {
        let text =
            std::fs::read_to_string(repo(&format!("tests/fixtures/transcripts/{name}.http")))
                .unwrap()
                .replace('\r', "");
        let (head, body) = text.split_once("\n\n").unwrap();
        let script = reply(head.split(' ').nth(1).unwrap().parse().unwrap(), "", body);
        let mock = Mock::new(move |seen, _| {
            if seen.generates() {
                script.clone()
            } else {
                vllm(seen, "")
            }
        });
        let endpoint = if name.contains("generate") {
            "api = \"sglang\""
        } else {
            ""
        };
        let request = Project::new(&plan(
            &mock.url,
            endpoint,
            &format!("stream = {}", name.contains("stream")),
            "",
        ))
        .run()
        .request();
        for (field, value) in wanted.as_object().unwrap() {
            assert_eq!(
                request.pointer(&format!("/{field}")),
                Some(value),
                "{name}: {field} in {request}"
            );
        }
    }
}
