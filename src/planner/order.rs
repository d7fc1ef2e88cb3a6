//! The order in which a bench's runs are performed.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::against::Against;
use super::cell::Cell;
use super::gate_rule::GateRule;
use crate::results::key_without;

/// Every possible run of one bench's cells, as a cell and a repetition.
///
/// Endpoints take turns, so that drift falls on all alike. A turn covers one cell, or the whole
/// bench when changing endpoint `restarts_server`. Cells that a gate holds against each other take
/// turns too.
pub fn run_order<'a>(
    cells: &'a [Cell],
    gates: &[GateRule],
    restarts_server: bool,
) -> Vec<(&'a Cell, u32)> {
    let judging = gates
        .iter()
        .filter(|gate| cells.iter().any(|cell| gate.judges(&cell.axes)));
    let mut turn_axes: Vec<&str> = judging
        .filter_map(GateRule::taking_turns)
        .flat_map(Against::axes)
        .collect();
    turn_axes.push("endpoint");
    let mut groups = IndexMap::<String, Vec<&Cell>>::new();
    for cell in cells {
        let key = if restarts_server {
            String::new()
        } else {
            key_without(&cell.axes, &turn_axes)
        };
        groups.entry(key).or_default().push(cell);
    }
    let has_cells_in_turn = turn_axes.iter().any(|axis| *axis != "endpoint");

    let turns = turns(cells);
    let mut runs = Vec::new();
    for group in groups.values() {
        for &(endpoint, rep) in &turns {
            let mut due = group
                .iter()
                .filter(|cell| cell.endpoint == endpoint && rep < cell.reps.max)
                .collect_vec();
            if has_cells_in_turn && rep % 2 == 1 {
                due.reverse();
            }
            runs.extend(due.into_iter().map(|cell| (*cell, rep)));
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
