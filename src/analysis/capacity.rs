//! The most load that meets an SLO, and the search that finds it.

use indexmap::IndexMap;
use serde::Serialize;

use super::cells::{CellRuns, by_cell};
use crate::json::Object;
use crate::plan::{LoadAxis, Search};
use crate::results::{Results, cell_key};

/// What `missed` says of a rate that met every limit, and was not sustained.
pub const GROWING_QUEUE: &str = "sustained";
const SEARCH_GROWTH: f64 = 4.0;

/// What one ladder or search showed.
#[derive(Clone, Serialize)]
pub struct Capacity {
    /// The axes that its cells share.
    pub cell: Object,
    pub axis: LoadAxis,
    /// The highest load below every miss. 0 if the lowest load tried missed.
    pub capacity: f64,
    /// How many loads were tried.
    pub loads: usize,
    /// The valid runs at the capacity.
    pub runs: usize,
    /// The lowest load that missed. None if none did, so that the capacity is only a floor.
    pub missed_at: Option<f64>,
    /// The limit that most requests missed there.
    pub missed: Option<String>,
}

fn load_axis(axes: &Object) -> LoadAxis {
    if axes.contains_key(LoadAxis::Rate.name()) {
        LoadAxis::Rate
    } else {
        LoadAxis::Concurrency
    }
}

/// The axes that a cell shares with the other rungs of its ladder.
pub fn ladder_of(axes: &Object) -> Object {
    let mut shared = axes.clone();
    shared.insert(load_axis(axes).name().into(), serde_json::Value::Null);
    shared
}

pub fn load_of(cell: &CellRuns) -> Option<f64> {
    cell.number(load_axis(cell.axes).name())
}

struct Rung<'a> {
    load: f64,
    met_slo: bool,
    cell: &'a CellRuns<'a>,
}

/// The capacity of every ladder and search that has an SLO.
pub fn capacities(results: &Results) -> Vec<Capacity> {
    let cells = by_cell(results);
    let mut ladders = IndexMap::<String, Vec<&CellRuns>>::new();
    for cell in cells.values().filter(|cell| cell.met_slo().is_some()) {
        ladders
            .entry(cell_key(&ladder_of(cell.axes)))
            .or_default()
            .push(cell);
    }
    ladders.into_values().filter_map(Capacity::of).collect()
}

impl Capacity {
    /// From the cells of one ladder. None if none of them has been judged by an SLO.
    pub fn of<'a>(cells: impl IntoIterator<Item = &'a CellRuns<'a>>) -> Option<Self> {
        let rung = |cell: &'a CellRuns<'a>| {
            Some(Rung {
                load: load_of(cell)?,
                met_slo: cell.met_slo()?,
                cell,
            })
        };
        let mut rungs: Vec<Rung> = cells.into_iter().filter_map(rung).collect();
        rungs.sort_by(|a, b| a.load.total_cmp(&b.load));
        let axes = rungs.first()?.cell.axes;
        let best = rungs.iter().take_while(|rung| rung.met_slo).last();
        let miss = rungs.iter().find(|rung| !rung.met_slo);
        Some(Self {
            cell: ladder_of(axes),
            axis: load_axis(axes),
            capacity: best.map_or(0.0, |rung| rung.load),
            loads: rungs.len(),
            runs: best.map_or(0, |rung| rung.cell.valid().count()),
            missed_at: miss.map(|rung| rung.load),
            missed: miss.and_then(|rung| most_missed_limit(rung.cell)),
        })
    }
}

fn most_missed_limit(cell: &CellRuns) -> Option<String> {
    let outcomes = || cell.valid().flat_map(|run| &run.slo);
    if outcomes().all(|slo| slo.met) {
        return Some(GROWING_QUEUE.into());
    }
    let (limit, _) = outcomes()
        .flat_map(|slo| &slo.missed)
        .max_by_key(|(_, count)| **count)?;
    Some(limit.clone())
}

/// The load that a search tries next, given what it has found. None when it is done.
///
/// It multiplies the load by four until a miss, and then halves the gap on a logarithmic scale,
/// with one run at each load. Last, it repeats the best load until that has `reps` runs; a miss
/// there starts the halving again.
pub fn next_probe(search: &Search, reps: u32, found: Option<&Capacity>) -> Option<f64> {
    let round = |load: f64| match search.axis {
        LoadAxis::Concurrency => load.round(),
        LoadAxis::Rate => format!("{load:.3e}").parse().unwrap_or(load),
    };
    let Some(found) = found else {
        return Some(round(search.from.unwrap_or(1.0)));
    };
    let best = found.capacity;
    let precision = search.precision();
    let higher = match found.missed_at {
        None => round((best * SEARCH_GROWTH).min(search.to)),
        Some(miss) if miss > best * (1.0 + precision) => round((best * miss).sqrt()),
        Some(_) => best,
    };
    if higher > best && found.missed_at.is_none_or(|miss| higher < miss) {
        return Some(higher);
    }
    (best > 0.0 && found.runs < reps as usize).then_some(best)
}
