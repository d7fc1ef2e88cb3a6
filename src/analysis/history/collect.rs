//! Gathers sittings, in any order, into series. It keeps a few numbers of each, and not its runs.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::series::{Point, RunValue, Series};
use super::{History, SittingSummary};
use crate::analysis::capacity::{capacities, ladder_of};
use crate::analysis::cells::{CellRuns, by_cell};
use crate::analysis::pairing::work_differences;
use crate::json::Object;
use crate::metric::{Better, Figure, RequestMetric, RunMetric};
use crate::planner::Purpose;
use crate::results::{Header, Results, Run, cell_key};

/// The sittings of one cell that did the same work.
struct Work {
    /// The valid runs of the first that was seen.
    example: Vec<Run>,
    points: IndexMap<Figure, Vec<Point>>,
}

impl Work {
    /// How some runs' work differs, by the first repetition that both have. None if they share none.
    fn differences<'a>(
        &self,
        mut runs: impl Iterator<Item = &'a Run>,
        purpose: Purpose,
    ) -> Option<Vec<String>> {
        runs.find_map(|run| {
            let example = self.example.iter().find(|example| example.rep == run.rep)?;
            Some(
                work_differences(example, run, purpose)
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            )
        })
    }
}

/// A cell, and what must be equal for its figures to compare.
#[derive(PartialEq, Eq, Hash)]
struct CellKey {
    cell: String,
    purpose: Purpose,
}

struct CellWorks {
    axes: Object,
    works: Vec<Work>,
}

pub struct HistoryBuilder {
    /// Empty for the usual ones.
    figures: Vec<Figure>,
    headers: Vec<Header>,
    sittings: Vec<SittingSummary>,
    cells: IndexMap<CellKey, CellWorks>,
}

impl HistoryBuilder {
    /// With no `figures`, it follows each cell's main speeds, its capacity and whatever was gated.
    pub fn new(figures: Vec<Figure>) -> Self {
        Self {
            figures,
            headers: Vec::new(),
            sittings: Vec::new(),
            cells: IndexMap::new(),
        }
    }

    pub fn has(&self, results: &Results) -> bool {
        self.headers
            .iter()
            .any(|header| header.is_of_same_sitting(&results.header))
    }

    pub fn add(&mut self, results: &Results) {
        let sitting = self.sittings.len();
        self.sittings.push(SittingSummary::of(results));
        self.headers.push(Header {
            id: results.header.id.clone(),
            time: results.header.time.clone(),
            label: results.header.label.clone(),
            ..Header::default()
        });

        let cells = by_cell(results);
        for cell in cells.values().filter(|cell| cell.valid().next().is_some()) {
            let figures = self.figures_of(results, cell);
            for purpose in figures.iter().map(Purpose::to_compare).unique() {
                let work = self.work_of(cell.axes, cell, purpose);
                for figure in figures
                    .iter()
                    .filter(|figure| Purpose::to_compare(figure) == purpose)
                {
                    let value = |run: &Run| {
                        Some(RunValue {
                            rep: run.rep,
                            value: run.metrics.get(figure)?,
                        })
                    };
                    let point = Point::new(sitting, cell.valid().filter_map(value).collect());
                    work.points.entry(figure.clone()).or_default().extend(point);
                }
            }
        }
        if self.figures.is_empty() || self.figures.contains(&Figure::Capacity) {
            self.add_capacities(sitting, results, &cells.into_values().collect_vec());
        }
    }

    /// A ladder in which nothing missed has no known capacity.
    fn add_capacities(&mut self, sitting: usize, results: &Results, cells: &[CellRuns]) {
        for found in capacities(results)
            .iter()
            .filter(|found| found.missed_at.is_some())
        {
            let is_rung =
                |cell: &&CellRuns| cell.met_slo().is_some() && ladder_of(cell.axes) == found.cell;
            if let Some(rung) = cells.iter().find(is_rung) {
                let mut point = Point::new(
                    sitting,
                    vec![RunValue {
                        rep: 0,
                        value: found.capacity,
                    }],
                );
                if let Some(point) = &mut point {
                    point.missed_at = found.missed_at;
                }
                self.work_of(&found.cell, rung, Purpose::ComparableBySlo)
                    .points
                    .entry(Figure::Capacity)
                    .or_default()
                    .extend(point);
            }
        }
    }

