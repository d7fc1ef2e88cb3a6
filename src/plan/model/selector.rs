//! A choice of cells by their axes, as in a gate's `where` or a bench's `skip`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::values::OneOrMany;
use crate::json::{Object, to_text};

/// Axes, each with the value or values that a cell must have.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Selector(pub IndexMap<String, OneOrMany<Value>>);

impl Selector {
    pub fn selects(&self, cell: &Object) -> bool {
        self.0
            .iter()
            .all(|(axis, wanted)| cell.get(axis).is_some_and(|value| is_among(value, wanted)))
    }
}

/// Whether an axis value is one of `wanted`, however a number is spelled.
pub fn is_among(value: &Value, wanted: &[Value]) -> bool {
    wanted.iter().any(|other| match (value, other) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::String(a), Value::String(b)) => a == b,
        _ => to_text(value) == to_text(other),
    })
}
