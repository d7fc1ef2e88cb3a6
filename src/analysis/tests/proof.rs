//! What a pass needs, from a run's requests to its gate's verdict.

use super::plans::{first_verdict, plan_with, results_from, results_of, run_of};
use super::records::{answered, failed};
use crate::analysis::analyse_run;
use crate::hash::sha256;
use crate::request_error::RequestErrorKind;
use crate::results::Verdict::{self, Fail, Inconclusive, Pass};
use crate::results::{CellVerdict, Check, Lag, Request, Timeline};

/// Requests one after another, with these times to their first tokens.
fn in_turn(ttfts: impl IntoIterator<Item = f64>) -> Vec<Request> {
    let mut now = 0.0;
    let mut requests = Vec::new();
    for (index, ttft) in (0..).zip(ttfts) {
        requests.push(answered(index, now, &[ttft, ttft + 20.0, ttft + 40.0]));
        now += ttft + 40.0;
    }
    requests
}

fn steady(count: usize) -> Vec<Request> {
    in_turn(vec![100.0; count])
}

fn time_out(request: &mut Request) {
    *request = failed(
        request.index,
        request.scheduled_ms,
        RequestErrorKind::Timeout,
    );
}

fn empty(request: &mut Request) {
    request.timeline = Timeline::default();
    request.output_tokens = Some(0);
    request.output_sha256 = Some(sha256(""));
}

fn verdict(bench: &str, gate: &str, runs: &[Vec<Request>]) -> CellVerdict {
    let plan = plan_with(
        &format!("reps = {}\nmax_errors = '100%'\n{bench}", runs.len()),
        gate,
    );
    first_verdict(&plan, &results_from(&plan, runs), None)
}

#[track_caller]
fn assert_verdict(verdict: CellVerdict, status: Verdict, note: &str) {
    assert_eq!(verdict.status, status, "{verdict:?}");
    assert!(
        verdict.note.as_deref().unwrap_or_default().contains(note),
        "{verdict:?}"
    );
}

#[test]
fn a_percentile_is_taken_over_all_of_a_cells_requests() {
    let runs = [
        in_turn([10.0, 20.0, 30.0]),
        in_turn([40.0]),
        in_turn([50.0, 1000.0]),
    ];
    let value = |statistic| {
        verdict(
            "",
            &format!("metric = 'ttft_ms.{statistic}'\nmin = 0"),
            &runs,
        )
        .value
    };
    assert_eq!(value("p50"), Some(35.0));
    assert_eq!(value("p90"), Some(525.0));
    assert_eq!(value("mean"), Some(191.6666667));
    assert_eq!(value("max"), Some(1000.0));
}

#[test]
fn a_tail_needs_a_sample_beyond_it_to_pass_and_none_to_fail() {
    let gate = "metric = 'ttft_ms.p95'\nmax = 200";
    assert_verdict(
        verdict("", gate, &[steady(10), steady(9)]),
        Inconclusive,
        "needs 20 samples and has 19",
    );
    assert_verdict(verdict("", gate, &[steady(10), steady(10)]), Pass, "");
    assert_verdict(verdict("", gate, &[in_turn([900.0])]), Fail, "");
}

#[test]
fn a_request_with_no_answer_is_slower_than_any_limit() {
    for spoil in [time_out, empty] {
        let mut requests = steady(100);
        for request in &mut requests[..3] {
            spoil(request);
        }
        let runs = [requests];
        let status = |gate| verdict("", gate, &runs).status;
        assert_eq!(status("metric = 'ttft_ms.p95'\nmax = 200"), Pass);
        assert_eq!(status("metric = 'decode_tps.p10'\nmin = 40"), Pass);
        assert_eq!(status("metric = 'decode_tps.min'\nmin = 1"), Fail);
        assert_eq!(status("metric = 'e2e_ms.mean'\nmax = '1h'"), Fail);
        assert_eq!(status("metric = 'gap_ms.p99'\nmax = '1h'"), Fail);
        assert_verdict(
            verdict("", "metric = 'ttft_ms.p99'\nmax = '1h'", &runs),
            Fail,
            "3 requests with no answer",
        );
        assert_eq!(
            verdict("slo.e2e = '1h'", "metric = 'attainment'\nmin = 0", &runs).value,
            Some(0.97)
        );
    }
}

