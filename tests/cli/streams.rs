//! Healthy streams, in every spelling.

use serde_json::{Value, json};

use crate::support::mock::*;
use crate::support::*;

fn play(script: Script) -> Outcome {
    Project::new(&plan(
        &Mock::generating(move |_| script.clone()).url,
        "",
        "",
        "",
    ))
    .run()
    .exits(0)
}

#[test]
fn a_role_only_event_and_comments_are_not_the_first_token() {
    let request = play(stream(&[
        role(),
        vec![Step::Chunk(": ping\n\n".into())],
        wait(200),
        words(5),
        end(5),
    ]))
    .request();
    assert!(number(&request["ttft_ms"]) >= 200.0);
    assert_eq!(&request["output_tokens"], &json!(5));
    assert_eq!(&request["timeline"]["events"], &json!(5));
}

#[test]
fn reasoning_under_either_name_is_output_and_is_counted_apart() {
    for field in ["reasoning", "reasoning_content"] {
        let request = play(stream(&[
            words_in(field, 4, 10),
            wait(200),
            words(3),
            end(7),
        ]))
        .request();
        assert!(number(&request["first_answer_ms"]) >= 230.0);
        assert!(number(&request["ttft_ms"]) <= number(&request["first_answer_ms"]));
        assert_eq!(
            [
                &request["timeline"]["channels"],
                &request["reasoning_tokens"],
                &request["answer_tokens"]
            ],
            [&json!("r4a3"), &json!(4), &json!(3)]
        );
    }
    let both = vec![delta(
        json!({ "reasoning": "one", "reasoning_content": "one" }),
    )];
    let request = play(stream(&[both, end(1)])).request();
    assert_eq!(&request["first_answer_ms"], &Value::Null);
    assert_eq!(
        &request["output_sha256"],
        &json!(inferplan::hash::sha256("one"))
    );
}

#[test]
fn a_tool_call_is_an_answer() {
    let call = |function| delta(json!({ "tool_calls": [{ "index": 0, "function": function }] }));
    let request = play(stream(&[
        vec![
            call(json!({ "name": "f" })),
            Step::Wait(10),
            call(json!({ "arguments": "{}" })),
        ],
        end(2),
    ]))
    .request();
    assert_eq!(&request["first_answer_ms"], &request["ttft_ms"]);
    assert_eq!(&request["tool_calls"], &json!(["f"]));
}

#[test]
fn the_decode_rate_leaves_out_the_first_events_tokens_and_the_wait_for_usage() {
    let counted = |tokens: u64| {
        data(
            json!({ "choices": [{ "delta": { "content": "x" } }], "usage": { "completion_tokens": tokens } }),
        )
    };
    let request = play(stream(&[
        vec![counted(20), Step::Wait(500), counted(21), Step::Wait(300)],
        end(21),
    ]))
    .request();
    assert_eq!(request["sources"]["events"], "running");
    assert!(
        (number(&request["tpot_ms"]) / number(&request["stall_ms"]) - 1.0).abs() < 1e-3,
        "{request}"
    );
    assert!(number(&request["e2e_ms"]) >= 800.0);
}

#[test]
fn a_buffered_reply_has_no_decode_rate_and_is_explained() {
    let all: Vec<u8> = [words(11), end(11)]
        .concat()
        .into_iter()
        .flat_map(|step| {
            if let Step::Chunk(bytes) = step {
                bytes
            } else {
                Vec::new()
            }
        })
        .collect();
    let outcome = play(stream(&[wait(50), vec![Step::Chunk(all)]])).says("buffering proxy");
    assert_eq!(&outcome.request()["decode_tps"], &Value::Null);
    assert_eq!(&outcome.runs()[0]["metrics"]["span_tps"], &Value::Null);
}

#[test]
fn text_split_at_every_byte_is_whole() {
    let text = ["Grüße ", " 世界", "  🙂", "\n\ndata: x"];
    let events: Script = text
        .iter()
        .map(|text| delta(json!({ "content": text })))
        .chain(end(4))
        .collect();
    let bytes = events.into_iter().flat_map(|step| {
        if let Step::Chunk(bytes) = step {
            bytes
        } else {
            Vec::new()
        }
    });
    let request = play(stream(&[bytes
        .flat_map(|byte| [Step::Chunk(vec![byte]), Step::Wait(1)])
        .collect()]))
    .request();
    assert_eq!(
        request["output_sha256"],
        inferplan::hash::sha256(text.concat())
    );
}

