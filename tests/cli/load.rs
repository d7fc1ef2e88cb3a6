//! The shape of the load: waves, refills, durations and arrival rates.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use indoc::{formatdoc, indoc};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};

use crate::support::mock::*;
use crate::support::*;

/// Holds back the replies that `is_held` picks until `count` requests have come.
fn holding(count: usize, is_held: fn(&Seen) -> bool) -> Mock {
    let arrived = Arc::new(AtomicUsize::new(0));
    Mock::generating(move |seen| {
        arrived.fetch_add(1, SeqCst);
        let arrived = arrived.clone();
        let is_held = is_held(seen);
        [
            vec![Step::Until(Arc::new(move || {
                !is_held || arrived.load(SeqCst) >= count
            }))],
            healthy(),
        ]
        .concat()
    })
}

#[test]
fn a_wave_is_all_open_at_once() {
    let outcome = Project::new(&plan(
        &holding(256, |_| true).url,
        "",
        "",
        "concurrency = 256",
    ))
    .run()
    .exits(0);
    assert_eq!(outcome.requests().len(), 256);
    assert_eq!(outcome.metric("peak_concurrency"), 256.0);
}

/// A worker takes 1,024 streams, so on two cores or more these are shared between two readers.
#[test]
fn many_streams_on_several_threads_lose_and_mix_up_nothing() {
    const STREAMS: usize = 1100;
    // The mock runs in this process, and needs a descriptor for each stream.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(8192), most_files).unwrap();
    let arrived = Arc::new(AtomicUsize::new(0));
    let mock = Mock::generating(move |seen| {
        arrived.fetch_add(1, SeqCst);
        let arrived = arrived.clone();
        let all_are_open = Step::Until(Arc::new(move || arrived.load(SeqCst) >= STREAMS));
        let tokens = 2 + seen.index() % 3;
        stream(&[
            wait(1000),
            vec![all_are_open],
            words_in("content", tokens, 500),
            end(tokens),
        ])
    });
    let bench = format!("concurrency = {STREAMS}");
    let outcome = Project::new(&plan(&mock.url, "", "", &bench))
        .run()
        .exits(0);
    assert_eq!(outcome.metric("peak_concurrency"), STREAMS as f64);
    let requests = outcome.requests();
    assert_eq!(distinct(&requests, "index"), STREAMS);
    for request in requests {
        let tokens = 2 + request["index"].as_u64().unwrap() % 3;
        assert_eq!(request["output_tokens"], tokens);
        assert_eq!(request["timeline"]["events"], tokens);
        assert!(number(&request["ttft_ms"]) >= 1000.0);
    }
}

#[test]
fn a_free_slot_is_refilled_without_waiting_for_a_slow_request() {
    let outcome = Project::new(&plan(
        &holding(6, |seen| seen.index() == 0).url,
        "",
        "",
        "concurrency = 2\nrequests = 6",
    ))
    .run()
    .exits(0);
    assert_eq!(outcome.requests().len(), 6);
    assert_eq!(outcome.metric("peak_concurrency"), 2.0);
}

#[test]
fn a_duration_run_keeps_its_slowest_request() {
    let mock = Mock::generating(|seen| {
        [wait(if seen.index() == 0 { 1200 } else { 0 }), healthy()].concat()
    });
    let outcome = Project::new(&plan(
        &mock.url,
        "",
        "",
        "concurrency = 2\nduration = \"500ms\"",
    ))
    .run()
    .exits(0);
    assert!(outcome.metric("e2e_ms/max") >= 1200.0);
    assert!(outcome.metric("error_rate") == 0.0);
    assert_eq!(outcome.requests().len(), mock.generated().len());
}

#[test]
fn warm_up_is_short_unmeasured_and_once_a_rung() {
    let outcome = Project::new(&sim_plan("", "concurrency = [1, 3]\nreps = 2\nwarmup = 2"))
        .simulate()
        .exits(0);
    assert_eq!(outcome.in_phase("warmup").len(), 8);
    assert_eq!(outcome.requests().len(), 8);
    assert!(
        outcome
            .in_phase("warmup")
            .iter()
            .all(|request| request["output_tokens"] == 16)
    );
}

