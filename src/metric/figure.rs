//! The name of one number, such as `ttft_ms.p95` or `output_tps`.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Serialize, Serializer};
use strum::IntoEnumIterator;

use super::catalogue::{RequestMetric, RunMetric};
use super::definition::{Better, Combine, Definition, Needs, Unit};
use crate::text::suggest;

pub(super) const ACCEPTANCE_BY_POSITION: &str = "acceptance_by_position";
const SERIES_PREFIX: &str = "server.";
const OUTPUT_MATCH: &str = "output_match";
const LOGPROB_DRIFT: &str = "logprob_drift";
const CAPACITY: &str = "capacity";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumIter, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Statistic {
    N,
    Mean,
    Min,
    P10,
    P50,
    P90,
    P95,
    P99,
    Max,
}

impl Statistic {
    /// None if it is not a percentile.
    pub fn share_below(self) -> Option<f64> {
        match self {
            Self::P10 => Some(0.1),
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
            Self::N | Self::Mean | Self::Min | Self::Max => None,
        }
    }

    /// With fewer values than this, a tail percentile is only an interpolation toward the extreme.
    pub fn min_samples(self) -> u64 {
        match self {
            Self::P10 | Self::P90 => 10,
            Self::P95 => 20,
            Self::P99 => 100,
            Self::N | Self::Mean | Self::Min | Self::P50 | Self::Max => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Figure {
    Request(RequestMetric, Statistic),
    Run(RunMetric),
    /// The share of verification steps that accepted the draft at this position.
    AcceptanceAt(usize),
    /// A Prometheus series, by its name in an endpoint's `series`.
    Series(String),
    /// The share of greedy outputs that are the same as the baseline's.
    OutputMatch,
    /// The mean distance, in nats, from the reference's log-probability of each token.
    LogprobDrift,
    /// One number for a whole ladder or search.
    Capacity,
}

impl RequestMetric {
    pub fn at(self, statistic: Statistic) -> Figure {
        Figure::Request(self, statistic)
    }

    pub fn median(self) -> Figure {
        self.at(Statistic::P50)
    }
}

impl From<RunMetric> for Figure {
    fn from(metric: RunMetric) -> Self {
        Self::Run(metric)
    }
}

impl Figure {
    pub fn definition(&self) -> Definition {
        match self {
            Self::Request(metric, Statistic::N) => {
                Definition::new(Unit::Number, Better::Neither, metric.definition().needs).in_parts()
            }
            Self::Request(metric, _) => metric.definition().in_parts(),
            Self::Run(metric) => metric.definition(),
            Self::AcceptanceAt(_) => {
                Definition::new(Unit::Fraction, Better::Higher, Needs::Speculation)
            }
            Self::Series(_) => Definition::new(Unit::Number, Better::Neither, Needs::Counters)
                .combined_by(Combine::Max),
            Self::OutputMatch => Definition::new(
                Unit::Fraction,
                Better::Neither,
                Needs::PlanKey("temperature = 0"),
            ),
            Self::LogprobDrift => {
                Definition::new(Unit::Number, Better::Neither, Needs::PlanKey("logprobs"))
            }
            Self::Capacity => Definition::new(Unit::Number, Better::Higher, Needs::PlanKey("slo")),
        }
    }

    pub fn unit(&self) -> Unit {
        self.definition().unit
    }

    pub fn better(&self) -> Better {
        self.definition().better
    }

    /// How many values it needs to have one beyond it.
    pub fn min_samples(&self) -> u64 {
        match self {
            Self::Request(_, statistic) => statistic.min_samples(),
            _ => 0,
        }
    }

    pub fn needs_slo(&self) -> bool {
        self.definition().needs == Needs::PlanKey("slo")
    }

    pub fn needs_expect(&self) -> bool {
        self.definition().needs == Needs::PlanKey("expect")
    }

    /// Whether it is a distance from other runs, and so is in no run's own record.
    pub fn needs_reference(&self) -> bool {
        matches!(self, Self::OutputMatch | Self::LogprobDrift)
    }

    pub fn format(&self, value: f64) -> String {
        self.unit().format(value)
    }

    /// Every metric's name, with `statistic` after those that take one.
    pub fn names(statistic: &str) -> Vec<String> {
        let mut names: Vec<String> = RequestMetric::iter()
            .map(|metric| format!("{}.{statistic}", metric.name()))
            .collect();
        names.extend(RunMetric::iter().map(|metric| metric.name().to_owned()));
        names.extend(
            [
                ACCEPTANCE_BY_POSITION,
                OUTPUT_MATCH,
                LOGPROB_DRIFT,
                CAPACITY,
            ]
            .map(String::from),
        );
        names
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Request(metric, statistic) => write!(f, "{}.{statistic}", metric.name()),
            Self::Run(metric) => f.write_str(metric.name()),
            Self::AcceptanceAt(position) => write!(f, "{ACCEPTANCE_BY_POSITION}.{position}"),
            Self::Series(name) => write!(f, "{SERIES_PREFIX}{name}"),
            Self::OutputMatch => f.write_str(OUTPUT_MATCH),
            Self::LogprobDrift => f.write_str(LOGPROB_DRIFT),
            Self::Capacity => f.write_str(CAPACITY),
        }
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Advice on a name that is not a figure's.
#[derive(Debug, thiserror::Error)]
pub enum FigureError {
    #[error("{}", suggest(given, Figure::names(statistic)))]
    UnknownMetric { given: String, statistic: String },
    #[error("name one of {}, as in `{}`", Statistic::iter().join(", "), .0.median())]
    NoStatistic(RequestMetric),
    #[error("name a position, as in `{ACCEPTANCE_BY_POSITION}.0`")]
    NoPosition,
    #[error("`{0}` is one number; did you mean `{0}`?")]
    OneNumber(Figure),
}

impl FromStr for Figure {
    type Err = FigureError;

    fn from_str(text: &str) -> Result<Self, FigureError> {
        if let Some(name) = text.strip_prefix(SERIES_PREFIX) {
            return Ok(Self::Series(name.into()));
        }
        let (name, suffix) = match text.split_once('.') {
            Some((name, suffix)) => (name, Some(suffix)),
            None => (text, None),
        };
        if let Ok(metric) = name.parse() {
            let statistic = suffix.and_then(|suffix| suffix.parse().ok());
            return Ok(Self::Request(
                metric,
                statistic.ok_or(FigureError::NoStatistic(metric))?,
            ));
        }
        let figure = match name {
            ACCEPTANCE_BY_POSITION => {
                let position = suffix.and_then(|suffix| suffix.parse().ok());
                return Ok(Self::AcceptanceAt(position.ok_or(FigureError::NoPosition)?));
            }
            OUTPUT_MATCH => Self::OutputMatch,
            LOGPROB_DRIFT => Self::LogprobDrift,
            CAPACITY => Self::Capacity,
            _ => Self::Run(name.parse().map_err(|_| FigureError::UnknownMetric {
                given: text.into(),
                statistic: suffix.unwrap_or("p50").into(),
            })?),
        };
        match suffix {
            None => Ok(figure),
            Some(_) => Err(FigureError::OneNumber(figure)),
        }
    }
}
