//! A cell as records name it: a table of its axes.

use indexmap::IndexSet;
use itertools::Itertools;

use crate::json::{Object, to_text};
use crate::text::printable;

/// Text that is equal for equal cells.
pub fn cell_key(axes: &Object) -> String {
    key_without(axes, &[])
}

/// Text that is equal for cells that differ only on the `ignored` axes.
pub fn key_without(axes: &Object, ignored: &[&str]) -> String {
    let kept = axes
        .iter()
        .filter(|(axis, _)| !ignored.contains(&axis.as_str()));
    kept.map(|(axis, value)| format!("{axis}={:?}", to_text(value)))
        .sorted()
        .join(" ")
}

/// The axes that tell `cells` apart.
pub fn varying_axes<'a>(cells: impl IntoIterator<Item = &'a Object>) -> Vec<String> {
    let cells: Vec<&Object> = cells.into_iter().collect();
    let axes: IndexSet<&String> = cells.iter().flat_map(|cell| cell.keys()).collect();
    let varies = |axis: &&String| !cells.iter().map(|cell| cell.get(*axis)).all_equal();
    axes.into_iter().filter(varies).cloned().collect()
}

/// A cell in a few words: its bench, then its values on `axes`.
pub fn describe_cell(cell: &Object, axes: &[String]) -> String {
    let mut words = Vec::from_iter(cell.get("bench").map(to_text));
    for axis in axes.iter().filter(|axis| *axis != "bench") {
        if let Some(value) = cell.get(axis)
            && !value.is_null()
        {
            words.push(format!("{axis}={}", to_text(value)));
        }
    }
    printable(&words.join(" "))
}
