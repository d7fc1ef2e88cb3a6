//! A plan with no problems, and the cells chosen from it.

use super::cell::Cell;
use super::decidable::{self, Undecidable};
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
    #[error(
        "{0} takes a value from a variable or a file, and this command reads neither; give the \
         value with --set"
    )]
    Unread(String),
}

pub struct CheckedPlan {
    pub loaded: LoadedPlan,
    pub cells: Vec<Cell>,
    pub gates: Vec<GateRule>,
    /// A bench that has no cells here, because it needs a value that was not looked up.
    unread_bench: Option<String>,
}

impl CheckedPlan {
    pub fn new(loaded: LoadedPlan, selection: &Selection) -> Result<Self, CheckError> {
        let expanded = validate::expand_and_check(&loaded.plan);
        loaded.verify(expanded.problems)?;
        // With no problem of its own, only such a value can have broken it.
        let unread_bench = expanded
            .broken_benches
            .first()
            .map(|name| format!("bench `{name}`"));
        if let Some(bench) = &unread_bench
            && expanded.cells.is_empty()
        {
            return Err(CheckError::Unread(bench.clone()));
        }
        let gates = gate_rules(&loaded, &expanded.cells);
        let cells = select(selection, expanded.cells)?;
        // Leaving a cell out can mend this, so it is checked only now.
        loaded.refuse_any(&validate::underfilled(&cells))?;
        Ok(Self {
            unread_bench,
            ..Self::assemble(loaded, cells, gates)
        })
    }

    /// As much of a plan as is right, for when another version of it is the one that matters.
    pub fn ignoring_problems(loaded: LoadedPlan, selection: &Selection) -> Self {
        let cells = validate::expand_and_check(&loaded.plan).cells;
        let gates = gate_rules(&loaded, &cells);
        Self::assemble(loaded, select(selection, cells).unwrap_or_default(), gates)
    }

    fn assemble(loaded: LoadedPlan, mut cells: Vec<Cell>, gates: Vec<GateRule>) -> Self {
        decidable::allow_extra_reps(&mut cells, &gates);
        Self {
            loaded,
            cells,
            gates,
            unread_bench: None,
        }
    }

    /// A gate without its limit, or a plan without one of its benches, would be easier to pass.
    pub fn check_can_judge(&self) -> Result<(), CheckError> {
        let mut gates = self.loaded.plan.gate.keys();
        if let Some(name) = gates.find(|name| self.loaded.has_placeholder_in(&["gate", name])) {
            return Err(CheckError::Unread(format!("gate `{name}`")));
        }
        self.unread_bench
            .clone()
            .map_or(Ok(()), |bench| Err(CheckError::Unread(bench)))
    }

    /// Shards cannot agree to add runs, since each sees only its own requests.
    pub fn forbid_extra_reps(&mut self) {
        for cell in &mut self.cells {
            cell.reps = cell.bench.reps();
            cell.until_decided = false;
        }
    }

    /// The gates that what the plan sends cannot decide.
    pub fn undecidable(&self) -> Vec<Undecidable> {
        self.gates
            .iter()
            .filter_map(|gate| Undecidable::of(gate, &self.cells))
            .collect()
    }

    /// How many times its gates hold a cell to a `max_regression`.
    pub fn regression_checks(&self) -> usize {
        let gates = self
            .gates
            .iter()
            .filter(|gate| gate.max_regression.is_some());
        gates
            .map(|gate| {
                self.cells
                    .iter()
                    .filter(|cell| gate.judges(&cell.axes))
                    .count()
            })
            .sum()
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

fn gate_rules(loaded: &LoadedPlan, cells: &[Cell]) -> Vec<GateRule> {
    let gates = loaded.plan.gate.iter();
    gates
        .filter_map(|(name, gate)| GateRule::new(name, gate, cells))
        .collect()
}