    fn figures_of(&self, results: &Results, cell: &CellRuns) -> Vec<Figure> {
        if !self.figures.is_empty() {
            return self.figures.clone();
        }
        let first_known = |choices: &[Figure]| {
            choices
                .iter()
                .find(|figure| cell.valid().any(|run| run.metrics.get(figure).is_some()))
                .cloned()
        };
        let usual = [
            first_known(&[
                RequestMetric::TtftMs.median(),
                RequestMetric::E2eMs.median(),
            ]),
            first_known(&[RequestMetric::DecodeTps.median()]),
            first_known(&[RunMetric::OutputTps.into(), RunMetric::RequestRate.into()]),
            first_known(&[RunMetric::Goodput.into()]),
            first_known(&[RunMetric::CorrectRate.into()]),
        ];
        let judging = results
            .gates
            .iter()
            .filter(|gate| gate.cells.iter().any(|judged| judged.cell == *cell.axes));
        let gated = judging
            .filter_map(|gate| gate.figure())
            .filter(|figure| figure.better() != Better::Neither);
        usual.into_iter().flatten().chain(gated).unique().collect()
    }

    /// The work of the cell `axes` that `runs` did, which is new if no sitting has done it yet.
    fn work_of(&mut self, axes: &Object, runs: &CellRuns, purpose: Purpose) -> &mut Work {
        let key = CellKey {
            cell: cell_key(axes),
            purpose,
        };
        let cell = self.cells.entry(key).or_insert_with(|| CellWorks {
            axes: axes.clone(),
            works: Vec::new(),
        });
        let is_same = |work: &Work| {
            work.differences(runs.valid(), purpose)
                .is_some_and(|found| found.is_empty())
        };
        let index = cell.works.iter().rposition(is_same).unwrap_or_else(|| {
            cell.works.push(Work {
                example: runs.valid().cloned().collect(),
                points: IndexMap::new(),
            });
            cell.works.len() - 1
        });
        &mut cell.works[index]
    }

    pub fn finish(self) -> History {
        let by_time = self
            .sittings
            .into_iter()
            .enumerate()
            .sorted_by_key(|(index, _)| self.headers[*index].began());
        let (order, sittings): (Vec<usize>, Vec<SittingSummary>) = by_time.unzip();
        let places: HashMap<usize, usize> = order.into_iter().zip(0..).collect();

        let mut series = Vec::new();
        for (key, mut cell) in self.cells {
            for points in cell
                .works
                .iter_mut()
                .flat_map(|work| work.points.values_mut())
            {
                for point in points.iter_mut() {
                    point.sitting = places[&point.sitting];
                }
                points.sort_by_key(|point| point.sitting);
            }
            series.extend(cell.into_series(key.purpose));
        }
        History::new(sittings, series)
    }
}

impl CellWorks {
    fn into_series(mut self, purpose: Purpose) -> Vec<Series> {
        let first_sitting = |work: &Work| {
            work.points
                .values()
                .flatten()
                .map(|point| point.sitting)
                .min()
        };
        self.works.sort_by_key(first_sitting);
        let mut series = Vec::new();
        let mut previous: Option<Work> = None;
        for mut work in self.works {
            let new_work =
                previous.map(
                    |previous| match previous.differences(work.example.iter(), purpose) {
                        Some(differences) => differences.join(", "),
                        None => "no repetition is valid in both".into(),
                    },
                );
            for (metric, points) in work
                .points
                .drain(..)
                .filter(|(_, points)| !points.is_empty())
            {
                series.push(Series {
                    cell: self.axes.clone(),
                    metric,
                    new_work: new_work.clone(),
                    points,
                    noise: None,
                    tightest_gate: None,
                });
            }
            previous = Some(work);
        }
        series
    }
}
