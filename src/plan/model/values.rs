//! Values that a plan may write in more than one way.

use std::borrow::Cow;
use std::ops::Deref;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::shape::Shape;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("`{0}` is longer than the limit of a year")]
    DurationTooLong(String),
    #[error("`{0}` is not a time such as \"500ms\" or \"2m\": {1}")]
    NotADuration(String, humantime::DurationError),
    #[error("a time needs a unit and quotes, as in \"{0}s\"")]
    DurationWithoutUnit(Value),
    #[error("{0} is not a share; write a percentage such as \"5%\"")]
    NotAShare(Value),
    #[error("this metric is not a share; for a change against a baseline, use `max_regression`")]
    UnexpectedShare,
    #[error("{0} is neither a whole number nor \"all\"")]
    NotARequestCount(Value),
    #[error("{0} is not a number, which this metric needs")]
    NotANumber(Value),
}

/// A plain value or list, or a table that says more.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum ValueOrTable<P, T> {
    Plain(P),
    Table(T),
}

/// One value, or a list of them.
#[derive(Clone, Debug)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<'de, P: Deserialize<'de>, T: Deserialize<'de>> Deserialize<'de> for ValueOrTable<P, T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(match Shape::<P, P, T>::deserialize(from)? {
            Shape::Scalar(plain) | Shape::List(plain) => Self::Plain(plain),
            Shape::Table(table) => Self::Table(table),
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Shape::<T, Vec<T>, T>::deserialize(from)? {
            Shape::Scalar(one) | Shape::Table(one) => Ok(Self(vec![one])),
            Shape::List(many) => Ok(Self(many)),
        }
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Many{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()] })
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// A length of time, such as "500ms", "10s" or "1h 30m".
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub struct HumanDuration(pub Duration);

impl HumanDuration {
    /// Long enough for any benchmark, and short enough that no sum of times overflows a clock.
    const MAX: Duration = Duration::from_secs(366 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn ms(self) -> f64 {
        self.0.as_secs_f64() * 1e3
    }
}

impl std::str::FromStr for HumanDuration {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= Self::MAX => Ok(Self(duration)),
            Ok(_) => Err(ValueError::DurationTooLong(text.into())),
            Err(error) => Err(ValueError::NotADuration(text.into(), error)),
        }
    }
}

impl TryFrom<Value> for HumanDuration {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Self, ValueError> {
        match value {
            Value::String(text) => text.parse(),
            other => Err(ValueError::DurationWithoutUnit(other)),
        }
    }
}

/// A share: "5%", or a fraction under 1 such as 0.05.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "ValueOrTable<f64, String>")]
pub struct Percent(pub f64);

impl std::str::FromStr for Percent {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::try_from(text.parse::<f64>().map_or(text.into(), Value::from))
    }
}

impl TryFrom<Value> for Percent {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Self, ValueError> {
        let share = match &value {
            Value::String(text) => percentage(text),
            other => other.as_f64().filter(|fraction| *fraction < 1.0),
        };
        match share {
            Some(share) if share.is_finite() && share >= 0.0 => Ok(Self(share)),
            _ => Err(ValueError::NotAShare(value)),
        }
    }
}

pub(super) fn percentage(text: &str) -> Option<f64> {
    let number: f64 = text.trim().strip_suffix('%')?.trim().parse().ok()?;
    Some(number / 100.0)
}
