//! JUnit XML: a case for each cell's runs, and for each gate in each cell.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::sections::describe_cell_verdict;
use crate::analysis::{CellRuns, by_cell, exit_of, ungraded_mismatches};
use crate::results::{Exit, Results, Status, Verdict, describe_cell, varying_axes};
use crate::text::printable;

fn failure() -> TestCaseStatus {
    TestCaseStatus::non_success(NonSuccessKind::Failure)
}

fn error() -> TestCaseStatus {
    TestCaseStatus::non_success(NonSuccessKind::Error)
}

fn case(class: &str, name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    status.set_message(printable(message));
    let mut case = TestCase::new(printable(name), status);
    case.set_classname(printable(class));
    case
}

pub fn render(files: &[Results]) -> String {
    let mut report = Report::new("inferplan");
    for file in files {
        report.add_test_suite(suite(file));
    }
    report.to_string().unwrap_or_default()
}

fn suite(file: &Results) -> TestSuite {
    let axes = varying_axes(file.runs.values().map(|run| &run.cell));
    let simulated = if file.header.simulated {
        " (simulated)"
    } else {
        ""
    };
    let mut suite = TestSuite::new(printable(&file.name()) + simulated);
    for cell in by_cell(file).values() {
        suite.add_test_case(runs_case(file, cell, &describe_cell(cell.axes, &axes)));
    }
    for gate in &file.gates {
        for cell in &gate.cells {
            let status = match cell.status {
                Verdict::Pass => TestCaseStatus::success(),
                Verdict::Skipped => TestCaseStatus::skipped(),
                // What is not a pass must not look like one, so this is an error and not a skip.
                Verdict::Inconclusive => error(),
                Verdict::Fail => failure(),
            };
            let mut message = format!(
                "{}: {} {}; {}",
                cell.status,
                gate.metric,
                gate.rule,
                describe_cell_verdict(gate, cell)
            );
            if let Some(diagnosis) = &cell.diagnosis {
                message += &format!("; cause: {}", diagnosis.cause);
            }
            suite.add_test_case(case(
                &format!("gate.{}", gate.name),
                &describe_cell(&cell.cell, &axes),
                status,
                &message,
            ));
        }
    }
    if !file.is_finished() {
        suite.add_test_case(case(
            "runs",
            "the plan ran to its end",
            error(),
            "the file is unfinished",
        ));
    } else if file
        .end
        .as_ref()
        .is_some_and(|end| Exit::from_code(end.exit) > Some(exit_of(file)))
    {
        suite.add_test_case(case(
            "runs",
            "the plan ended well",
            error(),
            "there was an error after the last run",
        ));
    }
    suite
}

fn runs_case(file: &Results, cell: &CellRuns, name: &str) -> TestCase {
    if let Some(run) = cell.runs.iter().find(|run| !run.status.is_settled()) {
        return case(
            "runs",
            name,
            error(),
            &format!("{}: {}", run.status, run.reasons.join("; ")),
        );
    }
    let ungraded = cell
        .runs
        .iter()
        .find(|run| ungraded_mismatches(file, run) > 0);
    if let Some(mismatch) = ungraded.and_then(|run| run.mismatches.keys().next()) {
        return case("runs", name, failure(), mismatch);
    }
    if cell.runs.iter().all(|run| run.status == Status::Skipped) {
        return case(
            "runs",
            name,
            TestCaseStatus::skipped(),
            &cell.runs[0].reasons.join("; "),
        );
    }
    case("runs", name, TestCaseStatus::success(), "")
}
