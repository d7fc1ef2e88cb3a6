//! Servers that a plan starts and stops.

use indoc::formatdoc;
use nix::sys::signal::Signal;

use crate::support::mock::{Mock, healthy};
use crate::support::*;

/// Two endpoints on one port, whose commands append to `log`.
fn managed(second_start: &str, workload: &str) -> Project {
    let port = free_port();
    let endpoint = |name: &str, start: &str| {
        let serve = format!(
            "echo start {name} >> log; {start}; exec {BINARY} sim --port {port} --step 40ms"
        );
        formatdoc! {r#"
            [endpoint.{name}]
            url = "http://127.0.0.1:{port}"
            start = ["sh", "-c", {serve:?}]
            stop = ["sh", "-c", "echo stop {name} >> log"]
        "#}
    };
    let rest = formatdoc! {r#"
        [workload.w]
        prompt = "a"
        {workload}
        [bench.b]
        reps = 2
        concurrency = [1, 2]
        warmup = 0"#};
    Project::new(&format!(
        "finally = [\"sh\", \"-c\", \"echo finally >> log\"]\n{}{}{rest}",
        endpoint("a", "true"),
        endpoint("b", second_start)
    ))
}

fn log(project: &Project) -> String {
    project.read("log").lines().collect::<Vec<_>>().join(", ")
}

#[test]
fn commands_need_consent_and_run_in_the_order_a_b_b_a() {
    let project = managed("true", "max_tokens = 4");
    project.run().exits(2).says("--allow-commands");
    project.simulate();
    assert_eq!(log(&project), "");
    assert_eq!(
        project
            .run_with("--allow-commands")
            .exits(0)
            .records("server")
            .len(),
        2
    );
    assert_eq!(
        log(&project),
        "start a, stop a, start b, stop b, start a, stop a, finally"
    );
}

#[test]
fn finally_runs_after_an_error() {
    let project = managed("exit 7", "max_tokens = 4");
    project
        .run_with("--allow-commands")
        .exits(3)
        .says("`start` failed: exit status: 7");
    assert_eq!(log(&project), "start a, stop a, start b, stop b, finally");
}

#[test]
fn finally_runs_after_ctrl_c() {
    let project = managed("true", "max_tokens = 500_000\nignore_eos = true");
    let child = project
        .command("run plan.toml --allow-commands --out out.jsonl")
        .spawn()
        .unwrap();
    wait_until("the server", 60, || {
        project.read("out.jsonl").contains("\"type\":\"server\"")
    });
    signal(&child, Signal::SIGINT);
    // The server shares our standard error, so this returns only once it has gone too.
    Outcome::new(child.wait_with_output().unwrap(), String::new())
        .exits(130)
        .says("resume out.jsonl --allow-commands");
    assert_eq!(log(&project), "start a, stop a, finally");
}

#[test]
fn what_a_start_command_leaves_running_is_ended_with_it() {
    let port = free_port();
    let start = format!(
        "start = [\"sh\", \"-c\", \"{BINARY} sim --port {port} --speed 20 >/dev/null 2>&1 &\"]"
    );
    Project::new(&plan(&format!("http://127.0.0.1:{port}"), &start, "", ""))
        .run_with("--allow-commands")
        .exits(0);
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_failed_finally_is_not_printed_as_a_pass() {
    let mock = Mock::generating(|_| healthy());
    let project = Project::new(&format!(
        "finally = ['false']\n{}",
        plan(&mock.url, "", "", "")
    ));
    project
        .run_with("--allow-commands")
        .exits(3)
        .says("ERROR after the last run")
        .has_no("PASS");
    project
        .call("report 0.jsonl --format junit")
        .says("errors=\"1\"");
}

#[test]
fn a_signal_ends_a_finally_that_hangs() {
    let mock = Mock::generating(|_| healthy());
    let finally = "finally = ['sh', '-c', 'touch began; exec sleep 600']";
    let project = Project::new(&format!("{finally}\n{}", plan(&mock.url, "", "", "")));
    let line = "run plan.toml --out 0.jsonl --allow-commands";
    let mut child = project.command(line).spawn().unwrap();
    wait_until("`finally`", 20, || project.path("began").exists());
    signal(&child, nix::sys::signal::Signal::SIGTERM);
    wait_until("the end", 20, || child.try_wait().unwrap().is_some());
    let outcome = Outcome::new(child.wait_with_output().unwrap(), project.read("0.jsonl"));
    assert_eq!(
        outcome.exits(130).says("INTERRUPTED").runs()[0]["status"],
        "ok"
    );
}
