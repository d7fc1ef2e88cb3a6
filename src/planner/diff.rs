//! What a change to a plan does to its cells, its gates and its cost.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::{Cell, Cost, terms};
use crate::json::{self, Object, changes as differences};
use crate::metric::unit_of;
use crate::plan::{Bound, Gate, LoadedPlan};

#[derive(Serialize)]
pub struct Diff {
    pub added: Vec<Object>,
    pub removed: Vec<Object>,
    pub changed: Vec<ChangedCell>,
    pub gates: Vec<ChangedGate>,
    /// Changes to endpoints, telemetry and commands.
    pub other: Vec<String>,
    pub old_cost: Cost,
    pub new_cost: Cost,
}

#[derive(Serialize)]
pub struct ChangedCell {
    pub cell: Object,
    pub changes: Vec<String>,
    /// Whether its old results can still be its baseline.
    pub comparable: bool,
}

#[derive(Serialize)]
pub struct ChangedGate {
    pub name: String,
    pub change: GateChange,
    pub details: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GateChange {
    Added,
    Removed,
    Tightened,
    /// In any way, even if it is also tightened in another.
    Loosened,
    /// It judges something else.
    Changed,
}

type Side<'a> = (&'a LoadedPlan, &'a [Cell]);

fn flat(prefix: &str, value: &Value) -> Object {
    let mut flat = Object::new();
    if !value.is_null() {
        json::flatten(prefix, value, &mut flat);
    }
    flat
}

impl Diff {
    /// `edited` names the input files whose contents have changed.
    pub fn between(old: Side, new: Side, edited: &[&String]) -> Self {
        let [before, after] = [old, new].map(|(_, cells)| {
            cells
                .iter()
                .map(|cell| (cell.key(), cell))
                .collect::<IndexMap<_, _>>()
        });
        let only_in = |ours: &IndexMap<String, &Cell>, theirs: &IndexMap<String, &Cell>| {
            ours.iter()
                .filter(|(key, _)| !theirs.contains_key(*key))
                .map(|(_, cell)| cell.axes.clone())
                .collect()
        };
        let changed = after.iter().filter_map(|(key, cell)| {
            let earlier = before.get(key)?;
            let now = terms(&new.0.recorded, cell, false);
            let mut changes = differences(&terms(&old.0.recorded, earlier, false), &now);
            let reads = |file: &&&String| {
                now.values().any(|value| {
                    value == **file
                        || value
                            .as_array()
                            .is_some_and(|all| all.iter().any(|one| one == **file))
                })
            };
            changes.extend(
                edited
                    .iter()
                    .filter(reads)
                    .map(|file| format!("{file} was edited")),
            );
            let comparable = changes.is_empty();
            changes.extend(differences(
                &conduct(&old.0.recorded, earlier),
                &conduct(&new.0.recorded, cell),
            ));
            (!changes.is_empty()).then(|| ChangedCell {
                cell: cell.axes.clone(),
                changes,
                comparable,
            })
        });
        let names: indexmap::IndexSet<&String> = old
            .0
            .plan
            .gate
            .keys()
            .chain(new.0.plan.gate.keys())
            .collect();
        let rest = |key| {
            differences(
                &flat(key, &old.0.recorded[key]),
                &flat(key, &new.0.recorded[key]),
            )
        };
        Self {
            added: only_in(&after, &before),
            removed: only_in(&before, &after),
            changed: changed.collect(),
            gates: names
                .into_iter()
                .filter_map(|name| gate_change(name, old, new))
                .collect(),
            other: ["endpoint", "telemetry", "finally", "label"]
                .into_iter()
                .flat_map(rest)
                .collect(),
            old_cost: old.1.iter().map(Cost::of).sum(),
            new_cost: new.1.iter().map(Cost::of).sum(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty()
            && self.removed.is_empty()
            && self.changed.is_empty()
            && self.gates.is_empty()
            && self.other.is_empty()
    }
}

/// How a cell is run and judged, apart from its work.
fn conduct(recorded: &Value, cell: &Cell) -> Object {
    let bench = ["reps", "warmup", "max_errors", "search", "order"]
        .map(|key| flat(key, &recorded["bench"][&cell.bench_name][key]));
    let workloads = cell.parts.iter().flat_map(|part| {
        ["expect", "model", "keep_text"].map(|key| {
            flat(
                &format!("{}.{key}", part.name),
                &recorded["workload"][&part.name][key],
            )
        })
    });
    bench.into_iter().chain(workloads).flatten().collect()
}

fn gate_change(name: &str, old: Side, new: Side) -> Option<ChangedGate> {
    let mut details = differences(
        &flat("", &old.0.recorded["gate"][name]),
        &flat("", &new.0.recorded["gate"][name]),
    );
    let change = match (old.0.plan.gate.get(name), new.0.plan.gate.get(name)) {
        (None, _) => GateChange::Added,
        (_, None) => GateChange::Removed,
        (Some(a), Some(b))
            if (&a.metric, &a.part, &a.against) != (&b.metric, &b.part, &b.against) =>
        {
            GateChange::Changed
        }
        (Some(a), Some(b)) => {
            let judged = |gate: &Gate, cells: &[Cell]| -> std::collections::HashSet<String> {
                cells
                    .iter()
                    .filter(|cell| gate.cells.selects(&cell.axes))
                    .map(Cell::key)
                    .collect()
            };
            let (before, after) = (judged(a, old.1), judged(b, new.1));
            // A cell that has left the plan is reported as removed, not as a change to each gate.
            let remaining: std::collections::HashSet<String> =
                new.1.iter().map(Cell::key).collect();
            let (lost, gained) = (
                before
                    .difference(&after)
                    .filter(|key| remaining.contains(*key))
                    .count(),
                after.difference(&before).count(),
            );
            details.extend(
                (lost > 0)
                    .then(|| format!("no longer judges {}", crate::text::counted(lost, "cell"))),
            );
            let pairs = || slack(a).into_iter().zip(slack(b));
            match () {
                () if lost > 0 || pairs().any(|(old, new)| new > old) => GateChange::Loosened,
                () if pairs().any(|(old, new)| new < old)
                    || (gained > 0 && !details.is_empty()) =>
                {
                    GateChange::Tightened
                }
                () => return None,
            }
        }
    };
    Some(ChangedGate {
        name: name.into(),
        change,
        details,
    })
}

/// A gate's three limits, each as a number that is greater when it allows more.
fn slack(gate: &Gate) -> [f64; 3] {
    let number = |bound: &Option<Bound>| bound.as_ref()?.in_unit(unit_of(&gate.metric)).ok();
    [
        number(&gate.min).map(|min| -min),
        number(&gate.max),
        gate.max_regression.map(|share| share.0),
    ]
    .map(|limit| limit.unwrap_or(f64::INFINITY))
}
