//! Pairs the cells and repetitions of two sets of runs, and refuses to pair unlike things.

use indexmap::IndexMap;
use serde::Serialize;

use super::cells::{CellRuns, by_cell, figure_of};
use super::ratio;
use super::stats::Paired;
use crate::json::{Object, changes as differences};
use crate::planner::cell_key;
use crate::results::{Change, Results, Run};

/// Finds the baseline of each cell.
pub struct Pairing<'a> {
    base: IndexMap<String, CellRuns<'a>>,
    ignores_endpoint: bool,
}

fn key(axes: &Object, ignores_endpoint: bool) -> String {
    cell_key(
        &axes
            .iter()
            .filter(|(axis, _)| !ignores_endpoint || *axis != "endpoint")
            .map(|(axis, value)| (axis.clone(), value.clone()))
            .collect(),
    )
}

impl<'a> Pairing<'a> {
    /// Against another file. Two files of one endpoint each pair up whatever the endpoints are called.
    pub fn with_file(base: &'a Results, new: &Results) -> Self {
        let has_one_endpoint = |results: &Results| {
            results
                .runs
                .values()
                .all(|run| run.axis("endpoint") == results.runs[0].axis("endpoint"))
        };
        Self::of(
            by_cell(base).into_values(),
            has_one_endpoint(base) && has_one_endpoint(new),
        )
    }

    /// Against one endpoint of the same file.
    pub fn with_endpoint(results: &'a Results, endpoint: &str) -> Self {
        Self::of(
            by_cell(results)
                .into_values()
                .filter(|cell| cell.runs[0].axis("endpoint") == endpoint),
            true,
        )
    }

    fn of(cells: impl Iterator<Item = CellRuns<'a>>, ignores_endpoint: bool) -> Self {
        Self {
            base: cells
                .map(|cell| (key(cell.axes, ignores_endpoint), cell))
                .collect(),
            ignores_endpoint,
        }
    }

    fn base_of(&self, axes: &Object) -> Option<&CellRuns<'a>> {
        self.base.get(&key(axes, self.ignores_endpoint))
    }

    pub fn has(&self, axes: &Object) -> bool {
        self.base_of(axes).is_some()
    }

    /// A cell's valid runs, each after the baseline's run of the same repetition; or why there are none.
    pub fn pairs<'b>(&self, cell: &CellRuns<'b>) -> Result<Vec<(&'a Run, &'b Run)>, String> {
        let base = self
            .base_of(cell.axes)
            .ok_or("the baseline has no such cell")?;
        let pairs: Vec<_> = cell
            .valid()
            .filter_map(|new| Some((base.valid().find(|base| base.rep == new.rep)?, new)))
            .collect();
        match pairs.iter().find_map(|(base, new)| unlike(base, new)) {
            Some(why) => Err(format!("not comparable: {why}")),
            None if pairs.is_empty() => Err("no repetition is valid on both sides".into()),
            None => Ok(pairs),
        }
    }

    /// How often the baseline gave one prompt the same output twice. Only that much agreement can be expected.
    pub fn self_agreement(&self) -> Agreement {
        let mut first_outputs = std::collections::HashMap::new();
        let runs = self
            .base
            .values()
            .flat_map(CellRuns::valid)
            .filter(|run| is_greedy(run));
        let outputs = runs.flat_map(|run| {
            let terms = (
                run.axis("endpoint"),
                run.terms.get("max_tokens"),
                run.axis("workload"),
            );
            run.hashes
                .iter()
                .filter_map(move |hashes| Some(((terms, &hashes.prompt), hashes.output.as_ref()?)))
        });
        outputs
            .filter_map(|(prompt, output)| {
                first_outputs
                    .insert(prompt, output)
                    .map(|earlier| earlier == output)
            })
            .collect()
    }
}

fn unlike(base: &Run, new: &Run) -> Option<String> {
    if base.simulated != new.simulated {
        return Some("one side is simulated and the other is real".into());
    }
    if base.rehearsal_speed != new.rehearsal_speed {
        return Some("they were rehearsed at different speeds".into());
    }
    let changed = differences(&base.terms, &new.terms);
    if !changed.is_empty() {
        return Some(changed.join(", "));
    }
    (!base.has_same_prompts(new)).then(|| "the prompts differ".into())
}

fn is_greedy(run: &Run) -> bool {
    let mut temperatures = run
        .terms
        .iter()
        .filter(|(key, _)| key.ends_with("temperature"))
        .peekable();
    temperatures.peek().is_some() && temperatures.all(|(_, value)| value.as_f64() == Some(0.0))
}

/// How many pairs of outputs were the same.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Agreement {
    pub same: u64,
    pub of: u64,
}

impl FromIterator<bool> for Agreement {
    fn from_iter<I: IntoIterator<Item = bool>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::default(), |sum, same| Self {
            same: sum.same + u64::from(same),
            of: sum.of + 1,
        })
    }
}

impl Agreement {
    /// Over the greedy runs among `pairs`.
    pub fn between(pairs: &[(&Run, &Run)]) -> Self {
        let requests = pairs
            .iter()
            .filter(|(base, _)| is_greedy(base))
            .flat_map(|(base, new)| base.hashes.iter().zip(&new.hashes));
        requests
            .filter(|(a, b)| a.index == b.index)
            .filter_map(|(a, b)| Some(a.output.as_ref()? == b.output.as_ref()?))
            .collect()
    }

    pub fn share(self) -> Option<f64> {
        ratio(self.same as f64, self.of as f64)
    }
}

pub fn paired(pairs: &[(&Run, &Run)], figure: &str, part: Option<&str>) -> Option<Paired> {
    Paired::new(
        &pairs
            .iter()
            .filter_map(|(base, new)| {
                figure_of(base, figure, part).zip(figure_of(new, figure, part))
            })
            .collect::<Vec<_>>(),
    )
}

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
    pub changes: IndexMap<String, Change>,
}

impl Comparison {
    /// `figures` names what to compare in a cell.
    pub fn new(
        names: [String; 2],
        pairing: &Pairing,
        cells: &[CellRuns],
        figures: impl Fn(&CellRuns) -> Vec<String>,
    ) -> Self {
        let mut all_pairs = Vec::new();
        let compare = |cell: &CellRuns| {
            let pairs = pairing.pairs(cell);
            let changes = pairs.iter().flat_map(|pairs| {
                figures(cell)
                    .into_iter()
                    .filter_map(|figure| Some((paired(pairs, &figure, None)?.change(), figure)))
            });
            let changes = changes.map(|(change, figure)| (figure, change)).collect();
            all_pairs.push(pairs.as_deref().map(Agreement::between).unwrap_or_default());
            CellComparison {
                cell: cell.axes.clone(),
                changes,
                refused: pairs.err(),
            }
        };
        let compared = cells.iter().map(compare).collect();
        let matched: std::collections::HashSet<String> = cells
            .iter()
            .map(|cell| key(cell.axes, pairing.ignores_endpoint))
            .collect();
        let [base, new] = names;
        Self {
            base,
            new,
            cells: compared,
            only_in_base: pairing
                .base
                .iter()
                .filter(|(key, _)| !matched.contains(*key))
                .map(|(_, cell)| cell.axes.clone())
                .collect(),
            outputs: all_pairs
                .iter()
                .fold(Agreement::default(), |a, b| Agreement {
                    same: a.same + b.same,
                    of: a.of + b.of,
                }),
            base_with_itself: pairing.self_agreement(),
        }
    }
}
