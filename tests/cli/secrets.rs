//! Secrets and private text reach no output, and only their own server. `Outcome::exits` looks for
//! the key everywhere.

use indoc::formatdoc;
use serde_json::json;

use crate::support::mock::*;
use crate::support::*;

const KEY: &str = "key = { env = \"TEST_KEY\" }";

#[test]
fn a_key_that_the_server_echoes_is_hidden_wherever_it_appears() {
    let echo = |seen: &Seen| format!("{:?} {}", seen.headers, seen.target);
    let refusing = Mock::new(move |seen, _| reply(401, "", json!({ "error": echo(seen) })));
    for endpoint in [
        KEY.into(),
        format!("{KEY}\nmodel = \"m\""),
        "headers.X-Team = { env = \"TEST_KEY\" }\nmodel = \"m\"".into(),
    ] {
        let project = Project::new(&plan(&refusing.url, &endpoint, "", ""));
        project.run().exits(3).says("401");
        project.call("doctor plan.toml").has_no(SECRET);
    }
    let chatty = Mock::new(move |seen, _| match seen.generates() {
        true => stream(&[
            vec![delta(json!({ "content": echo(seen) }))],
            end_with(SECRET, json!(null)),
        ]),
        false => ok(
            json!({ "data": [{ "id": "m" }], "said": echo(seen), "admin_api_key": "another-secret" }),
        ),
    });
    Project::new(&plan(
        &chatty.url,
        &format!("{KEY}\nsnapshots = \"/info\""),
        "keep_text = true",
        "",
    ))
    .run()
    .exits(0)
    .has_no("another-secret");
}

#[test]
fn credentials_in_a_url_are_sent_and_never_shown() {
    let mock = Mock::generating(|seen| {
        reply(
            400,
            "",
            format!("{:?} {}", seen.headers.get("authorization"), seen.target),
        )
    });
    for url in [
        mock.url.replace("//", &format!("//me:{SECRET}@")),
        format!("{}?sig={SECRET}", mock.url),
    ] {
        let project = Project::new(&plan(&url, "", "", ""));
        project.run().exits(3).has_no("bWU6c2st");
        project
            .write("old.toml", plan(&mock.url, "", "", ""))
            .call("plan plan.toml --diff old.toml")
            .exits(0)
            .says("[hidden]");
        project
            .call("rerun 0.jsonl --out again.jsonl")
            .exits(2)
            .says("--set endpoint.e.url=URL");
        project
            .call("plan plan.toml --set endpoint.e.url.x=1")
            .exits(2);
        project
            .write(
                "plan.toml",
                plan(&url, "", "", "").replace("\"\n\n[workload", "\" oops\n[workload"),
            )
            .call("plan plan.toml")
            .exits(2)
            .says("oops");
        project
            .call(&format!("init '{url}' --out new.toml"))
            .exits(0);
    }
    assert!(mock.generated()[0].headers["authorization"].starts_with("Basic "));
    assert!(mock.generated()[1].target.ends_with(SECRET));
}

#[test]
fn a_key_written_in_a_plan_is_refused_without_being_shown() {
    for line in [
        "key = \"S\"",
        "key = { env = \"X\", default = \"S\" }",
        "headers = { Authorization = \"Bearer S\" }",
        "api_key = \"S\"",
        "kye = 'S'",
        "key = S",
        "key = [\"S\"]",
    ] {
        Project::new(&plan(
            "http://127.0.0.1:1",
            &line.replace('S', SECRET),
            "",
            "",
        ))
        .call("plan plan.toml")
        .exits(2);
    }
    let project = Project::new(&sim_plan("", ""));
    project
        .call(&format!("plan plan.toml --set endpoint.e.key={SECRET}"))
        .exits(2)
        .says("cannot be written in a plan");
    project
        .call_with("plan plan.toml", &[("INFERPLAN_ENDPOINT__E__KEY", SECRET)])
        .exits(2);
}

