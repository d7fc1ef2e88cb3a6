//! The ticks of a chart's axes, and where a value falls along one.

use crate::metric::Unit;

const MAX_INTERVALS: f64 = 5.0;
/// Rungs that span this ratio go on a logarithmic scale.
const MIN_LOGARITHMIC_RATIO: f64 = 8.0;

pub struct Scale {
    /// In order, and never empty.
    pub ticks: Vec<f64>,
}

impl Scale {
    /// Round numbers from 0 up to or past `max`.
    pub fn from_zero(max: f64) -> Self {
        Self::spanning(0.0, max)
    }

    /// Round numbers either side of some values. They span a fifth of the values' size or more, so
    /// that noise does not look like change.
    pub fn around(min: f64, max: f64) -> Self {
        let margin = ((max.abs() / 5.0 - (max - min)) / 2.0).max(0.0);
        Self::spanning(min - margin, max + margin)
    }

    fn spanning(min: f64, max: f64) -> Self {
        let span = max - min;
        let span = if span.is_normal() && span > 0.0 {
            span.min(1e300)
        } else {
            1.0
        };
        let power_of_ten = 10f64.powf((span / MAX_INTERVALS).log10().floor());
        let steps = [1.0, 2.0, 2.5, 5.0, 10.0].map(|factor| factor * power_of_ten);
        let step = steps
            .into_iter()
            .find(|step| span / step <= MAX_INTERVALS)
            .unwrap_or(span);
        let first = (min / step).floor();
        let intervals = ((min + span) / step - first - 1e-9).ceil() as u32;
        Self {
            ticks: (0..=intervals)
                .map(|count| (first + f64::from(count)) * step)
                .collect(),
        }
    }

    /// A tick at each of some values.
    pub fn at_values(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        values.dedup();
        Self { ticks: values }
    }

    /// From 0 at the first tick to 1 at the last.
    pub fn share(&self, value: f64) -> f64 {
        let min = self.ticks[0];
        let max = self.ticks[self.ticks.len() - 1];
        if max <= min {
            0.5
        } else if min > 0.0 && max / min >= MIN_LOGARITHMIC_RATIO {
            (value.ln() - min.ln()) / (max.ln() - min.ln())
        } else {
            (value - min) / (max - min)
        }
    }
}

/// A tick's number, without the trailing zeros that a measurement would have.
pub fn tick_text(unit: Unit, value: f64) -> String {
    let text = unit.format(value);
    if unit == Unit::Fraction || !text.contains('.') {
        return text;
    }
    text.trim_end_matches('0').trim_end_matches('.').into()
}
