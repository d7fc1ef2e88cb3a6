//! The runs of one cell, and one figure over all of them.

use indexmap::IndexMap;

use super::estimate::Estimate;
use super::pooling;
use crate::json::Object;
use crate::metric::Figure;
use crate::planner::Cell;
use crate::results::{Results, Run, Status};

#[derive(Clone)]
pub struct CellRuns<'a> {
    pub axes: &'a Object,
    pub runs: Vec<&'a Run>,
}

/// The cells of a file by their keys, in the order that they were first run.
pub fn by_cell(results: &Results) -> IndexMap<&str, CellRuns<'_>> {
    let mut cells = IndexMap::new();
    for (key, run) in &results.runs {
        let cell = cells.entry(key.cell.as_str()).or_insert_with(|| CellRuns {
            axes: &run.cell,
            runs: Vec::new(),
        });
        cell.runs.push(run);
    }
    cells
}

impl<'a> CellRuns<'a> {
    /// The runs that there are of a cell's repetitions before `rep`.
    pub fn before(results: &'a Results, cell: &'a Cell, rep: u32) -> Self {
        let runs = (0..rep).filter_map(|rep| results.runs.get(&cell.run_key(rep)));
        Self {
            axes: &cell.axes,
            runs: runs.collect(),
        }
    }

    pub fn valid(&self) -> impl Iterator<Item = &'a Run> + '_ {
        self.runs
            .iter()
            .copied()
            .filter(|run| run.status == Status::Ok)
    }

    /// The figure in each valid run, or in one part of each.
    pub fn values(&self, figure: &Figure, part: Option<&str>) -> Vec<f64> {
        self.valid()
            .filter_map(|run| run.figure(figure, part))
            .collect()
    }

    pub fn estimate(&self, figure: &Figure, part: Option<&str>) -> Option<Estimate> {
        pooling::estimate(&self.valid().collect::<Vec<_>>(), figure, part)
    }

    /// None also if the figure falls among requests that had no answer.
    pub fn value(&self, figure: &Figure, part: Option<&str>) -> Option<f64> {
        Some(self.estimate(figure, part)?.value).filter(|value| value.is_finite())
    }

    /// Whether every run met the SLO with no growing queue. None until one has been judged.
    pub fn met_slo(&self) -> Option<bool> {
        let judged = self.valid().filter(|run| run.slo.is_some());
        judged
            .map(|run| !run.is_beyond_capacity())
            .reduce(|a, b| a && b)
    }

    /// Its value on an axis of numbers.
    pub fn number(&self, axis: &str) -> Option<f64> {
        self.axes.get(axis)?.as_f64()
    }

    /// Its value on an axis of names.
    pub fn name(&self, axis: &str) -> &'a str {
        self.axes
            .get(axis)
            .and_then(|value| value.as_str())
            .unwrap_or_default()
    }
}