#[test]
fn a_run_in_which_everything_failed_still_counts() {
    let mut overloaded = steady(10);
    for request in &mut overloaded {
        time_out(request);
    }
    let runs = [overloaded.clone(), steady(10), overloaded];
    let status = |gate| verdict("slo.ttft = '1s'", gate, &runs).status;
    assert_eq!(status("metric = 'ttft_ms.p50'\nmax = '1s'"), Fail);
    assert_eq!(status("metric = 'output_tps'\nmin = 1"), Fail);
    assert_eq!(status("metric = 'steady_tps'\nmin = 1"), Inconclusive);
}

#[test]
fn replies_that_could_not_be_timed_are_not_left_out() {
    let mut requests = steady(10);
    for request in &mut requests[..4] {
        request.output_tokens = None;
        request.timeline.tokens = None;
    }
    let runs = [requests];
    assert_verdict(
        verdict("", "metric = 'tpot_ms.p50'\nmax = 30", &runs),
        Pass,
        "",
    );
    assert_verdict(
        verdict(
            "",
            "metric = 'tpot_ms.p90'\nmax = 30",
            &[runs[0].clone(), runs[0].clone()],
        ),
        Inconclusive,
        "8 replies could not be timed",
    );
}

#[test]
fn a_limit_within_the_clients_own_lag_is_inconclusive() {
    // The client was away for a second, and then read three events at once.
    let mut paused = answered(0, 0.0, &[100.0, 120.0, 1120.0, 1120.0, 1120.0, 1140.0]);
    paused.lag = Lag {
        max_ms: 990.0,
        shared_reads: 1,
        ..Lag::default()
    };
    let runs = [vec![paused]];
    let at = |limit| {
        verdict(
            "",
            &format!("metric = 'stall_ms.max'\nmax = {limit}"),
            &runs,
        )
    };
    assert_verdict(at(1000), Pass, "");
    assert_verdict(
        at(500),
        Inconclusive,
        "the client's own lag, or waits to be sent, leave it anywhere from 20 to 1,000",
    );
    assert_verdict(at(10), Fail, "");
    assert_verdict(
        verdict("slo.stall = '500ms'", "metric = 'capacity'\nmin = 1", &runs),
        Inconclusive,
        "client's own lag",
    );

    let plan = plan_with("", "metric = 'stall_ms.max'\nmax = 1");
    assert_eq!(
        results_from(&plan, &runs).runs[0].checks.load,
        Check::Unverified
    );
}

#[test]
fn time_that_a_slot_stood_empty_bounds_the_throughput() {
    // 30 tokens in 1.4 s of the server's time, and 1.4 s of the client's.
    let mut requests = steady(10);
    for request in &mut requests[5..] {
        request.start_ms = Some(request.scheduled_ms + 1400.0);
        request.scheduled_ms += 1400.0;
    }
    requests[5].scheduled_ms -= 1400.0;
    requests[5].lag.send_ms = 1400.0;
    let runs = [requests];
    let at = |limit| verdict("", &format!("metric = 'output_tps'\nmin = {limit}"), &runs);
    assert_verdict(at(10), Pass, "");
    assert_verdict(at(20), Inconclusive, "from 10.7 to 21.4");
    assert_verdict(at(22), Fail, "");
}

#[test]
fn a_wait_behind_an_open_loops_cap_is_not_hidden_from_a_latency_gate() {
    let mut requests = steady(10);
    requests[4].scheduled_ms -= 100.0;
    let runs = [requests];
    let at = |limit| {
        verdict(
            "rate = 7",
            &format!("metric = 'ttft_ms.max'\nmax = {limit}"),
            &runs,
        )
        .status
    };
    assert_eq!(at(150), Inconclusive);
    assert_eq!(at(200), Pass);
}

#[test]
fn streams_that_never_overlapped_prove_nothing_of_their_concurrency() {
    let gate = "metric = 'ttft_ms.p50'\nmax = '1s'";
    let together: Vec<Request> = (0..4)
        .map(|index| answered(index, index as f64 * 10.0, &[100.0]))
        .collect();
    assert_verdict(verdict("concurrency = 4", gate, &[together]), Pass, "");
    assert_verdict(
        verdict("concurrency = 4", gate, &[steady(4)]),
        Inconclusive,
        "not open together",
    );
}

