//! Seeded simulations of whole plans, through the scheduler and the gates. The docs quote what they
//! print.

use itertools::Itertools;

use super::plans::{plan_with, results_of};
use crate::analysis::{Basis, judge};
use crate::executor::scheduler::Scheduler;
use crate::metric::RunMetric;
use crate::planner::CheckedPlan;
use crate::random::Rng;
use crate::results::{Results, Run, Status, Verdict};

/// `INFERPLAN_TRIALS` gives more, for the docs.
pub fn trials(usual: usize) -> usize {
    std::env::var("INFERPLAN_TRIALS").map_or(usual, |trials| trials.parse().unwrap())
}

/// How a simulated machine's throughput varies, in shares of it.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The deviation of a run.
    pub noise: f64,
    /// The deviation between sittings. Each cell drifts on its own, which is the hardest case.
    pub drift: f64,
    /// What the endpoint `new` has lost in its first cell.
    pub loss: f64,
}

impl Machine {
    /// Performs the runs that the scheduler asks for.
    pub fn sit(self, plan: &CheckedPlan, rng: &mut Rng) -> Results {
        let levels = (0..plan.cells.len())
            .map(|_| 1.0 + self.drift * rng.normal())
            .collect_vec();
        let mut results = results_of([]);
        let mut scheduler = Scheduler::new(plan, &plan.cells, false);
        while let Some(scheduled) = scheduler.next(&results) {
            let cell = scheduled.cell;
            let mut level = levels[cell.streams() as usize - 1];
            if cell.streams() == 1 && cell.endpoint == "new" {
                level *= 1.0 - self.loss;
            }
            let mut run = Run {
                id: rng.bits().to_string(),
                cell: cell.axes,
                rep: scheduled.rep,
                until_decided: cell.until_decided,
                status: Status::Ok,
                ..Run::default()
            };
            let throughput = 100.0 * level * (1.0 + self.noise * rng.normal());
            run.metrics.set(RunMetric::OutputTps, Some(throughput));
            results.add_run(run, 0);
        }
        results
    }
}

pub fn ladder(cells: usize) -> String {
    format!("concurrency = {:?}", (1..=cells).collect_vec())
}

const GATE: &str = "metric = 'output_tps'\nmax_regression = '2%'";

pub fn verdict(plan: &CheckedPlan, results: &Results, baseline: &[Results]) -> Verdict {
    judge(plan, Basis::AsRun, results, baseline)[0].status
}

fn share_of(verdicts: &[Verdict], wanted: Verdict) -> f64 {
    verdicts
        .iter()
        .filter(|verdict| **verdict == wanted)
        .count() as f64
        / verdicts.len() as f64
}

/// How often a sitting of an unchanged server fails against the ones before it.
fn false_failures(sittings: usize, drift: f64, cells: usize, trials: usize) -> f64 {
    let plan = plan_with(&ladder(cells), GATE);
    let machine = Machine {
        noise: 0.003,
        drift,
        loss: 0.0,
    };
    let mut rng = Rng::named(&[&sittings, &drift, &cells]);
    let mut baseline = (0..sittings)
        .map(|_| machine.sit(&plan, &mut rng))
        .collect_vec();
    let mut verdicts = Vec::new();
    for _ in 0..trials {
        let new = machine.sit(&plan, &mut rng);
        verdicts.push(verdict(&plan, &new, &baseline));
        baseline.remove(0);
        baseline.push(new);
    }
    let share = share_of(&verdicts, Verdict::Fail);
    println!(
        "{sittings} sittings, {}% drift, {cells} cells: fails {:.1}%",
        drift * 100.0,
        share * 100.0
    );
    share
}

#[test]
fn an_unchanged_server_seldom_fails_against_eight_sittings() {
    for drift in [0.0, 0.01, 0.02, 0.05] {
        assert!(false_failures(8, drift, 1, trials(1000)) <= 0.02);
    }
}

#[test]
fn an_unchanged_server_of_forty_cells_seldom_fails() {
    for drift in [0.01, 0.02, 0.05] {
        assert!(false_failures(8, drift, 40, trials(60)) <= 0.05);
    }
}

#[test]
fn assumed_drift_protects_one_sitting_up_to_twice_its_size() {
    let shares = [0.0, 0.01, 0.02, 0.05].map(|drift| false_failures(1, drift, 1, trials(3000)));
    assert!(shares[..3].iter().all(|share| *share <= 0.05));
}

struct Interleaved {
    passes: f64,
    fails: f64,
    mean_reps: f64,
}

fn interleaved(loss: f64) -> Interleaved {
    let plan = plan_with(
        "[endpoint.old]\nurl = 'http://127.0.0.1:2'",
        &format!("{GATE}\nagainst = 'old'"),
    );
    let machine = Machine {
        noise: 0.01,
        drift: 0.05,
        loss,
    };
    let mut rng = Rng::named(&[&loss]);
    let mut verdicts = Vec::new();
    let mut runs = 0;
    for _ in 0..trials(500) {
        let results = machine.sit(&plan, &mut rng);
        verdicts.push(verdict(&plan, &results, &[]));
        runs += results.runs.len();
    }
    let outcome = Interleaved {
        passes: share_of(&verdicts, Verdict::Pass),
        fails: share_of(&verdicts, Verdict::Fail),
        mean_reps: runs as f64 / 2.0 / verdicts.len() as f64,
    };
    println!(
        "interleaved, {}% loss: passes {:.1}%, fails {:.1}%, in {:.2} repetitions",
        loss * 100.0,
        outcome.passes * 100.0,
        outcome.fails * 100.0,
        outcome.mean_reps
    );
    outcome
}

#[test]
fn an_interleaved_unchanged_server_passes_in_few_repetitions() {
    let unchanged = interleaved(0.0);
    assert!(unchanged.passes >= 0.95);
    assert!(unchanged.mean_reps <= 9.0);
}

#[test]
fn an_interleaved_loss_fails_in_fewer() {
    let slower = interleaved(0.05);
    assert!(slower.fails >= 0.99);
    assert!(slower.mean_reps <= 6.0);
}

#[test]
fn looking_after_every_repetition_seldom_passes_a_loss_at_the_limit() {
    assert!(interleaved(0.02).passes <= 0.025);
}

#[test]
fn a_cell_that_is_decided_gets_no_more_runs() {
    let bench = format!("{}\n[endpoint.old]\nurl = 'http://127.0.0.1:2'", ladder(2));
    let plan = plan_with(&bench, &format!("{GATE}\nagainst = 'old'"));
    let machine = Machine {
        noise: 0.001,
        drift: 0.0,
        loss: 0.02,
    };
    let results = machine.sit(&plan, &mut Rng::named(&[&"decided"]));
    let runs = results
        .runs
        .values()
        .counts_by(|run| run.cell["concurrency"].to_string());
    assert_eq!([runs["1"], runs["2"]], [40, 6]);
}
