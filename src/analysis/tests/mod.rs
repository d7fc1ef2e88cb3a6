//! Exact values of every metric, validity rule and gate, from hand-made records.

mod gates;
mod records;
mod request_metrics;
mod run_metrics;
mod validity;
