//! Text that fits a pattern or a schema, for the simulator to give.

use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind};
use serde_json::Value;

use crate::json::items;

const MAX_DEPTH: usize = 16;
const MAX_LEN: u64 = 1000;

/// The plainest value that fits the usual keywords of `schema`, which is a part of `root`.
pub fn plainest_instance(schema: &Value, root: &Value, depth: usize) -> Value {
    let of = |schema: &Value| plainest_instance(schema, root, depth + 1);
    let least = |keyword: &str| schema[keyword].as_u64().unwrap_or_default().min(MAX_LEN) as usize;
    if depth > MAX_DEPTH {
        return Value::Null;
    }
    if let Some(value) = schema.get("const").or(schema["enum"].get(0)) {
        return value.clone();
    }
    let referred = schema["$ref"]
        .as_str()
        .and_then(|place| root.pointer(place.strip_prefix('#')?));
    if let Some(other) = referred
        .or(schema["anyOf"].get(0))
        .or(schema["oneOf"].get(0))
    {
        return of(other);
    }
    match items(&schema["type"]).first().and_then(Value::as_str) {
        Some("string") => match schema["pattern"].as_str().map(regex_syntax::parse) {
            Some(Ok(pattern)) => shortest_match(&pattern).into(),
            _ => "x".repeat(least("minLength")).into(),
        },
        Some("number" | "integer") => schema
            .get("minimum")
            .or(schema.get("maximum"))
            .cloned()
            .unwrap_or(1.into()),
        Some("boolean") => true.into(),
        Some("null") => Value::Null,
        Some("array") => (0..least("minItems"))
            .map(|_| of(&schema["items"]))
            .collect(),
        _ => {
            let required = items(&schema["required"]).iter().filter_map(Value::as_str);
            required
                .map(|name| (name, of(&schema["properties"][name])))
                .collect()
        }
    }
}

pub fn shortest_match(pattern: &Hir) -> String {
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
