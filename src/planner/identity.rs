//! What work a cell does. `compare`, `gate`, `plan --diff`, `resume` and `rerun` all ask this
//! whether two things are the same work.
//!
//! Settings are taken from the recorded plan, as they were written there. So no secret or private
//! text is in an identity, and it can be compared with the runs of any earlier release.

use enum_map::EnumMap;
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Value, json};

use super::cell::{Cell, CellWorkload};
use crate::json::{self, Difference, Object};
use crate::metric::{Figure, RunMetric};
use crate::plan::{
    Api, BENCH_KEYS, ENDPOINT_KEYS, InputHashes, KeyRoles, PLAN_KEYS, PromptFormat, Role,
    WORKLOAD_KEYS, without_axis_lists,
};
use crate::results::{RecordedInput, Run};

/// Settings that say what would hold without them.
const WRITTEN_DEFAULTS: [(&str, &str); 7] = [
    ("arrival", "poisson"),
    ("endpoint.api", "chat"),
    ("max_errors", "0"),
    ("max_errors", "0%"),
    ("slo.share", "95%"),
    ("slo.stop_at_miss", "false"),
    ("warmup", "1"),
];

/// Why two identities are compared. Each purpose looks at some of the roles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Can the figures of one be the baseline of the other?
    Comparable,
    /// The same, for the figures that count requests which met an SLO.
    ComparableBySlo,
    /// The same, for those that count replies which met an `expect`.
    ComparableByExpect,
    /// Did these runs do what the plan now asks for?
    MatchesPlan,
    /// What would a reviewer of the plan want to know about this cell?
    Review,
    /// Would the plan's files give the same work as before? Settings may have been changed on
    /// purpose.
    SameInputs,
    /// Is everything the same, so that new runs can join the old ones in one file?
    Continuable,
}

impl Purpose {
    pub fn to_compare(figure: &Figure) -> Self {
        if figure.needs_slo() {
            Self::ComparableBySlo
        } else if figure.needs_expect() {
            Self::ComparableByExpect
        } else {
            Self::Comparable
        }
    }

    fn compares_setting(self, role: Role) -> bool {
        let decides_figures = matches!(role, Role::Load | Role::Prompts);
        match self {
            Self::Comparable => decides_figures,
            Self::ComparableBySlo => decides_figures || role == Role::Slo,
            Self::ComparableByExpect => decides_figures || role == Role::Expect,
            Self::MatchesPlan => role != Role::Procedure,
            // A review lists the changes to an endpoint once, and not in each of its cells.
            Self::Review => !matches!(role, Role::Method | Role::Server | Role::Fingerprint),
            Self::SameInputs => false,
            Self::Continuable => true,
        }
    }

