//! Metrics, validity, statistics, gates and comparison. Pure: it works from records alone.

mod agreement;
mod capacity;
mod cells;
mod comparison;
mod gates;
mod optional_math;
mod pairing;
mod percentiles;
mod request_metrics;
mod run;
mod stats;
#[cfg(test)]
mod tests;

pub use agreement::Agreement;
pub use capacity::{Capacity, capacities, next_probe};
pub use cells::{CellRuns, by_cell};
pub use comparison::Comparison;
pub use gates::{distrust_stale, exit_of, judge};
pub use pairing::Pairing;
pub use request_metrics::measure;
pub use run::{ANALYSIS_VERSION, FAILED_REQUEST, analyse_run};
pub use stats::{mean_interval, precision};
