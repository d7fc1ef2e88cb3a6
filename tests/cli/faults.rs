//! Broken replies are failures that keep the server's words, and healthy ones are not.

use serde_json::json;

use crate::support::mock::*;
use crate::support::*;

/// Each way to break a reply, with the kind of failure that it is and words that its record must
/// have.
fn broken() -> Vec<(&'static str, &'static str, Script)> {
    let begun = || words_in("content", 2, 0);
    let amid = |step: Step| stream(&[begun(), vec![step], end(3)]);
    // The head and two words.
    let cut = |last: Script| [&stream(&[begun()])[..3], &last, &[Step::Close]].concat();
    let counted = |tokens: u64| {
        data(
            json!({ "choices": [{ "delta": { "content": "x" } }], "usage": { "completion_tokens": tokens } }),
        )
    };
    vec![
        (
            "error_event",
            "engine died",
            amid(data(json!({ "error": { "message": "engine died" } }))),
        ),
        (
            "error_event",
            "plain words",
            amid(data(json!({ "error": "plain words" }))),
        ),
        (
            "error_event",
            "flat",
            amid(data(json!({ "object": "error", "message": "flat" }))),
        ),
        (
            "error_event",
            "in detail",
            amid(data(json!({ "detail": "in detail" }))),
        ),
        (
            "error_event",
            "named",
            amid(Step::Chunk("event: error\ndata: named\n\n".into())),
        ),
        (
            "error_event",
            "quota used up",
            ok(json!({ "error": { "message": "quota used up" } })),
        ),
        (
            "aborted",
            "abort",
            stream(&[begun(), end_with("abort", json!(null))]),
        ),
        (
            "aborted",
            "error",
            stream(&[begun(), end_with("error", json!(null))]),
        ),
        ("no_finish", "", stream(&[begun()])),
        ("no_finish", "", stream(&[begun(), vec![data("[DONE]")]])),
        ("malformed", "", amid(data(r#"{"choices": [{"del"#))),
        (
            "malformed",
            "UTF-8",
            amid(Step::Chunk(b"data: \"\xff\"\n\n".into())),
        ),
        (
            "malformed",
            "fell from 5 to 2",
            stream(&[vec![counted(5), counted(2)], end(5)]),
        ),
        (
            "malformed",
            "not valid HTTP",
            cut(vec![Step::Raw("zz\r\n".into())]),
        ),
        (
            "wrong_kind",
            "several choices",
            amid(data(
                json!({ "choices": [{ "index": 1, "delta": { "content": "x" } }] }),
            )),
        ),
        (
            "wrong_kind",
            "Sign in",
            reply(200, "content-type: text/html\r\n", "<html>Sign in</html>"),
        ),
        (
            "wrong_kind",
            "keys choices",
            ok(json!({ "choices": [{ "message": { "content": "x" }, "finish_reason": "stop" }] })),
        ),
        ("wrong_kind", "nothing", ok("")),
        (
            "wrong_kind",
            "compressed",
            reply(200, "content-encoding: gzip\r\n", "xx"),
        ),
        ("disconnected", "middle", cut(Vec::new())),
        (
            "disconnected",
            "middle",
            cut(vec![end(2).remove(0), Step::Raw("40\r\ndata: {".into())]),
        ),
        (
            "http",
            "HTTP 429: slow down",
            reply(429, "", json!({ "error": { "message": "slow down" } })),
        ),
        (
            "http",
            "HTTP 503: upstream is full",
            reply(503, "", "upstream is full"),
        ),
        (
            "http",
            "redirects are not followed",
            reply(307, "location: http://127.0.0.1:1/x\r\n", ""),
        ),
    ]
}

/// Healthy replies in odd forms.
fn odd() -> Vec<Script> {
    let steps = || [role(), words_in("content", 3, 0), end(3)].concat();
    let text = || {
        steps()
            .into_iter()
            .map(|step| {
                if let Step::Chunk(bytes) = step {
                    String::from_utf8(bytes).unwrap()
                } else {
                    String::new()
                }
            })
            .collect::<String>()
    };
    let respelled =
        |from: &str, to: &str| stream(&[vec![Step::Chunk(text().replace(from, to).into())]]);
    vec![
        stream(&[steps()]),
        respelled("\n", "\r\n"),
        respelled("\n", "\r"),
        respelled("data: ", "data:"),
        respelled("data: ", ": ping\n\nid: 1\nevent: message\ndata: "),
        respelled("\"choices\"", "\ndata: \"choices\""),
        respelled("data: [DONE]\n\n", ""),
        respelled("[DONE]\n\n", "[DONE]"),
        respelled("\"choices\":[]", "\"choices\":null,\"error\":null"),
        stream(&[vec![Step::Chunk("\u{feff}".into())], steps()]),
        ok(text()),
        [
            vec![Step::Raw("HTTP/1.1 100 Continue\r\n\r\n".into())],
            stream(&[steps()]),
        ]
        .concat(),
        vec![
            Step::Raw(format!("HTTP/1.0 200 OK\r\n\r\n{}", text()).into()),
            Step::Close,
        ],
        // Kept alive as far as the client can tell, and then closed.
        [stream(&[steps()]), vec![Step::Close]].concat(),
    ]
}

#[test]
fn ten_thousand_requests_with_a_fifth_broken_are_each_recorded_once_and_rightly() {
    let mut rng = inferplan::random::Rng::named(&[&"faults"]);
    let broken = broken();
    let odd = odd();
    let mut draw = |_| {
        if rng.below(5) == 0 {
            (Some(*rng.pick(&(0..broken.len()).collect::<Vec<_>>())), 0)
        } else {
            (None, rng.below(odd.len() as u64) as usize)
        }
    };
    let fates: Vec<(Option<usize>, usize)> = (0..10_000).map(&mut draw).collect();
    let scripts: Vec<Script> = fates
        .iter()
        .map(|(fault, form)| fault.map_or(&odd[*form], |fault| &broken[fault].2).clone())
        .collect();
    let mock = Mock::generating(move |seen| scripts[seen.index()].clone());
    let outcome = Project::new(&plan(
        &mock.url,
        "",
        "",
        "concurrency = 8\nrequests = 10_000\nmax_errors = \"25%\"",
    ))
    .run()
    .exits(0);
    let mut requests = outcome.requests();
    requests.sort_by_key(|request| request["index"].as_u64());
    assert_eq!(requests.len(), 10_000);
    assert_eq!(distinct(&requests, "index"), 10_000);
    for (request, (fault, _)) in requests.iter().zip(&fates) {
        match fault.map(|fault| &broken[fault]) {
            Some((kind, words, _)) => assert!(
                request["ok"] == false
                    && request["error"]["kind"] == *kind
                    && request["error"]["message"]
                        .as_str()
                        .unwrap()
                        .contains(words),
                "{kind} {words}: {request}"
            ),
            None => assert!(
                request["ok"] == true && request["output_tokens"] == 3,
                "{request}"
            ),
        }
    }
    let failed = fates.iter().filter(|(fault, _)| fault.is_some()).count();
    assert_eq!(outcome.metric("error_rate"), failed as f64 / 1e4);
    assert_eq!(outcome.metric("e2e_ms/n"), (10_000 - failed) as f64);
}

#[test]
fn each_kind_of_silence_meets_its_own_timeout() {
    let pings: Script = (0..3000)
        .flat_map(|_| [Step::Chunk(": ping\n\n".into()), Step::Wait(10)])
        .collect();
    for (timeout, script) in [
        ("first_token", wait(60_000)),
        ("first_token", stream(&[wait(60_000)])),
        ("first_token", stream(&[role(), pings.clone()])),
        ("stall", stream(&[words(2), pings])),
        ("total", stream(&[words(3000)])),
    ] {
        let mock = Mock::generating(move |_| script.clone());
        let outcome = Project::new(&plan(
            &mock.url,
            &format!("timeout.{timeout} = \"300ms\""),
            "",
            "",
        ))
        .run()
        .exits(3)
        .says(&format!("`{timeout}` timeout"));
        assert_eq!(outcome.request()["error"]["kind"], "timeout");
    }
}

#[test]
fn an_endless_line_is_cut_off() {
    let mock = Mock::generating(|_| {
        stream(&[
            vec![Step::Chunk("data: ".into())],
            vec![Step::Chunk(vec![b'x'; 1 << 20]); 70],
            wait(60_000),
        ])
    });
    assert_eq!(
        Project::new(&plan(&mock.url, "", "", ""))
            .run()
            .exits(3)
            .request()["error"]["kind"],
        "too_large"
    );
}

#[test]
fn a_failure_stops_the_plan_after_its_run_is_saved() {
    let mock = Mock::generating(|seen| {
        if seen.index() == 1 {
            reply(500, "", "\u{1b}[2Jboom")
        } else {
            healthy()
        }
    });
    let outcome = Project::new(&plan(&mock.url, "", "", "concurrency = [1, 2, 4]"))
        .run()
        .exits(3)
        .says("boom")
        .says("inferplan resume");
    assert!(!outcome.printed().contains('\u{1b}'));
    assert_eq!(outcome.runs().len(), 2);
    assert_eq!(&outcome.runs()[1]["status"], &json!("failed"));
    assert_eq!(outcome.requests().len(), 3);
}

#[test]
fn overload_is_counted_and_grouped_by_message() {
    let mock = Mock::generating(|seen| match seen.index() % 4 {
        0 => reply(
            429,
            "",
            json!({ "error": format!("retry in {} s", seen.index()) }),
        ),
        1 => reply(503, "", "queue is full"),
        _ => healthy(),
    });
    let outcome = Project::new(&plan(
        &mock.url,
        "",
        "",
        "requests = 12\nmax_errors = \"50%\"",
    ))
    .run()
    .exits(0)
    .says("3 requests: HTTP 503: queue is full");
    let groups: Vec<_> = outcome.runs()[0]["errors"]
        .as_array()
        .unwrap()
        .iter()
        .map(|group| json!([group["count"], group["error"]["status"]]))
        .collect();
    assert_eq!(groups, vec![json!([3, 429]), json!([3, 503])]);
    assert_eq!(mock.generated().len(), 12);
}

#[test]
fn a_kept_alive_connection_that_closes_is_neither_a_failure_nor_a_hidden_retry() {
    let mock = Mock::generating(|seen| {
        if seen.reuse > 0 {
            vec![Step::Close]
        } else {
            stream(&[vec![Step::Chunk(
                "data: {\"choices\":[{\"text\":\"x\",\"finish_reason\":\"stop\"}]}\n\n".into(),
            )]])
        }
    });
    let outcome = Project::new(&plan(&mock.url, "", "", "requests = 3"))
        .run()
        .exits(0)
        .says("1 of 3 requests went out again");
    assert_eq!(
        outcome
            .requests()
            .iter()
            .filter(|request| request["flags"].to_string().contains("resent"))
            .count(),
        1,
        "after that, no connection is reused"
    );
    let never_answers = Mock::generating(|_| vec![Step::Close]);
    Project::new(&plan(&never_answers.url, "", "", ""))
        .run()
        .exits(3)
        .says("without replying");
    assert_eq!(never_answers.generated().len(), 1);
}

#[test]
fn a_server_that_dies_ends_a_long_run_and_loses_nothing() {
    let mut sim = Sim::start("--speed 20");
    let project = Project::new(&plan(
        &sim.url,
        "",
        "",
        "concurrency = 2\nduration = \"10m\"",
    ));
    let child = project
        .command("run plan.toml --out out.jsonl")
        .spawn()
        .unwrap();
    wait_until("some requests", 60, || {
        project.read("out.jsonl").lines().count() > 4
    });
    sim.child.kill().unwrap();
    let outcome = Outcome::new(child.wait_with_output().unwrap(), project.read("out.jsonl"))
        .exits(3)
        .says("the rest were not sent");
    assert!(
        outcome
            .requests()
            .iter()
            .any(|request| request["ok"] == true)
    );
    assert!(outcome.runs()[0]["status"] == "failed");
}

#[test]
fn a_full_disk_leaves_a_file_that_can_be_resumed() {
    let project = Project::new(&sim_plan("", "concurrency = 8\nreps = 3"));
    let limited = format!(
        "trap '' XFSZ; ulimit -f 20; exec {BINARY} run plan.toml --simulate --out out.jsonl"
    );
    let outcome = Outcome::new(
        project.program("bash", &["-c", &limited]).output().unwrap(),
        project.read("out.jsonl"),
    );
    assert!(
        !outcome
            .exits(3)
            .says("cannot write out.jsonl")
            .requests()
            .is_empty()
    );
    assert_eq!(
        project.call("resume out.jsonl").exits(0).prompts().len(),
        24
    );
}

#[test]
fn an_output_path_that_cannot_be_written_is_refused_before_any_load() {
    let mock = Mock::generating(|_| healthy());
    let project = Project::new(&plan(&mock.url, "", "", ""));
    project
        .call("run plan.toml --out plan.toml/out.jsonl")
        .exits(2)
        .says("cannot write plan.toml/out.jsonl");
    project.write("old.jsonl", "");
    project
        .call("run plan.toml --out old.jsonl")
        .exits(2)
        .says("never overwritten");
    assert!(mock.generated().is_empty());
}

#[test]
fn a_closed_standard_output_loses_neither_the_results_nor_the_verdict() {
    let project = Project::new(&(sim_plan("", "") + "[gate.g]\nmetric = \"output_tps\"\nmax = 1"));
    let closed = |line: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        Outcome::new(
            project.command(line).stdout(writer).output().unwrap(),
            project.read("out.jsonl"),
        )
    };
    assert_eq!(
        closed("run plan.toml --simulate --out out.jsonl")
            .exits(1)
            .says("cannot write to standard output")
            .records("end")
            .len(),
        1
    );
    closed("report out.jsonl")
        .exits(3)
        .says("cannot write to standard output");
}

#[test]
fn a_reply_that_comes_just_after_its_timeout_has_timed_out() {
    let completion =
        json!({ "choices": [{ "message": { "content": "a" }, "finish_reason": "stop" }] });
    let cases = [
        ("first_token", "", healthy()),
        ("total", "", healthy()),
        ("total", "stream = false", ok(completion)),
    ];
    for (timeout, workload, reply) in cases {
        let mock = Mock::generating(move |_| [wait(102), reply.clone()].concat());
        let endpoint = format!("timeout.{timeout} = \"100ms\"");
        let outcome = Project::new(&plan(
            &mock.url,
            &endpoint,
            workload,
            "concurrency = 4\nrequests = 16",
        ))
        .run()
        .exits(3);
        for request in outcome.requests() {
            let message = request["error"]["message"]
                .as_str()
                .unwrap_or("it succeeded");
            assert!(message.contains(timeout), "{request}");
        }
    }
}
