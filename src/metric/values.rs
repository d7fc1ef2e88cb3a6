//! The values of metrics, as records hold them.

use std::borrow::Cow;

use enum_map::EnumMap;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;
use strum::IntoEnumIterator;

use super::catalogue::{RequestMetric, RunMetric};
use super::figure::{ACCEPTANCE_BY_POSITION, Figure, Statistic};
use crate::shape::Shape;

/// What one request gives for one metric.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestValue {
    Unknown,
    One(f64),
    /// Many times, in microseconds. A run pools them all, and gives them in milliseconds.
    Times(Vec<u64>),
}

impl From<Option<f64>> for RequestValue {
    fn from(value: Option<f64>) -> Self {
        value.map_or(Self::Unknown, Self::One)
    }
}

/// Every metric of one request.
pub struct RequestMetrics(EnumMap<RequestMetric, RequestValue>);

impl RequestMetrics {
    pub fn from_fn(formula: impl FnMut(RequestMetric) -> RequestValue) -> Self {
        Self(EnumMap::from_fn(formula))
    }

    pub fn get(&self, metric: RequestMetric) -> Option<f64> {
        match self.0[metric] {
            RequestValue::One(value) => Some(value),
            RequestValue::Unknown | RequestValue::Times(_) => None,
        }
    }

    /// In microseconds. Empty for a metric that is one number.
    pub fn times(&self, metric: RequestMetric) -> &[u64] {
        match &self.0[metric] {
            RequestValue::Times(times) => times,
            RequestValue::Unknown | RequestValue::One(_) => &[],
        }
    }

    pub fn value(&self, metric: RequestMetric) -> &RequestValue {
        &self.0[metric]
    }

    fn added_to_record() -> impl Iterator<Item = RequestMetric> {
        RequestMetric::iter().filter(|metric| metric.definition().is_added_to_record)
    }
}

impl Serialize for RequestMetrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(Self::added_to_record().map(|metric| (metric.name(), self.get(metric))))
    }
}

impl JsonSchema for RequestMetrics {
    fn schema_name() -> Cow<'static, str> {
        "RequestMetrics".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let mut properties = serde_json::Map::new();
        for metric in Self::added_to_record() {
            let property = json!({
                "description": metric.description(),
                "type": ["number", "null"],
                "format": "double",
            });
            properties.insert(metric.name().into(), property);
        }
        let required: Vec<&str> = Self::added_to_record().map(RequestMetric::name).collect();
        json_schema!({ "type": "object", "properties": properties, "required": required })
    }
}

/// A request metric over a run's successful measured requests. Percentiles interpolate linearly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// How many values there were.
    pub n: u64,
    /// Their mean.
    pub mean: f64,
    /// The least.
    pub min: f64,
    /// The 10th percentile.
    pub p10: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The greatest.
    pub max: f64,
}

impl Summary {
    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::N => self.n as f64,
            Statistic::Mean => self.mean,
            Statistic::Min => self.min,
            Statistic::P10 => self.p10,
            Statistic::P50 => self.p50,
            Statistic::P90 => self.p90,
            Statistic::P95 => self.p95,
            Statistic::P99 => self.p99,
            Statistic::Max => self.max,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
enum MetricValue {
    /// A run metric.
    Number(f64),
    /// A number for each draft position.
    List(Vec<f64>),
    /// A request metric.
    Summary(Summary),
}

impl<'de> Deserialize<'de> for MetricValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(match Shape::deserialize(from)? {
            Shape::Scalar(number) => Self::Number(number),
            Shape::List(list) => Self::List(list),
            Shape::Table(summary) => Self::Summary(summary),
        })
    }
}

/// Figures by metric name. Null where unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Metrics(IndexMap<String, Option<MetricValue>>);

impl Metrics {
    fn value(&self, name: &str) -> Option<&MetricValue> {
        self.0.get(name)?.as_ref()
    }

    fn number(&self, name: &str) -> Option<f64> {
        match self.value(name)? {
            MetricValue::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub fn summary(&self, metric: RequestMetric) -> Option<&Summary> {
        match self.value(metric.name())? {
            MetricValue::Summary(summary) => Some(summary),
            _ => None,
        }
    }

    pub fn of_run(&self, metric: RunMetric) -> Option<f64> {
        self.number(metric.name())
    }

    fn acceptance_by_position(&self) -> &[f64] {
        match self.value(ACCEPTANCE_BY_POSITION) {
            Some(MetricValue::List(shares)) => shares,
            _ => &[],
        }
    }

    pub fn get(&self, figure: &Figure) -> Option<f64> {
        match figure {
            Figure::Request(metric, statistic) => Some(self.summary(*metric)?.get(*statistic)),
            Figure::Run(metric) => self.of_run(*metric),
            Figure::AcceptanceAt(position) => self.acceptance_by_position().get(*position).copied(),
            Figure::Series(_) => self.number(&figure.to_string()),
            Figure::OutputMatch | Figure::LogprobDrift | Figure::Capacity => None,
        }
    }

    /// Every figure that is known, in the record's order.
    pub fn figures(&self) -> Vec<Figure> {
        let mut figures = Vec::new();
        for (name, value) in &self.0 {
            match value {
                None => {}
                Some(MetricValue::Number(_)) => figures.extend(name.parse::<Figure>()),
                Some(MetricValue::List(shares)) => {
                    figures.extend((0..shares.len()).map(Figure::AcceptanceAt))
                }
                Some(MetricValue::Summary(_)) => {
                    if let Ok(metric) = name.parse::<RequestMetric>() {
                        figures.extend(Statistic::iter().map(|statistic| metric.at(statistic)));
                    }
                }
            }
        }
        figures
    }

    fn set_number(&mut self, name: String, number: Option<f64>) {
        let finite = number.filter(|number| number.is_finite());
        self.0.insert(name, finite.map(MetricValue::Number));
    }

    pub fn set(&mut self, metric: RunMetric, number: Option<f64>) {
        self.set_number(metric.name().into(), number);
    }

    pub fn set_series(&mut self, name: &str, number: f64) {
        self.set_number(Figure::Series(name.into()).to_string(), Some(number));
    }

    pub fn set_summary(&mut self, metric: RequestMetric, summary: Option<Summary>) {
        self.0
            .insert(metric.name().into(), summary.map(MetricValue::Summary));
    }

    pub fn set_acceptance_by_position(&mut self, shares: Vec<f64>) {
        let value = (!shares.is_empty()).then_some(MetricValue::List(shares));
        self.0.insert(ACCEPTANCE_BY_POSITION.into(), value);
    }

    pub fn drop_unknown(&mut self) {
        self.0.retain(|_, value| value.is_some());
    }
}
