//! What must hold of verdicts whatever the records are. The cases are seeded.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::plans::{exit_under, first_verdict, plan_with, results_from, results_of, run_of};
use super::records::{answered, failed};
use crate::analysis::{Basis, capacities, judge, next_probe};
use crate::planner::{Cell, CheckedPlan};
use crate::recorder::{Recorder, new_header};
use crate::request_error::RequestErrorKind;
use crate::results::{Baseline, Exit, Header, Request, Results, Run, Shard, Verdict, Writer};
use crate::shard::Shards;

const STREAMS: u64 = 4;

/// One reply's times in milliseconds. With no gap, it timed out.
#[derive(Clone, Copy, Debug)]
struct Timing {
    ttft: u32,
    gap: Option<u32>,
}

fn timing() -> impl Strategy<Value = Timing> {
    let ttft = prop_oneof![30 => 20..100u32, 1 => 100..400u32];
    let gap = prop::option::weighted(0.985, 5..30u32);
    (ttft, gap).prop_map(|(ttft, gap)| Timing { ttft, gap })
}

fn runs_of_timings() -> impl Strategy<Value = Vec<Vec<Timing>>> {
    prop::collection::vec(prop::collection::vec(timing(), 4..24), 2)
}

/// A closed loop, in which each slot sends its next request as the last one ends.
fn requests_of(timings: &[Timing]) -> Vec<Request> {
    let mut free_at = [0.0; STREAMS as usize];
    let mut requests = Vec::new();
    for (index, Timing { ttft, gap }) in (0..).zip(timings) {
        let start = &mut free_at[(index % STREAMS) as usize];
        let request = match gap {
            Some(gap) => answered(
                index,
                *start,
                &[*ttft, ttft + gap, ttft + 2 * gap].map(f64::from),
            ),
            None => failed(index, *start, RequestErrorKind::Timeout),
        };
        *start += request.e2e_ms.unwrap();
        requests.push(request);
    }
    requests
}

/// A gate on a latency or on the SLO, with a limit near what the timings give.
fn gate() -> impl Strategy<Value = String> {
    let statistic = || select(vec!["mean", "p50", "p90", "p95", "max"]);
    let time = select(vec![
        ("ttft_ms", 200),
        ("e2e_ms", 300),
        ("tpot_ms", 40),
        ("stall_ms", 40),
        ("gap_ms", 40),
    ]);
    prop_oneof![
        4 => (time, statistic(), 0.3..1.2).prop_map(|((metric, scale), statistic, share)| {
            format!("metric = '{metric}.{statistic}'\nmax = {}", f64::from(scale) * share)
        }),
        1 => (select(vec!["min", "p10", "p50", "mean"]), 20..80)
            .prop_map(|(statistic, min)| format!("metric = 'decode_tps.{statistic}'\nmin = {min}")),
        1 => (80..100).prop_map(|min| format!("metric = 'attainment'\nmin = '{min}%'")),
        1 => Just("metric = 'capacity'\nmin = 4".to_owned()),
    ]
}

const BENCH: &str =
    "workload = 'w'\nreps = 2\nmax_errors = '100%'\nslo = { ttft = '150ms', share = '90%' }";

fn one_cell_plan(gate: &str) -> CheckedPlan {
    plan_with(&format!("concurrency = {STREAMS}\n{BENCH}"), gate)
}

/// Every run that a plan of a ladder, a search and a bench with `expect` asks for.
fn perform(plan: &CheckedPlan, timings: &[Vec<Timing>], wrong_run: usize) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let run = |cell: &Cell, rep: u32, number: usize| {
        let mut requests = requests_of(&timings[number % timings.len()]);
        if cell.bench_name == "checked" && number == wrong_run {
            requests[0].mismatch = Some("wrong".into());
        }
        run_of(plan, cell, rep, &requests)
    };
    for cell in &plan.cells {
        let Some(search) = &cell.bench.search else {
            for rep in 0..cell.reps.min {
                runs.push(run(cell, rep, runs.len()));
            }
            continue;
        };
        let found = |runs: &[Run]| {
            let all = capacities(&results_of(runs.to_vec()));
            all.into_iter()
                .find(|found| found.cell["bench"] == "search")
        };
        while let Some(load) = next_probe(search, cell.reps.min, found(&runs).as_ref()) {
            let probe = cell.at_load(load);
            let rep = runs.iter().filter(|run| run.cell == probe.axes).count();
            runs.push(run(&probe, rep as u32, runs.len()));
        }
    }
    runs
}

