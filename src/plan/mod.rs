//! The plan: its types, how its layers combine, and what is said when it is wrong.

mod bench;
mod check;
mod endpoint;
mod gate;
mod layers;
mod load;
mod paths;
mod problem;
mod references;
mod schema;
mod workload;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use bench::*;
pub use check::{Check, MAX_CONTEXT};
pub use endpoint::*;
pub use gate::*;
pub use layers::{Files, Overrides, PlanSource};
pub use load::{Access, LoadedPlan, explain};
pub use problem::{PlanError, Problem};
pub use references::Dependencies;
pub use schema::schema;
pub use workload::*;

use crate::forms::{OneOrMany, ValueOrTable};
use crate::json;

/// A benchmark plan: where to send load, what to send, how much, and what must hold.
#[derive(Debug, Default, Deserialize, JsonSchema)]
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
    pub telemetry: IndexMap<String, crate::telemetry::Host>,
    /// The tree that the typed fields came from, for making variants of them.
    #[serde(skip)]
    pub tree: Value,
}

/// Keys shared by every table of a kind.
#[derive(Debug, Default, Deserialize, JsonSchema)]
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
    ) -> Result<T, String> {
        let mut table = self.tree[kind][name].clone();
        json::merge(&mut table, patch);
        T::deserialize(&table).map_err(|error| error.to_string())
    }

    /// Whether running the plan would start any command that it names.
    pub fn has_commands(&self) -> bool {
        self.finally.is_some()
            || self
                .endpoint
                .values()
                .any(|e| e.start.is_some() || e.stop.is_some())
    }

    /// The workloads that send `name`'s requests, with their weights: itself, or the parts of its mix.
    pub fn parts<'a>(&'a self, name: &'a str) -> Vec<(&'a str, f64)> {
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
