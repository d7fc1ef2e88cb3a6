//! How much a plan will send.

use std::iter::Sum;

use serde::Serialize;

use super::arrivals::Arrivals;
use super::cell::Cell;
use crate::plan::{Length, Workload};

/// Measured requests and their tokens, at the least number of repetitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    pub runs: u64,
    /// The most runs, where a cell repeats until it has enough samples, is precise or has decided its gates.
    pub max_runs: u64,
    pub requests: u64,
    /// Only prompts that have a size in the plan are counted.
    pub prompt_tokens: u64,
    /// Only requests that have a cap are counted.
    pub output_tokens: u64,
    /// Whether time, a file or a search adds requests that cannot be counted ahead.
    pub open_ended: bool,
}

impl Cost {
    /// The requests in one run of a cell, on average, where that can be told ahead.
    pub fn requests_per_run(cell: &Cell) -> Option<u64> {
        if cell.bench.search.is_some() && cell.load().is_none() {
            return None;
        }
        cell.requests()
            .or_else(|| Some(Arrivals::expected(cell, cell.duration()?)? as u64))
    }

    pub fn of(cell: &Cell) -> Self {
        let runs = u64::from(cell.bench.reps().min);
        let requests = Self::requests_per_run(cell);
        let total = |per_request: &dyn Fn(&Workload) -> u64| {
            let weighted = cell
                .workloads
                .iter()
                .map(|sent| per_request(&sent.workload) as f64 * sent.weight / cell.total_weight());
            (weighted.sum::<f64>() * requests.unwrap_or_default() as f64 * runs as f64).round()
                as u64
        };
        let turns = |workload: &Workload| 1 + workload.turns.len() as u64;
        let prompt_tokens = |workload: &Workload| {
            workload
                .input_tokens
                .as_ref()
                .map_or(cell.context, Length::typical)
        };
        let output_tokens = |workload: &Workload| {
            turns(workload) * workload.max_tokens.as_ref().map_or(0, Length::typical)
        };
        Self {
            runs,
            max_runs: cell.reps.max.into(),
            requests: total(&turns),
            prompt_tokens: total(&prompt_tokens),
            output_tokens: total(&output_tokens),
            open_ended: requests.is_none(),
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self {
            runs: a.runs + b.runs,
            max_runs: a.max_runs + b.max_runs,
            requests: a.requests.saturating_add(b.requests),
            prompt_tokens: a.prompt_tokens.saturating_add(b.prompt_tokens),
            output_tokens: a.output_tokens.saturating_add(b.output_tokens),
            open_ended: a.open_ended || b.open_ended,
        })
    }
}
