//! `expect`, needles, and flags on replies.

use serde_json::json;

use crate::support::mock::*;
use crate::support::*;

fn saying(text: &str) -> Script {
    stream(&[vec![delta(json!({ "content": text }))], end(1)])
}

#[test]
fn each_expect_passes_a_right_reply_and_fails_a_wrong_one() {
    let call = |arguments: &str| {
        stream(&[
            vec![delta(
                json!({ "tool_calls": [{ "index": 0, "function": { "name": "f", "arguments": arguments } }] }),
            )],
            end(1),
        ])
    };
    for (expect, right, wrong) in [
        ("equals = \"{{ index }}\"", saying(" 0\n"), saying("0.")),
        ("contains = [\"a\", \"b\"]", saying("b a"), saying("a")),
        (
            "regex = '^\\d{3}-[a-c]+$'",
            saying("123-ab"),
            saying("12-ab"),
        ),
        ("json = true", saying("{\"a\": 1}"), saying("{a: 1}")),
        (
            "tool_call = { name = \"f\", arguments = { n = 2 } }",
            call("{\"n\": 2.0, \"x\": 1}"),
            call("{\"n\": 3}"),
        ),
        (
            "finish = \"length\"",
            stream(&[words(1), end_with("length", json!(null))]),
            saying("x"),
        ),
    ] {
        let project = |script: Script| {
            Project::new(&plan(
                &Mock::generating(move |_| script.clone()).url,
                "",
                &format!("expect = {{ {expect} }}"),
                "",
            ))
        };
        assert_eq!(
            project(right).run().exits(0).metric("correct_rate"),
            1.0,
            "{expect}"
        );
        let missed = project(wrong);
        assert_eq!(
            missed.run().says("expect failed").metric("correct_rate"),
            0.0,
            "{expect}"
        );
        missed
            .run_with("--simulate --set endpoint.e.sim.speed=20")
            .exits(0);
    }
}

#[test]
fn needles_lie_at_their_depths_and_another_streams_word_is_flagged() {
    let code = |seen: &Seen| {
        seen.prompt()
            .split("The code word is ")
            .nth(1)
            .unwrap()
            .split('.')
            .next()
            .unwrap()
            .to_owned()
    };
    let mock = Mock::new(move |seen, before| match seen.generates() {
        true => stream(&[
            vec![delta(
                json!({ "content": code(before.first().unwrap_or(seen)) }),
            )],
            end_with("stop", json!({ "prompt_tokens": seen.tokens() })),
        ]),
        false => vllm(seen, ""),
    });
    let workload = "filler = { insert = \"The code word is {{ code }}.\", depth = [0.1, 0.9] }\nexpect.equals = \"{{ code }}\"";
    let outcome = Project::new(&plan(&mock.url, "", workload, "context = 3000"))
        .run()
        .says("another request's code word");
    let depths: Vec<f64> = mock
        .generated()
        .iter()
        .map(|seen| {
            (seen.prompt().find("The code word").unwrap() as f64 / seen.prompt().len() as f64
                * 10.0)
                .round()
                / 10.0
        })
        .collect();
    let parts = &outcome.runs()[0]["parts"];
    assert_eq!(
        json!([
            depths,
            parts["depth=0.1"]["correct_rate"],
            parts["depth=0.9"]["correct_rate"]
        ]),
        json!([[0.1, 0.9], 1.0, 0.0])
    );
    assert_eq!(
        outcome.code,
        if outcome.runs()[0]["status"] == "ok" {
            1
        } else {
            3
        }
    );
}

#[test]
fn short_output_and_unwanted_reasoning_are_flagged() {
    let mock = Mock::generating(|_| stream(&[words_in("reasoning", 2, 10), end(2)]));
    let outcome = Project::new(&plan(
        &mock.url,
        "",
        "ignore_eos = true\nthinking = false",
        "",
    ))
    .run()
    .exits(0);
    assert_eq!(
        outcome
            .says("although `ignore_eos`")
            .says("although thinking was turned off")
            .metric("short_rate"),
        1.0
    );
}

#[test]
fn text_is_kept_only_when_asked_for() {
    let mock = Mock::generating(|_| saying("a private reply"));
    Project::new(&plan(&mock.url, "", "expect.equals = \"x\"", ""))
        .run()
        .has_no("a private reply");
    assert_eq!(
        Project::new(&plan(&mock.url, "", "keep_text = true", ""))
            .run()
            .request()["text"]["answer"],
        "a private reply"
    );
}
