//! Multiplies each bench's axes into cells.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Cell, CellWorkload};
use crate::json::{self, Object};
use crate::plan::OneOrMany;
use crate::plan::{Bench, Cache, Check, LoadAxis, Plan, Problem, Workload, explain};
use crate::text::with_commas;

const MAX_CELLS: u64 = 200_000;
const BUILT_IN_AXES: [&str; 7] = [
    "bench",
    "endpoint",
    "workload",
    "context",
    "cache",
    "concurrency",
    "rate",
];
/// Bench keys that shape one run. The others shape the whole bench, and cannot vary within it.
const BENCH_AXES: [&str; 10] = [
    "requests",
    "requests_per_stream",
    "duration",
    "warmup",
    "arrival",
    "burstiness",
    "ramp",
    "window",
    "background",
    "slo",
];

/// Every cell of the plan, in the order that its tables show them. A bench with a problem has none.
pub fn expand(plan: &Plan) -> (Vec<Cell>, Vec<Problem>) {
    let (mut cells, mut problems) = (Vec::new(), Vec::new());
    for (name, bench) in &plan.bench {
        match Expansion::new(plan, name, bench)
            .and_then(|expansion| expansion.cells(MAX_CELLS - cells.len() as u64))
        {
            Ok(more) => cells.extend(more),
            Err(found) => problems.extend(found),
        }
    }
    (cells, problems)
}

struct Expansion<'a> {
    plan: &'a Plan,
    name: &'a str,
    bench: &'a Bench,
    endpoints: Vec<String>,
    workloads: Vec<String>,
    contexts: Vec<u64>,
    caches: Vec<Cache>,
    concurrencies: Vec<Option<u32>>,
    rates: Vec<Option<f64>>,
}

fn listed<T: Clone>(axis: &Option<OneOrMany<T>>, default: impl IntoIterator<Item = T>) -> Vec<T> {
    axis.as_ref()
        .map_or_else(|| default.into_iter().collect(), |values| values.to_vec())
}

fn optional<T: Copy>(axis: &Option<OneOrMany<T>>) -> Vec<Option<T>> {
    axis.as_ref().map_or(vec![None], |values| {
        values.iter().copied().map(Some).collect()
    })
}

