//! One layer of a plan: a TOML file or a single setting, as a tree that remembers where each key
//! was written.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::diagnostic::Diagnostic;
use super::error::{PlanError, Problem};
use crate::json::Object;

#[derive(Clone, Copy, PartialEq)]
pub enum LayerKind {
    File,
    Variable,
    Flag,
}

#[derive(Clone)]
pub struct KeySpans {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

pub struct Layer {
    pub kind: LayerKind,
    pub name: String,
    /// The text to show in errors. A variable has none, since its value may be a secret.
    pub text: Option<String>,
    pub tree: Value,
    pub spans: HashMap<Vec<String>, KeySpans>,
}

impl Layer {
    pub fn parse(name: String, text: String) -> Result<Self, PlanError> {
        let invalid = |message: &str, span| {
            let message = format!("not valid TOML: {message}");
            let diagnostic = Diagnostic {
                message: &message,
                help: None,
                source_name: &name,
                source: Some(&text),
                span,
            };
            PlanError::Problems(diagnostic.render())
        };
        let table =
            DeTable::parse(&text).map_err(|error| invalid(error.message(), error.span()))?;
        let mut converter = Converter::default();
        let Some(tree) = converter.convert(&DeValue::Table(table.into_inner())) else {
            let span = converter
                .spans
                .get(&converter.path)
                .map(|spans| spans.value.clone());
            return Err(invalid("the number is too large, or not finite", span));
        };
        Ok(Self {
            kind: LayerKind::File,
            name,
            text: Some(text),
            tree,
            spans: converter.spans,
        })
    }

    /// The error for a problem that is known to lie in this layer.
    pub fn refuse(&self, problem: &Problem) -> PlanError {
        let spans = self
            .spans
            .get(&problem.path)
            .or_else(|| self.spans.get(&problem.path[..1]));
        PlanError::Problems(self.render(problem, spans.map(|spans| spans.value.clone())))
    }

    pub fn render(&self, problem: &Problem, span: Option<Range<usize>>) -> String {
        // With no source to point at, the message has to name the key.
        let message = if self.text.is_none() && !problem.path.is_empty() {
            format!("{}: {}", problem.path.join("."), problem.message)
        } else {
            problem.message.clone()
        };
        let diagnostic = Diagnostic {
            message: &message,
            help: problem.help.as_deref(),
            source_name: &self.name,
            source: self.text.as_deref(),
            span,
        };
        diagnostic.render()
    }
}

/// A setting's value is TOML where it parses as TOML, and otherwise text.
pub fn parse_setting(text: &str) -> Value {
    let parsed = DeValue::parse(text.trim()).ok();
    parsed
        .and_then(|parsed| Converter::default().convert(parsed.get_ref()))
        .unwrap_or(text.into())
}

/// Turns TOML into JSON, and notes each key's spans on the way.
#[derive(Default)]
struct Converter {
    path: Vec<String>,
    spans: HashMap<Vec<String>, KeySpans>,
}

impl Converter {
    /// None for a number that JSON cannot hold. `path` is then left at that number.
    fn convert(&mut self, value: &DeValue) -> Option<Value> {
        Some(match value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(digits) => i64::from_str_radix(digits.as_str(), digits.radix())
                .ok()?
                .into(),
            DeValue::Float(digits) => {
                serde_json::Number::from_f64(digits.as_str().parse().ok()?)?.into()
            }
            DeValue::Array(items) => {
                let mut list = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    let spans = KeySpans {
                        key: item.span(),
                        value: item.span(),
                    };
                    list.push(self.convert_child(index.to_string(), spans, item.get_ref())?);
                }
                list.into()
            }
            DeValue::Table(table) => {
                let mut object = Object::new();
                for (key, item) in table {
                    let name = key.get_ref().to_string();
                    let spans = KeySpans {
                        key: key.span(),
                        value: item.span(),
                    };
                    object.insert(
                        name.clone(),
                        self.convert_child(name, spans, item.get_ref())?,
                    );
                }
                object.into()
            }
        })
    }

    fn convert_child(&mut self, key: String, spans: KeySpans, value: &DeValue) -> Option<Value> {
        self.path.push(key);
        self.spans.insert(self.path.clone(), spans);
        let converted = self.convert(value)?;
        self.path.pop();
        Some(converted)
    }
}
