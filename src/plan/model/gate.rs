//! `[gate.NAME]`: what must hold.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::selector::Selector;
use super::values::{HumanDuration, Percent, ValueError, ValueOrTable, percentage};
use crate::json::Object;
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
    /// The most it may be worse than in `--baseline`. For `correct_rate` it is in points.
    pub max_regression: Option<Percent>,
    /// The standard deviation between sittings, if it is known. Default: measured from a baseline of three or more sittings, and otherwise assumed to be at least 1%.
    pub drift: Option<Percent>,
    /// What the cells are compared with, in place of `--baseline`: an endpoint of this plan, or values of any axes, as in `{ concurrency = 1 }`.
    pub against: Option<ValueOrTable<String, Object>>,
}

/// A number in the metric's unit, a time such as "2s", or a percentage such as "1%".
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(with = "ValueOrTable<f64, String>")]
pub struct Bound(Value);

impl Bound {
    pub fn in_unit(&self, unit: Unit) -> Result<f64, ValueError> {
        match (&self.0, unit) {
            (Value::String(text), Unit::Milliseconds) => Ok(text.parse::<HumanDuration>()?.ms()),
            (value, Unit::Fraction) if value.as_f64() == Some(1.0) => Ok(1.0),
            (value, Unit::Fraction) => Ok(Percent::try_from(value.clone())?.0),
            (Value::String(text), _) if percentage(text).is_some() => {
                Err(ValueError::UnexpectedShare)
            }
            (value, _) => value
                .as_f64()
                .ok_or_else(|| ValueError::NotANumber(value.clone())),
        }
    }
}
