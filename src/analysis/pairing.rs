//! Pairs the cells and repetitions of two sets of runs, and refuses to pair unlike work.

use indexmap::IndexMap;
use itertools::Itertools;

use super::cells::{CellRuns, by_cell};
use crate::json::Object;
use crate::metric::Figure;
use crate::planner::{Purpose, WorkDifference, WorkIdentity};
use crate::results::{Results, Run, cell_key};

/// One repetition of one cell, on both sides.
#[derive(Clone, Copy)]
pub struct RunPair<'a> {
    pub base: &'a Run,
    pub new: &'a Run,
}

impl RunPair<'_> {
    /// Whether both sides are records of the same run, though perhaps by two analyses.
    pub fn is_one_run(&self) -> bool {
        self.base.id == self.new.id
            && (self.base.analysis != self.new.analysis || self.new.has_figures_of(self.base))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PairingError {
    #[error("no baseline; give one with --baseline")]
    NoBaseline,
    #[error(
        "there is no such cell to compare with; run it in the baseline, or on the other endpoint"
    )]
    NoSuchCell,
    #[error("no repetition is valid on both sides; `resume` the side that lacks one")]
    NoCommonRep,
    #[error("the baseline is these same results; give one from another run")]
    SameRuns,
    #[error("not comparable: {}; run both sides with one plan", .0.iter().join(", "))]
    OtherWork(Vec<WorkDifference>),
}

/// Finds the baseline of each cell.
pub struct Pairing<'a> {
    base: IndexMap<String, CellRuns<'a>>,
    ignores_endpoint: bool,
}

impl<'a> Pairing<'a> {
    /// Against another file. Two files of one endpoint each pair up whatever the endpoints are
    /// called.
    pub fn with_file(base: &'a Results, new: &Results) -> Self {
        let has_one_endpoint = |results: &Results| {
            results
                .runs
                .values()
                .map(|run| run.axis("endpoint"))
                .all_equal()
        };
        Self::new(
            by_cell(base).into_values(),
            has_one_endpoint(base) && has_one_endpoint(new),
        )
    }

    /// Against one endpoint of the same file.
    pub fn with_endpoint(results: &'a Results, endpoint: &str) -> Self {
        let cells = by_cell(results).into_values();
        Self::new(cells.filter(|cell| cell.name("endpoint") == endpoint), true)
    }

    fn new(cells: impl Iterator<Item = CellRuns<'a>>, ignores_endpoint: bool) -> Self {
        let mut pairing = Self {
            base: IndexMap::new(),
            ignores_endpoint,
        };
        for cell in cells {
            pairing.base.insert(pairing.key(cell.axes), cell);
        }
        pairing
    }

    /// Text that is equal for cells that pair.
    pub(super) fn key(&self, axes: &Object) -> String {
        let mut axes = axes.clone();
        if self.ignores_endpoint {
            axes.remove("endpoint");
        }
        cell_key(&axes)
    }

    pub(super) fn base_cells(&self) -> &IndexMap<String, CellRuns<'a>> {
        &self.base
    }

    pub fn has(&self, axes: &Object) -> bool {
        self.base.contains_key(&self.key(axes))
    }

    pub fn base_of(&self, axes: &Object) -> Option<&CellRuns<'a>> {
        self.base.get(&self.key(axes))
    }

    /// A cell's valid runs, each with the baseline's run of the same repetition.
    pub fn pairs(&self, cell: &CellRuns<'a>) -> Result<Vec<RunPair<'a>>, PairingError> {
        let base_cell = self.base_of(cell.axes).ok_or(PairingError::NoSuchCell)?;
        let mut pairs = Vec::new();
        for new in cell.valid() {
            let Some(base) = base_cell.valid().find(|base| base.rep == new.rep) else {
                continue;
            };
            let differences = WorkIdentity::of_run(base)
                .differences(&WorkIdentity::of_run(new), Purpose::Comparable);
            if !differences.is_empty() {
                return Err(PairingError::OtherWork(differences));
            }
            pairs.push(RunPair { base, new });
        }
        if pairs.is_empty() {
            return Err(PairingError::NoCommonRep);
        }
        Ok(pairs)
    }
}

/// Goodput and attainment compare only under one SLO. No other figure depends on it.
pub fn check_same_slo(pairs: &[RunPair], figure: &Figure) -> Result<(), PairingError> {
    let Some(pair) = pairs.first().filter(|_| figure.needs_slo()) else {
        return Ok(());
    };
    let differences = WorkIdentity::of_run(pair.base)
        .differences(&WorkIdentity::of_run(pair.new), Purpose::ComparableBySlo);
    if differences.is_empty() {
        Ok(())
    } else {
        Err(PairingError::OtherWork(differences))
    }
}
