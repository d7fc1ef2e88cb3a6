use itertools::Itertools;
use serde_json::{Value, json};

use super::plans::{plan_with, results_of};
use super::records::from_json;
use crate::analysis::{Basis, exit_of, judge};
use crate::results::Verdict::{Fail, Inconclusive, Pass};
use crate::results::{CellVerdict, Exit, GateVerdict, Results, Run, Status};

/// A valid run of the endpoint `new`, at one stream.
fn run(rep: usize, metrics: Value) -> Run {
    let cell = json!({"bench": "b", "endpoint": "new", "workload": "w", "context": 0, "cache": "cold", "concurrency": 1});
    let id = uuid::Uuid::new_v4().to_string();
    from_json(json!({"id": id, "cell": cell, "rep": rep, "status": "ok", "metrics": metrics}))
}

/// One run for each value.
fn runs(metric: &str, values: &[f64]) -> Vec<Run> {
    values
        .iter()
        .enumerate()
        .map(|(rep, value)| run(rep, json!({metric: value})))
        .collect()
}

fn results(runs: &[Run]) -> Results {
    results_of(runs.to_vec())
}

fn summary(n: u64, value: f64) -> Value {
    json!({
        "n": n, "mean": value, "min": value, "max": value,
        "p10": value, "p50": value, "p90": value, "p95": value, "p99": value,
    })
}

/// Under a plan that asks for the cells of `new`.
fn gate_verdict(gate: &str, new: &[Run], baseline: Option<&[Run]>) -> GateVerdict {
    let streams: Vec<&Value> = new
        .iter()
        .map(|run| &run.cell["concurrency"])
        .unique()
        .collect();
    let mut bench = format!(
        "concurrency = {}\nreps = 1\nslo.ttft = '1s'",
        json!(streams)
    );
    if new.iter().any(|run| run.axis("endpoint") == "old") {
        bench += "\n[endpoint.old]\nurl = 'http://127.0.0.1:2'";
    }
    let baseline = baseline.map(results);
    judge(
        &plan_with(&bench, gate),
        Basis::AsRun,
        &results(new),
        baseline.as_slice(),
    )
    .remove(0)
}

fn verdict(gate: &str, new: &[Run]) -> CellVerdict {
    gate_verdict(gate, new, None).cells.remove(0)
}

fn verdict_against(gate: &str, new: &[Run], baseline: &[Run]) -> CellVerdict {
    gate_verdict(gate, new, Some(baseline)).cells.remove(0)
}

#[track_caller]
fn assert_inconclusive(verdict: CellVerdict, why: &str) {
    assert_eq!(verdict.status, Inconclusive);
    assert!(verdict.note.as_ref().unwrap().contains(why), "{verdict:?}");
}

#[test]
fn a_bound_includes_its_limit_and_judges_the_median_run() {
    let runs = runs("output_tps", &[10.0, 100.0, 101.0]);
    let status_of = |bound: &str| verdict(&format!("metric = 'output_tps'\n{bound}"), &runs).status;
    assert_eq!(status_of("min = 100"), Pass);
    assert_eq!(status_of("min = 100.01"), Fail);
    assert_eq!(status_of("max = 100"), Pass);
    assert_eq!(status_of("max = 99.99"), Fail);
}

#[test]
fn shares_are_averaged_over_runs_and_extremes_are_kept() {
    let value_of = |metric: &str| {
        verdict(
            &format!("metric = '{metric}'\nmin = 0"),
            &runs(metric, &[0.0, 0.0, 0.75]),
        )
        .value
    };
    assert_eq!(value_of("error_rate"), Some(0.25));
    assert_eq!(value_of("peak_kv_usage"), Some(0.75));
    let memory = verdict(
        "metric = 'min_available_mb'\nmin = 0",
        &runs("min_available_mb", &[5.0, 9.0, 9.0]),
    );
    assert_eq!(memory.value, Some(5.0));
}

