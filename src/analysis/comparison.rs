//! The change in each figure of each cell, between two sets of runs.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde::Serialize;

use super::agreement::Agreement;
use super::cells::CellRuns;
use super::pairing::{Pairing, check_same_slo};
use super::stats::PairedDifferences;
use crate::json::Object;
use crate::metric::Figure;
use crate::results::Change;

#[derive(Serialize)]
pub struct Comparison {
    pub base: String,
    pub new: String,
    pub cells: Vec<CellComparison>,
    pub only_in_base: Vec<Object>,
    /// How often greedy output was unchanged.
    pub outputs: Agreement,
    pub base_with_itself: Agreement,
}

#[derive(Serialize)]
pub struct CellComparison {
    pub cell: Object,
    /// Why the cell has no pairs.
    pub refused: Option<String>,
    pub changes: IndexMap<Figure, Change>,
}

impl Comparison {
    /// `figures` names what to compare in a cell.
    pub fn new<'a>(
        base: String,
        new: String,
        pairing: &Pairing<'a>,
        cells: &[CellRuns<'a>],
        figures: impl Fn(&CellRuns) -> Vec<Figure>,
    ) -> Self {
        let mut outputs = Agreement::default();
        let mut compared = Vec::new();
        for cell in cells {
            let mut comparison = CellComparison {
                cell: cell.axes.clone(),
                refused: None,
                changes: IndexMap::new(),
            };
            match pairing.pairs(cell) {
                Ok(pairs) => {
                    outputs.add_pairs(&pairs);
                    for figure in figures(cell) {
                        if check_same_slo(&pairs, &figure).is_ok()
                            && let Some(differences) =
                                PairedDifferences::of_figure(&pairs, &figure, None)
                        {
                            comparison.changes.insert(figure, differences.change());
                        }
                    }
                }
                Err(error) => comparison.refused = Some(error.to_string()),
            }
            compared.push(comparison);
        }
        let matched: HashSet<String> = cells.iter().map(|cell| pairing.key(cell.axes)).collect();
        let unmatched = pairing
            .base_cells()
            .iter()
            .filter(|(key, _)| !matched.contains(*key));
        Self {
            base,
            new,
            cells: compared,
            only_in_base: unmatched.map(|(_, cell)| cell.axes.clone()).collect(),
            outputs,
            base_with_itself: Agreement::within_base(pairing),
        }
    }
}