#[test]
fn a_large_event_is_read() {
    let request = play(stream(&[
        vec![data(
            json!({ "choices": [], "padding": "x".repeat(2_000_000) }),
        )],
        wait(1000),
        words_in("content", 2, 0),
        end(2),
    ]))
    .request();
    assert_eq!(request["output_tokens"], 2);
}

#[test]
fn usage_that_is_absent_or_impossible_is_unknown_and_never_zero() {
    for usage in [
        Value::Null,
        json!({}),
        json!({ "prompt_tokens": 0, "completion_tokens": 0 }),
    ] {
        let outcome = play(stream(&[words(3), end_with("stop", usage)])).says("no token count");
        let request = outcome.request();
        let run = &outcome.runs()[0];
        assert_eq!(
            [
                &request["output_tokens"],
                &request["prompt_tokens"],
                &request["decode_tps"],
                &run["metrics"]["output_tps"]
            ],
            [&Value::Null; 4]
        );
    }
    let usage = json!({ "prompt_tokens": 20, "completion_tokens": 3, "prompt_tokens_details": { "cached_tokens": 99 } });
    assert_eq!(
        play(stream(&[words(3), end_with("stop", usage)])).request()["cached_tokens"],
        Value::Null
    );
}

#[test]
fn a_reply_that_is_not_streamed_has_no_first_token() {
    let body = json!({ "choices": [{ "message": { "content": "hi" }, "finish_reason": "stop" }], "usage": { "prompt_tokens": 9, "completion_tokens": 2 } });
    let mock = Mock::generating(move |_| [wait(50), ok(&body)].concat());
    let request = Project::new(&plan(&mock.url, "", "stream = false", ""))
        .run()
        .exits(0)
        .request();
    assert_eq!(&request["ttft_ms"], &Value::Null);
    assert_eq!(&request["output_tokens"], &json!(2));
    assert!(number(&request["e2e_ms"]) >= 50.0);
    assert!(mock.generated()[0].body.get("stream_options").is_none());
}

#[test]
fn a_stream_left_open_after_its_last_event_does_not_hold_the_run() {
    assert_eq!(
        play(stream(&[words(2), end(2), wait(600_000)])).request()["ok"],
        true
    );
}

#[test]
fn arrivals_are_stamped_by_the_kernel_where_it_can() {
    let at_read = play(stream(&[wait(100), words(3), end(3)])).request()["flags"]
        .to_string()
        .contains("stamped_at_read");
    assert_eq!(
        at_read,
        cfg!(any(not(target_os = "linux"), feature = "portable-clock"))
    );
}

#[test]
fn native_streams_are_counted_by_their_ids_and_must_agree_with_themselves() {
    let native = |events: Vec<(Vec<u32>, u32, &str)>| {
        let last = events.len() - 1;
        let event = |(at, (ids, count, text)): (usize, (Vec<u32>, u32, &str))| {
            let meta = json!({ "prompt_tokens": 5, "completion_tokens": count, "finish_reason": (at == last).then(|| json!({ "type": "length" })) });
            [
                Step::Wait(10),
                data(json!({ "text": text, "output_ids": ids, "meta_info": meta })),
            ]
        };
        let script = stream(&[
            events.into_iter().enumerate().flat_map(event).collect(),
            vec![data("[DONE]")],
        ]);
        let mock = Mock::new(move |seen, _| {
            if seen.generates() {
                script.clone()
            } else {
                vllm(seen, "")
            }
        });
        Project::new(&plan(&mock.url, "api = \"sglang\"", "", "")).run()
    };
    let cumulative = native(vec![
        (vec![1], 1, "a"),
        (vec![1, 1, 3], 3, "aa\"é"),
        (vec![1, 1, 3, 4], 4, "aa\"éd"),
    ])
    .exits(0)
    .request();
    let incremental = native(vec![
        (vec![1], 1, "a"),
        (vec![1, 3], 3, "a\"é"),
        (vec![4], 4, "d"),
    ])
    .exits(0)
    .request();
    for request in [cumulative, incremental] {
        assert_eq!(&request["output_tokens"], &json!(4));
        assert_eq!(
            &request["output_sha256"],
            &json!(inferplan::hash::sha256("aa\"éd"))
        );
    }
    native(vec![(vec![1], 1, "a"), (vec![12, 2], 2, "ab")])
        .exits(3)
        .says("do not begin with");
    native(vec![(vec![1], 1, "a"), (vec![2], 5, "b")])
        .exits(3)
        .says("contradicts itself");
}
