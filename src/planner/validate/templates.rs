//! Checks every template in a plan's workloads, without reading any file.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::table::TableCheck;
use crate::plan::{Length, Plan, Problem, Workload};
use crate::planner::cell::Cell;
use crate::prompt::{
    BUILT_IN_VARIABLES, ExpectError, Expectation, PROMPT_TEMPLATE_KEY, RECORD, SharedChecks,
    Templates, Variables, templates_of,
};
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
    if workload.dataset().is_some() {
        known.push(RECORD);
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
    let mut are_all_rendered = true;
    for (key, text) in templates_of(workload) {
        // The prompt's template also sees a record's fields by their own names.
        let known = (key != PROMPT_TEMPLATE_KEY).then_some(&known[..]);
        if !compiles(check, &mut templates, &key, text, known) {
            are_all_rendered = false;
            continue;
        }
        // Those that see a record are checked with each one, once the dataset has been read.
        let sees_record = templates
            .add(text)
            .is_ok_and(|variables| variables.iter().any(|name| name == RECORD));
        if known.is_none() || (sees_record && !workload.vars.contains_key(RECORD)) {
            are_all_rendered = false;
        } else if let Err(error) = templates.render(text, &sample) {
            check.report(&key, error);
            are_all_rendered = false;
        }
    }
    if let Some(expect) = &workload.expect {
        let checked =
            SharedChecks::of(Some(expect), &mut templates).and_then(
                |shared| match are_all_rendered {
                    true => Expectation::new(expect, &shared, &templates, &sample).map(drop),
                    false => Ok(()),
                },
            );
        // A template's own problem has been reported at its key.
        if let Err(error) = checked
            && !matches!(error, ExpectError::Template(_))
        {
            check.report(error.key(), error);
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
