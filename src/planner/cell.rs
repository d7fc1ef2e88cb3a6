//! One combination of a bench's axes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::json::{Object, to_text};
use crate::plan::{Bench, Cache, LoadAxis, Workload};

/// The cap on an open loop that states none.
const DEFAULT_CAP: u32 = 4096;
const DEFAULT_OPEN_DURATION: Duration = Duration::from_secs(30);

/// A workload that sends a share of a cell's requests.
#[derive(Debug)]
pub struct CellWorkload {
    pub name: String,
    pub weight: f64,
    pub workload: Workload,
    /// What the cell's `vary` axes changed in it.
    pub patch: Value,
}

#[derive(Clone, Debug)]
pub struct Cell {
    /// Its axes by name, as records hold them.
    pub axes: Object,
    pub bench_name: String,
    pub bench: Arc<Bench>,
    /// What its `vary` axes changed in the bench.
    pub bench_patch: Arc<Value>,
    pub endpoint: String,
    pub parts: Vec<Arc<CellWorkload>>,
    pub background: Option<Arc<CellWorkload>>,
    pub context: u64,
    pub cache: Cache,
    /// None for an open loop without a cap, and before a search has chosen it.
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
}

impl Cell {
    pub fn key(&self) -> String {
        cell_key(&self.axes)
    }

    /// Whether requests arrive on a schedule, not as slots become free.
    pub fn is_open(&self) -> bool {
        self.rate.is_some()
            || self.is_trace()
            || self
                .bench
                .search
                .is_some_and(|search| search.axis == LoadAxis::Rate)
    }

    pub fn is_trace(&self) -> bool {
        self.parts.iter().any(|part| part.workload.trace.is_some())
    }

    /// The most requests in flight at once.
    pub fn streams(&self) -> u32 {
        let streams = self
            .concurrency
            .unwrap_or(if self.is_open() { DEFAULT_CAP } else { 1 });
        self.bench
            .requests
            .map_or(streams, |requests| u64::from(streams).min(requests) as u32)
    }

    pub fn duration(&self) -> Option<Duration> {
        let default = (self.is_open() && !self.is_trace() && self.bench.requests.is_none())
            .then_some(DEFAULT_OPEN_DURATION);
        self.bench.duration.map(|time| time.0).or(default)
    }

    /// Requests in a run, counting a conversation as one. None when time or a trace decides.
    pub fn requests(&self) -> Option<u64> {
        if self.duration().is_some() || self.is_trace() {
            return self.bench.requests;
        }
        let streams = u64::from(self.streams());
        // Requests take needle depths in turn, and every depth must be tried in some repetition.
        let depths = self
            .parts
            .iter()
            .map(|part| part.workload.depths().len() as u64)
            .max()
            .unwrap_or_default();
        let one_wave = streams.max(depths.saturating_sub(u64::from(self.bench.reps().min) - 1));
        self.bench
            .requests
            .or(self.bench.requests_per_stream.map(|each| each * streams))
            .or(Some(one_wave))
    }

    /// Whether warm-up leads into measurement without draining. That needs slots that are refilled, and nothing
    /// primed that the warm-up could evict.
    pub fn hands_over(&self) -> bool {
        let is_asked = self.bench.requests.is_some() || self.bench.requests_per_stream.is_some();
        let is_refilled = self
            .requests()
            .is_none_or(|requests| is_asked && requests > u64::from(self.streams()));
        let is_primed = self.cache == Cache::Warm
            || self.parts.iter().any(|part| part.workload.prefix.is_some());
        is_refilled && !self.is_open() && !is_primed
    }

    /// The axis along which load rises.
    pub fn load_axis(&self) -> LoadAxis {
        if self.is_open() && !self.is_trace() {
            LoadAxis::Rate
        } else {
            LoadAxis::Concurrency
        }
    }

    pub fn load(&self) -> Option<f64> {
        self.axes.get(self.load_axis().name())?.as_f64()
    }

    /// This cell with another value on its load axis.
    pub fn at_load(&self, load: f64) -> Self {
        let mut cell = self.clone();
        cell.axes[self.load_axis().name()] = match self.load_axis() {
            LoadAxis::Concurrency => (*cell.concurrency.insert(load as u32)).into(),
            LoadAxis::Rate => (*cell.rate.insert(load)).into(),
        };
        cell
    }

    /// This cell, or for a search the heaviest that it may try.
    pub fn heaviest(&self) -> Self {
        self.bench
            .search
            .filter(|_| self.load().is_none())
            .map_or_else(|| self.clone(), |search| self.at_load(search.to))
    }

    /// Whether `axes` names this cell, or one that its search may try.
    pub fn covers(&self, axes: &Object) -> bool {
        let searched = self.bench.search.map(|search| search.axis.name());
        self.axes
            .iter()
            .all(|(axis, value)| Some(axis.as_str()) == searched || axes.get(axis) == Some(value))
    }
}

/// Text that is equal for equal cells.
pub fn cell_key(axes: &Object) -> String {
    let mut pairs: Vec<_> = axes
        .iter()
        .map(|(axis, value)| format!("{axis}={:?}", to_text(value)))
        .collect();
    pairs.sort();
    pairs.join(" ")
}

/// The axes that tell `cells` apart.
pub fn varying_axes<'a>(cells: impl IntoIterator<Item = &'a Object>) -> Vec<String> {
    let cells: Vec<&Object> = cells.into_iter().collect();
    let all: indexmap::IndexSet<&String> = cells.iter().flat_map(|cell| cell.keys()).collect();
    all.into_iter()
        .filter(|axis| {
            cells
                .iter()
                .any(|cell| cell.get(*axis) != cells[0].get(*axis))
        })
        .cloned()
        .collect()
}

/// A cell in a few words: its bench, then its values on `axes`.
pub fn describe(cell: &Object, axes: &[String]) -> String {
    let values = axes
        .iter()
        .filter(|axis| *axis != "bench")
        .filter_map(|axis| Some((axis, cell.get(axis).filter(|value| !value.is_null())?)));
    let words = cell
        .get("bench")
        .map(to_text)
        .into_iter()
        .chain(values.map(|(axis, value)| format!("{axis}={}", to_text(value))));
    crate::text::printable(&words.collect::<Vec<_>>().join(" "))
}
