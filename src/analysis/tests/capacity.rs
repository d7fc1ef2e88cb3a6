//! `max_regression` on a capacity.

use super::plans::{plan_with, results_of, run_of};
use super::records::answered;
use crate::analysis::{Basis, judge};
use crate::executor::scheduler::Scheduler;
use crate::planner::CheckedPlan;
use crate::results::Verdict::{Fail, Inconclusive, Pass};
use crate::results::{CellVerdict, Results, Run, SloOutcome, Status};

const LADDER: &str = "concurrency = [4, 8, 16, 32]";
const SEARCH: &str = "search = { axis = 'concurrency', to = 256, within = '2%' }";

fn plan(load: &str, limit: &str) -> CheckedPlan {
    plan_with(
        &format!("slo.ttft = '1s'\n{load}"),
        &format!("metric = 'capacity'\nmax_regression = '{limit}'"),
    )
}

/// Performs a plan on a server that meets the SLO in the runs for which `meets` holds.
fn perform(plan: &CheckedPlan, meets: impl Fn(&Run) -> bool) -> Results {
    let mut results = results_of([]);
    let mut scheduler = Scheduler::new(plan, &plan.cells, false);
    while let Some(scheduled) = scheduler.next(&results) {
        let mut run = Run {
            id: uuid::Uuid::new_v4().to_string(),
            cell: scheduled.cell.axes,
            rep: scheduled.rep,
            status: Status::Ok,
            ..Run::default()
        };
        run.slo = Some(SloOutcome {
            met: meets(&run),
            ..SloOutcome::default()
        });
        results.add_run(run, 0);
    }
    results
}

fn streams(run: &Run) -> u64 {
    run.cell["concurrency"].as_u64().unwrap()
}

fn carrying(plan: &CheckedPlan, capacity: u64) -> Results {
    perform(plan, |run| streams(run) <= capacity)
}

fn verdict(plan: &CheckedPlan, baseline: &[Results], new: &Results) -> CellVerdict {
    judge(plan, Basis::AsRun, new, baseline)
        .remove(0)
        .cells
        .remove(0)
}

fn after_change(plan: &CheckedPlan, base: u64, new: u64) -> CellVerdict {
    verdict(plan, &[carrying(plan, base)], &carrying(plan, new))
}

#[track_caller]
fn assert_inconclusive(verdict: CellVerdict, why: &str) {
    assert_eq!(verdict.status, Inconclusive);
    assert!(verdict.note.as_ref().unwrap().contains(why), "{verdict:?}");
}

#[test]
fn a_ladder_keeps_its_rung_or_loses_it() {
    let plan = plan(LADDER, "10%");
    let statuses = [16, 31, 32, 15, 0].map(|new| after_change(&plan, 16, new).status);
    assert_eq!(statuses, [Pass, Pass, Pass, Fail, Fail]);
    let change = after_change(&plan, 16, 8).change.unwrap();
    assert_eq!([change.base, change.new], [16.0, 8.0]);
    assert_eq!(change.change, Some(-0.5));
}

#[test]
fn a_search_is_judged_by_the_loads_either_side_of_its_capacity() {
    let plan = plan(SEARCH, "10%");
    let statuses = [100, 96, 90, 80].map(|new| after_change(&plan, 100, new).status);
    assert_eq!(statuses, [Pass, Pass, Inconclusive, Fail]);
}

#[test]
fn a_capacity_that_is_not_known_passes_nothing() {
    let ladder = plan(LADDER, "10%");
    assert_inconclusive(after_change(&ladder, 999, 999), "no load missed the SLO");
    assert_eq!(after_change(&ladder, 999, 16).status, Fail);
    assert_inconclusive(after_change(&ladder, 0, 0), "no load met the SLO");
    assert_inconclusive(after_change(&plan(LADDER, "2%"), 16, 16), "drift");

    // The baseline never tried 16, and may have carried it.
    let gapped = carrying(&plan("concurrency = [4, 8, 32]", "10%"), 16);
    assert_inconclusive(
        verdict(&ladder, &[gapped], &carrying(&ladder, 8)),
        "too far apart",
    );
}