/// Writes a file as `run` would, with one shard's share of the requests if it is a shard.
fn write_file(plan: &CheckedPlan, runs: &[Vec<Request>], shard: Option<Shard>, path: &Path) {
    let is_own = |request: &&Request| {
        shard
            .as_ref()
            .is_none_or(|shard| request.index % 2 == u64::from(shard.index))
    };
    let header = Header {
        shard: shard.clone(),
        ..new_header(&plan.loaded).unwrap()
    };
    let mut recorder = Recorder::create(path, header).unwrap();
    for (rep, requests) in (0..).zip(runs) {
        let mut observed = run_of(plan, &plan.cells[0], rep, &[])
            .observations()
            .unwrap();
        observed.id = format!("run-{rep}");
        observed.spec.partial = shard.is_some();
        for request in requests.iter().filter(is_own) {
            let request = Request {
                run: observed.id.clone(),
                ..request.clone()
            };
            recorder.add_request(request, &observed.spec).unwrap();
        }
        let run = recorder.analyse(observed).unwrap();
        recorder.add_run(run).unwrap();
    }
    recorder.conclude(plan, &[], None).unwrap();
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_slower_or_failed_request_never_improves_a_verdict(
        mut timings in runs_of_timings(),
        gate in gate(),
        run in any::<Index>(),
        request in any::<Index>(),
        later in 0..200u32,
        slower in prop::option::of(0..20u32),
    ) {
        let plan = one_cell_plan(&gate);
        let verdict = |timings: &[Vec<Timing>]| {
            let runs: Vec<_> = timings.iter().map(|run| requests_of(run)).collect();
            first_verdict(&plan, &results_from(&plan, &runs), None).status
        };
        let before = verdict(&timings);
        let requests: &mut Vec<Timing> = run.get_mut(&mut timings);
        let worse = request.get_mut(requests);
        worse.ttft += later;
        worse.gap = worse.gap.zip(slower).map(|(gap, slower)| gap + slower);
        prop_assert!(verdict(&timings) >= before);
    }
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn removing_a_run_a_rung_or_a_bench_never_leaves_a_pass(
        timings in prop::collection::vec(prop::collection::vec(timing(), 12), 9),
        gate in gate(),
        gated in select(vec!["b", "search"]),
        wrong_run in 0..24usize,
    ) {
        let benches = indoc::formatdoc! {"
            concurrency = [1, 2, 4]
            {BENCH}
            [bench.checked]
            {BENCH}
            [bench.search]
            search = {{ axis = 'concurrency', to = 4 }}
            {BENCH}
        "};
        let plan = plan_with(&benches, &format!("where.bench = '{gated}'\n{gate}"));
        let runs = perform(&plan, &timings, wrong_run);
        let mut whole = results_of(runs.clone());
        whole.gates = judge(&plan, Basis::AsRun, &whole, &[]);
        prop_assert_eq!(whole.gates.len(), 1, "the whole file answers the plan");
        for removed in &runs {
            let groups: [&dyn Fn(&Run) -> bool; 3] = [
                &|run| run.id == removed.id,
                &|run| run.cell == removed.cell,
                &|run| run.cell["bench"] == removed.cell["bench"],
            ];
            for is_removed in groups {
                let rest = runs.iter().filter(|run| !is_removed(run)).cloned();
                prop_assert_ne!(exit_under(&plan, results_of(rest)), Exit::Passed);
            }
        }
    }

    #[test]
    fn a_file_its_baseline_and_its_merged_shards_get_one_verdict(
        timings in runs_of_timings(),
        gate in gate(),
    ) {
        let plan = one_cell_plan(&gate);
        let runs: Vec<_> = timings.iter().map(|run| requests_of(run)).collect();
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);

        write_file(&plan, &runs, None, &path("whole"));
        let whole = Results::read(&path("whole")).unwrap();

        let mut writer = Writer::create(&path("baseline")).unwrap();
        for record in Baseline::of(std::slice::from_ref(&whole)).records() {
            writer.write(record).unwrap();
        }

        let shards = [path("0"), path("1")];
        for (index, file) in (0..).zip(&shards) {
            let shard = Shard { index, count: 2, job: "job".into() };
            write_file(&plan, &runs, Some(shard), file);
        }
        let mut merged = Shards::open(&shards).unwrap().merge_into(&path("merged")).unwrap();
        merged.conclude(&plan, &[], None).unwrap();

        let outcome = |results: Results| -> (Verdict, Option<f64>, Exit) {
            let verdict = first_verdict(&plan, &results, None);
            (verdict.status, verdict.value, exit_under(&plan, results))
        };
        let expected = outcome(whole);
        for name in ["baseline", "merged"] {
            prop_assert_eq!(outcome(Results::read(&path(name)).unwrap()), expected, "{}", name);
        }
    }
}
