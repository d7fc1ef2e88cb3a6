//! How long runs would take on the simulator, and how much to hurry a rehearsal.

use crate::plan::SimSettings;
use crate::planner::{Cell, Cost};

const UNCAPPED_REPLY_TOKENS: u64 = 1000;
/// How long the rehearsal of a bench should take.
const TARGET_SECONDS: f64 = 2.0;
const RUNS_IN_A_SEARCH: u32 = 10;
/// Beyond these, the client's own delays would change what happens.
const MAX_ARRIVALS_PER_SECOND: f64 = 1000.0;
const MAX_SPEED_WITH_BACKGROUND: f64 = 40.0;

/// Roughly how long one run of a cell takes on the simulator. It also weighs runs for the estimate
/// of time left.
pub fn modelled_seconds(cell: &Cell, model: &SimSettings) -> f64 {
    let cell = cell.heaviest();
    if let Some(duration) = cell.duration() {
        return duration.as_secs_f64().max(1e-3);
    }
    let cost = Cost::of(&cell);
    let output_tokens = if cost.output_tokens == 0 {
        cost.requests * UNCAPPED_REPLY_TOKENS
    } else {
        cost.output_tokens
    };
    let mut seconds =
        model.seconds(cost.prompt_tokens, output_tokens, cell.streams()) / cost.runs as f64;
    if let Some(background) = &cell.background
        && let Some(cap) = &background.workload.max_tokens
    {
        seconds += model.seconds(0, cap.typical(), 1);
    }
    if let Some(rate) = cell.rate
        && let Some(requests) = cell.requests()
    {
        seconds = seconds.max(requests as f64 / rate);
    }
    seconds.max(1e-3)
}

/// How many times faster than real time to rehearse one bench.
pub fn rehearsal_speed(cells: &[Cell], model: &SimSettings) -> f64 {
    if let Some(speed) = model.speed {
        return speed;
    }
    let mut seconds = 0.0;
    let mut max_speed = f64::INFINITY;
    for cell in cells {
        let search_runs = if cell.bench.search.is_some() {
            RUNS_IN_A_SEARCH
        } else {
            0
        };
        seconds += modelled_seconds(cell, model) * f64::from(cell.bench.reps().min + search_runs);
        if let Some(rate) = cell.heaviest().rate {
            max_speed = max_speed.min(MAX_ARRIVALS_PER_SECOND / rate);
        }
        if cell.background.is_some() {
            max_speed = max_speed.min(MAX_SPEED_WITH_BACKGROUND);
        }
    }
    (seconds / TARGET_SECONDS).min(max_speed).round().max(1.0)
}
