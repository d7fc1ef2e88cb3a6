//! The prompt builder of every workload that will run, with its files read once before any load.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::plan::{LoadedPlan, PlanError, Problem};
use crate::planner::validate::against_supply;
use crate::planner::{Cell, CellWorkload};
use crate::prompt::{DatasetCache, PromptBuilder};

/// By variant key.
#[derive(Default)]
pub struct PromptSources(HashMap<String, Arc<PromptBuilder>>);

struct WorkloadUse<'a> {
    sent: &'a CellWorkload,
    is_sized: bool,
}

impl PromptSources {
    pub fn load(loaded: &LoadedPlan, cells: &[Cell]) -> Result<Self, PlanError> {
        let mut uses = IndexMap::new();
        for (sent, context) in cells.iter().flat_map(Cell::workloads_with_contexts) {
            let used = uses.entry(sent.variant_key()).or_insert(WorkloadUse {
                sent,
                is_sized: false,
            });
            used.is_sized |= sent.workload.is_sized(context);
        }
        let mut datasets = DatasetCache::new(loaded.folder(), loaded.plan.seed);
        let mut sources = Self::default();
        let mut problems = Vec::new();
        for (key, WorkloadUse { sent, is_sized }) in uses {
            match PromptBuilder::load(&sent.name, &sent.workload, &mut datasets, is_sized) {
                Ok(builder) => {
                    sources.0.insert(key, Arc::new(builder));
                }
                Err(error) => problems.push(Problem::at(&["workload", &sent.name], error)),
            }
        }
        loaded.refuse_any(&problems)?;
        loaded.refuse_any(&against_supply(cells, |sent| sources.get(sent).supply()))?;
        Ok(sources)
    }

    pub fn get(&self, sent: &CellWorkload) -> &Arc<PromptBuilder> {
        &self.0[&sent.variant_key()]
    }
}
