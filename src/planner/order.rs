//! The order in which a bench's runs are performed.

use indexmap::{IndexMap, IndexSet};

use super::{Cell, cell_key};

/// Every possible run of one bench's cells, as a cell and a repetition.
///
/// Endpoints take turns, so that drift falls on all alike. A turn covers one cell, or the whole bench when
/// `costly_switch` says that changing endpoint restarts a server.
pub fn order(cells: &[Cell], costly_switch: bool) -> Vec<(&Cell, u32)> {
    let Some(first) = cells.first() else {
        return Vec::new();
    };
    let endpoints: IndexSet<&String> = cells.iter().map(|cell| &cell.endpoint).collect();
    let pattern: Vec<&String> = match &first.bench.order {
        Some(order) => order
            .iter()
            .filter(|name| endpoints.contains(name))
            .collect(),
        None => endpoints
            .iter()
            .chain(endpoints.iter().rev())
            .copied()
            .collect(),
    };
    let (reps, mut taken) = (first.bench.reps().max, IndexMap::<&String, u32>::new());
    let turns: Vec<(&String, u32)> = (pattern.iter().cycle().take(pattern.len() * reps as usize))
        .map(|name| {
            (
                *name,
                *taken.entry(name).and_modify(|rep| *rep += 1).or_default(),
            )
        })
        .filter(|(_, rep)| *rep < reps)
        .collect();
    let mut groups = IndexMap::<String, Vec<&Cell>>::new();
    for cell in cells {
        let mut axes = if costly_switch {
            Default::default()
        } else {
            cell.axes.clone()
        };
        axes.shift_remove("endpoint");
        groups.entry(cell_key(&axes)).or_default().push(cell);
    }
    let mut runs = Vec::new();
    for group in groups.values() {
        for (endpoint, rep) in &turns {
            runs.extend(
                group
                    .iter()
                    .filter(|cell| cell.endpoint == **endpoint)
                    .map(|cell| (*cell, *rep)),
            );
        }
    }
    runs
}
