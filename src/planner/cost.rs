//! How much a plan will send.

use std::iter::Sum;

use serde::Serialize;

use super::{Arrivals, Cell};
use crate::plan::{Length, Workload};

/// Measured requests and their tokens, at the least number of repetitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    pub runs: u64,
    pub requests: u64,
    /// Only prompts that have a size in the plan are counted.
    pub prompt_tokens: u64,
    /// Only requests that have a cap are counted.
    pub output_tokens: u64,
    /// Whether time, a trace or a search adds requests that cannot be counted ahead.
    pub open_ended: bool,
}

impl Cost {
    /// The requests in one run of a cell, on average, where that can be told ahead.
    pub fn requests(cell: &Cell) -> Option<u64> {
        let scheduled = || Some(Arrivals::expected(cell, cell.duration()?)? as u64);
        cell.requests()
            .or_else(scheduled)
            .filter(|_| cell.bench.search.is_none() || cell.load().is_some())
    }

    pub fn of(cell: &Cell) -> Self {
        let (runs, requests) = (u64::from(cell.bench.reps().min), Self::requests(cell));
        let weights: f64 = cell.parts.iter().map(|part| part.weight).sum();
        let total = |each: &dyn Fn(&Workload) -> u64| {
            let mean: f64 = cell
                .parts
                .iter()
                .map(|part| each(&part.workload) as f64 * part.weight / weights)
                .sum();
            (mean * requests.unwrap_or_default() as f64 * runs as f64).round() as u64
        };
        let turns = |workload: &Workload| 1 + workload.turns.len() as u64;
        let typical = |length: &Option<Length>| length.as_ref().map(Length::typical);
        Self {
            runs,
            requests: total(&turns),
            prompt_tokens: total(&|workload| {
                typical(&workload.input_tokens).unwrap_or(cell.context)
            }),
            output_tokens: total(&|workload| {
                turns(workload) * typical(&workload.max_tokens).unwrap_or_default()
            }),
            open_ended: requests.is_none(),
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |a, b| Self {
            runs: a.runs + b.runs,
            requests: a.requests.saturating_add(b.requests),
            prompt_tokens: a.prompt_tokens.saturating_add(b.prompt_tokens),
            output_tokens: a.output_tokens.saturating_add(b.output_tokens),
            open_ended: a.open_ended || b.open_ended,
        })
    }
}
