//! Gates on `correct_rate`, with seeded simulations that the docs quote.

use itertools::Itertools;

use super::plans::{first_verdict, plan_with, results_from, results_of};
use super::records::regular;
use super::simulations::{trials, verdict};
use crate::metric::RunMetric;
use crate::planner::CheckedPlan;
use crate::random::Rng;
use crate::results::Verdict::{Fail, Inconclusive, Pass};
use crate::results::{
    Evidence, Grades, PromptPlace, Question, Request, Results, Run, Status, Verdict,
};

const QUESTIONS: u64 = 1319;

fn plan(reps: usize) -> CheckedPlan {
    plan_with(
        &format!("reps = {reps}"),
        "metric = 'correct_rate'\nmax_regression = '2%'",
    )
}

/// One run, with only what the gate reads.
fn graded(plan: &CheckedPlan, mut is_right: impl FnMut(u64) -> bool) -> Results {
    let question = |number: u64| {
        let right = u64::from(is_right(number));
        let grades = Grades {
            right,
            wrong: 1 - right,
            ..Grades::default()
        };
        Question {
            prompt: number.to_string(),
            place: PromptPlace::Record(number),
            grades,
        }
    };
    let questions = (0..QUESTIONS).map(question).collect_vec();
    let right = questions
        .iter()
        .map(|question| question.grades.right)
        .sum::<u64>();
    let mut run = Run {
        id: uuid::Uuid::new_v4().to_string(),
        cell: plan.cells[0].axes.clone(),
        status: Status::Ok,
        evidence: Some(Evidence {
            questions,
            ..Evidence::default()
        }),
        ..Run::default()
    };
    run.metrics.set(
        RunMetric::CorrectRate,
        Some(right as f64 / QUESTIONS as f64),
    );
    results_of([run])
}

/// Of all questions, 4.8% go either way, so two runs disagree on 2.4%. Three quarters are known,
/// and the new model has forgotten `loss` of all questions.
fn share_with(wanted: Verdict, loss: f64) -> f64 {
    let plan = plan(1);
    let mut rng = Rng::named(&[&"answers", &loss]);
    let mut answer = |loss: f64| {
        graded(&plan, |number| match number as f64 / QUESTIONS as f64 {
            ..0.048 => rng.unit() < 0.5,
            ..0.798 => rng.unit() >= loss / 0.75,
            _ => false,
        })
    };
    let trials = trials(150);
    let found = (0..trials)
        .filter(|_| verdict(&plan, &answer(loss), &[answer(0.0)]) == wanted)
        .count();
    let share = found as f64 / trials as f64;
    println!(
        "a loss of {} points: {wanted} in {:.1}%",
        loss * 100.0,
        share * 100.0
    );
    share
}

#[test]
fn an_unchanged_model_passes() {
    assert!(share_with(Pass, 0.0) >= 0.95);
}

#[test]
fn a_loss_of_five_points_fails() {
    assert!(share_with(Fail, 0.05) >= 0.95);
}

#[test]
fn a_loss_at_the_limit_seldom_passes() {
    assert!(share_with(Pass, 0.02) <= 0.04);
}

/// A request for each question in `numbers`.
fn asking(numbers: std::ops::Range<u64>, is_right: impl Fn(u64) -> bool) -> Vec<Request> {
    let request = |(index, number): (u64, u64)| Request {
        prompt_sha256: number.to_string(),
        record: Some(number),
        correct: Some(is_right(number)),
        ..regular(index, index as f64 * 500.0)
    };
    (0..).zip(numbers).map(request).collect()
}

#[test]
fn asking_few_questions_often_does_not_make_them_many() {
    let plan = plan(20);
    let results = || results_from(&plan, &vec![asking(0..20, |_| true); 20]);
    let verdict = first_verdict(&plan, &results(), Some(&results()));
    assert_eq!(verdict.status, Inconclusive);
    assert_eq!(verdict.change.unwrap().pairs, 20);
    assert!(verdict.note.unwrap().contains("too few questions"));
}

#[test]
fn questions_with_no_partner_are_not_dropped() {
    let plan = plan(1);
    let first = asking(0..300, |_| true);
    let baseline = results_from(&plan, std::slice::from_ref(&first));
    let with_more = |more| {
        first_verdict(
            &plan,
            &results_from(&plan, &[first.clone(), more]),
            Some(&baseline),
        )
    };
    assert_eq!(with_more(asking(300..400, |_| true)).status, Pass);
    assert!(
        with_more(asking(300..400, |_| false))
            .note
            .unwrap()
            .contains("answered worse")
    );
    assert!(
        with_more(asking(300..700, |_| true))
            .note
            .unwrap()
            .contains("only 300 of its 700")
    );
}

#[test]
fn a_reference_that_failed_or_was_always_wrong_gives_nothing_away() {
    let plan = plan_with(
        "reps = 1\nmax_errors = '50%'",
        "metric = 'correct_rate'\nmax_regression = '2%'",
    );
    let against = |base, new| {
        first_verdict(
            &plan,
            &results_from(&plan, &[new]),
            Some(&results_from(&plan, &[base])),
        )
    };
    let mut with_failures = asking(0..400, |number| number >= 100);
    for request in &mut with_failures[..100] {
        request.ok = false;
    }
    assert_eq!(
        against(with_failures, asking(0..400, |number| number < 320)).status,
        Fail
    );

    let all_wrong = || asking(0..400, |_| false);
    assert!(
        against(all_wrong(), all_wrong())
            .note
            .unwrap()
            .contains("too few right")
    );
}
