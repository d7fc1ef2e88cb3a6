//! Reports the problems of one table, such as `[bench.NAME]`.

use itertools::Itertools;

use crate::json::Object;
use crate::metric::Figure;
use crate::plan::{Plan, Problem};
use crate::text::{suggest, with_commas};

pub struct TableCheck<'a> {
    pub plan: &'a Plan,
    kind: &'a str,
    pub name: &'a str,
    problems: &'a mut Vec<Problem>,
}

impl<'a> TableCheck<'a> {
    pub fn new(
        plan: &'a Plan,
        kind: &'a str,
        name: &'a str,
        problems: &'a mut Vec<Problem>,
    ) -> Self {
        Self {
            plan,
            kind,
            name,
            problems,
        }
    }

    /// `key` is a dotted path inside the table, or empty for the table itself.
    pub fn problem(&self, key: &str, message: impl ToString) -> Problem {
        self.problem_at(
            &key.split('.').filter(|key| !key.is_empty()).collect_vec(),
            message,
        )
    }

    pub fn problem_at(&self, keys: &[&str], message: impl ToString) -> Problem {
        Problem::at(&[&[self.kind, self.name], keys].concat(), message)
    }

    pub fn add(&mut self, problem: Problem) {
        self.problems.push(problem);
    }

    pub fn report(&mut self, key: &str, message: impl ToString) {
        self.add(self.problem(key, message));
    }

    pub fn require(&mut self, holds: bool, key: &str, message: &str) {
        if !holds {
            self.report(key, message);
        }
    }

    pub fn range<N: Into<u64>>(
        &mut self,
        key: &str,
        values: impl IntoIterator<Item = N>,
        min: u64,
        max: N,
    ) {
        let max = max.into();
        if values
            .into_iter()
            .any(|value| !(min..=max).contains(&value.into()))
        {
            self.report(
                key,
                format!("`{key}` must be from {min} to {}", with_commas(max)),
            );
        }
    }

    /// Each choice is a key, and whether it was given.
    pub fn exactly_one(&mut self, key: &str, choices: &[(&str, bool)]) {
        if given(choices) != 1 {
            self.report(key, format!("give exactly one of {}", listed(choices)));
        }
    }

    pub fn at_most_one(&mut self, key: &str, choices: &[(&str, bool)]) {
        if given(choices) > 1 {
            self.report(key, format!("give at most one of {}", listed(choices)));
        }
    }

    /// Each of `names` must be a table of this `kind`.
    pub fn names<S: AsRef<str>>(
        &mut self,
        key: &str,
        kind: &str,
        names: impl IntoIterator<Item = S>,
    ) {
        let tables = &self.plan.tree[kind];
        for name in names {
            let name = name.as_ref();
            if tables.get(name).is_none() {
                let known = tables.as_object().into_iter().flat_map(Object::keys);
                self.add(
                    self.problem(key, format!("there is no {kind} `{name}`"))
                        .help(suggest(name, known)),
                );
            }
        }
    }

    pub fn figure(&mut self, key: &str, text: &str) -> Option<Figure> {
        let series = self
            .plan
            .endpoint
            .values()
            .flat_map(|endpoint| endpoint.series.keys());
        let series = series
            .map(|name| Figure::Series(name.clone()))
            .collect_vec();
        let advice = match text.parse() {
            Ok(figure @ Figure::Series(_)) if !series.contains(&figure) => {
                format!(
                    "it must be in an endpoint's `series`; {}",
                    suggest(text, series.iter().map(Figure::to_string))
                )
            }
            Ok(figure) => return Some(figure),
            Err(advice) => advice.to_string(),
        };
        self.add(
            self.problem(key, format!("unknown metric `{text}`"))
                .help(advice),
        );
        None
    }
}

fn given(choices: &[(&str, bool)]) -> usize {
    choices.iter().filter(|(_, is_given)| *is_given).count()
}

fn listed(choices: &[(&str, bool)]) -> String {
    choices
        .iter()
        .map(|(name, _)| format!("`{name}`"))
        .join(", ")
}
