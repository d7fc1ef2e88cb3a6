//! Arithmetic in which an unknown stays unknown.

use crate::results::Span;

/// Five significant digits: more than any rate is measured to.
pub fn rounded(value: f64) -> f64 {
    if !value.is_normal() {
        return value;
    }
    let decimals = 4 - value.abs().log10().floor() as i32;
    // Only whole powers of ten are exact, so never multiply by a fractional one.
    let scale = 10f64.powi(decimals.abs());
    if decimals >= 0 {
        (value * scale).round() / scale
    } else {
        (value / scale).round() * scale
    }
}

/// `amount` a second, over `micros`.
pub fn per_second(amount: f64, micros: u64) -> Option<f64> {
    let rate = amount * 1e6 / micros as f64;
    (rate.is_finite() && rate >= 0.0).then(|| rounded(rate))
}

pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// A sum that is unknown if any of its terms is, or if it has none.
#[derive(Clone, Copy, Default)]
pub struct Total {
    sum: f64,
    has_terms: bool,
    has_unknown: bool,
}

impl Total {
    pub fn add(&mut self, term: Option<u64>) {
        self.has_terms = true;
        match term {
            Some(term) => self.sum += term as f64,
            None => self.has_unknown = true,
        }
    }

    pub fn get(self) -> Option<f64> {
        (self.has_terms && !self.has_unknown).then_some(self.sum)
    }
}

/// How many of the cases that were judged held.
#[derive(Clone, Copy, Default)]
pub struct Proportion {
    pub held: u64,
    pub judged: u64,
}

impl Proportion {
    pub fn add(&mut self, holds: Option<bool>) {
        self.judged += u64::from(holds.is_some());
        self.held += u64::from(holds == Some(true));
    }

    pub fn share(self) -> Option<f64> {
        ratio(self.held as f64, self.judged as f64)
    }
}

/// The span from the earliest to the latest of some times.
#[derive(Clone, Copy, Default)]
pub struct Extent(pub Option<Span>);

impl Extent {
    pub fn add(&mut self, at: u64) {
        let span = self.0.get_or_insert(Span { start: at, end: at });
        span.start = span.start.min(at);
        span.end = span.end.max(at);
    }

    pub fn earliest(self) -> Option<u64> {
        Some(self.0?.start)
    }

    pub fn latest(self) -> Option<u64> {
        Some(self.0?.end)
    }
}
