//! Checks every template in a plan's workloads, without reading any file.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::table::TableCheck;
use crate::plan::{Length, Plan, Problem, Workload};
use crate::planner::cell::Cell;
use crate::prompt::{BUILT_IN_VARIABLES, EXPECT_REGEX_KEY, Templates, Variables, templates_of};
use crate::text::suggest;

/// A workload that a bench uses is checked as the bench varies it, since `vary` can define a
/// variable.
pub fn check(plan: &Plan, cells: &[Cell], problems: &mut Vec<Problem>) {
    let mut used = HashSet::new();
    for sent in cells
        .iter()
        .flat_map(|cell| &cell.workloads)
        .unique_by(|sent| Arc::as_ptr(sent))
    {
        used.insert(&sent.name);
        check_workload(
            &mut TableCheck::new(plan, "workload", &sent.name, problems),
            &sent.workload,
        );
    }
    for (name, workload) in plan
        .workload
        .iter()
        .filter(|(name, _)| !used.contains(name))
    {
        check_workload(
            &mut TableCheck::new(plan, "workload", name, problems),
            workload,
        );
    }
}

fn check_workload(check: &mut TableCheck, workload: &Workload) {
    let mut known = BUILT_IN_VARIABLES.to_vec();
    if workload.max_tokens.is_none() {
        known.retain(|variable| *variable != "max_tokens");
    }
    known.extend(workload.vars.keys().map(String::as_str));
    let sample = Variables {
        workload: check.name,
        code: "teal-otter-1000",
        index: 0,
        rep: 0,
        context: 1000,
        max_tokens: workload.max_tokens.as_ref().map(Length::max),
        seed: 0,
        random_seed: 0,
    };
    let sample = sample.with_vars_of(workload);

    let mut templates = Templates::default();
    for (key, text) in templates_of(workload) {
        if !compiles(check, &mut templates, &key, text, Some(&known)) {
            continue;
        }
        match templates.render(text, &sample) {
            Ok(pattern) if key == EXPECT_REGEX_KEY => check_regex(check, &pattern),
            Ok(_) => {}
            Err(error) => check.report(&key, error),
        }
    }
    if let Some(filler) = &workload.filler {
        if let Some(text) = &filler.paragraph {
            let known = filler
                .words
                .keys()
                .map(String::as_str)
                .chain(["n"])
                .collect_vec();
            compiles(
                check,
                &mut templates,
                "filler.paragraph",
                text,
                Some(&known),
            );
        }
        if let Some(text) = &filler.heading {
            // Its variables are the fields of a corpus, which is not read here.
            compiles(check, &mut templates, "filler.heading", text, None);
        }
    }
    for (name, value) in &workload.vars {
        if BUILT_IN_VARIABLES.contains(&name.as_str()) {
            check.report(
                &format!("vars.{name}"),
                format!("`{name}` is a built-in variable"),
            );
        }
        if value.as_array().is_some_and(Vec::is_empty) {
            check.report(&format!("vars.{name}"), "the list is empty");
        }
    }
}

/// Whether a template compiles, and uses only `known` variables.
fn compiles(
    check: &mut TableCheck,
    templates: &mut Templates,
    key: &str,
    text: &str,
    known: Option<&[&str]>,
) -> bool {
    let mut variables = match templates.add(text) {
        Ok(variables) => variables,
        Err(error) => {
            check.report(key, error);
            return false;
        }
    };
    let Some(known) = known else { return true };
    variables.retain(|variable| !known.contains(&variable.as_str()));
    for variable in &variables {
        let problem = check.problem(key, format!("undefined template variable `{variable}`"));
        check.add(problem.help(suggest(variable, known)));
    }
    variables.is_empty()
}

fn check_regex(check: &mut TableCheck, pattern: &str) {
    if let Err(error) = regex::Regex::new(pattern) {
        // The earlier lines quote the pattern, which may be private.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default();
        check.report(
            EXPECT_REGEX_KEY,
            format!("not a regular expression: {reason}"),
        );
    }
}
