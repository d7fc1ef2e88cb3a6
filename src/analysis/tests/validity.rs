//! Each rule is tried at its limit, and one step past it.

use serde_json::{Value, json};

use super::records::{analyse, analyse_with, answered, closed_loop, failed, from_json, regular};
use crate::analysis::analyse_run;
use crate::request_error::RequestErrorKind;
use crate::results::Check::{Broken, NotApplicable, Unverified, Verified};
use crate::results::{
    Flag, Incident, Lag, Phase, Request, Run, RunObservations, RunSpec, SloLimits, Status,
};

fn run_of(request: Request, counters: Value) -> Run {
    analyse_with(closed_loop(1), from_json(counters), &[request])
}

fn warm_run_of(request: Request, counters: Value) -> Run {
    let spec = RunSpec {
        warm_cache: true,
        ..closed_loop(1)
    };
    analyse_with(spec, from_json(counters), &[request])
}

#[track_caller]
fn assert_invalid(run: &Run, reason: &str) {
    assert_eq!(run.status, Status::Invalid);
    assert_eq!(run.reasons.len(), 1, "{:?}", run.reasons);
    assert!(run.reasons[0].contains(reason), "{:?}", run.reasons);
}

#[test]
fn a_server_that_shows_nothing_leaves_the_rules_unverified_and_the_run_valid() {
    let run = run_of(regular(0, 0.0), json!({}));
    assert_eq!(run.status, Status::Ok);
    assert_eq!(run.checks.idle, Unverified);
    assert_eq!(run.checks.cache, NotApplicable);
    assert_eq!(run.checks.size, NotApplicable);
    assert_eq!(run.checks.load, Verified);
}

fn having_generated(tokens: u64) -> Value {
    json!({
        "idle": true,
        "idle_after": true,
        "before": {"output_tokens": 10},
        "after": {"output_tokens": 10 + tokens},
    })
}

#[test]
fn one_token_that_is_not_ours_breaks_the_idle_rule() {
    assert_eq!(
        run_of(regular(0, 0.0), having_generated(5)).checks.idle,
        Verified
    );
    let shared = run_of(regular(0, 0.0), having_generated(6));
    assert_eq!(shared.checks.idle, Broken);
    assert_invalid(&shared, "generated 6 tokens and ours account for 5");
}

#[test]
fn a_resent_request_may_have_generated_its_cap_once_more() {
    let mut request = regular(0, 0.0);
    request.flags.push(Flag::Resent);
    request.asked.max_tokens = Some(8);
    assert_eq!(
        run_of(request.clone(), having_generated(13)).checks.idle,
        Verified
    );
    assert_eq!(run_of(request, having_generated(14)).checks.idle, Broken);
}

#[test]
fn a_fallen_counter_or_a_server_still_busy_breaks_the_idle_rule() {
    let restarted = json!({"before": {"output_tokens": 10}, "after": {"output_tokens": 9}});
    assert_invalid(
        &run_of(regular(0, 0.0), restarted),
        "`output_tokens` counter fell",
    );
    let busy = json!({"idle": true, "idle_after": false});
    assert_invalid(
        &run_of(regular(0, 0.0), busy),
        "still busy after our last request",
    );
}

fn cold(cached_tokens: Option<u64>) -> Request {
    let asked = from_json(json!({"cached_tokens": 0, "template_tokens": 11}));
    Request {
        asked,
        cached_tokens,
        ..regular(0, 0.0)
    }
}

#[test]
fn a_cold_prompt_may_hit_only_on_its_chat_template() {
    assert_eq!(run_of(cold(None), json!({})).checks.cache, Unverified);
    assert_eq!(run_of(cold(Some(11)), json!({})).checks.cache, Verified);
    let hit = run_of(cold(Some(12)), json!({}));
    assert_eq!(hit.checks.cache, Broken);
    assert_invalid(&hit, "served 12 tokens where at most 11");
}