#[test]
fn shards_that_started_far_apart_prove_nothing_of_their_concurrency() {
    let plan = plan_with(
        "concurrency = 2\nreps = 1",
        "metric = 'ttft_ms.p50'\nmax = '2s'",
    );
    let status_with = |skew_ms| {
        let requests = [answered(0, 0.0, &[1000.0]), answered(1, skew_ms, &[1000.0])];
        let mut observed = run_of(&plan, &plan.cells[0], 0, &[])
            .observations()
            .unwrap();
        observed.shard_skew_ms = Some(skew_ms);
        let run = analyse_run(observed, &requests[..], &[]).unwrap();
        first_verdict(&plan, &results_of([run]), None).status
    };
    assert_eq!(status_with(100.0), Pass);
    assert_eq!(status_with(800.0), Inconclusive);
}

#[test]
fn a_growing_queue_is_a_measurement_of_throughput_and_of_nothing_else() {
    let request = |index: u32| {
        answered(
            index.into(),
            f64::from(index) * 50.0,
            &[f64::from(index + 1) * 30.0],
        )
    };
    let runs = [(0..60).map(request).collect()];
    let under = |gate| verdict("rate = 20\nslo.ttft = '1m'", gate, &runs);
    assert_verdict(under("metric = 'request_rate'\nmin = 10"), Pass, "");
    assert_verdict(
        under("metric = 'ttft_ms.p50'\nmax = '1m'"),
        Inconclusive,
        "not sustained",
    );
    assert_eq!(under("metric = 'capacity'\nmin = 20").value, Some(0.0));
}

fn against_baseline(gate: &str, base: &[Vec<Request>], new: &[Vec<Request>]) -> CellVerdict {
    let plan = plan_with(&format!("reps = {}\nmax_errors = '100%'", new.len()), gate);
    first_verdict(
        &plan,
        &results_from(&plan, new),
        Some(&results_from(&plan, base)),
    )
}

const NO_SLOWER: &str = "metric = 'ttft_ms.p50'\nmax_regression = '10%'";

#[test]
fn a_run_with_no_partner_still_counts_against_a_baseline() {
    let base = vec![steady(4); 3];
    let with_more = |ttft| [base.clone(), vec![in_turn([ttft; 4]); 2]].concat();
    assert_verdict(
        against_baseline(NO_SLOWER, &base, &with_more(105.0)),
        Pass,
        "",
    );
    assert_verdict(
        against_baseline(NO_SLOWER, &base, &with_more(200.0)),
        Inconclusive,
        "with them the change is +40.0%",
    );
}

#[test]
fn speed_that_was_bought_with_lost_answers_does_not_pass() {
    let base = vec![steady(40); 3];
    for (spoil, metric) in [
        (time_out as fn(&mut Request), "error_rate"),
        (empty, "empty_rate"),
    ] {
        let losing = |counts: [usize; 3]| {
            let mut runs = base.clone();
            for (requests, count) in runs.iter_mut().zip(counts) {
                for request in &mut requests[..count] {
                    spoil(request);
                }
            }
            against_baseline(NO_SLOWER, &base, &runs)
        };
        assert_verdict(losing([2, 2, 2]), Inconclusive, metric);
        assert_verdict(losing([1, 15, 3]), Inconclusive, metric);
    }
    let mut one_error = base.clone();
    time_out(&mut one_error[0][0]);
    assert_verdict(against_baseline(NO_SLOWER, &base, &one_error), Pass, "");
}

#[test]
fn a_regression_that_may_be_the_clients_lag_does_not_fail() {
    let base = vec![in_turn([100.0; 20]); 3];
    let mut late = in_turn([100.0; 20]);
    late[0] = answered(0, 0.0, &[400.0, 400.0, 420.0]);
    let gate = "metric = 'ttft_ms.max'\nmax_regression = '10%'";
    assert_verdict(
        against_baseline(gate, &base, &vec![late.clone(); 3]),
        Fail,
        "",
    );
    late[0].lag.first_ms = 300.0;
    assert_verdict(
        against_baseline(gate, &base, &vec![late; 3]),
        Inconclusive,
        "client's own lag",
    );
}