impl<'a> Expansion<'a> {
    fn new(plan: &'a Plan, name: &'a str, bench: &'a Bench) -> Result<Self, Vec<Problem>> {
        let mut problems = Vec::new();
        Check::new(plan, "bench", name, &mut problems).bench(bench);
        let table = &plan.tree["bench"][name];
        let built_in = BUILT_IN_AXES
            .iter()
            .map(|axis| (vec!["bench", name, *axis], &table[*axis]));
        let extra = bench.vary.keys().map(|axis| {
            (
                vec!["bench", name, "vary", axis.as_str()],
                &table["vary"][axis],
            )
        });
        for (path, values) in built_in
            .chain(extra)
            .filter_map(|(path, values)| Some((path, values.as_array()?)))
        {
            let mut seen = std::collections::HashSet::new();
            let repeated = values
                .iter()
                .map(json::to_text)
                .find(|value| !seen.insert(value.clone()));
            problems.extend(repeated.map(|value| {
                Problem::at(&path, format!("`{value}` is listed twice"))
                    .help("to repeat a cell, use `reps`")
            }));
            problems.extend(
                values
                    .is_empty()
                    .then(|| Problem::at(&path, "an axis needs at least one value")),
            );
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        Ok(Self {
            plan,
            name,
            bench,
            endpoints: listed(&bench.endpoint, plan.endpoint.keys().cloned()),
            workloads: listed(&bench.workload, plan.workload.keys().cloned()),
            contexts: listed(&bench.context, [0]),
            caches: listed(&bench.cache, [Cache::Cold]),
            concurrencies: optional(&bench.concurrency),
            rates: optional(&bench.rate),
        })
    }

    fn cells(&self, most: u64) -> Result<Vec<Cell>, Vec<Problem>> {
        let sizes = [
            &self.endpoints.len(),
            &self.workloads.len(),
            &self.contexts.len(),
            &self.caches.len(),
            &self.concurrencies.len(),
            &self.rates.len(),
        ];
        let sizes = sizes
            .into_iter()
            .copied()
            .chain(self.bench.vary.values().map(|values| values.len()));
        if sizes.fold(1u64, |product, size| {
            product.saturating_mul(size.max(1) as u64)
        }) > most
        {
            return Err(vec![Problem::at(
                &["bench", self.name],
                format!("a plan is limited to {} cells", with_commas(MAX_CELLS)),
            )]);
        }
        let variations =
            self.bench
                .vary
                .iter()
                .fold(vec![Object::new()], |so_far, (axis, values)| {
                    let with = |chosen: &Object, value: &Value| {
                        chosen
                            .clone()
                            .into_iter()
                            .chain([(axis.clone(), value.clone())])
                            .collect()
                    };
                    so_far
                        .iter()
                        .flat_map(|chosen| values.iter().map(move |value| with(chosen, value)))
                        .collect()
                });
        let mut cells = Vec::new();
        for workload in &self.workloads {
            for variation in &variations {
                self.multiply(self.variant(workload, variation)?, variation, &mut cells);
            }
        }
        cells.retain(|cell| {
            !self
                .bench
                .skip
                .iter()
                .any(|selector| selector.selects(&cell.axes))
        });
        Ok(cells)
    }

    /// A cell for one workload and one choice of the `vary` axes, with its built-in axes still to be set.
    fn variant(&self, workload: &str, variation: &Object) -> Result<Cell, Vec<Problem>> {
        let (mut patch, mut bench_patch) = (json!({}), json!({}));
        for (axis, value) in variation {
            let (keys, at) = (
                axis.split('.').collect::<Vec<_>>(),
                ["bench", self.name, "vary", axis].map(String::from),
            );
            if BUILT_IN_AXES.contains(&keys[0]) || keys[0] == "mix" {
                return Err(vec![
                    Problem::at(
                        &at,
                        format!("`{axis}` cannot go in `vary`; list it as an axis of the bench"),
                    )
                    .about_key(),
                ]);
            }
            let for_bench = BENCH_AXES.contains(&keys[0]);
            json::merge(
                if for_bench {
                    &mut bench_patch
                } else {
                    &mut patch
                },
                &json::nested(&keys, value.clone()),
            );
            let fits = match for_bench {
                true => self
                    .plan
                    .variant::<Bench>("bench", self.name, &bench_patch)
                    .map(drop),
                false => self
                    .plan
                    .variant::<Workload>("workload", workload, &patch)
                    .map(drop),
            };
            // A table's other keys may come from a later axis.
            if let Some(why) = fits
                .err()
                .map(|why| why.to_string())
                .filter(|why| !why.starts_with("missing field"))
            {
                return Err(vec![explain(&at, &why, value)]);
            }
        }
        let wrong = |why: serde_json::Error| {
            vec![explain(
                &["bench", self.name, "vary"].map(String::from),
                &why.to_string(),
                &Value::Null,
            )]
        };
        let mut problems = Vec::new();
        let mut part = |name: &str, weight, patch: &Value| {
            let workload: Workload = self.plan.variant("workload", name, patch).map_err(|why| {
                if variation.is_empty() {
                    Vec::new()
                } else {
                    wrong(why)
                }
            })?;
            Check::new(self.plan, "workload", name, &mut problems).workload(&workload);
            Ok::<_, Vec<Problem>>(Arc::new(CellWorkload {
                name: name.into(),
                weight,
                workload,
                patch: patch.clone(),
            }))
        };
        let parts = self
            .plan
            .weighted_workloads(workload)
            .into_iter()
            .map(|(name, weight)| part(name, weight, &patch))
            .collect::<Result<_, _>>()?;
        let bench: Bench = self
            .plan
            .variant("bench", self.name, &bench_patch)
            .map_err(wrong)?;
        let background = bench
            .background
            .as_ref()
            .map(|background| part(&background.workload, 1.0, &json!({})))
            .transpose()?;
        Check::new(self.plan, "bench", self.name, &mut problems).bench(&bench);
        if !problems.is_empty() {
            // The plain tables are checked where they stand, so anything new comes from `vary`.
            let moved = |problem: Problem| problem.moved_to(&["bench", self.name, "vary"]);
            return Err(if variation.is_empty() {
                problems
            } else {
                problems.into_iter().map(moved).collect()
            });
        }
        let axes = [
            ("bench", self.name),
            ("endpoint", ""),
            ("workload", workload),
        ]
        .map(|(axis, name)| (axis.to_owned(), name.into()));
        Ok(Cell {
            axes: axes.into_iter().collect(),
            bench_name: self.name.into(),
            bench: Arc::new(bench),
            bench_patch: Arc::new(bench_patch),
            endpoint: String::new(),
            parts,
            background,
            context: 0,
            cache: Cache::Cold,
            concurrency: None,
            rate: None,
        })
    }

    fn multiply(&self, mut cell: Cell, variation: &Object, cells: &mut Vec<Cell>) {
        let searched = cell.bench.search.map(|search| search.axis);
        let is_open = self.bench.rate.is_some() || cell.is_open();
        let default_streams = (!is_open && searched.is_none()).then_some(1);
        cell.axes.extend(variation.clone());
        for (&context, &cache) in self
            .contexts
            .iter()
            .flat_map(|context| self.caches.iter().map(move |cache| (context, cache)))
        {
            for (&streams, &rate) in self
                .concurrencies
                .iter()
                .flat_map(|streams| self.rates.iter().map(move |rate| (streams, rate)))
            {
                let concurrency = streams.or(default_streams);
                let axes = [
                    ("context", json!(context)),
                    ("cache", json!(cache)),
                    ("concurrency", json!(concurrency)),
                ];
                let rate_axis = (rate.is_some() || searched == Some(LoadAxis::Rate))
                    .then(|| ("rate", json!(rate)));
                cell.axes.extend(
                    axes.into_iter()
                        .chain(rate_axis)
                        .map(|(axis, value)| (axis.to_owned(), value)),
                );
                for endpoint in &self.endpoints {
                    cell.axes["endpoint"] = endpoint.as_str().into();
                    cells.push(Cell {
                        endpoint: endpoint.clone(),
                        context,
                        cache,
                        concurrency,
                        rate,
                        ..cell.clone()
                    });
                }
            }
        }
    }
}
