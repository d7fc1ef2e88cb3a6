//! Keeps the cells that the command line chooses.

use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;

use super::cell::Cell;
use crate::plan::{LoadAxis, is_among};
use crate::results::Selection;
use crate::text::suggest;

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("there is no bench `{name}`; {advice}")]
    UnknownBench { name: String, advice: String },
    #[error("--where takes AXIS=VALUES, as in --where context=0")]
    MalformedCondition,
    #[error("--where: there is no axis `{name}`; {advice}")]
    UnknownAxis { name: String, advice: String },
    #[error("no cell is left to run")]
    NothingLeft,
}

pub fn select(selection: &Selection, mut cells: Vec<Cell>) -> Result<Vec<Cell>, SelectionError> {
    let Selection {
        only,
        skip,
        conditions,
        max_concurrency,
    } = selection;
    let benches: IndexSet<&String> = cells.iter().map(|cell| &cell.bench_name).collect();
    if let Some(name) = only.iter().chain(skip).find(|name| !benches.contains(name)) {
        return Err(SelectionError::UnknownBench {
            name: name.clone(),
            advice: suggest(name, benches),
        });
    }
    for condition in conditions {
        keep_matching(condition, &mut cells)?;
    }
    cells.retain(|cell| {
        (only.is_empty() || only.contains(&cell.bench_name)) && !skip.contains(&cell.bench_name)
    });
    if let Some(max) = *max_concurrency {
        cells = cells
            .into_iter()
            .filter_map(|cell| held_to(cell, max))
            .collect();
    }
    if cells.is_empty() {
        return Err(SelectionError::NothingLeft);
    }
    Ok(cells)
}

fn keep_matching(condition: &str, cells: &mut Vec<Cell>) -> Result<(), SelectionError> {
    let (axis, values) = condition
        .split_once('=')
        .ok_or(SelectionError::MalformedCondition)?;
    let axes: IndexSet<&str> = cells
        .iter()
        .flat_map(|cell| cell.axes.keys())
        .map(String::as_str)
        .collect();
    if !cells.is_empty() && !axes.contains(axis) {
        return Err(SelectionError::UnknownAxis {
            name: axis.into(),
            advice: suggest(axis, axes),
        });
    }
    let mut wanted: Vec<Value> = Vec::new();
    for value in values.split(',').map(str::trim) {
        wanted.push(value.into());
        if let Ok(number) = value.replace('_', "").parse::<f64>() {
            wanted.push(number.into());
        }
    }
    cells.retain(|cell| {
        cell.axes
            .get(axis)
            .is_some_and(|value| is_among(value, &wanted))
    });
    Ok(())
}

/// Lowers a load that the plan left open. None if the plan asks for more than `max` streams.
fn held_to(mut cell: Cell, max: u32) -> Option<Cell> {
    if let Some(streams) = cell.concurrency {
        return (streams <= max).then_some(cell);
    }
    match cell.bench.search {
        Some(mut search) if search.axis == LoadAxis::Concurrency => {
            if search.from.unwrap_or(1.0) > max.into() {
                return None;
            }
            search.to = search.to.min(max.into());
            Arc::make_mut(&mut cell.bench).search = Some(search);
        }
        _ => cell.set_concurrency(max),
    }
    Some(cell)
}