#[test]
fn a_limit_is_read_in_the_metrics_unit() {
    let runs = [run(
        0,
        json!({"ttft_ms": summary(10, 1500.0), "error_rate": 0.02}),
    )];
    assert_eq!(
        verdict("metric = 'ttft_ms.p50'\nmax = '1.5s'", &runs).status,
        Pass
    );
    assert_eq!(
        verdict("metric = 'ttft_ms.p50'\nmax = '1499ms'", &runs).status,
        Fail
    );
    assert_eq!(
        verdict("metric = 'error_rate'\nmax = '2%'", &runs).status,
        Pass
    );
    assert_eq!(
        verdict("metric = 'error_rate'\nmax = '1%'", &runs).status,
        Fail
    );
    let thin = verdict("metric = 'ttft_ms.p99'\nmax = '2s'", &runs);
    assert_inconclusive(thin, "needs 100 samples and has 10");
}

#[test]
fn a_gate_without_data_never_passes() {
    let gate = "metric = 'output_tps'\nmin = 1";
    assert_inconclusive(
        verdict(gate, &[run(0, json!({"output_tps": null}))]),
        "the metric is unknown",
    );
    let invalid = Run {
        status: Status::Invalid,
        ..run(0, json!({"output_tps": 5}))
    };
    assert_inconclusive(verdict(gate, &[invalid]), "repetition 1 is invalid");
}

#[test]
fn a_gate_judges_only_its_cells_and_its_part_and_takes_the_worst() {
    let mut runs = runs("output_tps", &[100.0, 50.0]);
    runs[1].cell.insert("concurrency".into(), json!(8));
    runs[1].rep = 0;
    runs[0].parts = from_json(json!({"turn=2": {"output_tps": 20}}));
    let status_of = |keys: &str| {
        gate_verdict(
            &format!("metric = 'output_tps'\nmin = 60\n{keys}"),
            &runs,
            None,
        )
        .status
    };
    assert_eq!(status_of(""), Fail);
    assert_eq!(status_of("where.concurrency = 1"), Pass);
    assert_eq!(status_of("where.concurrency = 1\npart = 'turn=2'"), Fail);
    assert_eq!(status_of("where.concurrency = 8"), Fail);
}

const REGRESSION: &str = "metric = 'output_tps'\nmax_regression = '5%'\ndrift = 0";

fn after_change(values: &[f64]) -> CellVerdict {
    verdict_against(
        REGRESSION,
        &runs("output_tps", values),
        &runs("output_tps", &[90.0, 100.0, 110.0]),
    )
}

#[test]
fn a_regression_is_judged_by_the_interval_of_paired_differences() {
    // The differences are -1, -2 and -3, and t is 4.3027 for two degrees of freedom: -2 ± 2.4841.
    let small = after_change(&[89.0, 98.0, 107.0]);
    assert_eq!(small.status, Pass);
    let change = small.change.unwrap();
    assert_eq!(change.change, Some(-0.02));
    let interval = change.interval.unwrap().map(|share| (share * 1e6).round());
    assert_eq!(interval, [-44_841.0, 4841.0]);

    assert_inconclusive(after_change(&[88.0, 97.0, 106.0]), "too noisy");
    assert_inconclusive(after_change(&[84.0, 93.0, 102.0]), "too noisy");
    assert_eq!(after_change(&[83.0, 92.0, 101.0]).status, Fail);
    assert_eq!(after_change(&[190.0, 200.0, 210.0]).status, Pass);
}

#[test]
fn a_rise_is_the_regression_where_lower_is_better() {
    let gate = "metric = 'gpu_power_w'\nmax_regression = '5%'";
    let baseline = runs("gpu_power_w", &[100.0, 100.0]);
    let status_at =
        |watts| verdict_against(gate, &runs("gpu_power_w", &[watts, watts]), &baseline).status;
    assert_eq!(status_at(50.0), Pass);
    assert_eq!(status_at(108.0), Fail);
}

#[test]
fn a_regression_gate_needs_two_pairs_of_the_same_work() {
    let baseline = runs("output_tps", &[100.0, 100.0]);
    assert_inconclusive(verdict(REGRESSION, &baseline), "no baseline");
    assert_inconclusive(
        verdict_against(REGRESSION, &baseline, &baseline),
        "these same results",
    );
    assert_inconclusive(
        verdict_against(REGRESSION, &runs("output_tps", &[100.0]), &baseline),
        "one pair",
    );
    let mut other_prompts = runs("output_tps", &[100.0, 100.0]);
    other_prompts[1].prompts_digest = "another".into();
    assert_inconclusive(
        verdict_against(REGRESSION, &other_prompts, &baseline),
        "not comparable",
    );
}

