//! The top level of a plan.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::bench::Bench;
use super::endpoint::Endpoint;
use super::gate::Gate;
use super::telemetry::TelemetryHost;
use super::values::{OneOrMany, ValueOrTable};
use super::workload::Workload;
use crate::json;

/// A benchmark plan: where to send load, what to send, how much, and what must hold.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// Plans to layer under this one, lowest first, relative to this file.
    pub include: OneOrMany<String>,
    /// Decides every prompt and arrival time. Default 0.
    pub seed: u64,
    /// Names the configuration under test. `--label` overrides it.
    pub label: Option<String>,
    /// A command, as a list of arguments, that runs last even after an error or Ctrl-C. Needs `--allow-commands`.
    pub finally: Option<Vec<String>>,
    /// Keys that every endpoint, workload or bench has unless it says otherwise.
    pub defaults: Defaults,
    /// The servers, by name.
    pub endpoint: IndexMap<String, Endpoint>,
    /// What is sent and what must come back, by name.
    pub workload: IndexMap<String, Workload>,
    /// How much load, by name. Benches run in file order.
    pub bench: IndexMap<String, Bench>,
    /// What must hold, by name.
    pub gate: IndexMap<String, Gate>,
    /// Hosts to sample during each run, by name.
    pub telemetry: IndexMap<String, TelemetryHost>,
    /// The tree that the typed fields came from, for making variants of them. It holds secrets as text.
    #[serde(skip)]
    pub tree: Value,
    /// The values on each axis of `vary`, by bench and then by axis.
    #[serde(skip)]
    pub varied: IndexMap<String, IndexMap<String, Vec<VariedValue>>>,
}

/// One value on an axis of `vary`. It may be private, so it has a form for each use.
#[derive(Clone)]
pub struct VariedValue {
    /// What is sent.
    pub resolved: Value,
    /// What the work's identity holds: a private value is still its `{ env }` or `{ file }`.
    pub recorded: Value,
    /// What the cell's axis holds: a private value is `<name>`.
    pub label: Value,
}

/// Keys shared by every table of a kind.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    /// Keys for every endpoint.
    pub endpoint: Option<Endpoint>,
    /// Keys for every workload.
    pub workload: Option<Workload>,
    /// Keys for every bench.
    pub bench: Option<Bench>,
}

impl Plan {
    /// The table `[kind.name]` with `patch` merged over it.
    pub fn variant<T: DeserializeOwned>(
        &self,
        kind: &str,
        name: &str,
        patch: &Value,
    ) -> serde_json::Result<T> {
        let mut table = without_axis_lists(&self.tree[kind][name]);
        json::merge(&mut table, patch);
        T::deserialize(&table)
    }

    /// Whether running the plan would start any command that it names.
    pub fn has_commands(&self) -> bool {
        self.finally.is_some() || self.endpoint.values().any(Endpoint::has_commands)
    }

    pub fn fingerprints(&self) -> Vec<&String> {
        self.endpoint
            .values()
            .flat_map(|endpoint| endpoint.fingerprint.iter())
            .collect()
    }

    /// The workloads that send `name`'s requests, with their weights: itself, or those of its mix.
    pub fn weighted_workloads<'a>(&'a self, name: &'a str) -> Vec<(&'a str, f64)> {
        match self
            .workload
            .get(name)
            .and_then(|workload| workload.mix.as_ref())
        {
            None => vec![(name, 1.0)],
            Some(ValueOrTable::Plain(names)) => {
                names.iter().map(|name| (name.as_str(), 1.0)).collect()
            }
            Some(ValueOrTable::Table(weights)) => weights
                .iter()
                .map(|(name, weight)| (name.as_str(), *weight))
                .collect(),
        }
    }
}

/// A copy of a table for one cell to keep. A bench's `vary` and `skip` are left out, since they
/// grow with the number of cells.
pub fn without_axis_lists(table: &Value) -> Value {
    let Value::Object(fields) = table else {
        return table.clone();
    };
    let kept = fields
        .iter()
        .filter(|(key, _)| *key != "vary" && *key != "skip");
    kept.map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}
