//! The prompt sources of every workload that will run, read once before any load.

use std::collections::HashMap;
use std::sync::Arc;

use crate::plan::{LoadedPlan, Problem};
use crate::planner::{Cell, CellWorkload, Cost};
use crate::prompt::{DatasetCache, PromptBuilder};
use crate::text::{counted, with_commas};

#[derive(Default)]
pub struct Sources(HashMap<String, Arc<PromptBuilder>>);

/// A workload as one cell varies it.
pub fn variant(part: &CellWorkload) -> String {
    format!("{}{}", part.name, part.patch)
}

/// Each of a cell's workloads, with the context that it is sent at.
pub fn voices(cell: &Cell) -> impl Iterator<Item = (&Arc<CellWorkload>, u64)> {
    let background = cell.background.as_ref().zip(
        cell.bench
            .background
            .as_ref()
            .map(|background| background.context),
    );
    cell.parts
        .iter()
        .map(|part| (part, cell.context))
        .chain(background)
}

impl Sources {
    pub fn load(loaded: &LoadedPlan, cells: &[Cell]) -> Result<Self, Vec<Problem>> {
        let mut wanted = indexmap::IndexMap::<String, (&CellWorkload, bool)>::new();
        for (part, context) in cells.iter().flat_map(voices) {
            wanted.entry(variant(part)).or_insert((part, false)).1 |=
                context > 0 || part.workload.input_tokens.is_some();
        }
        let (mut sources, mut problems, mut shelf) = (
            Self::default(),
            Vec::new(),
            DatasetCache::new(loaded.folder(), loaded.plan.seed),
        );
        for (variant, (part, is_sized)) in wanted {
            match PromptBuilder::load(&part.name, &part.workload, &mut shelf, is_sized) {
                Ok(prompter) => drop(sources.0.insert(variant, Arc::new(prompter))),
                Err(why) => problems.push(Problem::at(&["workload", &part.name], why)),
            }
        }
        if problems.is_empty() {
            problems.extend(cells.iter().flat_map(|cell| sources.shortages(cell)));
        }
        if problems.is_empty() {
            Ok(sources)
        } else {
            Err(problems)
        }
    }

    pub fn get(&self, part: &CellWorkload) -> &Arc<PromptBuilder> {
        &self.0[&variant(part)]
    }

    /// Datasets with fewer records than one run of `cell` needs.
    fn shortages<'a>(&'a self, cell: &'a Cell) -> impl Iterator<Item = Problem> + 'a {
        let weights: f64 = cell.parts.iter().map(|part| part.weight).sum();
        cell.parts
            .iter()
            .filter(|part| {
                part.workload
                    .dataset()
                    .is_some_and(|source| !source.recycle)
            })
            .filter_map(move |part| {
                let (records, is_sample) = self.get(part).supply()?;
                let needed = (Cost::requests(cell)? as f64 * part.weight / weights) as u64
                    * u64::from(part.workload.batch.unwrap_or(1));
                let holder = if is_sample {
                    "the 64 MiB sample of the dataset"
                } else {
                    "the dataset"
                };
                let why = format!(
                    "bench `{}` needs {} in a run, and {holder} has {}",
                    cell.bench_name,
                    counted(needed, "prompt"),
                    with_commas(records)
                );
                (needed > records).then(|| {
                    Problem::at(&["workload", &part.name, "prompts"], why)
                        .help("send fewer requests, or add `recycle = true`")
                })
            })
    }
}
