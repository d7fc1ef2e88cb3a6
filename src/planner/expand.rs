//! Multiplies a bench's axes into cells.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use serde_json::{Value, json};

use super::cell::{Cell, CellWorkload};
use crate::json::{self, Object};
use crate::plan::{
    Bench, Cache, LoadAxis, OneOrMany, Plan, VariedValue, Workload, table_varied_by,
};

/// The values of a bench's built-in axes, with their defaults.
pub struct BenchAxes<'a> {
    name: &'a str,
    bench: &'a Bench,
    varied: &'a IndexMap<String, Vec<VariedValue>>,
    endpoints: Vec<String>,
    pub workloads: Vec<String>,
    contexts: Vec<u64>,
    caches: Vec<Cache>,
    concurrencies: Vec<Option<u32>>,
    rates: Vec<Option<f64>>,
}

fn listed_or<T: Clone>(
    axis: &Option<OneOrMany<T>>,
    default: impl IntoIterator<Item = T>,
) -> Vec<T> {
    match axis {
        Some(values) => values.to_vec(),
        None => default.into_iter().collect(),
    }
}

fn listed_or_unset<T: Copy>(axis: &Option<OneOrMany<T>>) -> Vec<Option<T>> {
    match axis {
        Some(values) => values.iter().copied().map(Some).collect(),
        None => vec![None],
    }
}

/// One value on each of a bench's `vary` axes.
#[derive(Default)]
pub struct Variation<'a>(pub Vec<(&'a String, &'a VariedValue)>);

/// What a variation changes in one kind of table.
pub struct Patch {
    pub resolved: Value,
    /// Without private text.
    pub recorded: Value,
}

impl Variation<'_> {
    pub fn patch(&self, kind: &str) -> Patch {
        let mut patch = Patch {
            resolved: json!({}),
            recorded: json!({}),
        };
        for (axis, value) in &self.0 {
            if table_varied_by(axis) == kind {
                let keys = axis.split('.').collect_vec();
                json::merge(
                    &mut patch.resolved,
                    &json::nested(&keys, value.resolved.clone()),
                );
                json::merge(
                    &mut patch.recorded,
                    &json::nested(&keys, value.recorded.clone()),
                );
            }
        }
        patch
    }
}

impl<'a> BenchAxes<'a> {
    pub fn new(plan: &'a Plan, name: &'a str, bench: &'a Bench) -> Self {
        Self {
            name,
            bench,
            varied: &plan.varied[name],
            endpoints: listed_or(&bench.endpoint, plan.endpoint.keys().cloned()),
            workloads: listed_or(&bench.workload, plan.workload.keys().cloned()),
            contexts: listed_or(&bench.context, [0]),
            caches: listed_or(&bench.cache, [Cache::Cold]),
            concurrencies: listed_or_unset(&bench.concurrency),
            rates: listed_or_unset(&bench.rate),
        }
    }

    /// How many cells they multiply into, before any are skipped.
    pub fn cell_count(&self) -> usize {
        let built_in = [
            self.endpoints.len(),
            self.workloads.len(),
            self.contexts.len(),
            self.caches.len(),
            self.concurrencies.len(),
            self.rates.len(),
        ];
        let varied = self.bench.vary.values().map(|values| values.len());
        built_in
            .into_iter()
            .chain(varied)
            .fold(1, |product, len| product.saturating_mul(len.max(1)))
    }

    /// A bench with no `vary` has one, which changes nothing.
    pub fn variations(&self) -> impl Iterator<Item = Variation<'a>> {
        let axes = self.varied.iter();
        let choices = axes.map(|(axis, values)| values.iter().map(move |value| (axis, value)));
        choices.multi_cartesian_product().map(Variation)
    }

    /// A cell for one workload and one variation, with its other axes still to be set.
    pub fn prototype(
        &self,
        plan: &Plan,
        workload: &str,
        variation: &Variation,
    ) -> serde_json::Result<Cell> {
        let cell_workload = |name: &str, weight: f64, patch: &Patch| {
            let workload: Workload = plan.variant("workload", name, &patch.resolved)?;
            Ok(Arc::new(CellWorkload {
                name: name.into(),
                weight,
                workload,
                patch: patch.recorded.clone(),
            }))
        };
        let workload_patch = variation.patch("workload");
        let bench_patch = variation.patch("bench");
        let mut workloads = Vec::new();
        for (name, weight) in plan.weighted_workloads(workload) {
            workloads.push(cell_workload(name, weight, &workload_patch)?);
        }
        let bench: Bench = plan.variant("bench", self.name, &bench_patch.resolved)?;
        let background = match &bench.background {
            Some(background) => {
                let unchanged = Variation::default().patch("workload");
                Some(cell_workload(&background.workload, 1.0, &unchanged)?)
            }
            None => None,
        };
        // Tables show the axes in the order that they are put in here.
        let mut axes = Object::new();
        axes.insert("bench".into(), self.name.into());
        axes.insert("endpoint".into(), Value::Null);
        axes.insert("workload".into(), workload.into());
        for (axis, value) in &variation.0 {
            axes.insert(axis.to_string(), value.label.clone());
        }
        Ok(Cell {
            axes,
            bench_name: self.name.into(),
            reps: bench.reps(),
            until_decided: false,
            bench: Arc::new(bench),
            bench_patch: Arc::new(bench_patch.recorded),
            endpoint: String::new(),
            workloads,
            background,
            context: 0,
            cache: Cache::Cold,
            concurrency: None,
            rate: None,
        })
    }

    /// Adds a cell for each combination of the built-in axes that the bench does not skip.
    pub fn multiply(&self, prototype: &Cell, cells: &mut Vec<Cell>) {
        let searched = self.bench.searched_axis();
        let has_rate_axis = self.bench.rate.is_some() || searched == Some(LoadAxis::Rate);
        let is_closed_ladder = !has_rate_axis && !prototype.is_trace() && searched.is_none();
        let default_concurrency = is_closed_ladder.then_some(1);
        let combinations = iproduct!(
            &self.contexts,
            &self.caches,
            &self.concurrencies,
            &self.rates,
            &self.endpoints
        );
        for (&context, &cache, &concurrency, &rate, endpoint) in combinations {
            let concurrency = concurrency.or(default_concurrency);
            let mut cell = Cell {
                endpoint: endpoint.clone(),
                context,
                cache,
                concurrency,
                rate,
                ..prototype.clone()
            };
            cell.axes.insert("endpoint".into(), json!(endpoint));
            cell.axes.insert("context".into(), json!(context));
            cell.axes.insert("cache".into(), json!(cache));
            cell.axes.insert("concurrency".into(), json!(concurrency));
            if has_rate_axis {
                cell.axes.insert("rate".into(), json!(rate));
            }
            if !self
                .bench
                .skip
                .iter()
                .any(|selector| selector.selects(&cell.axes))
            {
                cells.push(cell);
            }
        }
    }
}
