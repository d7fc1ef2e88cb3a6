//! Metrics, validity, statistics, gates and comparison. Pure: it works from records alone.

mod capacity;
mod cells;
mod compare;
mod gates;
mod request;
mod run;
mod samples;
mod server;
mod stats;
mod tally;
mod validity;
mod windows;

pub use capacity::{Capacity, capacities, next_probe};
pub use cells::{CellRuns, by_cell};
pub use compare::{Agreement, CellComparison, Comparison, Pairing};
pub use gates::{distrust_stale, exit_of, judge};
pub use request::measure;
pub use run::RunAnalysis;
pub use server::deltas;
pub use stats::{interval, precision};

/// Five significant digits: more than any rate is measured to.
fn rounded(value: f64) -> f64 {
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
fn per_second(amount: f64, micros: u64) -> Option<f64> {
    Some(amount * 1e6 / micros as f64)
        .filter(|rate| rate.is_finite() && *rate >= 0.0)
        .map(rounded)
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}
