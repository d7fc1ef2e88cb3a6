//! Whether a cell needs more runs than its least number.

use super::pooling;
use super::stats::precision;
use crate::plan::ValueOrTable;
use crate::planner::{Cell, GateRule};
use crate::results::Run;

/// Whether a cell that repeats until it is precise is not yet so, after its valid `runs`.
pub fn is_imprecise(cell: &Cell, runs: &[&Run]) -> bool {
    let Some(ValueOrTable::Table(until)) = &cell.bench.reps else {
        return false;
    };
    let Ok(figure) = until.metric.parse() else {
        return false;
    };
    let values: Vec<f64> = runs
        .iter()
        .filter_map(|run| run.metrics.get(&figure))
        .collect();
    precision(&values).is_some_and(|reached| reached > until.within.0)
}

/// Whether a gate's percentile is short of samples that the cell's remaining runs could give.
pub fn needs_samples(cell: &Cell, runs: &[&Run], gates: &[GateRule]) -> bool {
    if cell.bench.reps.is_some() {
        return false;
    }
    let mut judging = gates.iter().filter(|gate| gate.judges(&cell.axes));
    judging.any(|gate| {
        let estimate = pooling::estimate(runs, &gate.figure, gate.part.as_deref());
        let Some(samples) = estimate.and_then(|estimate| estimate.samples) else {
            return false;
        };
        let needed = gate.figure.min_samples();
        samples < needed && samples * u64::from(cell.reps.max) >= needed * runs.len() as u64
    })
}
