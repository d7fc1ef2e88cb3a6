//! Holds a figure to a gate's `min` and `max`.

use super::unproved::Unproved;
use crate::analysis::cells::CellRuns;
use crate::analysis::estimate::Estimate;
use crate::metric::{Combine, Figure};
use crate::planner::GateRule;
use crate::results::{Bounds, Verdict};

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

/// A cell's peak or count is that of its most extreme run, which would hide a run that broke the
/// limit on the other side. This is the figure of such a run.
pub fn run_beyond_other_limit(gate: &GateRule, cell: &CellRuns) -> Option<f64> {
    if matches!(gate.figure, Figure::Request(..)) {
        return None;
    }
    let mut values = cell.values(&gate.figure, gate.part.as_deref()).into_iter();
    match gate.figure.definition().combine {
        Combine::Max => values.find(|value| gate.min.is_some_and(|min| *value < min)),
        Combine::Min => values.find(|value| gate.max.is_some_and(|max| *value > max)),
        Combine::Median | Combine::Mean => None,
    }
}
