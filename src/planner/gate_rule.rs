//! A gate, with its figure parsed and its limits in that figure's unit.

use std::fmt;

use super::against::Against;
use super::cell::Cell;
use crate::json::{Object, to_text};
use crate::metric::{Figure, RunMetric, Unit};
use crate::plan::{Bound, Gate, Selector, is_among};

pub struct GateRule {
    pub name: String,
    pub cells: Selector,
    pub part: Option<String>,
    pub figure: Figure,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub max_regression: Option<f64>,
    pub drift: Option<f64>,
    pub against: Option<Against>,
    /// A value in `where`, as `axis = value`, that selects no cell of the whole plan.
    pub unmatched: Option<String>,
}

impl GateRule {
    /// None if the gate's metric is unknown. `cells` are all those of the plan.
    pub fn new(name: &str, gate: &Gate, cells: &[Cell]) -> Option<Self> {
        let figure: Figure = gate.metric.parse().ok()?;
        let limit = |bound: &Option<Bound>| bound.as_ref()?.in_unit(figure.unit()).ok();
        Some(Self {
            name: name.into(),
            cells: gate.cells.clone(),
            part: gate.part.clone(),
            min: limit(&gate.min),
            max: limit(&gate.max),
            max_regression: gate.max_regression.map(|share| share.0),
            drift: gate.drift.map(|share| share.0),
            against: gate.against.as_ref().map(Against::new),
            unmatched: unmatched_value(&gate.cells, cells),
            figure,
        })
    }

    /// A cell that others are held against is not itself judged.
    pub fn judges(&self, axes: &Object) -> bool {
        self.cells.selects(axes) && !self.has_as_reference(axes)
    }

    pub fn has_as_reference(&self, axes: &Object) -> bool {
        self.against
            .as_ref()
            .is_some_and(|against| against.is_reference(axes))
    }

    /// Whether it needs a baseline or an `against`.
    pub fn compares(&self) -> bool {
        self.max_regression.is_some() || self.figure.needs_reference()
    }

    pub fn needs_baseline(&self) -> bool {
        self.against.is_none() && self.compares()
    }

    /// Whether it compares the replies to each prompt, and not the figures of each run.
    pub fn pairs_by_prompt(&self) -> bool {
        self.figure.needs_reference()
            || (self.compares() && self.figure == RunMetric::CorrectRate.into())
    }

    /// Whether it holds the figures of runs to a `max_regression`.
    pub fn pairs_by_run(&self) -> bool {
        self.compares() && !self.pairs_by_prompt() && self.figure != Figure::Capacity
    }

    /// Its `against`, if the two sides take turns, so that more runs of them can decide it. Benches
    /// run one after another.
    pub fn taking_turns(&self) -> Option<&Against> {
        self.against
            .as_ref()
            .filter(|against| self.pairs_by_run() && !against.axes().contains(&"bench"))
    }
}

fn unmatched_value(selector: &Selector, cells: &[Cell]) -> Option<String> {
    let selected: Vec<&Cell> = cells
        .iter()
        .filter(|cell| selector.selects(&cell.axes))
        .collect();
    for (axis, values) in &selector.0 {
        for value in values.iter() {
            let has_it = |cell: &&Cell| is_among(&cell.axes[axis], std::slice::from_ref(value));
            if !selected.iter().any(has_it) {
                return Some(format!("{axis} = {}", to_text(value)));
            }
        }
    }
    None
}

/// Its limits, in words.
impl fmt::Display for GateRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unit = self.figure.unit();
        let mut clauses = Vec::new();
        if let Some(min) = self.min {
            clauses.push(format!(">= {}", unit.format_limit(min)));
        }
        if let Some(max) = self.max {
            clauses.push(format!("<= {}", unit.format_limit(max)));
        }
        if let Some(share) = self.max_regression {
            let reference = self
                .against
                .as_ref()
                .map_or("the baseline".into(), Against::to_string);
            let mut loss = Unit::Fraction.format_limit(share);
            if self.pairs_by_prompt() {
                loss = loss.replace('%', " points");
            }
            clauses.push(format!("at most {loss} worse than {reference}"));
        } else if let Some(against) = &self.against {
            clauses.push(format!("against {against}"));
        }
        if let Some(part) = &self.part {
            clauses.push(format!("in {part}"));
        }
        f.write_str(&clauses.join(", "))
    }
}
