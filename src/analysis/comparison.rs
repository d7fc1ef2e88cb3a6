//! The change in each figure of each cell, between two sets of runs.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::agreement::Agreement;
use super::answers::{PairedQuestions, prompt_token_change, reply_changes};
use super::capacity::{Capacity, capacities, ladder_of};
use super::cause::{Stretch, diagnose};
use super::cells::{CellRuns, by_cell};
use super::differences::PairedDifferences;
use super::gates::WorkDone;
use super::pairing::{PairedCell, Pairing};
use super::stats::mean;
use crate::json::Object;
use crate::metric::{Figure, RunMetric};
use crate::planner::Against;
use crate::results::{Cause, Change, Diagnosis, ReplyChanges, Results};
use crate::text::counted;

/// A comparison has no limit, so the work done is judged as under this one.
const USUAL_ALLOWED_LOSS: f64 = 0.05;

#[derive(Default, Serialize)]
pub struct Comparison {
    pub base: String,
    pub new: String,
    pub cells: Vec<CellComparison>,
    pub capacities: Vec<CapacityChange>,
    pub only_in_base: Vec<Object>,
    /// How often greedy output was unchanged.
    pub outputs: Agreement,
    pub base_with_itself: Agreement,
}

#[derive(Default, Serialize)]
pub struct CellComparison {
    pub cell: Object,
    /// Why the cell has no pairs.
    pub refused: Option<String>,
    pub changes: IndexMap<Figure, Change>,
    /// The figures that only one side has.
    pub one_sided: IndexMap<Figure, OneSided>,
    /// Set if any figure of speed is surely worse.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    pub server_changes: Vec<String>,
    /// Whether more replies failed, were empty or were broken, or replies got much shorter.
    pub does_less: bool,
    pub replies: Option<ReplyChanges>,
    pub prompt_token_change: Option<f64>,
}

/// A ladder's or a search's capacity, here and in the baseline's latest sitting.
#[derive(Serialize)]
pub struct CapacityChange {
    pub cell: Object,
    pub base: f64,
    pub new: f64,
}

/// A figure's mean on the side that has it.
#[derive(Clone, Copy, Serialize)]
pub struct OneSided {
    pub base: Option<f64>,
    pub new: Option<f64>,
}

impl Comparison {
    /// `figures` names what to compare in a cell. It is asked of both sides.
    pub fn with_baseline(
        sittings: &[Results],
        new: &Results,
        figures: impl Fn(&CellRuns) -> Vec<Figure>,
    ) -> Self {
        let base = match sittings {
            [only] => only.name(),
            _ => format!("a baseline of {}", counted(sittings.len(), "sitting")),
        };
        let pairing = Pairing::with_baseline(sittings, new);
        let cells = by_cell(new).into_values().collect_vec();
        Self {
            base,
            new: new.name(),
            only_in_base: pairing.unmatched(&cells),
            ..Self::of_cells(&pairing, new, &cells, figures)
        }
    }

    /// Of the cells that two endpoints of one file share.
    pub fn of_endpoints(
        results: &Results,
        base: &str,
        new: &str,
        figures: impl Fn(&CellRuns) -> Vec<Figure>,
    ) -> Self {
        let against = Against::endpoint(base);
        let pairing = Pairing::within(results, &against);
        let is_shared = |cell: &CellRuns| cell.name("endpoint") == new && pairing.has(cell.axes);
        let cells = by_cell(results)
            .into_values()
            .filter(is_shared)
            .collect_vec();
        Self {
            base: format!("endpoint {base}"),
            new: format!("endpoint {new}"),
            ..Self::of_cells(&pairing, results, &cells, figures)
        }
    }

    fn of_cells<'a>(
        pairing: &Pairing<'a>,
        new: &Results,
        cells: &[CellRuns<'a>],
        figures: impl Fn(&CellRuns) -> Vec<Figure>,
    ) -> Self {
        let mut comparison = Self {
            capacities: capacity_changes(pairing, new, cells),
            base_with_itself: Agreement::within_base(pairing),
            ..Self::default()
        };
        for cell in cells {
            let mut compared = CellComparison {
                cell: cell.axes.clone(),
                ..CellComparison::default()
            };
            match pairing.pair(cell) {
                Ok(paired) => {
                    comparison.outputs.add_pairs(&paired.latest().pairs);
                    let of_either_side = figures(cell)
                        .into_iter()
                        .chain(figures(&paired.latest().cell));
                    for figure in of_either_side.unique() {
                        compared.add(&paired, cell, figure);
                    }
                    compared.diagnosis = compared.diagnose(&paired);
                    compared.server_changes = paired.server_changes(new);
                    compared.replies = reply_changes(&paired, new, cell, None);
                    compared.prompt_token_change = prompt_token_change(&paired);
                    let work = WorkDone {
                        paired: &paired,
                        new: cell,
                        family: cells.len(),
                    };
                    compared.does_less = work.check_no_less(None, USUAL_ALLOWED_LOSS).is_err();
                }
                Err(error) => compared.refused = Some(error.to_string()),
            }
            comparison.cells.push(compared);
        }
        comparison
    }
}

impl CellComparison {
    /// Of the greatest loss that has a known cause.
    fn diagnose(&self, paired: &PairedCell) -> Option<Diagnosis> {
        let worse = self
            .changes
            .iter()
            .filter(|(figure, change)| change.is_surely_worse(figure.better()) == Some(true));
        let losses = worse.filter_map(|(figure, change)| {
            Some((Stretch::of(figure)?, change.loss(figure.better())))
        });
        let losses = losses.sorted_by(|(_, a), (_, b)| b.total_cmp(a));
        let diagnoses = losses.map(|(stretch, loss)| diagnose(paired, Some(stretch), loss));
        diagnoses.find_or_first(|diagnosis| diagnosis.cause != Cause::Unknown)
    }

    fn add(&mut self, paired: &PairedCell, cell: &CellRuns, figure: Figure) {
        let change = paired.for_figure(&figure).ok().and_then(|paired| {
            if figure == RunMetric::CorrectRate.into()
                && let Some(questions) = PairedQuestions::of(&paired, cell, None)
            {
                return Some(questions.change(0.0));
            }
            Some(PairedDifferences::of_figure(&paired, &figure, None, None)?.change())
        });
        if let Some(change) = change {
            self.changes.insert(figure, change);
            return;
        }
        let base = mean(
            paired
                .pairs()
                .filter_map(|pair| pair.base.figure(&figure, None)),
        );
        let new = mean(
            paired
                .new_runs()
                .filter_map(|run| run.figure(&figure, None)),
        );
        if base.is_some() != new.is_some() {
            self.one_sided.insert(figure, OneSided { base, new });
        }
    }
}

fn capacity_changes<'a>(
    pairing: &Pairing<'a>,
    new: &Results,
    cells: &[CellRuns<'a>],
) -> Vec<CapacityChange> {
    let change = |found: Capacity| {
        let mut rungs = cells
            .iter()
            .filter(|cell| ladder_of(cell.axes) == found.cell);
        let paired = rungs.find_map(|rung| {
            Some(
                pairing
                    .pair(rung)
                    .ok()?
                    .for_figure(&Figure::Capacity)
                    .ok()?
                    .into_owned(),
            )
        })?;
        let base = Capacity::of(&paired.latest().ladder())?;
        Some(CapacityChange {
            cell: found.cell,
            base: base.capacity,
            new: found.capacity,
        })
    };
    capacities(new).into_iter().filter_map(change).collect()
}
