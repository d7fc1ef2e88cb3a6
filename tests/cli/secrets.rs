//! Secrets and private text reach no output, and only their own server. `Outcome::exits` looks for
//! the key everywhere.

use base64::prelude::*;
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
        "report a.jsonl",
        "compare a.jsonl a.jsonl",
    ] {
        project.call(line).exits(0);
    }
    project.call("gate a.jsonl --plan plan.toml").exits(4);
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

/// Every command that reads `plan.toml` or the results of one run of it. Each outcome holds all that
/// its command printed and wrote.
fn outcomes_of_every_command(project: &Project, variables: &[(&str, &str)]) -> Vec<Outcome> {
    let mut lines = vec![
        "run plan.toml --out 0.jsonl --allow-commands".to_owned(),
        "run plan.toml --out rehearsed.jsonl --simulate".to_owned(),
        "resume 0.jsonl --allow-commands --yes".to_owned(),
        "rerun 0.jsonl --out again.jsonl --allow-commands --yes".to_owned(),
        "run plan.toml --out shard.jsonl --shard 0/1 --rendezvous meet --allow-commands".to_owned(),
        "merge shard.jsonl --out merged.jsonl".to_owned(),
        "history 0.jsonl again.jsonl --format json".to_owned(),
        "baseline 0.jsonl".to_owned(),
        "doctor plan.toml".to_owned(),
        "gate 0.jsonl --plan plan.toml".to_owned(),
        "compare 0.jsonl 0.jsonl --format json".to_owned(),
        "plan plan.toml --format json".to_owned(),
        "plan plan.toml --diff old.toml".to_owned(),
        "plan old.toml --diff plan.toml".to_owned(),
        "job slurm plan.toml".to_owned(),
        "job kubernetes plan.toml --image x".to_owned(),
    ];
    for format in ["html", "json", "csv", "junit"] {
        lines.push(format!("report 0.jsonl --format {format}"));
    }
    project.write("old.toml", sim_plan("", ""));
    let mut outcomes: Vec<Outcome> = lines
        .iter()
        .map(|line| project.call_with(line, variables))
        .collect();
    // A problem in a plan is shown beside its lines.
    let broken = project.read("plan.toml").replace('\n', " oops\n");
    for line in broken.lines().filter(|line| line.contains(SECRET)) {
        outcomes.push(project.write("broken.toml", line).call("plan broken.toml"));
    }
    outcomes
}

/// A manifest holds the plan's files in Base64.
fn decoded_files(manifest: &str) -> String {
    let decoded = manifest
        .split_whitespace()
        .filter_map(|word| BASE64_STANDARD.decode(word.trim_matches('"')).ok());
    decoded
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect()
}

#[test]
fn a_marker_in_any_place_that_a_plan_can_hold_one_reaches_no_output() {
    // It refuses its second request, and says all that it was sent but the marker's last letters.
    let mock = Mock::new(|seen, _| {
        let echo = format!("{:?} {} {}", seen.headers, seen.target, seen.body)
            .replace(&SECRET[21..], "...");
        match () {
            () if seen.is("/info") => ok(json!({ "said": echo })),
            () if !seen.generates() => generic(seen),
            () if seen.prompt().contains("harbour 1") => reply(400, "", json!({ "error": echo })),
            () => healthy(),
        }
    });
    let host = mock.url.trim_start_matches("http://");
    let from_variable = r#"{ env = "M" }"#;
    let places = [
        ("endpoint", "key = VAR"),
        ("endpoint", "headers.X-Team = VAR"),
        ("endpoint", "headers.X-Trace = 'user=me; token=MARK'"),
        ("endpoint", "url = \"http://me:it's MARK@HOST\""),
        ("endpoint", "url = 'http://MARK@HOST'"),
        ("endpoint", "url = \"http://HOST/?a[b]=x'MARK\""),
        ("endpoint", "url = 'http://HOST/?MARK'"),
        ("endpoint", "url = 'http://HOST/#MARK'"),
        ("endpoint", "url = { env = 'URL' }"),
        ("endpoint", "proxy = 'http://me:MARK@HOST'"),
        ("endpoint", "metrics_url = 'http://HOST/metrics?t=MARK'"),
        ("endpoint", "probes = '/missing?key=MARK'"),
        ("endpoint", "snapshots = '/info?x=MARK'"),
        ("endpoint", "model = { env = 'TEST_KEY' }"),
        ("endpoint", "start = ['echo', '--api-key', VAR]"),
        ("endpoint", "stop = ['sh', '-c', 'echo --token MARK']"),
        (
            "top",
            "finally = ['echo', '-H', 'Authorization: Bearer MARK']",
        ),
        (
            "top",
            "finally = ['echo', '-u', 'me:MARK', 'https://me:MARK@host/']",
        ),
        ("top", "label = { env = 'TEST_KEY' }"),
        (
            "top",
            "telemetry.t = { metrics_url = 'http://me:MARK@HOST/m', series.a = 'a' }",
        ),
        (
            "top",
            "finally = ['echo', { env = 'HF_TOKEN', default = 'MARK' }]",
        ),
        ("top", "finally = ['echo', '--token', { file = 'm.txt' }]"),
        ("endpoint", "api_key = 'MARK'"),
        ("endpoint", "key = 'MARK'"),
        ("workload", "body.token = 'MARK'"),
        ("workload", "body.token = { file = 'm.txt' }"),
        ("workload", "system = VAR"),
        ("workload", "body.api_key = { file = 'm.txt' }"),
        ("workload", "body.callback = 'https://me:MARK@host/'"),
        ("workload", "expect.equals = VAR"),
        ("workload", "temperature = VAR"),
        ("bench", "vary.system = [VAR, 'b']"),
        ("bench", "vary.system = { file = 'm.txt' }"),
        ("bench", "vary.model = [VAR]"),
        ("bench", "vary.body = [{ user = VAR }]"),
        ("bench", "vary.'body.api_key' = [VAR]"),
        ("bench", "vary.max_tokens = [VAR]"),
        ("bench", "vary.system = [VAR, 'b']\nskip = { system = VAR }"),
        (
            "bench",
            "vary.system = [VAR]\n[gate.g]\nwhere.system = VAR\nmetric = 'error_rate'\nmax = 1",
        ),
    ];
    let url = format!("http://me:{SECRET}@{host}");
    for (place, line) in places {
        let line = line
            .replace("VAR", from_variable)
            .replace("MARK", SECRET)
            .replace("HOST", host);
        let at = |table: &str| if table == place { line.as_str() } else { "" };
        let own_url = if line.starts_with("url") {
            ""
        } else {
            &mock.url
        };
        let bench = format!("requests = 2\nmax_errors = '50%'\n{}", at("bench"));
        let text = plan(own_url, at("endpoint"), at("workload"), &bench);
        let project = Project::new(&format!("{}\n{text}", at("top")));
        project.write("m.txt", SECRET);
        // A private prompt's file is an input, which a pod needs.
        let is_shipped = line.contains("system = { file");
        for outcome in outcomes_of_every_command(&project, &[("M", SECRET), ("URL", &url)]) {
            let shipped = if is_shipped {
                String::new()
            } else {
                decoded_files(&outcome.stdout)
            };
            let all = [outcome.printed(), outcome.file, shipped].concat();
            assert!(!all.contains(&SECRET[8..20]), "{line}\n{all}");
        }
    }
}

