//! The order in which a bench's runs are performed.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::cell::Cell;
use crate::results::cell_key;

/// Every possible run of one bench's cells, as a cell and a repetition.
///
/// Endpoints take turns, so that drift falls on all alike. A turn covers one cell, or the whole
/// bench when changing endpoint `restarts_server`.
pub fn run_order(cells: &[Cell], restarts_server: bool) -> Vec<(&Cell, u32)> {
    let mut groups = IndexMap::<String, Vec<&Cell>>::new();
    for cell in cells {
        let mut axes = if restarts_server {
            Default::default()
        } else {
            cell.axes.clone()
        };
        axes.remove("endpoint");
        groups.entry(cell_key(&axes)).or_default().push(cell);
    }
    let turns = turns(cells);
    let mut runs = Vec::new();
    for group in groups.values() {
        for &(endpoint, rep) in &turns {
            for cell in group
                .iter()
                .filter(|cell| cell.endpoint == endpoint && rep < cell.reps.max)
            {
                runs.push((*cell, rep));
            }
        }
    }
    runs
}

/// Each endpoint with each repetition, in the bench's `order` or else A B B A.
fn turns(cells: &[Cell]) -> Vec<(&str, u32)> {
    let Some(bench) = cells.first().map(|cell| &cell.bench) else {
        return Vec::new();
    };
    let endpoints: IndexSet<&str> = cells.iter().map(|cell| cell.endpoint.as_str()).collect();
    let pattern: Vec<&str> = match &bench.order {
        Some(order) => in_step(
            order
                .iter()
                .map(String::as_str)
                .filter(|name| endpoints.contains(name))
                .collect(),
        ),
        None => endpoints
            .iter()
            .chain(endpoints.iter().rev())
            .copied()
            .collect(),
    };
    let reps = cells
        .iter()
        .map(|cell| cell.reps.max)
        .max()
        .unwrap_or_default();
    let mut next_reps = HashMap::new();
    let mut turns = Vec::new();
    for endpoint in pattern.repeat(reps as usize) {
        let rep = next_reps.entry(endpoint).or_insert(0);
        if *rep < reps {
            turns.push((endpoint, *rep));
            *rep += 1;
        }
    }
    turns
}

/// Gives each endpoint as many turns as the others. One that ran ahead would be paired with runs from
/// much later, and drift would no longer cancel.
fn in_step(mut pattern: Vec<&str>) -> Vec<&str> {
    let fewest = pattern
        .iter()
        .counts()
        .into_values()
        .min()
        .unwrap_or_default();
    let mut taken = HashMap::new();
    pattern.retain(|endpoint| {
        let turns = taken.entry(*endpoint).or_insert(0);
        *turns += 1;
        *turns <= fewest
    });
    pattern
}
