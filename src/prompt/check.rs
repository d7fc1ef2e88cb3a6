//! Checks every template in a plan, without reading any file.

use serde_json::Value;

use super::builder::{VARIABLES, sample_variables};
use super::template::{ChatTemplate, Templates};
use crate::plan::ValueOrTable;
use crate::plan::{Plan, Problem, Workload};
use crate::planner::Cell;
use crate::text::suggest;

pub fn problems(plan: &Plan, cells: &[Cell]) -> Vec<Problem> {
    let mut seen = std::collections::HashSet::new();
    let varied = cells
        .iter()
        .flat_map(|cell| &cell.parts)
        .filter(|part| seen.insert(std::sync::Arc::as_ptr(part)));
    let varied: Vec<_> = varied.map(|part| (&part.name, &part.workload)).collect();
    // A workload that a bench uses is checked as the bench varies it, since `vary` can define a variable.
    let unused = plan
        .workload
        .iter()
        .filter(|(name, _)| !varied.iter().any(|(used, _)| used == name));
    let mut found: Vec<Problem> = unused
        .chain(varied.iter().copied())
        .flat_map(|(name, workload)| workload_problems(name, workload))
        .collect();
    for (name, endpoint) in &plan.endpoint {
        let broken = endpoint
            .chat_template
            .as_deref()
            .and_then(|text| ChatTemplate::new(text).err());
        found.extend(broken.map(|why| Problem::at(&["endpoint", name, "chat_template"], why)));
    }
    found
}

/// Every template that is rendered with a request's variables, by its key path in the workload.
pub fn templates_of(workload: &Workload) -> Vec<(String, &str)> {
    let mut found = Vec::new();
    let mut add = |key: &str, text| {
        found.extend(Option::map(text, |text: &String| {
            (key.to_owned(), text.as_str())
        }))
    };
    add("prompt", workload.prompt.as_ref());
    add("system", workload.system.as_ref());
    if let Some(ValueOrTable::Plain(prompts)) = &workload.prompts {
        prompts
            .iter()
            .enumerate()
            .for_each(|(index, text)| add(&format!("prompts.{index}"), Some(text)));
    }
    for (index, turn) in workload.turns.iter().enumerate() {
        add(
            &format!("turns.{index}"),
            Some(match turn {
                ValueOrTable::Plain(text) => text,
                ValueOrTable::Table(result) => &result.tool,
            }),
        );
    }
    add(
        "filler.insert",
        workload
            .filler
            .as_ref()
            .and_then(|filler| filler.insert.as_ref()),
    );
    if let Some(expect) = &workload.expect {
        add("expect.equals", expect.equals.as_ref());
        add("expect.regex", expect.regex.as_ref());
        expect
            .contains
            .iter()
            .for_each(|text| add("expect.contains", Some(text)));
        for (name, value) in expect.tool_call.iter().flat_map(|call| &call.arguments) {
            add(
                &format!("expect.tool_call.arguments.{name}"),
                if let Value::String(text) = value {
                    Some(text)
                } else {
                    None
                },
            );
        }
    }
    found
}

fn workload_problems(name: &str, workload: &Workload) -> Vec<Problem> {
    let at = |key: &str, why: String| {
        Problem::at(
            &["workload", name]
                .into_iter()
                .chain(key.split('.'))
                .collect::<Vec<_>>(),
            why,
        )
    };
    let (mut templates, mut found) = (Templates::default(), Vec::new());
    let mut check =
        |key: &str, text: &str, known: Option<&[&str]>, sample: Option<&minijinja::Value>| {
            let needed = templates.add(text).map_err(|why| vec![at(key, why)])?;
            let undefined = |variable: &String| {
                at(key, format!("undefined template variable `{variable}`"))
                    .help(suggest(variable, known.unwrap_or_default()))
            };
            let problems: Vec<Problem> = needed
                .iter()
                .filter(|variable| known.is_some_and(|known| !known.contains(&variable.as_str())))
                .map(undefined)
                .collect();
            if !problems.is_empty() {
                return Err(problems);
            }
            sample
                .map(|variables| templates.render(text, variables))
                .transpose()
                .map_err(|why| vec![at(key, why)])
        };
    let built_in = VARIABLES
        .into_iter()
        .filter(|variable| *variable != "max_tokens" || workload.max_tokens.is_some());
    let known: Vec<&str> = built_in
        .chain(workload.vars.keys().map(String::as_str))
        .collect();
    let sample = sample_variables(name, workload);
    for (key, text) in templates_of(workload) {
        match check(&key, text, Some(&known), Some(&sample)) {
            Ok(Some(pattern)) if key == "expect.regex" => {
                let broken = regex::Regex::new(&pattern)
                    .err()
                    .map(|error| error.to_string());
                found.extend(broken.map(|why| {
                    at(
                        &key,
                        format!(
                            "not a regular expression: {}",
                            why.lines().last().unwrap_or_default()
                        ),
                    )
                }));
            }
            checked => found.extend(checked.err().into_iter().flatten()),
        }
    }
    if let Some(filler) = &workload.filler {
        let words: Vec<&str> = filler
            .words
            .keys()
            .map(String::as_str)
            .chain(["n"])
            .collect();
        let paragraph = filler
            .paragraph
            .as_ref()
            .map(|text| check("filler.paragraph", text, Some(&words), None));
        let heading = filler
            .heading
            .as_ref()
            .map(|text| check("filler.heading", text, None, None));
        found.extend(
            paragraph
                .into_iter()
                .chain(heading)
                .filter_map(Result::err)
                .flatten(),
        );
    }
    for (variable, value) in &workload.vars {
        found.extend(VARIABLES.contains(&variable.as_str()).then(|| {
            at(
                &format!("vars.{variable}"),
                format!("`{variable}` is a built-in variable"),
            )
        }));
        found.extend(
            value
                .as_array()
                .filter(|list| list.is_empty())
                .map(|_| at(&format!("vars.{variable}"), "the list is empty".into())),
        );
    }
    found
}
