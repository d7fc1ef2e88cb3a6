//! The runs of one cell, and one figure over all of them.

use indexmap::IndexMap;

use super::percentiles::Samples;
use crate::json::Object;
use crate::metric::{Combine, Figure};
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

    pub fn value(&self, figure: &Figure, part: Option<&str>) -> Option<f64> {
        let summary = Samples::from_iter(self.values(figure, part)).summary()?;
        Some(match figure.definition().combine {
            Combine::Median => summary.p50,
            Combine::Mean => summary.mean,
            Combine::Max => summary.max,
            Combine::Min => summary.min,
        })
    }

    /// Whether some run had too few samples for a tail percentile.
    pub fn is_thin(&self, figure: &Figure, part: Option<&str>) -> bool {
        let Figure::Request(metric, statistic) = *figure else {
            return false;
        };
        let mut summaries = self
            .valid()
            .filter_map(|run| run.metrics_of(part)?.summary(metric));
        summaries.any(|summary| summary.n < statistic.min_samples())
    }

    /// Whether every run met the SLO. None until one has been judged.
    pub fn met_slo(&self) -> Option<bool> {
        self.valid()
            .filter_map(|run| run.slo.as_ref())
            .map(|slo| slo.met)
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