#[test]
fn a_warm_prompt_may_miss_only_one_block() {
    let with_hits = |hits| {
        let request = Request {
            cached_tokens: Some(hits),
            ..regular(0, 0.0)
        };
        warm_run_of(request, json!({"cache_block": 16}))
    };
    assert_eq!(with_hits(84).checks.cache, Verified);
    assert_invalid(&with_hits(83), "had 17 tokens uncached");
}

#[test]
fn counters_judge_the_cache_where_replies_do_not() {
    let hits =
        |tokens: u64| json!({"cache_block": 16, "before": {}, "after": {"cached_tokens": tokens}});
    assert_eq!(run_of(cold(None), hits(11)).checks.cache, Verified);
    assert_invalid(&run_of(cold(None), hits(12)), "by the server's counters");
    assert_eq!(
        warm_run_of(regular(0, 0.0), hits(84)).checks.cache,
        Verified
    );
    assert_invalid(
        &warm_run_of(regular(0, 0.0), hits(83)),
        "by the server's counters",
    );
}

#[test]
fn a_prompt_must_be_within_the_size_asked_for() {
    let of_size = |prompt_tokens| {
        let asked = from_json(json!({"prompt_tokens": [984, 1000]}));
        run_of(
            Request {
                asked,
                prompt_tokens,
                ..regular(0, 0.0)
            },
            json!({}),
        )
    };
    assert_eq!(of_size(None).checks.size, Unverified);
    assert_eq!(of_size(Some(984)).checks.size, Verified);
    assert_eq!(of_size(Some(1000)).checks.size, Verified);
    assert_eq!(of_size(Some(983)).checks.size, Broken);
    assert_invalid(&of_size(Some(1001)), "counts a request differently");
    assert_invalid(&of_size(Some(512)), "the server truncated it");
}

#[test]
fn a_prompt_as_long_as_a_silently_truncating_context_was_cut() {
    assert_eq!(
        run_of(regular(0, 0.0), json!({"truncates_at": 101})).status,
        Status::Ok
    );
    assert_invalid(
        &run_of(regular(0, 0.0), json!({"truncates_at": 100})),
        "cut a prompt",
    );
}

/// A request of the second wave, with a TTFT of 1 s, a TPOT of 1 s and 3 s in all.
fn run_with_lag(lag: Value, open_loop: bool) -> Run {
    let lag: Lag = from_json(lag);
    let request = Request {
        lag,
        start_ms: Some(lag.send_ms),
        ..answered(1, 0.0, &[1000.0, 2000.0, 3000.0])
    };
    analyse(
        RunSpec {
            open_loop,
            ..closed_loop(1)
        },
        &[request],
    )
}

#[test]
fn a_few_microseconds_of_lag_spoil_no_tpot_however_short() {
    // A hundred gaps of 0.125 ms.
    let times_ms: Vec<_> = (0..=100).map(|n| 10.0 + f64::from(n) / 8.0).collect();
    let status_with = |last_ms: f64| {
        let request = Request {
            lag: from_json(json!({"last_ms": last_ms})),
            ..answered(1, 0.0, &times_ms)
        };
        analyse(closed_loop(1), &[request]).status
    };
    assert_eq!(status_with(0.8), Status::Ok);
    assert_eq!(status_with(1.2), Status::Invalid);
}

#[test]
fn client_lag_warns_above_one_percent_and_invalidates_above_five() {
    let cases = [
        ("first_ms", false, 1000.0, "median TTFT by 51.00 ms"),
        // A late last stamp is shared among the two gaps.
        ("last_ms", false, 2000.0, "median TPOT by 51.00 ms"),
        ("send_ms", false, 3000.0, "median request back by 153.00 ms"),
        ("send_ms", true, 1000.0, "median request back by 51.00 ms"),
    ];
    for (field, open_loop, whole_ms, reason) in cases {
        let at =
            |per_mille: f64| run_with_lag(json!({field: whole_ms * per_mille / 1000.0}), open_loop);
        assert_eq!(at(10.0).warnings.len(), 0, "{field}");
        assert_eq!(at(11.0).warnings.len(), 1, "{field}");
        assert_eq!(at(50.0).checks.load, Verified, "{field}");
        assert_eq!(at(51.0).checks.load, Broken, "{field}");
        assert_invalid(&at(51.0), reason);
    }
}

