//! Judges a reply against a workload's `expect`.

use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Value, json};

use crate::api::ToolCallDelta;
use crate::json::Object;
use crate::plan::Expect;

/// An `expect` with one request's variables filled in.
#[derive(Debug)]
pub struct Expectation {
    equals: Option<String>,
    contains: Vec<String>,
    regex: Option<Regex>,
    json: bool,
    call: Option<(String, Object)>,
    finish: Vec<String>,
}

impl Expectation {
    /// `fixed_regex` is the compiled pattern, if it is the same for every request.
    pub(super) fn new(
        expect: &Expect,
        fixed_regex: Option<&Regex>,
        render: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, String> {
        let argument = |(name, value): (&String, &Value)| {
            Ok((
                name.clone(),
                value
                    .as_str()
                    .map(&render)
                    .transpose()?
                    .map_or(value.clone(), Value::from),
            ))
        };
        let call = expect.tool_call.as_ref().map(|call| {
            Ok::<_, String>((
                call.name.clone(),
                call.arguments
                    .iter()
                    .map(argument)
                    .collect::<Result<_, String>>()?,
            ))
        });
        let compile =
            |pattern: &str| Regex::new(&render(pattern)?).map_err(|error| error.to_string());
        Ok(Self {
            equals: expect.equals.as_deref().map(&render).transpose()?,
            contains: expect
                .contains
                .iter()
                .map(|text| render(text))
                .collect::<Result<_, _>>()?,
            regex: expect
                .regex
                .as_deref()
                .map(|pattern| fixed_regex.cloned().map_or_else(|| compile(pattern), Ok))
                .transpose()?,
            json: expect.json,
            call: call.transpose()?,
            finish: expect.finish.to_vec(),
        })
    }

    /// The first check that a reply fails. It quotes neither side, since either may be private.
    pub fn mismatch(
        &self,
        answer: &str,
        calls: &[ToolCallDelta],
        finish: &str,
    ) -> Option<&'static str> {
        let answer = answer.trim();
        let makes = |(name, wanted): &(String, Object), call: &ToolCallDelta| {
            let given: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            let same = |a: &Value, b: &Value| {
                a == b || a.as_f64().is_some_and(|number| Some(number) == b.as_f64())
            };
            call.name == *name && wanted.iter().all(|(key, value)| same(&given[key], value))
        };
        let checks = [
            (
                self.equals
                    .as_ref()
                    .is_none_or(|text| text.trim() == answer),
                "the answer is not what `equals` gives",
            ),
            (
                self.contains.iter().all(|text| answer.contains(text)),
                "the answer lacks what `contains` gives",
            ),
            (
                self.regex
                    .as_ref()
                    .is_none_or(|regex| regex.is_match(answer)),
                "the answer does not match `regex`",
            ),
            (
                !self.json || serde_json::from_str::<serde::de::IgnoredAny>(answer).is_ok(),
                "the answer is not valid JSON",
            ),
            (
                self.call.is_none() || !calls.is_empty(),
                "the reply called no tool",
            ),
            (
                self.call
                    .as_ref()
                    .is_none_or(|wanted| calls.iter().any(|call| makes(wanted, call))),
                "the tool call has another name or other arguments",
            ),
            (
                self.finish.is_empty() || self.finish.iter().any(|reason| reason == finish),
                "the finish reason is not one that `finish` gives",
            ),
        ];
        checks
            .into_iter()
            .find(|(holds, _)| !holds)
            .map(|(_, why)| why)
    }

    /// A reply that would pass, for the simulator to give.
    pub fn example(&self) -> Value {
        let mut parts = self.contains.clone();
        parts.extend(
            self.regex
                .as_ref()
                .and_then(|regex| regex_syntax::parse(regex.as_str()).ok())
                .map(|pattern| shortest_match(&pattern)),
        );
        let joined = parts.join(" ");
        let composed = match self.json && serde_json::from_str::<Value>(&joined).is_err() {
            true => Some(json!({ "answer": joined }).to_string()),
            false => Some(joined).filter(|text| !text.is_empty()),
        };
        let call = self
            .call
            .as_ref()
            .map(|(name, arguments)| json!({ "name": name, "arguments": Value::from(arguments.clone()).to_string() }));
        json!({ "answer": self.equals.clone().or(composed), "call": call, "finish": self.finish.first() })
    }
}

fn shortest_match(pattern: &Hir) -> String {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |c: &char| {
                class
                    .ranges()
                    .iter()
                    .any(|range| (range.start()..=range.end()).contains(c))
            };
            ('a'..='z')
                .chain(' '..='~')
                .find(has)
                .or(class.ranges().first().map(|range| range.start()))
                .into_iter()
                .collect()
        }
        HirKind::Repetition(repeat) => shortest_match(&repeat.sub).repeat(repeat.min as usize),
        HirKind::Capture(group) => shortest_match(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(shortest_match).collect(),
        HirKind::Alternation(choices) => shortest_match(&choices[0]),
    }
}

/// Everything in a reply that is shaped like a `{{ code }}`.
pub fn codes_in(reply: &str) -> impl Iterator<Item = &str> {
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[a-z]+-[a-z]+-[0-9]{4}").expect("the pattern is valid"));
    CODE.find_iter(reply).map(|found| found.as_str())
}
