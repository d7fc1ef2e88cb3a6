//! JUnit XML: a case for each cell's runs, and for each gate in each cell.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::summary::verdict_words;
use crate::analysis::by_cell;
use crate::planner::{describe, varying_axes};
use crate::results::{Results, Status, Verdict};
use crate::text::printable;

fn case(class: &str, name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    let clean = |text| printable(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    status.set_message(clean(message));
    let mut case = TestCase::new(clean(name), status);
    case.set_classname(clean(class));
    case
}

pub fn render(files: &[Results]) -> String {
    // What is not a pass must not look like one, so an inconclusive gate is an error and not a skip.
    let (failure, error) = (
        || TestCaseStatus::non_success(NonSuccessKind::Failure),
        || TestCaseStatus::non_success(NonSuccessKind::Error),
    );
    let mut report = Report::new("inferplan");
    for file in files {
        let axes = varying_axes(file.runs.values().map(|run| &run.cell));
        let mut suite = TestSuite::new(printable(&format!(
            "{}{}",
            file.name(),
            if file.header.simulated {
                " (simulated)"
            } else {
                ""
            }
        )));
        for cell in by_cell(file).values() {
            let spoiled = cell.runs.iter().find(|run| !run.status.is_settled());
            let (status, message) = match (
                spoiled,
                cell.runs
                    .iter()
                    .find_map(|run| run.mismatches.keys().next()),
            ) {
                (Some(run), _) => (
                    error(),
                    format!("{}: {}", run.status.name(), run.reasons.join("; ")),
                ),
                (None, Some(mismatch)) => (failure(), mismatch.clone()),
                _ if cell.runs.iter().all(|run| run.status == Status::Skipped) => {
                    (TestCaseStatus::skipped(), cell.runs[0].reasons.join("; "))
                }
                _ => (TestCaseStatus::success(), String::new()),
            };
            suite.add_test_case(case("runs", &describe(cell.axes, &axes), status, &message));
        }
        for (gate, cell) in file
            .gates
            .iter()
            .flat_map(|gate| gate.cells.iter().map(move |cell| (gate, cell)))
        {
            let status = match cell.status {
                Verdict::Pass => TestCaseStatus::success(),
                Verdict::Skipped => TestCaseStatus::skipped(),
                Verdict::Inconclusive => error(),
                Verdict::Fail => failure(),
            };
            let message = format!(
                "{}: {} {}; {}",
                cell.status.name(),
                gate.metric,
                gate.rule,
                verdict_words(gate, cell)
            );
            suite.add_test_case(case(
                &format!("gate.{}", gate.name),
                &describe(&cell.cell, &axes),
                status,
                &message,
            ));
        }
        if !file.is_finished() {
            suite.add_test_case(case(
                "runs",
                "the plan ran to its end",
                error(),
                "the file is unfinished",
            ));
        }
        report.add_test_suite(suite);
    }
    report.to_string().unwrap_or_default()
}
