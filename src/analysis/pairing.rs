//! Pairs the cells and repetitions of two sets of runs, and refuses to pair unlike work.

use std::borrow::Cow;
use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;

use super::capacity::ladder_of;
use super::cells::{CellRuns, by_cell};
use super::server_changes::ServerIdentity;
use crate::json::Object;
use crate::metric::Figure;
use crate::planner::{Against, Purpose, WorkDifference, WorkIdentity};
use crate::results::{Results, Run, ServerInfo, Status, key_without, without_addresses};

/// One repetition of one cell, on both sides.
#[derive(Clone, Copy)]
pub struct RunPair<'a> {
    pub base: &'a Run,
    pub new: &'a Run,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PairingError {
    #[error("no baseline; give one with --baseline")]
    NoBaseline,
    #[error(
        "there is no such cell to compare with; run it in the baseline, or on the other endpoint"
    )]
    NoSuchCell,
    #[error("no repetition is valid on both sides; `resume` the side that lacks one")]
    NoCommonRep,
    #[error("it was skipped after a lower rung missed the SLO, on one side or both")]
    Skipped,
    #[error("the baseline is these same results; give one from another run")]
    SameRuns,
    #[error("not comparable: {}; run both sides with one plan", .0.iter().join(", "))]
    OtherWork(Vec<WorkDifference>),
}

/// What tells the two sides of a comparison apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Sides {
    /// A baseline and new results, between which the machine drifts.
    Sittings,
    /// Two endpoints of one sitting.
    Endpoints,
    /// Two cells of one sitting, whose work is meant to differ.
    Cells,
}

impl Sides {
    fn of(against: &Against) -> Self {
        if against.is_endpoint() {
            Self::Endpoints
        } else {
            Self::Cells
        }
    }
}

/// A cell's runs in one sitting, with the new runs that they pair with.
#[derive(Clone)]
pub struct PairedSitting<'a> {
    pub results: &'a Results,
    pub cell: CellRuns<'a>,
    /// Never empty.
    pub pairs: Vec<RunPair<'a>>,
}

impl<'a> PairedSitting<'a> {
    fn new(
        results: &'a Results,
        sides: Sides,
        base: &CellRuns<'a>,
        new: &CellRuns<'a>,
    ) -> Result<Self, PairingError> {
        let mut pairs = Vec::new();
        for new in new.valid() {
            if let Some(base) = base.valid().find(|base| base.rep == new.rep) {
                if sides != Sides::Cells {
                    check_same_work(base, new, Purpose::Comparable)?;
                }
                pairs.push(RunPair { base, new });
            }
        }
        if pairs.is_empty() {
            let was_skipped = base
                .runs
                .iter()
                .chain(&new.runs)
                .any(|run| run.status == Status::Skipped);
            return Err(if was_skipped {
                PairingError::Skipped
            } else {
                PairingError::NoCommonRep
            });
        }
        Ok(Self {
            results,
            cell: base.clone(),
            pairs,
        })
    }

    /// Whether the new runs are this sitting's own.
    pub fn is_same_runs(&self) -> bool {
        self.pairs
            .iter()
            .all(|pair| pair.new.is_same_run(pair.base))
    }

    /// All the rungs of the ladder that its cell is in.
    pub fn ladder(&self) -> Vec<CellRuns<'a>> {
        let ladder = ladder_of(self.cell.axes);
        let cells = by_cell(self.results).into_values();
        cells
            .filter(|cell| ladder_of(cell.axes) == ladder)
            .collect()
    }

    pub fn endpoint(&self) -> &'a str {
        self.cell.name("endpoint")
    }

    /// Without the addresses that a baseline leaves out.
    pub fn server(&self) -> Option<ServerInfo> {
        self.results
            .servers
            .get(self.endpoint())
            .map(without_addresses)
    }
}

pub fn work_differences(base: &Run, new: &Run, purpose: Purpose) -> Vec<WorkDifference> {
    WorkIdentity::of_run(base).differences(&WorkIdentity::of_run(new), purpose)
}

fn check_same_work(base: &Run, new: &Run, purpose: Purpose) -> Result<(), PairingError> {
    let differences = work_differences(base, new, purpose);
    if differences.is_empty() {
        Ok(())
    } else {
        Err(PairingError::OtherWork(differences))
    }
}