    fn compares_input(self, role: Role) -> bool {
        match self {
            Self::Comparable
            | Self::ComparableBySlo
            | Self::ComparableByExpect
            | Self::MatchesPlan
            | Self::Review => self.compares_setting(role),
            Self::SameInputs | Self::Continuable => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WorkDifference {
    #[error("one side is simulated and the other is real")]
    Simulation,
    #[error("they were rehearsed at different speeds")]
    RehearsalSpeed,
    #[error("{0}")]
    Setting(Difference),
    #[error("{0} was edited")]
    Input(String),
    #[error("{0} was edited")]
    Fingerprint(String),
    #[error("`{0}` is another file, or was edited")]
    RecordedInput(String),
    #[error("the prompts differ")]
    PromptsSent,
}

struct InputFile {
    role: Role,
    hash: String,
}

#[derive(Default)]
pub struct WorkIdentity<'a> {
    /// By role, and then by dotted key.
    pub(super) settings: EnumMap<Role, Object>,
    /// By path, where the identity comes from a plan.
    inputs: IndexMap<String, InputFile>,
    /// By key, where it comes from a record.
    recorded_inputs: IndexMap<String, RecordedInput>,
    /// Set if the work has been done. The run says whether it was simulated, and which prompts it
    /// really sent.
    run: Option<&'a Run>,
}

impl<'a> WorkIdentity<'a> {
    /// The work that a plan asks of a cell. `inputs` are the hashes of the plan's files, as far as
    /// they are known.
    pub fn planned(recorded_plan: &Value, cell: &Cell, inputs: &InputHashes) -> Self {
        let mut identity = Self::default();
        for key in PLAN_KEYS.keys_with(Role::Load) {
            identity.settings[Role::Load].insert(
                key.into(),
                recorded_plan.get(key).cloned().unwrap_or(json!(0)),
            );
        }
        identity.add_table(
            &ENDPOINT_KEYS,
            &recorded_plan["endpoint"][&cell.endpoint],
            |role| if role == Role::Load { "" } else { "endpoint" },
        );
        let bench = patched(&recorded_plan["bench"][&cell.bench_name], &cell.bench_patch);
        identity.add_table(&BENCH_KEYS, &bench, |_| "");
        for (position, sent) in cell.workloads.iter().chain(&cell.background).enumerate() {
            identity.add_workload(
                recorded_plan,
                sent,
                cell.workloads.len() == 1 && position == 0,
            );
        }
        let named_workload = cell.axes["workload"].as_str().unwrap_or_default();
        if let Some(mix) = recorded_plan["workload"][named_workload].get("mix") {
            identity.settings[Role::Load].insert("mix".into(), mix.clone());
        }
        identity.normalise_load(cell);
        identity.add_inputs(inputs);
        identity
    }

    /// The work that a run did.
    pub fn of_run(run: &'a Run) -> Self {
        Self {
            run: Some(run),
            ..Self::from_record(&run.terms, &run.wording, &run.setup, &run.inputs)
        }
    }

    pub(super) fn from_record(
        terms: &Object,
        wording: &Object,
        setup: &Object,
        inputs: &IndexMap<String, RecordedInput>,
    ) -> Self {
        let mut identity = Self {
            recorded_inputs: inputs.clone(),
            ..Self::default()
        };
        identity.settings[Role::Method] = setup.clone();
        for (key, value) in terms {
            let role = if key.starts_with("slo.") {
                Role::Slo
            } else {
                Role::Load
            };
            identity.settings[role].insert(key.clone(), value.clone());
        }
        for (key, value) in wording {
            let role = if key.contains(".expect.") {
                Role::Expect
            } else {
                Role::Prompts
            };
            identity.settings[role].insert(key.clone(), value.clone());
        }
        for settings in identity.settings.values_mut() {
            settings.retain(|key, value| !WRITTEN_DEFAULTS.contains(&(key, &json::to_text(value))));
        }
        identity
    }

    fn add_table<'p>(&mut self, roles: &KeyRoles, table: &Value, prefix: impl Fn(Role) -> &'p str) {
        for (key, value) in table.as_object().into_iter().flatten() {
            match roles.of(key) {
                None | Some(Role::Axis | Role::Layout) => {}
                Some(role) => json::flatten(
                    &json::dotted(prefix(role), key),
                    value,
                    &mut self.settings[role],
                ),
            }
        }
    }

    /// The work of a cell's only workload does not depend on what the workload is called.
    fn add_workload(&mut self, recorded_plan: &Value, sent: &CellWorkload, is_only: bool) {
        let table = patched(&recorded_plan["workload"][&sent.name], &sent.patch);
        self.add_table(&WORKLOAD_KEYS, &table, |role| match role {
            Role::Load | Role::Prompts if is_only => "",
            _ => &sent.name,
        });
    }

    /// Makes different ways of asking for one load equal.
    fn normalise_load(&mut self, cell: &Cell) {
        let load = &mut self.settings[Role::Load];
        // APIs that take the same messages do the same work, and comparing them is a fair question.
        let api = load
            .get("api")
            .and_then(|api| Api::deserialize(api).ok())
            .unwrap_or_default();
        let api = if api.prompt_format() == PromptFormat::Messages {
            Api::Chat
        } else {
            api
        };
        load.shift_insert(1, "api".into(), json!(api));
        load.retain(|key, value| {
            let is_default = matches!(
                (key.rsplit('.').next(), value.as_bool()),
                (Some("stream"), Some(true)) | (Some("logprobs"), Some(false))
            ) && !key.ends_with("body.logprobs");
            !is_default && !key.starts_with("requests")
        });
        if let Some(requests) = cell.requests()
            && requests != u64::from(cell.streams())
        {
            load.insert("requests".into(), requests.into());
        } else if cell.bench.sends_all() && cell.requests().is_none() && !cell.is_trace() {
            load.insert("requests".into(), "all".into());
        }
    }

    /// Gives each input the role of the setting that names it.
    fn add_inputs(&mut self, inputs: &InputHashes) {
        for (name, hash) in inputs {
            let naming = self
                .settings
                .iter()
                .find(|(_, settings)| settings.values().any(|value| mentions(value, name)));
            let role = naming.map_or(Role::Invocation, |(role, _)| role);
            self.inputs.insert(
                name.clone(),
                InputFile {
                    role,
                    hash: hash.clone(),
                },
            );
        }
    }

    /// How `new` differs from this, as far as `purpose` cares. Empty if it is the same work.
    pub fn differences(&self, new: &Self, purpose: Purpose) -> Vec<WorkDifference> {
        let runs = self.run.zip(new.run);
        if let Some((old, new)) = runs {
            if old.simulated != new.simulated {
                return vec![WorkDifference::Simulation];
            }
            if old.rehearsal_speed != new.rehearsal_speed {
                return vec![WorkDifference::RehearsalSpeed];
            }
        }
        let mut found = Vec::new();
        for (role, old_settings) in &self.settings {
            // Between two runs, the prompts that were sent count, and not how the plans worded
            // them.
            if !purpose.compares_setting(role) || (role == Role::Prompts && runs.is_some()) {
                continue;
            }
            let differences = json::flat_differences(old_settings, &new.settings[role]);
            found.extend(differences.into_iter().map(WorkDifference::Setting));
        }
        found.extend(self.recorded_input_differences(new, purpose));
        for (name, input) in &new.inputs {
            if purpose.compares_input(input.role)
                && self
                    .inputs
                    .get(name)
                    .is_some_and(|old| old.hash != input.hash)
            {
                found.push(match input.role {
                    Role::Fingerprint => WorkDifference::Fingerprint(name.clone()),
                    _ => WorkDifference::Input(name.clone()),
                });
            }
        }
        if found.is_empty() && runs.is_some_and(|(old, new)| !sent_same_prompts(old, new)) {
            found.push(WorkDifference::PromptsSent);
        }
        found
    }

    fn recorded_input_differences(&self, new: &Self, purpose: Purpose) -> Vec<WorkDifference> {
        let keys: IndexSet<&String> = self
            .recorded_inputs
            .keys()
            .chain(new.recorded_inputs.keys())
            .collect();
        let differs = |key: &&String| match (
            purpose,
            self.recorded_inputs.get(*key),
            new.recorded_inputs.get(*key),
        ) {
            // A file that is not at hand can be told only by its name.
            (Purpose::MatchesPlan, Some(old), Some(new)) if new.contents.is_none() => {
                old.path != new.path
            }
            (Purpose::MatchesPlan, Some(old), Some(new)) => old.contents != new.contents,
            (Purpose::MatchesPlan, ..) => true,
            (
                Purpose::Comparable | Purpose::ComparableBySlo | Purpose::ComparableByExpect,
                Some(old),
                Some(new),
            ) => old.is_load && old.contents != new.contents,
            _ => false,
        };
        keys.into_iter()
            .filter(differs)
            .map(|key| WorkDifference::RecordedInput(key.clone()))
            .collect()
    }
}

fn patched(table: &Value, patch: &Value) -> Value {
    let mut table = without_axis_lists(table);
    json::merge(&mut table, patch);
    table
}

fn mentions(value: &Value, text: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, text)),
        other => other == text,
    }
}

/// Closed loops that are limited by time may differ in how many requests they sent, and still agree
/// on those they share.
fn sent_same_prompts(a: &Run, b: &Run) -> bool {
    let first_agree = a
        .hashes
        .iter()
        .zip(&b.hashes)
        .all(|(a, b)| a.index != b.index || a.prompt == b.prompt);
    let is_limited_by_time =
        a.terms.contains_key("duration") && a.metrics.of_run(RunMetric::OfferedRate).is_none();
    first_agree
        && ((is_limited_by_time && a.requests != b.requests)
            || a.prompts_digest == b.prompts_digest)
}
