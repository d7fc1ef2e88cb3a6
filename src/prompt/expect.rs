//! Judges a reply against a workload's `expect`.

use std::sync::LazyLock;

use regex::Regex;
use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::error::PromptError;
use super::template::TemplateError;
use crate::api::ToolCallDelta;
use crate::json::Object;
use crate::plan::Expect;

/// The check that a reply failed. Its text quotes neither side, since either may be private.
#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Mismatch {
    #[strum(to_string = "the answer is not what `equals` gives")]
    Equals,
    #[strum(to_string = "the answer lacks what `contains` gives")]
    Contains,
    #[strum(to_string = "the answer does not match `regex`")]
    Regex,
    #[strum(to_string = "the answer is not valid JSON")]
    Json,
    #[strum(to_string = "the reply called no tool")]
    NoToolCall,
    #[strum(to_string = "the tool call has another name or other arguments")]
    OtherToolCall,
    #[strum(to_string = "the finish reason is not one that `finish` gives")]
    Finish,
    #[strum(to_string = "the reply holds another request's code word")]
    ForeignCode,
}

/// An `expect` with one request's variables filled in.
#[derive(Debug, Default)]
pub struct Expectation {
    equals: Option<String>,
    contains: Vec<String>,
    regex: Option<Regex>,
    json: bool,
    call: Option<RenderedCall>,
    finish: Vec<String>,
}

#[derive(Debug)]
struct RenderedCall {
    name: String,
    arguments: Object,
}

impl RenderedCall {
    fn is_made_by(&self, call: &ToolCallDelta) -> bool {
        let given: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        // `5` and `5.0` are one number.
        let is_same = |a: &Value, b: &Value| a == b || (a.is_number() && a.as_f64() == b.as_f64());
        call.name == self.name
            && self
                .arguments
                .iter()
                .all(|(key, value)| is_same(&given[key], value))
    }
}

impl Expectation {
    /// `fixed_regex` is the compiled pattern, if it is the same for every request.
    pub(super) fn new(
        expect: &Expect,
        fixed_regex: Option<&Regex>,
        render: impl Fn(&str) -> Result<String, TemplateError>,
    ) -> Result<Self, PromptError> {
        let mut expectation = Self {
            regex: fixed_regex.cloned(),
            json: expect.json,
            finish: expect.finish.to_vec(),
            ..Self::default()
        };
        if let Some(text) = &expect.equals {
            expectation.equals = Some(render(text)?);
        }
        for text in expect.contains.iter() {
            expectation.contains.push(render(text)?);
        }
        if let Some(pattern) = &expect.regex
            && fixed_regex.is_none()
        {
            expectation.regex = Some(Regex::new(&render(pattern)?)?);
        }
        if let Some(call) = &expect.tool_call {
            let mut arguments = Object::new();
            for (name, value) in &call.arguments {
                let value = match value {
                    Value::String(text) => render(text)?.into(),
                    other => other.clone(),
                };
                arguments.insert(name.clone(), value);
            }
            expectation.call = Some(RenderedCall {
                name: call.name.clone(),
                arguments,
            });
        }
        Ok(expectation)
    }

    /// The first check that a reply fails.
    pub fn mismatch(
        &self,
        answer: &str,
        calls: &[ToolCallDelta],
        finish: &str,
    ) -> Option<Mismatch> {
        let answer = answer.trim();
        if self
            .equals
            .as_ref()
            .is_some_and(|text| text.trim() != answer)
        {
            return Some(Mismatch::Equals);
        }
        if self.contains.iter().any(|text| !answer.contains(text)) {
            return Some(Mismatch::Contains);
        }
        if self
            .regex
            .as_ref()
            .is_some_and(|regex| !regex.is_match(answer))
        {
            return Some(Mismatch::Regex);
        }
        if self.json && !is_json(answer) {
            return Some(Mismatch::Json);
        }
        if let Some(wanted) = &self.call {
            if calls.is_empty() {
                return Some(Mismatch::NoToolCall);
            }
            if !calls.iter().any(|call| wanted.is_made_by(call)) {
                return Some(Mismatch::OtherToolCall);
            }
        }
        if !self.finish.is_empty() && !self.finish.iter().any(|reason| reason == finish) {
            return Some(Mismatch::Finish);
        }
        None
    }

    /// A reply that would pass, for the simulator to give.
    pub fn example(&self) -> Value {
        let call = self.call.as_ref().map(|call| {
            let arguments = Value::from(call.arguments.clone()).to_string();
            json!({ "name": call.name, "arguments": arguments })
        });
        json!({ "answer": self.example_answer(), "call": call, "finish": self.finish.first() })
    }

    fn example_answer(&self) -> Option<String> {
        if self.equals.is_some() {
            return self.equals.clone();
        }
        let mut parts = self.contains.clone();
        if let Some(regex) = &self.regex
            && let Ok(pattern) = regex_syntax::parse(regex.as_str())
        {
            parts.push(shortest_match(&pattern));
        }
        let answer = parts.join(" ");
        if self.json && !is_json(&answer) {
            return Some(json!({ "answer": answer }).to_string());
        }
        (!answer.is_empty()).then_some(answer)
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn shortest_match(pattern: &Hir) -> String {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            plainest_member(class).map(String::from).unwrap_or_default()
        }
        HirKind::Repetition(repeat) => shortest_match(&repeat.sub).repeat(repeat.min as usize),
        HirKind::Capture(group) => shortest_match(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(shortest_match).collect(),
        HirKind::Alternation(choices) => shortest_match(&choices[0]),
    }
}

/// A letter if the class has one, or else any printable character, or else its first.
fn plainest_member(class: &ClassUnicode) -> Option<char> {
    let is_member = |c: &char| {
        class
            .ranges()
            .iter()
            .any(|range| (range.start()..=range.end()).contains(c))
    };
    let printable = ('a'..='z').chain(' '..='~').find(is_member);
    printable.or(class.ranges().first().map(|range| range.start()))
}

/// Everything in a reply that is shaped like a `{{ code }}`.
pub fn code_words_in(reply: &str) -> impl Iterator<Item = &str> {
    static CODE_WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[a-z]+-[a-z]+-[0-9]{4}").expect("the pattern is valid"));
    CODE_WORD.find_iter(reply).map(|found| found.as_str())
}
