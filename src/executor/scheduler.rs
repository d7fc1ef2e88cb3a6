//! What to run next in a bench, given the results so far. Resuming a file is the same question.

use std::collections::VecDeque;

use crate::analysis::{capacities, next_probe, precision};
use crate::plan::ValueOrTable;
use crate::planner::{self, Cell, Cost, cell_key};
use crate::results::{Results, Run, Status};

pub enum Step {
    Run(Cell, u32),
    /// The run is left out, for this reason.
    Skip(Cell, u32, String),
}

pub struct Scheduler<'a> {
    cells: &'a [Cell],
    order: VecDeque<(&'a Cell, u32)>,
    /// The last run that a search asked for.
    probed: Option<(String, u32)>,
}

fn run_of<'a>(results: &'a Results, cell: &Cell, rep: u32) -> Option<&'a Run> {
    results.runs.get(&(cell.key(), rep))
}

pub fn is_settled(results: &Results, cell: &Cell, rep: u32) -> bool {
    run_of(results, cell, rep).is_some_and(|run| run.status.is_settled())
}

/// Whether two cells differ at most on one axis.
fn alike_but_for(axis: &str, a: &Cell, b: &Cell) -> bool {
    a.axes
        .iter()
        .all(|(name, value)| name == axis || b.axes.get(name) == Some(value))
}

impl<'a> Scheduler<'a> {
    pub fn new(cells: &'a [Cell], costly_switch: bool) -> Self {
        let order = match cells.first().and_then(|cell| cell.bench.search) {
            Some(_) => cells.iter().map(|cell| (cell, 0)).collect(),
            None => planner::order(cells, costly_switch).into(),
        };
        Self {
            cells,
            order,
            probed: None,
        }
    }

    pub fn next(&mut self, results: &Results) -> Option<Step> {
        while let Some((cell, rep)) = self.order.pop_front() {
            if cell.bench.search.is_some() {
                let Some((probe, rep)) = self.probe(cell, results) else {
                    continue;
                };
                self.order.push_front((cell, 0));
                return Some(Step::Run(probe, rep));
            }
            if !is_settled(results, cell, rep)
                && (rep < cell.bench.reps().min || !self.is_precise(cell, rep, results))
            {
                return Some(
                    self.missed_below(cell, results)
                        .map_or(Step::Run(cell.clone(), rep), |why| {
                            Step::Skip(cell.clone(), rep, why)
                        }),
                );
            }
        }
        None
    }

    /// A search ends when it has its answer, or when a run gives none.
    fn probe(&mut self, cell: &Cell, results: &Results) -> Option<(Cell, u32)> {
        let found = capacities(results)
            .into_iter()
            .find(|found| cell_key(&found.cell) == cell.key());
        let probe = cell.at_load(next_probe(
            cell.bench.search.as_ref()?,
            cell.bench.reps().min,
            found.as_ref(),
        )?);
        let rep = (0..).find(|rep| !is_settled(results, &probe, *rep))?;
        (self.probed.replace((probe.key(), rep)) != Some((probe.key(), rep)))
            .then_some((probe, rep))
    }

    /// Whether the repetitions before `rep` are enough on every endpoint. Endpoints stop together, to stay paired.
    fn is_precise(&self, cell: &Cell, rep: u32, results: &Results) -> bool {
        let Some(ValueOrTable::Table(until)) = &cell.bench.reps else {
            return true;
        };
        self.cells
            .iter()
            .filter(|other| alike_but_for("endpoint", cell, other))
            .all(|cell| {
                let runs = (0..rep)
                    .filter_map(|rep| run_of(results, cell, rep))
                    .filter(|run| run.status == Status::Ok);
                let values: Vec<f64> = runs
                    .filter_map(|run| run.metrics.get(&until.metric))
                    .collect();
                precision(&values).is_none_or(|reach| reach <= until.within.0)
            })
    }

    fn missed_below(&self, cell: &Cell, results: &Results) -> Option<String> {
        cell.bench.slo.filter(|slo| slo.stop_at_miss)?;
        let axis = cell.load_axis().name();
        let missed = |lower: &&Cell| {
            let mut runs =
                (0..lower.bench.reps().max).filter_map(|rep| run_of(results, lower, rep));
            runs.any(|run| run.status == Status::Ok && run.slo.as_ref().is_some_and(|slo| !slo.met))
        };
        let lower = self
            .cells
            .iter()
            .filter(|other| other.load() < cell.load() && alike_but_for(axis, cell, other))
            .find(missed)?;
        Some(format!("the SLO was missed at {axis} {}", lower.load()?))
    }
}

/// Roughly how long one run of a cell takes on the simulator. It also weighs runs for the estimate of time left.
pub fn modelled_seconds(cell: &Cell, model: &crate::plan::SimSettings) -> f64 {
    let cell = cell.heaviest();
    let (cost, runs) = (Cost::of(&cell), f64::from(cell.bench.reps().min));
    let uncapped = if cost.output_tokens == 0 {
        cost.requests * 1000
    } else {
        0
    };
    let work = model.seconds(
        cost.prompt_tokens,
        cost.output_tokens + uncapped,
        cell.streams(),
    ) / runs;
    let decoding = cell
        .background
        .as_ref()
        .and_then(|part| part.workload.max_tokens.as_ref())
        .map_or(0.0, |cap| model.seconds(0, cap.typical(), 1));
    let paced = cell
        .rate
        .zip(cell.requests())
        .map_or(0.0, |(rate, requests)| requests as f64 / rate);
    cell.duration()
        .map_or((work + decoding).max(paced), |duration| {
            duration.as_secs_f64()
        })
        .max(1e-3)
}

/// How much to hurry a bench's rehearsal so that it takes seconds.
pub fn rehearsal_speed(cells: &[Cell], model: &crate::plan::SimSettings) -> f64 {
    const SECONDS: f64 = 2.0;
    const SEARCH_RUNS: u32 = 10;
    /// Beyond these, the client's own delays would change what happens.
    const MAX_ARRIVALS: f64 = 1000.0;
    const MAX_WITH_BACKGROUND: f64 = 40.0;
    let runs = |cell: &Cell| {
        cell.bench.reps().min
            + if cell.bench.search.is_some() {
                SEARCH_RUNS
            } else {
                0
            }
    };
    let seconds: f64 = cells
        .iter()
        .map(|cell| modelled_seconds(cell, model) * f64::from(runs(cell)))
        .sum();
    let limits = cells.iter().flat_map(|cell| {
        [
            cell.heaviest().rate.map(|rate| MAX_ARRIVALS / rate),
            cell.background.as_ref().map(|_| MAX_WITH_BACKGROUND),
        ]
    });
    model.speed.unwrap_or(
        limits
            .flatten()
            .fold(seconds / SECONDS, f64::min)
            .round()
            .max(1.0),
    )
}
