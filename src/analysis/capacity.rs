//! The most load that meets an SLO, and the search that finds it.

use indexmap::IndexMap;
use serde::Serialize;

use super::cells::{CellRuns, by_cell};
use crate::json::Object;
use crate::plan::{LoadAxis, Search};
use crate::planner::cell_key;
use crate::results::Results;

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

impl Capacity {
    /// `rungs` differ only in their load.
    fn of(cell: Object, axis: LoadAxis, rungs: &[CellRuns]) -> Option<Self> {
        let judged = |met: bool| {
            rungs
                .iter()
                .filter(move |rung| rung.met_slo() == Some(met))
                .filter_map(|rung| Some((rung.load(axis.name())?, rung)))
        };
        let miss = judged(false).min_by(|a, b| a.0.total_cmp(&b.0));
        let best = judged(true)
            .filter(|(load, _)| miss.is_none_or(|miss| *load < miss.0))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let limits = miss
            .iter()
            .flat_map(|(_, rung)| rung.valid())
            .flat_map(|run| &run.slo)
            .flat_map(|slo| &slo.missed);
        (miss.is_some() || best.is_some()).then(|| Self {
            cell,
            axis,
            capacity: best.map_or(0.0, |(load, _)| load),
            loads: rungs.len(),
            runs: best.map_or(0, |(_, rung)| rung.valid().count()),
            missed_at: miss.map(|(load, _)| load),
            missed: limits
                .max_by_key(|(_, count)| **count)
                .map(|(limit, _)| limit.clone()),
        })
    }
}

/// The capacity of every ladder and search that has an SLO.
pub fn capacities(results: &Results) -> Vec<Capacity> {
    let mut ladders = IndexMap::new();
    for rung in by_cell(results)
        .into_values()
        .filter(|rung| rung.met_slo().is_some())
    {
        let axis = if rung.axes.contains_key("rate") {
            LoadAxis::Rate
        } else {
            LoadAxis::Concurrency
        };
        let mut shared = rung.axes.clone();
        shared.insert(axis.name().into(), serde_json::Value::Null);
        ladders
            .entry(cell_key(&shared))
            .or_insert((shared, axis, Vec::new()))
            .2
            .push(rung);
    }
    ladders
        .into_values()
        .filter_map(|(shared, axis, rungs)| Capacity::of(shared, axis, &rungs))
        .collect()
}

/// The load that a search tries next, given what it has found. None when it is done.
///
/// It multiplies the load by four until a miss, and then halves the gap on a logarithmic scale, with one run at
/// each load. Last, it repeats the best load until that has `reps` runs; a miss there starts the halving again.
pub fn next_probe(search: &Search, reps: u32, found: Option<&Capacity>) -> Option<f64> {
    const GROWTH: f64 = 4.0;
    let tidy = |load: f64| match search.axis {
        LoadAxis::Concurrency => load.round(),
        LoadAxis::Rate => format!("{load:.3e}").parse().unwrap_or(load),
    };
    let Some(found) = found else {
        return Some(tidy(search.from.unwrap_or(1.0)));
    };
    let (best, within) = (found.capacity, search.within.map_or(0.05, |share| share.0));
    let further = match found.missed_at {
        None => Some(tidy((best * GROWTH).min(search.to))),
        Some(miss) => Some(tidy((best * miss).sqrt()))
            .filter(|load| *load < miss && miss > best * (1.0 + within)),
    };
    further
        .filter(|load| *load > best)
        .or((best > 0.0 && found.runs < reps as usize).then_some(best))
}
