//! `[gate.NAME]`: what must hold, and the selectors that say where.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::forms::{HumanDuration, OneOrMany, Percent, ValueOrTable, percentage};
use crate::json::{Object, to_text};
use crate::metric::Unit;

/// A limit on one metric, in every cell that it selects.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    /// The cells to judge. Default: all.
    #[serde(rename = "where")]
    pub cells: Selector,
    /// Judges only a part of each run's requests: `"workload=NAME"` of a mix, `"turn=N"` or `"depth=D"`.
    pub part: Option<String>,
    /// The figure, such as `ttft_ms.p95` or `output_tps`.
    pub metric: String,
    /// The least it may be.
    pub min: Option<Bound>,
    /// The most it may be.
    pub max: Option<Bound>,
    /// The most it may be worse than in `--baseline`.
    pub max_regression: Option<Percent>,
    /// For `max_regression`: an endpoint of this plan that the others are held against, in place of `--baseline`.
    pub against: Option<String>,
}

/// A number in the metric's unit, a time such as "2s", or a percentage such as "1%".
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(with = "ValueOrTable<f64, String>")]
pub struct Bound(Value);

impl Bound {
    pub fn in_unit(&self, unit: Unit) -> Result<f64, String> {
        match (&self.0, unit) {
            (Value::String(text), Unit::Milliseconds) => Ok(text.parse::<HumanDuration>()?.ms()),
            (value, Unit::Fraction) if value.as_f64() == Some(1.0) => Ok(1.0),
            (value, Unit::Fraction) => Ok(Percent::try_from(value.clone())?.0),
            (Value::String(text), _) if percentage(text).is_some() => Err(
                "this metric is not a share; for a change against a baseline, use `max_regression`"
                    .into(),
            ),
            (value, _) => value
                .as_f64()
                .ok_or_else(|| format!("{value} is not a number, which this metric needs")),
        }
    }
}

/// Axes, each with the value or values that a cell must have.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Selector(pub IndexMap<String, OneOrMany<Value>>);

impl Selector {
    pub fn selects(&self, cell: &Object) -> bool {
        self.0
            .iter()
            .all(|(axis, wanted)| cell.get(axis).is_some_and(|value| among(value, wanted)))
    }
}

/// Whether an axis value is one of `wanted`, however a number is spelled.
pub fn among(value: &Value, wanted: &[Value]) -> bool {
    wanted.iter().any(|other| match (value, other) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::String(a), Value::String(b)) => a == b,
        _ => to_text(value) == to_text(other),
    })
}
