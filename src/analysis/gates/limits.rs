//! Holds a figure to a gate's `min` and `max`.

use super::unproved::Unproved;
use crate::analysis::cells::CellRuns;
use crate::analysis::estimate::Estimate;
use crate::metric::{Combine, Figure, RunMetric};
use crate::planner::GateRule;
use crate::results::{Bounds, Run, Verdict};

/// A run that left more of its requests unanswered than this is not outvoted by the others.
const OUTAGE_SHARE: f64 = 0.1;

/// None if a limit lies within `bounds`, so that the figure may be on either side of it.
pub fn verdict_within(gate: &GateRule, bounds: Bounds) -> Option<Verdict> {
    let is_under = |value: f64| gate.min.is_some_and(|min| value < min);
    let is_over = |value: f64| gate.max.is_some_and(|max| value > max);
    if is_under(bounds.high) || is_over(bounds.low) {
        Some(Verdict::Fail)
    } else if is_under(bounds.low) || is_over(bounds.high) {
        None
    } else {
        Some(Verdict::Pass)
    }
}

pub fn judge_limits(gate: &GateRule, estimate: &Estimate) -> Result<Verdict, Unproved> {
    if let Some(verdict) = verdict_within(gate, estimate.bounds) {
        return Ok(verdict);
    }
    Err(if verdict_within(gate, estimate.lag).is_none() {
        Unproved::ClientLag {
            figure: gate.figure.clone(),
            bounds: estimate.lag,
        }
    } else if !estimate.is_pooled {
        Unproved::Unpooled
    } else if estimate.untimed > 0 {
        Unproved::Untimed(estimate.untimed)
    } else {
        Unproved::Rounding
    })
}

/// The figure of a run that breaks a limit, where the cell's own figure would hide it. A peak or a
/// count shows only the most extreme run, and a median does not show a run that had an outage.
pub fn hidden_breach(gate: &GateRule, cell: &CellRuns) -> Option<f64> {
    if matches!(gate.figure, Figure::Request(..)) {
        return None;
    }
    let part = gate.part.as_deref();
    cell.valid().find_map(|run| {
        let value = run.figure(&gate.figure, part)?;
        let is_under = gate.min.is_some_and(|min| value < min);
        let is_over = gate.max.is_some_and(|max| value > max);
        let is_hidden = match gate.figure.definition().combine {
            Combine::Max => is_under,
            Combine::Min => is_over,
            Combine::Median => (is_under || is_over) && had_outage(run, part),
            Combine::Mean => false,
        };
        is_hidden.then_some(value)
    })
}

fn had_outage(run: &Run, part: Option<&str>) -> bool {
    let shares =
        [RunMetric::ErrorRate, RunMetric::EmptyRate].map(|metric| run.figure(&metric.into(), part));
    shares.into_iter().flatten().sum::<f64>() > OUTAGE_SHARE
}
