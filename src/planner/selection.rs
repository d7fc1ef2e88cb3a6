//! The cells that the command line chooses.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Cell;
use crate::plan::{LoadAxis, is_among};
use crate::text::suggest;

/// The cells that the command line chose.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Selection {
    /// Only these benches
    #[arg(long, value_name = "BENCH", value_delimiter = ',')]
    pub only: Vec<String>,
    /// Leave out these benches
    #[arg(long, value_name = "BENCH", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Only cells with one of these values on an axis, as in context=0,32000
    #[arg(long = "where", value_name = "AXIS=VALUES")]
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// Leave out cells with more streams than this, and hold open loops and searches to it
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_concurrency: Option<u32>,
}

impl Selection {
    pub fn apply(&self, mut cells: Vec<Cell>) -> Result<Vec<Cell>, String> {
        let benches: indexmap::IndexSet<String> =
            cells.iter().map(|cell| cell.bench_name.clone()).collect();
        if let Some(name) = self
            .only
            .iter()
            .chain(&self.skip)
            .find(|name| !benches.contains(*name))
        {
            return Err(format!(
                "there is no bench `{name}`; {}",
                suggest(name, &benches)
            ));
        }
        for condition in &self.conditions {
            let (axis, values) = condition
                .split_once('=')
                .ok_or("--where takes AXIS=VALUES, as in --where context=0")?;
            let axes: indexmap::IndexSet<&String> =
                cells.iter().flat_map(|cell| cell.axes.keys()).collect();
            if !cells.is_empty() && !axes.iter().any(|known| *known == axis) {
                return Err(format!(
                    "--where: there is no axis `{axis}`; {}",
                    suggest(axis, axes)
                ));
            }
            let number = |value: &str| value.replace('_', "").parse::<f64>().ok().map(Value::from);
            let wanted: Vec<Value> = values
                .split(',')
                .map(str::trim)
                .flat_map(|value| number(value).into_iter().chain([value.into()]))
                .collect();
            cells.retain(|cell| {
                cell.axes
                    .get(axis)
                    .is_some_and(|value| is_among(value, &wanted))
            });
        }
        cells.retain(|cell| {
            (self.only.is_empty() || self.only.contains(&cell.bench_name))
                && !self.skip.contains(&cell.bench_name)
        });
        if let Some(most) = self.max_concurrency {
            cells.retain_mut(|cell| hold_to(cell, most));
        }
        if cells.is_empty() {
            Err("no cell is left to run".into())
        } else {
            Ok(cells)
        }
    }
}

/// Lowers a load that the plan left open. False if the plan asks for more than `most`.
fn hold_to(cell: &mut Cell, most: u32) -> bool {
    match (cell.concurrency, cell.bench.search) {
        (Some(streams), _) => streams <= most,
        (None, Some(search)) if search.axis == LoadAxis::Concurrency => {
            Arc::make_mut(&mut cell.bench)
                .search
                .iter_mut()
                .for_each(|search| search.to = search.to.min(most.into()));
            search.from.unwrap_or(1.0) <= most.into()
        }
        (None, _) => {
            cell.concurrency = Some(most);
            cell.axes["concurrency"] = most.into();
            true
        }
    }
}
