//! The HTML report in Chromium.

use crate::support::*;

#[test]
#[ignore = "needs chromium"]
fn the_report_opens_without_a_console_message() {
    let project = Project::new("");
    project
        .call(&format!(
            "run {} --simulate --out a.jsonl --where context=0,32000 --where workload=prose",
            repo("plans/long-context.toml")
        ))
        .exits(0);
    project.write(
        "report.html",
        project
            .call("report a.jsonl a.jsonl --format html")
            .exits(0)
            .stdout,
    );
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
                 --disable-sync --user-data-dir=profile --enable-logging=stderr --dump-dom report.html";
    let is_root =
        std::os::unix::fs::MetadataExt::uid(&project.path("report.html").metadata().unwrap()) == 0;
    let flags: Vec<&str> = flags
        .split_whitespace()
        .chain(is_root.then_some("--no-sandbox"))
        .collect();
    Outcome::new(
        project
            .program("chromium", &flags)
            .env("HOME", project.path(""))
            .output()
            .unwrap(),
        String::new(),
    )
    .exits(0)
    .says("<svg")
    .has_no(":CONSOLE");
}