#[test]
fn warm_up_hands_over_to_a_refilled_run_without_draining() {
    // One warm-up reply waits for measured requests to arrive, which they could not if the warm-up
    // had to end first.
    let mock = holding(4, |seen| seen.index() == 0 && seen.body["max_tokens"] == 16);
    assert_eq!(
        Project::new(&plan(
            &mock.url,
            "",
            "",
            "concurrency = 2\nrequests = 4\nwarmup = 1"
        ))
        .run()
        .exits(0)
        .requests()
        .len(),
        4
    );
}

#[test]
fn waiting_behind_the_cap_is_send_lag_and_misses_the_slo() {
    let mock = Mock::generating(|_| [wait(250), stream(&[words(1), end(1)])].concat());
    let bench = indoc! {r#"
        rate = 20
        arrival = "constant"
        concurrency = 1
        requests = 8
        slo = { ttft = "600ms" }"#};
    let outcome = Project::new(&plan(&mock.url, "", "", bench)).run().exits(0);
    // Request k is due at 50k ms, and cannot start before 250k ms.
    assert!(outcome.metric("send_lag_ms/mean") >= 700.0);
    assert!(outcome.metric("attainment") <= 0.25);
    assert_eq!(outcome.metric("offered_rate"), 20.0);
    assert_eq!(outcome.metric("peak_concurrency"), 1.0);
    assert!(outcome.metric("sent_rate") <= 4.0);
}

#[test]
fn an_arrival_schedule_repeats_and_does_not_wait_for_replies() {
    let schedule = || {
        let outcome = Project::new(&plan(
            &holding(12, |_| true).url,
            "",
            "",
            "rate = 100\nrequests = 12",
        ))
        .run()
        .exits(0);
        let mut times: Vec<f64> = outcome
            .requests()
            .iter()
            .map(|request| number(&request["scheduled_ms"]))
            .collect();
        times.sort_by(f64::total_cmp);
        times
            .iter()
            .map(|time| ((time - times[0]) * 1e3).round())
            .collect::<Vec<_>>()
    };
    assert_eq!(schedule(), schedule());
}

#[test]
fn run_metrics_follow_from_the_requests() {
    let outcome = Project::new(&plan(
        "",
        "sim = { speed = 2 }",
        "max_tokens = 64",
        "concurrency = 2\nrequests = 4",
    ))
    .simulate()
    .exits(0);
    let column = |of: fn(&Value) -> f64| outcome.requests().iter().map(of).collect::<Vec<f64>>();
    let starts = column(|request| number(&request["start_ms"]));
    let ends = column(|request| number(&request["start_ms"]) + number(&request["e2e_ms"]));
    let seconds =
        (ends.into_iter().fold(0.0, f64::max) - starts.into_iter().fold(f64::MAX, f64::min)) / 1e3;
    assert!((outcome.metric("output_tps") * seconds / 256.0 - 1.0).abs() < 1e-3);
    assert!(
        (outcome.metric("ttft_ms/mean")
            - column(|request| number(&request["ttft_ms"]))
                .iter()
                .sum::<f64>()
                / 4.0)
            .abs()
            < 1e-5
    );
    assert_eq!(
        outcome.metric("gap_ms/n"),
        column(|request| number(&request["timeline"]["events"]) - 1.0)
            .iter()
            .sum::<f64>()
    );
    assert!(outcome.metric("span_tps") > outcome.metric("output_tps"));
    assert!(outcome.metric("steady_tps") > 0.0);
}

#[test]
fn too_few_descriptors_are_raised_or_the_plan_is_refused() {
    let project = Project::new(&sim_plan("max_tokens = 4", "concurrency = 200"));
    let under = |limit: &str| {
        Outcome::new(
            project
                .program(
                    "sh",
                    &[
                        "-c",
                        &format!("ulimit {limit} 128; exec {BINARY} run plan.toml --simulate"),
                    ],
                )
                .output()
                .unwrap(),
            String::new(),
        )
    };
    under("-S -n").exits(0);
    under("-n").exits(2).says("the limit is 128");
}

#[test]
fn decoders_slow_down_and_stall_under_a_prefill() {
    let bench = indoc! {r#"
        context = 8000
        background = { workload = "d", concurrency = 2, delay = "400ms" }
        [workload.d]
        max_tokens = 400
        ignore_eos = true"#};
    let outcome = Project::new(&plan("", "sim = { speed = 2 }", "max_tokens = 4", bench))
        .simulate()
        .exits(0);
    assert_eq!(outcome.in_phase("background").len(), 2);
    assert!(
        outcome.metric("background_during_tps")
            < outcome
                .metric("background_before_tps")
                .min(outcome.metric("background_after_tps"))
    );
    assert!(outcome.metric("background_stall_ms") > 25.0);
}

#[test]
fn the_prompt_is_not_sent_unless_every_decoder_is_still_emitting() {
    for (slots, tokens, words) in [
        (1, 40, "never all emitting"),
        (4, 40, "ended before the prompt was due"),
    ] {
        let bench = formatdoc! {r#"
            background = {{ workload = "d", concurrency = 2, delay = "3s" }}
            [workload.d]
            max_tokens = {tokens}"#};
        let outcome = Project::new(&plan(
            "",
            &format!("sim = {{ slots = {slots}, speed = 2 }}"),
            "",
            &bench,
        ))
        .simulate()
        .exits(3);
        assert_eq!(outcome.requests().len(), 0);
        assert_eq!(&outcome.runs()[0]["status"], &json!("invalid"));
        outcome.says(words);
    }
}

/// Slow to its first token whenever it has more than `capacity` requests in the current wave.
fn saturating(capacity: usize) -> Mock {
    Mock::generating(move |seen| {
        [
            wait(if seen.index() >= capacity { 1600 } else { 0 }),
            stream(&[words(1), end(1)]),
        ]
        .concat()
    })
}

#[test]
fn a_ladder_can_stop_at_its_first_miss() {
    let bench = "concurrency = [1, 2, 4, 8]\nslo = { ttft = \"1500ms\", stop_at_miss = true }";
    let outcome = Project::new(&plan(&saturating(3).url, "", "", bench))
        .run()
        .exits(0);
    assert_eq!(&outcome.runs()[3]["status"], &json!("skipped"));
    assert_eq!(outcome.requests().len(), 7);
}

#[test]
fn a_search_finds_the_simulators_capacity() {
    // A step takes 10 ms plus 4 ms a stream, so 20 streams keep to 92 ms a token and 21 do not.
    // Time runs twice as fast.
    let sim = "sim = { step = \"10ms\", step_per_stream = \"4ms\", prefill_tps = 1e9, speed = 2 }";
    let bench = indoc! {r#"
        search = { axis = "concurrency", to = 64 }
        reps = 2
        slo = { tpot = "46ms", share = "50%" }
        [gate.g]
        metric = "capacity"
        min = 10"#};
    let outcome = Project::new(&plan("", sim, "max_tokens = 24", bench))
        .simulate()
        .exits(0)
        .says("the `tpot` limit was missed");
    let capacity = number(&outcome.records("gate")[0]["cells"][0]["value"]);
    assert!((16.0..=22.0).contains(&capacity), "{}", outcome.printed());
    assert!(
        distinct(&outcome.runs(), "cell") <= 12,
        "{}",
        outcome.printed()
    );
    assert_eq!(
        outcome
            .runs()
            .iter()
            .filter(|run| run["cell"]["concurrency"].as_f64() == Some(capacity))
            .count(),
        2
    );
}