#[test]
fn a_key_goes_only_to_its_own_origin() {
    let other = Mock::new(|_, _| ok("vllm:num_requests_running 0"));
    let location = format!("location: {}/v1/chat/completions\r\n", other.url);
    let mock = Mock::new(move |seen, _| {
        if seen.generates() {
            reply(307, &location, "")
        } else {
            vllm(seen, "")
        }
    });
    Project::new(&plan(
        &mock.url,
        &format!("{KEY}\nmetrics_url = \"{}/stats\"", other.url),
        "",
        "",
    ))
    .run()
    .exits(3);
    assert!(!other.seen().is_empty());
    assert!(
        other
            .seen()
            .iter()
            .all(|seen| seen.is("/stats") && !seen.headers.contains_key("authorization"))
    );
}

#[test]
fn a_private_prompt_stays_out_of_the_results_even_when_the_server_quotes_it() {
    let mock = Mock::generating(|seen| {
        reply(
            422,
            "",
            json!({ "detail": [{ "msg": "too spicy", "input": seen.prompt() }] }),
        )
    });
    let project = Project::new(&plan(&mock.url, "", "prompt.file = \"p.txt\"", ""));
    for text in [
        "Project Nightingale will launch in Lisbon next spring",
        "Nightingale",
        "\"Lisbon\"\n\tNightingale\n",
    ] {
        project
            .write("p.txt", text)
            .run()
            .exits(3)
            .says("too spicy")
            .has_no("Nightingale")
            .has_no("Lisbon");
    }
}

#[test]
fn offline_commands_on_someone_elses_files_touch_and_reveal_nothing() {
    let mock = Mock::generating(|_| healthy());
    let text = plan(
        &mock.url,
        "model = { env = \"TEST_KEY\" }\nstart = [\"touch\", \"ran\"]",
        "prompt.file = \"key.txt\"",
        "vary.model = [{ env = \"TEST_KEY\" }]",
    );
    let project = Project::new(&formatdoc! {r#"
        label = {{ env = "TEST_KEY" }}
        finally = ["touch", "ran"]
        {text}"#});
    project
        .write("key.txt", SECRET)
        .write("old.toml", sim_plan("", ""));
    project
        .call("run old.toml --simulate --out a.jsonl")
        .exits(0);
    for line in [
        "plan plan.toml",
        "plan plan.toml --diff old.toml --format json",
        "gate a.jsonl --plan plan.toml",
        "report a.jsonl",
        "compare a.jsonl a.jsonl",
    ] {
        project.call(line).exits(0);
    }
    project
        .write("plan.toml", "include = [\"key.txt\"]")
        .call("plan plan.toml")
        .exits(2);
    assert!(mock.seen().is_empty());
    assert!(!project.path("ran").exists());
}

#[test]
fn rerun_asks_before_it_sends_a_key_or_an_outside_file() {
    let mock = Mock::generating(|_| healthy());
    let outside = Project::new("Outside text");
    for (endpoint, workload, named) in [
        (KEY, String::new(), "the variable TEST_KEY"),
        (
            "",
            format!("prompt.file = {:?}", outside.path("plan.toml")),
            "plan.toml",
        ),
    ] {
        let project = Project::new(&plan(&mock.url, endpoint, &workload, ""));
        project.run().exits(0);
        let sent = mock.seen().len();
        project
            .call("rerun 0.jsonl --out 1.jsonl")
            .exits(2)
            .says(named)
            .says(&mock.url)
            .says("--yes");
        assert_eq!(mock.seen().len(), sent);
        project.call("rerun 0.jsonl --out 1.jsonl --yes").exits(0);
        // The plan at hand vouches for a resume. Without it, that asks too.
        assert_ne!(project.call("resume 0.jsonl").code, 2);
        std::fs::remove_file(project.path("plan.toml")).unwrap();
        project.call("resume 0.jsonl").exits(2).says("--yes");
    }
}
