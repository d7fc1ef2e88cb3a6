//! What a change to a plan does to its cells, its gates and its cost.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::cell::Cell;
use super::checked_plan::CheckedPlan;
use super::cost::Cost;
use super::gate_rule::GateRule;
use super::identity::{Purpose, WorkIdentity};
use crate::json::{Object, differences};
use crate::plan::{InputHashes, PLAN_KEYS, Role};
use crate::text::counted;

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

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GateChange {
    Added,
    Removed,
    Tightened,
    /// In any way, even if it is also tightened in another.
    Loosened,
    /// It judges something else.
    Changed,
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn cells_by_key(plan: &CheckedPlan) -> IndexMap<String, &Cell> {
    plan.cells.iter().map(|cell| (cell.key(), cell)).collect()
}

impl Diff {
    pub fn between(
        old: &CheckedPlan,
        old_inputs: &InputHashes,
        new: &CheckedPlan,
        new_inputs: &InputHashes,
    ) -> Self {
        let old_cells = cells_by_key(old);
        let new_cells = cells_by_key(new);
        let mut added = Vec::new();
        let mut changed = Vec::new();
        for (key, cell) in &new_cells {
            let Some(old_cell) = old_cells.get(key) else {
                added.push(cell.axes.clone());
                continue;
            };
            let before = WorkIdentity::planned(&old.loaded.recorded, old_cell, old_inputs);
            let after = WorkIdentity::planned(&new.loaded.recorded, cell, new_inputs);
            let changes = before.differences(&after, Purpose::Review);
            if !changes.is_empty() {
                changed.push(ChangedCell {
                    cell: cell.axes.clone(),
                    changes: texts(&changes),
                    comparable: before.differences(&after, Purpose::Comparable).is_empty(),
                });
            }
        }
        let removed = old_cells
            .iter()
            .filter(|(key, _)| !new_cells.contains_key(*key));
        let gate_names: IndexSet<&String> = old
            .loaded
            .plan
            .gate
            .keys()
            .chain(new.loaded.plan.gate.keys())
            .collect();
        let mut other = Vec::new();
        for key in PLAN_KEYS.keys_with(Role::Invocation) {
            other.extend(differences(
                key,
                &old.loaded.recorded[key],
                &new.loaded.recorded[key],
            ));
        }
        Self {
            added,
            removed: removed.map(|(_, cell)| cell.axes.clone()).collect(),
            changed,
            gates: gate_names
                .into_iter()
                .filter_map(|name| changed_gate(name, old, new))
                .collect(),
            other: texts(&other),
            old_cost: old.cells.iter().map(Cost::of).sum(),
            new_cost: new.cells.iter().map(Cost::of).sum(),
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

fn changed_gate(name: &str, old: &CheckedPlan, new: &CheckedPlan) -> Option<ChangedGate> {
    let old_table = &old.loaded.recorded["gate"][name];
    let new_table = &new.loaded.recorded["gate"][name];
    let mut details = texts(&differences("", old_table, new_table));
    let old_rule = old.gates.iter().find(|gate| gate.name == name);
    let new_rule = new.gates.iter().find(|gate| gate.name == name);
    let change = match (old_rule, new_rule) {
        _ if old_table.is_null() => GateChange::Added,
        _ if new_table.is_null() => GateChange::Removed,
        (Some(before), Some(after)) if judges_same_figure(before, after) => {
            let judged_before = judged_cells(before, old);
            let judged_after = judged_cells(after, new);
            // A cell that has left the plan is reported as removed, not as a change to each gate.
            let remaining = cells_by_key(new);
            let lost = judged_before
                .difference(&judged_after)
                .filter(|key| remaining.contains_key(*key))
                .count();
            if lost > 0 {
                details.push(format!("no longer judges {}", counted(lost, "cell")));
            }
            let was_widened = !details.is_empty() && !judged_after.is_subset(&judged_before);
            if lost > 0 || allows_more(after, before) {
                GateChange::Loosened
            } else if was_widened || allows_more(before, after) {
                GateChange::Tightened
            } else {
                return None;
            }
        }
        _ if details.is_empty() => return None,
        _ => GateChange::Changed,
    };
    Some(ChangedGate {
        name: name.into(),
        change,
        details,
    })
}

fn judges_same_figure(a: &GateRule, b: &GateRule) -> bool {
    a.figure == b.figure && a.part == b.part && a.against == b.against
}

fn judged_cells(gate: &GateRule, plan: &CheckedPlan) -> HashSet<String> {
    plan.cells
        .iter()
        .filter(|cell| gate.cells.selects(&cell.axes))
        .map(Cell::key)
        .collect()
}

/// Whether any limit of `a` lets through something that the same limit of `b` stops.
fn allows_more(a: &GateRule, b: &GateRule) -> bool {
    let floor = |limit: Option<f64>| limit.unwrap_or(f64::NEG_INFINITY);
    let ceiling = |limit: Option<f64>| limit.unwrap_or(f64::INFINITY);
    floor(a.min) < floor(b.min)
        || ceiling(a.max) > ceiling(b.max)
        || ceiling(a.max_regression) > ceiling(b.max_regression)
        // Less drift makes a narrower interval, which passes sooner.
        || ceiling(a.drift) < ceiling(b.drift)
}