#[test]
fn a_private_value_under_vary_is_sent_and_goes_by_its_name() {
    let mock = Mock::generating(|_| healthy());
    let bench = formatdoc! {r#"
        vary.system = [{{ file = "a.txt" }}, {{ env = "TEST_KEY" }}]
        [gate.g]
        where.system = {{ file = "a.txt" }}
        metric = "error_rate"
        max = 0"#};
    let project = Project::new(&plan(&mock.url, "", "", &bench));
    let outcome = project
        .write("a.txt", "Be brief")
        .run()
        .exits(0)
        .has_no("Be brief");
    let axes: Vec<_> = outcome
        .runs()
        .iter()
        .map(|run| run["cell"]["system"].clone())
        .collect();
    assert_eq!(axes, ["<a.txt>", "<TEST_KEY>"]);
    assert!(mock.generated()[0].body.to_string().contains("Be brief"));
    project
        .call("gate 0.jsonl --plan plan.toml")
        .exits(0)
        .says("1 gate passed");
    project
        .write("a.txt", "Be long")
        .call("gate 0.jsonl --plan plan.toml")
        .exits(4)
        .says("`system.file` is another file");
}

#[test]
fn a_private_prompt_stays_out_of_the_error_of_an_untimed_call() {
    let mock =
        Mock::new(
            |seen, _| match seen.is("/tokenize") && seen.prompt().contains("Lisbon") {
                true => reply(
                    422,
                    "",
                    json!({ "detail": [{ "msg": "too spicy", "input": seen.body }] }),
                ),
                false => vllm(seen, ""),
            },
        );
    Project::new(&plan(
        &mock.url,
        "",
        "prompt.file = \"p.txt\"",
        "context = 100",
    ))
    .write(
        "p.txt",
        "Project Nightingale will launch in Lisbon next spring",
    )
    .run()
    .says("too spicy")
    .has_no("Nightingale");
}

#[test]
fn a_command_that_reads_its_key_from_a_file_can_be_run_again() {
    let mock = Mock::generating(|_| healthy());
    let finally = "finally = ['true', '--api-key', { file = 'key.txt' }]";
    let project = Project::new(&format!("{finally}\n{}", plan(&mock.url, "", "", "")));
    project
        .write("key.txt", SECRET)
        .run_with("--allow-commands")
        .exits(0);
    project
        .call("rerun 0.jsonl --out 1.jsonl --allow-commands --yes")
        .exits(0);
    project
        .call("job kubernetes plan.toml --image x")
        .exits(0)
        .says("key.txt");
}

#[test]
fn a_private_prompt_is_hidden_when_its_letters_are_quoted_as_escapes() {
    let quoted = r#"too spicy: \u041f\u043b\u0430\u043d 2027 \u0433\u043e\u0434\u0430"#;
    let mock = Mock::generating(move |_| reply(400, "", json!({ "error": quoted })));
    Project::new(&plan(&mock.url, "", "prompt.file = \"p.txt\"", ""))
        .write("p.txt", "План 2027 года")
        .run()
        .exits(3)
        .says("too spicy: [hidden]")
        .has_no("u04");
}
