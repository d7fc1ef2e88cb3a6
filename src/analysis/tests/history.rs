//! Seeded simulations of nightly runs, through the code of `history`. The docs quote what they print.

use itertools::Itertools;

use super::plans::plan_with;
use super::simulations::{Machine, ladder, trials, verdict};
use crate::analysis::{History, HistoryBuilder};
use crate::metric::RunMetric;
use crate::planner::CheckedPlan;
use crate::random::Rng;
use crate::results::{Results, Verdict};

const NIGHTS: usize = 30;
const STEADY: Machine = Machine {
    noise: 0.003,
    drift: 0.01,
    loss: 0.0,
};

fn plan_of(cells: usize, limit: f64) -> CheckedPlan {
    plan_with(
        &ladder(cells),
        &format!("metric = 'output_tps'\nmax_regression = {limit}"),
    )
}

/// The first cell has lost a tenth from the night `changed` on.
fn nights(plan: &CheckedPlan, changed: usize, rng: &mut Rng) -> Vec<Results> {
    let night = |night: usize| {
        let loss = if night >= changed { 0.1 } else { 0.0 };
        let mut results = Machine { loss, ..STEADY }.sit(plan, rng);
        results.header.label = Some(format!("night {night}"));
        results.header.time = format!("2030-01-{:02}T02:00:00Z", night + 1);
        results
    };
    (0..NIGHTS).map(night).collect()
}

/// The nights are read latest first, which must not matter.
fn history_of(nights: &[Results]) -> History {
    let mut builder = HistoryBuilder::new(vec![RunMetric::OutputTps.into()]);
    for night in nights.iter().rev() {
        builder.add(night);
    }
    builder.finish()
}

fn share_of_trials(trials: usize, mut holds: impl FnMut(&mut Rng) -> bool) -> f64 {
    let held = (0..trials).filter(|trial| holds(&mut Rng::named(&[&"history", trial])));
    held.count() as f64 / trials as f64
}

#[test]
fn the_night_of_a_step_is_found_three_nights_later() {
    let plan = plan_of(40, 0.05);
    let found = share_of_trials(trials(20), |rng| {
        let history = history_of(&nights(&plan, NIGHTS - 3, rng));
        let mut in_first_cell = history
            .changes
            .iter()
            .filter(|change| change.cell["concurrency"] == 1);
        in_first_cell
            .next()
            .is_some_and(|change| change.first == "night 27" && change.worse == Some(true))
    });
    println!(
        "a 10% step in one of 40 cells: its night is found in {:.1}%",
        found * 100.0
    );
    assert!(found >= 0.95);
}

#[test]
fn an_unchanged_month_seldom_has_a_change() {
    let plan = plan_of(40, 0.05);
    let cried = share_of_trials(trials(40), |rng| {
        !history_of(&nights(&plan, NIGHTS, rng)).changes.is_empty()
    });
    println!(
        "30 unchanged nights of 40 cells: a change is found in {:.1}%",
        cried * 100.0
    );
    assert!(cried <= 0.05);
}

#[test]
fn an_unchanged_server_passes_the_tightest_gate_and_often_not_half_of_it() {
    let passes = [1.0, 0.5].map(|share| {
        share_of_trials(trials(150), |rng| {
            let plan = plan_of(1, 0.05);
            let nights = nights(&plan, NIGHTS, rng);
            let limit = history_of(&nights).series[0].tightest_gate.unwrap();
            verdict(&plan_of(1, limit * share), &STEADY.sit(&plan, rng), &nights) == Verdict::Pass
        })
    });
    println!(
        "the tightest gate and half of it pass {}",
        passes
            .iter()
            .map(|share| format!("{:.1}%", share * 100.0))
            .join(" and ")
    );
    assert!(passes[0] >= 0.9 && passes[1] <= 0.6);
}
