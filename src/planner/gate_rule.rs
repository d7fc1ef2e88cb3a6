//! A gate, with its figure parsed and its limits in that figure's unit.

use std::fmt;

use super::cell::Cell;
use crate::json::{Object, to_text};
use crate::metric::{Figure, Unit};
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
    pub against: Option<String>,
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
            against: gate.against.clone(),
            unmatched: unmatched_value(&gate.cells, cells),
            figure,
        })
    }

    /// The endpoint that the others are held against is not itself judged.
    pub fn judges(&self, axes: &Object) -> bool {
        let endpoint = axes.get("endpoint").and_then(|name| name.as_str());
        let is_reference = self.against.is_some() && endpoint == self.against.as_deref();
        self.cells.selects(axes) && !is_reference
    }

    /// Whether more runs of a cell can decide it. A capacity depends on the rungs instead.
    pub fn repeats_until_decided(&self) -> bool {
        self.against.is_some() && self.max_regression.is_some() && self.figure != Figure::Capacity
    }

    pub fn needs_baseline(&self) -> bool {
        self.against.is_none()
            && (self.max_regression.is_some() || self.figure == Figure::OutputMatch)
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
            let reference = self.against.as_deref().unwrap_or("the baseline");
            clauses.push(format!(
                "at most {} worse than {reference}",
                Unit::Fraction.format_limit(share)
            ));
        }
        if let Some(part) = &self.part {
            clauses.push(format!("in {part}"));
        }
        f.write_str(&clauses.join(", "))
    }
}
