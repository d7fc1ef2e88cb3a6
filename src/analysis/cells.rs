//! The runs of one cell, and one figure over all of them.

use indexmap::IndexMap;

use super::samples::Samples;
use crate::json::Object;
use crate::metric::{Unit, unit_of};
use crate::results::{Results, Run, Status};

#[derive(Clone)]
pub struct CellRuns<'a> {
    pub axes: &'a Object,
    pub runs: Vec<&'a Run>,
}

/// The cells of a file by their keys, in the order that they were first run.
pub fn by_cell(results: &Results) -> IndexMap<&str, CellRuns<'_>> {
    let mut cells = IndexMap::new();
    for ((key, _), run) in &results.runs {
        cells
            .entry(key.as_str())
            .or_insert_with(|| CellRuns {
                axes: &run.cell,
                runs: Vec::new(),
            })
            .runs
            .push(run);
    }
    cells
}

/// A figure of a run, or of one part of its requests.
pub fn figure_of(run: &Run, figure: &str, part: Option<&str>) -> Option<f64> {
    part.map_or(Some(&run.metrics), |part| run.parts.get(part))?
        .get(figure)
}

impl<'a> CellRuns<'a> {
    pub fn valid(&self) -> impl Iterator<Item = &'a Run> + '_ {
        self.runs
            .iter()
            .copied()
            .filter(|run| run.status == Status::Ok)
    }

    pub fn values(&self, figure: &str, part: Option<&str>) -> Vec<f64> {
        self.valid()
            .filter_map(|run| figure_of(run, figure, part))
            .collect()
    }

    /// The median of the valid runs. A worst case is the worst of them, and a share is their mean,
    /// since a median would hide one bad run.
    pub fn value(&self, figure: &str, part: Option<&str>) -> Option<f64> {
        let spread = Samples::from_iter(self.values(figure, part)).spread()?;
        Some(match figure {
            _ if figure.ends_with(".max")
                || figure.starts_with("peak_")
                || figure == "background_stall_ms"
                || figure == "preemptions" =>
            {
                spread.max
            }
            _ if figure.ends_with(".min") || figure.starts_with("min_") => spread.min,
            _ if unit_of(figure) == Unit::Fraction => spread.mean,
            _ => spread.p50,
        })
    }

    /// Whether a tail percentile is only an interpolation toward the extreme, for want of samples beyond it.
    pub fn is_thin(&self, figure: &str, part: Option<&str>) -> bool {
        let needed = [
            (".p10", 10.0),
            (".p90", 10.0),
            (".p95", 20.0),
            (".p99", 100.0),
        ];
        let Some((name, needed)) = needed
            .iter()
            .find_map(|(ending, needed)| Some((figure.strip_suffix(ending)?, *needed)))
        else {
            return false;
        };
        self.values(&format!("{name}.n"), part)
            .iter()
            .any(|n| *n < needed)
    }

    /// Whether every run met the SLO. None until one has been judged.
    pub fn met_slo(&self) -> Option<bool> {
        self.valid()
            .filter_map(|run| Some(run.slo.as_ref()?.met))
            .reduce(|a, b| a && b)
    }

    pub fn load(&self, axis: &str) -> Option<f64> {
        self.axes.get(axis)?.as_f64()
    }
}