/// A cell with all that it is compared with.
#[derive(Clone)]
pub struct PairedCell<'a> {
    /// Oldest first, and never empty.
    pub sittings: Vec<PairedSitting<'a>>,
    /// The sittings that have the cell, and cannot stand for it.
    pub left_out: usize,
    pub sides: Sides,
}

impl<'a> PairedCell<'a> {
    /// Two cells of one file.
    pub fn within(
        results: &'a Results,
        against: &Against,
        base: &CellRuns<'a>,
        new: &CellRuns<'a>,
    ) -> Result<Self, PairingError> {
        let sides = Sides::of(against);
        Self::of(vec![PairedSitting::new(results, sides, base, new)], sides)
    }

    /// Takes the sittings that paired. If none did, the latest says why.
    fn of(
        candidates: Vec<Result<PairedSitting<'a>, PairingError>>,
        sides: Sides,
    ) -> Result<Self, PairingError> {
        let count = candidates.len();
        let (sittings, mut errors): (Vec<_>, Vec<_>) = candidates.into_iter().partition_result();
        if sittings.is_empty() {
            return Err(errors.pop().unwrap_or(PairingError::NoSuchCell));
        }
        Ok(Self {
            left_out: count - sittings.len(),
            sittings,
            sides,
        })
    }

    /// Leaves out the sittings for which `holds` does not, unless that is all of them.
    pub fn prefer(&mut self, holds: impl Fn(&PairedSitting) -> bool) {
        let count = self.sittings.len();
        if self.sittings.iter().any(&holds) {
            self.sittings.retain(holds);
            self.left_out += count - self.sittings.len();
        }
    }

    pub fn latest(&self) -> &PairedSitting<'a> {
        self.sittings.last().expect("some sitting paired")
    }

    /// How the server of the `new` results differs from the latest sitting's.
    pub fn server_changes(&self, new: &Results) -> Vec<String> {
        let latest = self.latest();
        let pair = latest.pairs[0];
        ServerIdentity::of(latest.results, pair.base).changes_to(&ServerIdentity::of(new, pair.new))
    }

    pub fn pairs(&self) -> impl Iterator<Item = &RunPair<'a>> {
        self.sittings.iter().flat_map(|sitting| &sitting.pairs)
    }

    /// The new runs that have a partner, once each.
    pub fn new_runs(&self) -> impl Iterator<Item = &'a Run> {
        self.pairs().map(|pair| pair.new).unique_by(|run| run.rep)
    }

    /// All the valid runs of the other side.
    pub fn base_runs(&self) -> impl Iterator<Item = &'a Run> {
        self.sittings
            .iter()
            .flat_map(|sitting| sitting.cell.valid())
    }

    /// A figure that counts the requests which met an SLO or an `expect` compares only under the same one.
    pub fn for_figure(&self, figure: &Figure) -> Result<Cow<'_, Self>, PairingError> {
        let purpose = Purpose::to_compare(figure);
        if purpose == Purpose::Comparable || self.sides == Sides::Cells {
            return Ok(Cow::Borrowed(self));
        }
        let if_comparable = |sitting: &PairedSitting<'a>| {
            let RunPair { base, new } = sitting.pairs[0];
            check_same_work(base, new, purpose).map(|()| sitting.clone())
        };
        let mut paired = Self::of(
            self.sittings.iter().map(if_comparable).collect(),
            self.sides,
        )?;
        paired.left_out += self.left_out;
        Ok(Cow::Owned(paired))
    }
}

/// One sitting's cells, by text that is equal for cells that pair.
struct BaseSitting<'a> {
    results: &'a Results,
    cells: IndexMap<String, CellRuns<'a>>,
    ignored_axes: Vec<&'a str>,
}

impl<'a> BaseSitting<'a> {
    fn new(
        results: &'a Results,
        cells: impl Iterator<Item = CellRuns<'a>>,
        ignored_axes: Vec<&'a str>,
    ) -> Self {
        let mut sitting = Self {
            results,
            cells: IndexMap::new(),
            ignored_axes,
        };
        for cell in cells {
            sitting.cells.insert(sitting.key(cell.axes), cell);
        }
        sitting
    }