#[test]
fn five_milliseconds_of_lag_spoil_no_wait_however_short() {
    let status_with = |first_ms| {
        let lag = Lag {
            first_ms,
            ..Lag::default()
        };
        run_of(
            Request {
                lag,
                ..answered(0, 0.0, &[10.0])
            },
            json!({}),
        )
        .status
    };
    assert_eq!(status_with(5.0), Status::Ok);
    assert_eq!(status_with(5.1), Status::Invalid);
}

#[test]
fn a_run_fails_when_its_errors_pass_the_allowance() {
    let mut requests: Vec<Request> = (0..9).map(|index| regular(index, 0.0)).collect();
    requests.push(failed(9, 0.0, RequestErrorKind::Http));
    let allowing = |max_errors| {
        analyse(
            RunSpec {
                max_errors,
                ..closed_loop(10)
            },
            &requests,
        )
    };
    assert_eq!(allowing(0.1).status, Status::Ok);
    assert_eq!(allowing(0.099).status, Status::Failed);
    assert_eq!(allowing(0.0).reasons, ["1 of 10 requests failed: it broke"]);
}

#[test]
fn a_run_in_which_all_failed_is_a_measurement_only_of_overload_under_an_slo() {
    let status_of = |kind, slo| {
        let spec = RunSpec {
            max_errors: 1.0,
            slo,
            ..closed_loop(1)
        };
        analyse(spec, &[failed(0, 0.0, kind)]).status
    };
    let slo = Some(SloLimits::default());
    assert_eq!(status_of(RequestErrorKind::Timeout, slo), Status::Ok);
    assert_eq!(status_of(RequestErrorKind::Timeout, None), Status::Failed);
    assert_eq!(status_of(RequestErrorKind::Connect, slo), Status::Failed);
}

#[test]
fn a_failure_outside_measurement_fails_the_run() {
    let prime = Request {
        phase: Phase::Prime,
        ..failed(0, 0.0, RequestErrorKind::Http)
    };
    let run = analyse(closed_loop(1), &[prime, regular(0, 100.0)]);
    assert_eq!(run.status, Status::Failed);
    assert_eq!(run.requests, 1);
}

#[test]
fn the_gravest_incident_gives_the_status_whatever_its_words() {
    let status_after = |incidents: &[Incident]| {
        let observed = RunObservations {
            spec: closed_loop(1),
            incidents: incidents.to_vec(),
            ..RunObservations::default()
        };
        analyse_run(observed, &[regular(0, 0.0)][..], &[])
            .unwrap()
            .status
    };
    let unreadable = Incident::CountersUnreadable {
        message: "interrupted".into(),
    };
    let stopped = Incident::Stopped {
        message: "interrupted".into(),
    };
    let in_shard = Incident::InShard {
        shard: 1,
        incident: Box::new(Incident::GaveUp),
    };
    assert_eq!(status_after(&[unreadable]), Status::Ok);
    assert_eq!(status_after(&[in_shard]), Status::Invalid);
    assert_eq!(
        status_after(&[Incident::DatasetRanOut, stopped.clone()]),
        Status::Failed
    );
    assert_eq!(
        status_after(&[stopped, Incident::Interrupted]),
        Status::Interrupted
    );
}

#[test]
fn missed_prefix_hits_warn_once_rounding_cannot_explain_them() {
    let warnings_with = |hits| {
        let mut request = Request {
            prompt_tokens: Some(1000),
            cached_tokens: Some(hits),
            ..regular(0, 0.0)
        };
        request.asked.cached_tokens = Some(500);
        let spec = RunSpec {
            shared_prefix: true,
            ..closed_loop(1)
        };
        analyse_with(spec, from_json(json!({"cache_block": 16})), &[request]).warnings
    };
    assert_eq!(warnings_with(449).len(), 0);
    assert!(warnings_with(447)[0].contains("should give 50% cache hits"));
}
