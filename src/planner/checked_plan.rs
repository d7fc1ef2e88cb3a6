//! A plan with no problems, and the cells chosen from it.

use super::cell::Cell;
use super::gate_rule::GateRule;
use super::selection::{SelectionError, select};
use super::validate;
use crate::plan::{LoadedPlan, PlanError};
use crate::results::Selection;

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
}

pub struct CheckedPlan {
    pub loaded: LoadedPlan,
    pub cells: Vec<Cell>,
    pub gates: Vec<GateRule>,
}

impl CheckedPlan {
    pub fn new(loaded: LoadedPlan, selection: &Selection) -> Result<Self, CheckError> {
        let expanded = validate::expand_and_check(&loaded.plan);
        loaded.verify(expanded.problems)?;
        let cells = select(selection, expanded.cells)?;
        // Leaving a cell out can mend this, so it is checked only now.
        loaded.refuse_any(&validate::underfilled(&cells))?;
        Ok(Self::with_cells(loaded, cells))
    }

    /// As much of a plan as is right, for when another version of it is the one that matters.
    pub fn ignoring_problems(loaded: LoadedPlan, selection: &Selection) -> Self {
        let cells = validate::expand_and_check(&loaded.plan).cells;
        Self::with_cells(loaded, select(selection, cells).unwrap_or_default())
    }

    fn with_cells(loaded: LoadedPlan, cells: Vec<Cell>) -> Self {
        let gates = loaded
            .plan
            .gate
            .iter()
            .filter_map(|(name, gate)| GateRule::new(name, gate))
            .collect();
        Self {
            loaded,
            cells,
            gates,
        }
    }

    /// The cells of each bench in turn.
    pub fn benches(&self) -> impl Iterator<Item = &[Cell]> {
        self.cells.chunk_by(|a, b| a.bench_name == b.bench_name)
    }

    pub fn check_shardable(&self) -> Result<(), PlanError> {
        self.loaded
            .refuse_any(&validate::unshardable(&self.loaded.plan, &self.cells))
    }
}