#[test]
fn shorter_replies_do_not_pass_for_a_faster_server() {
    let replies_of = |tokens: f64| {
        [0, 1].map(|rep| {
            run(
                rep,
                json!({"e2e_ms": summary(9, tokens * 10.0), "output_tokens": summary(9, tokens)}),
            )
        })
    };
    let gate = "metric = 'e2e_ms.p50'\nmax_regression = '5%'";
    assert_inconclusive(
        verdict_against(gate, &replies_of(60.0), &replies_of(100.0)),
        "40.0% shorter",
    );
}

#[test]
fn an_endpoint_of_the_same_file_can_be_the_baseline() {
    let mut both = runs("output_tps", &[100.0, 100.0]);
    for run in &mut both {
        run.cell.insert("endpoint".into(), json!("old"));
    }
    both.extend(runs("output_tps", &[80.0, 80.0]));
    let cells = gate_verdict(
        &REGRESSION.replace("drift = 0", "against = 'old'"),
        &both,
        None,
    )
    .cells;
    assert_eq!(cells.len(), 1);
    assert_eq!(cells[0].status, Fail);
    assert_eq!(cells[0].change.unwrap().change, Some(-0.2));
}

#[test]
fn outputs_are_matched_only_under_greedy_decoding() {
    let saying = |outputs: [&str; 4], temperature: f64| {
        let mut run = run(0, json!({}));
        run.terms.insert("temperature".into(), json!(temperature));
        for (index, output) in outputs.into_iter().enumerate() {
            run.hashes.push(from_json(
                json!({"index": index, "prompt": "p", "output": output}),
            ));
        }
        [run]
    };
    let at = |temperature| {
        let baseline = saying(["a", "b", "c", "d"], temperature);
        verdict_against(
            "metric = 'output_match'\nmin = '80%'",
            &saying(["a", "b", "c", "x"], temperature),
            &baseline,
        )
    };
    assert_eq!(at(0.0).value, Some(0.75));
    assert_eq!(at(0.0).status, Fail);
    assert_inconclusive(at(0.7), "temperature = 0");
}

#[test]
fn capacity_is_the_highest_load_below_every_miss() {
    let ladder = [(1, true), (4, true), (8, false), (16, true)].map(|(streams, met)| {
        let mut run = run(0, json!({}));
        run.cell.insert("concurrency".into(), json!(streams));
        run.slo = Some(from_json(json!({"met": met, "missed": {}})));
        run
    });
    assert_eq!(
        verdict("metric = 'capacity'\nmin = 4", &ladder).status,
        Pass
    );
    assert_eq!(
        verdict("metric = 'capacity'\nmin = 5", &ladder).status,
        Fail
    );
}

#[test]
fn the_exit_code_is_that_of_the_gravest_outcome() {
    let exit_with = |gates: &[&str], status| {
        let runs = [
            run(0, json!({"output_tps": 10})),
            Run {
                status,
                ..run(1, json!({"output_tps": 10}))
            },
        ];
        let mut results = results(&runs);
        results.gates = gates
            .iter()
            .map(|gate| gate_verdict(gate, &runs, None))
            .collect();
        exit_of(&results)
    };
    let passing = "metric = 'output_tps'\nmin = 1";
    let failing = "metric = 'output_tps'\nmin = 11";
    assert_eq!(exit_with(&[passing], Status::Ok), Exit::Passed);
    assert_eq!(
        exit_with(&[passing, REGRESSION], Status::Ok),
        Exit::Inconclusive
    );
    assert_eq!(exit_with(&[failing, REGRESSION], Status::Ok), Exit::Failed);
    assert_eq!(exit_with(&[passing], Status::Invalid), Exit::NoMeasurement);
    assert_eq!(exit_of(&results(&[])), Exit::NoMeasurement);
}

#[test]
fn runs_that_were_added_are_not_ignored_for_want_of_a_partner() {
    let plan = plan_with("", REGRESSION);
    let baseline = [results(&runs("output_tps", &[99.0, 100.0, 101.0]))];
    let status_with = |added: f64| {
        let new = results(&runs("output_tps", &[99.0, 100.0, 101.0, added, added]));
        judge(&plan, Basis::AsRun, &new, &baseline)[0].status
    };
    assert_eq!([status_with(85.0), status_with(30.0)], [Pass, Inconclusive]);
}