#[test]
fn a_percentile_that_failures_have_moved_does_not_pass_as_unchanged() {
    let base = vec![steady(4); 3];
    let mut new = base.clone();
    for requests in &mut new[..2] {
        for request in &mut requests[..3] {
            time_out(request);
        }
    }
    assert_verdict(
        against_baseline(NO_SLOWER, &base, &new),
        Inconclusive,
        "from 100 to inf",
    );
}

#[test]
fn runs_that_were_added_for_a_tail_need_no_partner_but_are_part_of_the_tail() {
    let plan = plan_with("", "metric = 'ttft_ms.p95'\nmax_regression = '10%'");
    let base = results_from(&plan, &vec![steady(1); 3]);
    let with_added = |ttft| {
        let runs = [vec![steady(1); 15], vec![in_turn([ttft]); 5]].concat();
        first_verdict(&plan, &results_from(&plan, &runs), Some(&base))
    };
    assert_verdict(with_added(105.0), Pass, "");
    assert_verdict(with_added(600.0), Inconclusive, "the change is +125.0%");
}

#[test]
fn shorter_replies_withhold_a_pass_only_if_they_could_hide_a_loss() {
    let of_lengths = |lengths: [u64; 3]| {
        lengths.map(|tokens| {
            let with_length = |request| Request {
                output_tokens: Some(tokens),
                ..request
            };
            steady(4).into_iter().map(with_length).collect::<Vec<_>>()
        })
    };
    let verdict =
        |lengths| against_baseline(NO_SLOWER, &of_lengths([600; 3]), &of_lengths(lengths));
    assert_verdict(verdict([597; 3]), Pass, "");
    assert_verdict(verdict([570; 3]), Inconclusive, "5.0% shorter");
    assert_verdict(verdict([20, 20, 560]), Inconclusive, "66.7% shorter");
}

#[test]
fn a_run_with_an_outage_is_not_outvoted() {
    let mut outage = steady(10);
    for request in &mut outage[..8] {
        time_out(request);
    }
    let runs = [steady(10), outage, steady(10)];
    assert_verdict(
        verdict("", "metric = 'output_tps'\nmin = 20", &runs),
        Fail,
        "",
    );
}

#[test]
fn a_ramp_that_never_reaches_its_rate_proves_nothing_of_that_rate() {
    let under = |ramp, gate| {
        let bench = format!(
            "rate = 7\nduration = '3s'\nslo.ttft = '1s'\nramp = {{ from = 1, over = '{ramp}' }}"
        );
        verdict(&bench, gate, &[steady(21)])
    };
    let latency = "metric = 'ttft_ms.p50'\nmax = '1s'";
    let capacity = "metric = 'capacity'\nmin = 7";
    assert_verdict(under("1m", latency), Inconclusive, "before its `ramp`");
    assert_verdict(under("2s", latency), Pass, "");
    assert_verdict(under("2s", capacity), Inconclusive, "too short");
    assert_verdict(under("1s", capacity), Pass, "");
}

#[test]
fn a_capacity_above_every_rung_that_was_tried_is_unknown() {
    let under = |limit| {
        verdict(
            "slo.ttft = '1s'",
            &format!("metric = 'capacity'\n{limit}"),
            &[steady(4)],
        )
    };
    assert_verdict(under("min = 2"), Inconclusive, "no load missed");
    assert_verdict(under("max = 2"), Inconclusive, "no load missed");
}

#[test]
fn outputs_are_matched_all_through_a_long_run_and_in_every_run() {
    let saying = |changed_from: u64| {
        let with_output = |request: Request| Request {
            output_sha256: Some(sha256(if request.index < changed_from {
                "same"
            } else {
                "other"
            })),
            ..request
        };
        steady(256).into_iter().map(with_output).collect::<Vec<_>>()
    };
    let gate = "metric = 'output_match'\nmin = '100%'";
    let base = [saying(256)];
    // The first 64 are the same, and 16 of each doubling after them are not.
    assert_eq!(
        against_baseline(gate, &base, &[saying(64)]).value,
        Some(64.0 / 96.0)
    );
    assert_verdict(
        against_baseline(gate, &base, &[saying(256), saying(0)]),
        Inconclusive,
        "no partner",
    );
}