#[test]
fn one_run_that_misses_fails_nothing() {
    for load in [LADDER, SEARCH] {
        let plan = plan(load, "10%");
        let hiccup = perform(&plan, |run| {
            streams(run) <= 20 && (streams(run), run.rep) != (16, 0)
        });
        assert_inconclusive(
            verdict(&plan, &[carrying(&plan, 20)], &hiccup),
            "could be chance",
        );
    }
}

#[test]
fn sittings_that_disagree_on_a_capacity_decide_no_small_change() {
    let plan = plan(SEARCH, "10%");
    let baseline = [80, 100, 120].map(|capacity| carrying(&plan, capacity));
    assert_inconclusive(verdict(&plan, &baseline, &carrying(&plan, 80)), "drift");
}

#[test]
fn two_endpoints_of_one_file_have_no_drift() {
    let bench = format!("slo.ttft = '1s'\n{LADDER}\n[endpoint.old]\nurl = 'http://127.0.0.1:2'");
    let plan = plan_with(
        &bench,
        "metric = 'capacity'\nmax_regression = '1%'\nagainst = 'old'",
    );
    for (new, status) in [(16, Pass), (8, Fail)] {
        let results = perform(&plan, |run| {
            streams(run)
                <= if run.axis("endpoint") == "old" {
                    16
                } else {
                    new
                }
        });
        assert_eq!(results.runs.len(), 24);
        assert_eq!(verdict(&plan, &[], &results).status, status);
    }
}

#[test]
fn a_chance_miss_or_an_older_level_in_the_baseline_hides_no_loss() {
    let plan = plan(LADDER, "10%");
    let hiccup = perform(&plan, |run| {
        streams(run) <= 16 && (streams(run), run.rep) != (8, 0)
    });
    assert_eq!(
        verdict(&plan, &[hiccup], &carrying(&plan, 4)).status,
        Inconclusive
    );

    let mut baseline = vec![carrying(&plan, 8); 200];
    baseline.push(carrying(&plan, 16));
    assert_inconclusive(
        verdict(
            &plan_with(
                &format!("slo.ttft = '1s'\n{LADDER}"),
                "metric = 'capacity'\nmax_regression = '20%'",
            ),
            &baseline,
            &carrying(&plan, 8),
        ),
        "sittings disagree",
    );
}

#[test]
fn sittings_with_other_rungs_are_left_out() {
    let ladder = plan(LADDER, "10%");
    let baseline = [
        carrying(&ladder, 16),
        carrying(&plan("concurrency = [4]", "10%"), 16),
    ];
    let verdict = verdict(&ladder, &baseline, &carrying(&ladder, 16));
    assert_eq!(verdict.status, Pass);
    assert_eq!(verdict.change.unwrap().drift.unwrap().left_out, 1);
}

#[test]
fn a_rung_that_only_drifted_across_the_slo_fails_nothing() {
    let plan = plan("concurrency = [1, 2]", "10%");
    let with_ttft = |ttft_ms: [f64; 2]| {
        let runs = plan
            .cells
            .iter()
            .zip(ttft_ms)
            .flat_map(|(cell, ttft)| (0..3).map(move |rep| (cell, ttft, rep)));
        results_of(runs.map(|(cell, ttft, rep)| {
            let requests: Vec<_> = (0..u64::from(cell.streams()))
                .map(|index| answered(index, 0.0, &[ttft]))
                .collect();
            run_of(&plan, cell, rep, &requests)
        }))
    };
    let baseline = [with_ttft([500.0, 995.0])];
    assert_inconclusive(
        verdict(&plan, &baseline, &with_ttft([505.0, 1005.0])),
        "so near the SLO",
    );
    assert_eq!(
        verdict(&plan, &baseline, &with_ttft([505.0, 1200.0])).status,
        Fail
    );
}
