//! What a run's record keeps besides its figures, so that runs can be judged together without their
//! requests.

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answers::{Grades, Question};
use super::digits::{numbers, push_number};
use crate::metric::{Figure, RequestMetric};

/// More different values than this are rounded, to keep records small.
const MAX_DIFFERENT_VALUES: usize = 256;
const MIN_DIGITS: u64 = 3;
const MAX_DIGITS: u64 = 5;
const MAX_DECIMALS: u64 = 7;

/// What lets a run's figures be pooled with other runs', and how far they can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Evidence {
    /// Requests that failed, were filtered or had no output, and turns that were not sent.
    pub unanswered: u64,
    /// By the name of a request metric.
    pub distributions: IndexMap<String, Distribution>,
    /// By the name of a run metric, where the client's own lag could have moved it.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub bounds: IndexMap<String, Bounds>,
    /// How the requests with an `expect` fared.
    #[serde(skip_serializing_if = "Grades::is_empty")]
    pub grades: Grades,
    /// The same for each prompt. Of more than 32,768 prompts, those with the lowest hashes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
}

impl Evidence {
    pub fn distribution(&self, metric: RequestMetric) -> Option<&Distribution> {
        self.distributions.get(metric.name())
    }

    pub fn bounds_of(&self, figure: &Figure) -> Option<Bounds> {
        self.bounds.get(&figure.to_string()).copied()
    }
}

/// The least and the most that a figure could be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bounds {
    /// The least.
    pub low: f64,
    /// The most.
    pub high: f64,
}

impl Bounds {
    pub fn exactly(value: f64) -> Self {
        Self {
            low: value,
            high: value,
        }
    }

    /// The narrowest bounds that hold both.
    pub fn with(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
        }
    }
}

/// One request metric over a run's answered requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Distribution {
    /// The values as they were measured.
    pub values: ValueCounts,
    /// The same, each as low as the client's own lag allows. Absent if that changes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowest: Option<ValueCounts>,
    /// The same, each as high as that lag and any wait to be sent allow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest: Option<ValueCounts>,
    /// For replies that could not be timed, the worst that each value could have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untimed: Option<ValueCounts>,
    /// How many replies should have a value, and have not even a worst one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown: Option<u64>,
}

impl Distribution {
    pub fn has_lag(&self) -> bool {
        self.lowest.is_some() || self.highest.is_some()
    }

    pub fn has_untimed(&self) -> bool {
        self.untimed.is_some() || self.unknown.is_some()
    }
}

/// Values with how often each came, as numbers in a timeline's digits. The first is how many
/// decimals the values have, and the second how many significant digits they were rounded to, or 0.
/// Then come pairs: the step up from the value before, in units of the last decimal, and its count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ValueCounts(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueCount {
    pub value: f64,
    pub count: u64,
}

/// The place of the last of `digits` significant digits of `value`.
fn last_place(value: f64, digits: u64) -> f64 {
    10f64.powf(value.log10().floor() + 1.0 - digits as f64)
}

impl ValueCount {
    /// Joins the neighbours of a rising list that are equal, but for the noise of floating point.
    pub fn joined(rising: impl Iterator<Item = Self>) -> impl Iterator<Item = Self> {
        rising.coalesce(|a, b| {
            if b.value - a.value > a.value.abs() * 1e-12 {
                return Err((a, b));
            }
            let count = a.count + b.count;
            Ok(Self { count, ..a })
        })
    }
}

fn rounded_to(counts: &[ValueCount], digits: u64) -> impl Iterator<Item = ValueCount> {
    ValueCount::joined(counts.iter().map(move |&ValueCount { mut value, count }| {
        if value > 0.0 {
            let place = last_place(value, digits);
            value = (value / place).round() * place;
        }
        ValueCount { value, count }
    }))
}

/// The most significant digits that leave few enough different values. 0 if none need be dropped.
fn digits_to_keep(counts: &[ValueCount]) -> u64 {
    if counts.len() <= MAX_DIFFERENT_VALUES {
        return 0;
    }
    let leaves_few = |digits: &u64| {
        rounded_to(counts, *digits)
            .nth(MAX_DIFFERENT_VALUES)
            .is_none()
    };
    let most = (MIN_DIGITS + 1..=MAX_DIGITS).rev().find(leaves_few);
    most.unwrap_or(MIN_DIGITS)
}

fn scale(decimals: u64) -> f64 {
    10f64.powi(decimals.min(MAX_DECIMALS) as i32)
}

impl ValueCounts {
    /// `counts` are in rising order, and none is negative.
    pub fn new(counts: &[ValueCount]) -> Self {
        let digits = digits_to_keep(counts);
        let kept = match digits {
            0 => counts.to_vec(),
            _ => rounded_to(counts, digits).collect(),
        };
        let is_whole_with = |decimals: &u64| {
            let mut units = kept.iter().map(|entry| entry.value * scale(*decimals));
            units.all(|units| (units - units.round()).abs() <= units * 1e-12)
        };
        let decimals = (0..MAX_DECIMALS)
            .find(is_whole_with)
            .unwrap_or(MAX_DECIMALS);
        let mut text = String::new();
        push_number(&mut text, decimals);
        push_number(&mut text, digits);
        let mut previous = 0;
        for ValueCount { value, count } in kept {
            let units = (value * scale(decimals)).round() as u64;
            push_number(&mut text, units.saturating_sub(previous));
            push_number(&mut text, count);
            previous = units;
        }
        Self(text)
    }

    pub fn iter(&self) -> impl Iterator<Item = ValueCount> {
        let scale = scale(numbers(&self.0).next().unwrap_or_default());
        let pairs = numbers(&self.0).skip(2).tuples();
        pairs.scan(0.0, move |units, (step, count)| {
            *units += step as f64;
            let value = *units / scale;
            Some(ValueCount { value, count })
        })
    }

    /// How far rounding may have moved a value of about this size.
    pub fn rounding_at(&self, value: f64) -> f64 {
        match numbers(&self.0).nth(1) {
            Some(digits) if digits > 0 && value.is_normal() => last_place(value, digits) / 2.0,
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn once_each(values: impl IntoIterator<Item = f64>) -> Vec<ValueCount> {
        values
            .into_iter()
            .map(|value| ValueCount { value, count: 1 })
            .collect()
    }

    #[test]
    fn a_few_values_are_kept_exactly() {
        let counts = once_each([0.0, 0.012345, 41.007, 7_200_000.001]);
        let kept = ValueCounts::new(&counts);
        assert_eq!(kept.iter().collect_vec(), counts);
        assert_eq!(kept.rounding_at(41.007), 0.0);
    }

    #[test]
    fn many_values_keep_as_many_digits_as_there_is_room_for() {
        let spread = |step: f64| {
            ValueCounts::new(&once_each((0..1000).map(|n| 100.0 + step * f64::from(n))))
        };
        for (step, rounding) in [(0.001, 0.005), (0.01, 0.05), (0.7, 0.5)] {
            let kept = spread(step);
            assert!((kept.rounding_at(100.0) - rounding).abs() < 1e-12);
            assert_eq!(kept.iter().map(|entry| entry.count).sum::<u64>(), 1000);
        }
        assert_eq!(spread(0.7).iter().last().unwrap().value, 799.0);
    }
}