    fn key(&self, axes: &Object) -> String {
        key_without(axes, &self.ignored_axes)
    }

    fn cell(&self, axes: &Object) -> Option<&CellRuns<'a>> {
        self.cells.get(&self.key(axes))
    }
}

/// Finds the baseline of each cell.
pub struct Pairing<'a> {
    /// Oldest first.
    sittings: Vec<BaseSitting<'a>>,
    new: &'a Results,
    sides: Sides,
}

impl<'a> Pairing<'a> {
    /// Two sittings of one endpoint each pair up whatever the endpoints are called.
    pub fn with_baseline(sittings: &'a [Results], new: &'a Results) -> Self {
        let has_one_endpoint = |results: &Results| {
            results
                .runs
                .values()
                .map(|run| run.axis("endpoint"))
                .all_equal()
        };
        let is_new_of_one = has_one_endpoint(new);
        let index = |sitting| {
            let ignored_axes = if is_new_of_one && has_one_endpoint(sitting) {
                vec!["endpoint"]
            } else {
                Vec::new()
            };
            BaseSitting::new(sitting, by_cell(sitting).into_values(), ignored_axes)
        };
        Self {
            sittings: sittings.iter().map(index).collect(),
            new,
            sides: Sides::Sittings,
        }
    }

    /// Against other cells of the same file.
    pub fn within(results: &'a Results, against: &'a Against) -> Self {
        let cells = by_cell(results)
            .into_values()
            .filter(|cell| against.is_reference(cell.axes));
        Self {
            sittings: vec![BaseSitting::new(results, cells, against.axes())],
            new: results,
            sides: Sides::of(against),
        }
    }

    pub fn has(&self, axes: &Object) -> bool {
        self.sittings
            .iter()
            .any(|sitting| sitting.cell(axes).is_some())
    }

    pub(super) fn latest_cells(&self) -> impl Iterator<Item = &CellRuns<'a>> {
        self.sittings
            .last()
            .into_iter()
            .flat_map(|sitting| sitting.cells.values())
    }

    /// The cells of the latest sitting that none of `cells` is.
    pub(super) fn unmatched(&self, cells: &[CellRuns]) -> Vec<Object> {
        let Some(latest) = self.sittings.last() else {
            return Vec::new();
        };
        let matched: HashSet<String> = cells.iter().map(|cell| latest.key(cell.axes)).collect();
        let unmatched = latest
            .cells
            .iter()
            .filter(|(key, _)| !matched.contains(*key));
        unmatched.map(|(_, cell)| cell.axes.clone()).collect()
    }

    /// A cell's valid runs, each with the run of the same repetition in each sitting.
    pub fn pair(&self, cell: &CellRuns<'a>) -> Result<PairedCell<'a>, PairingError> {
        if self.sittings.is_empty() {
            return Err(PairingError::NoBaseline);
        }
        let candidates = self.sittings.iter().filter_map(|sitting| {
            Some(PairedSitting::new(
                sitting.results,
                self.sides,
                sitting.cell(cell.axes)?,
                cell,
            ))
        });
        let mut paired = PairedCell::of(candidates.collect(), self.sides)?;

        // A folder may hold the new results themselves, and those of other machines and models.
        paired.prefer(|sitting| !sitting.is_same_runs());
        paired.prefer(|sitting| sitting.endpoint() == cell.name("endpoint"));
        let model = |sitting: &PairedSitting| sitting.server().map(|server| server.model);
        let new_model = self
            .new
            .servers
            .get(cell.name("endpoint"))
            .map(|server| without_addresses(server).model);
        paired.prefer(|sitting| model(sitting) == new_model);
        let latest_model = model(paired.latest());
        paired.prefer(|sitting| model(sitting) == latest_model);
        Ok(paired)
    }

    /// The same for a gate on `figure`, which cannot hold results against themselves.
    pub fn pair_to_judge(
        &self,
        cell: &CellRuns<'a>,
        figure: &Figure,
    ) -> Result<PairedCell<'a>, PairingError> {
        let paired = self.pair(cell)?.for_figure(figure)?.into_owned();
        if paired.latest().is_same_runs() {
            return Err(PairingError::SameRuns);
        }
        Ok(paired)
    }
}
