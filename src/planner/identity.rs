//! What work a cell does. `compare`, `gate`, `plan --diff`, `resume` and `rerun` all ask this
//! whether two things are the same work.
//!
//! Settings are taken from the recorded plan, as they were written there. So no secret or private
//! text is in an identity, and it can be compared with the runs of any earlier release.

use enum_map::EnumMap;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cell::{Cell, CellWorkload};
use crate::hash::sha256_json;
use crate::json::{self, Difference, Object};
use crate::plan::{
    Api, BENCH_KEYS, ENDPOINT_KEYS, InputHashes, KeyRoles, PLAN_KEYS, PromptFormat, Role,
    WORKLOAD_KEYS, without_axis_lists,
};
use crate::results::Run;

/// A run's record holds a hash in place of any text longer than this.
const MAX_RECORDED_TEXT: usize = 24;

/// Why two identities are compared. Each purpose looks at some of the roles.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Can the figures of one be the baseline of the other?
    Comparable,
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
    fn compares_setting(self, role: Role) -> bool {
        let decides_figures = matches!(role, Role::Load | Role::Slo | Role::Prompts);
        match self {
            Self::Comparable => decides_figures,
            Self::MatchesPlan => decides_figures || role == Role::Expect,
            Self::Review => !matches!(role, Role::Server | Role::Fingerprint),
            Self::SameInputs => false,
            Self::Continuable => true,
        }
    }

    fn compares_input(self, role: Role) -> bool {
        match self {
            Self::Comparable | Self::MatchesPlan | Self::Review => self.compares_setting(role),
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
    settings: EnumMap<Role, Object>,
    inputs: IndexMap<String, InputFile>,
    /// Set if the work has been done. The run says whether it was simulated, and which prompts it
    /// really sent.
    run: Option<&'a Run>,
}

/// A cell's identity as a run's record holds it: without paths, and with long values hashed.
pub struct RecordedWork {
    /// The load and the SLO.
    pub terms: Object,
    /// The prompts and the `expect`.
    pub wording: Object,
}

impl RecordedWork {
    pub fn of(recorded_plan: &Value, cell: &Cell) -> Self {
        let mut planned = WorkIdentity::planned(recorded_plan, cell, &InputHashes::new());
        let mut terms = std::mem::take(&mut planned.settings[Role::Load]);
        terms.append(&mut planned.settings[Role::Slo]);
        // What `vary` changes in the wording is already among the cell's axes.
        let mut wording = Object::new();
        for sent in &cell.workloads {
            for key in WORKLOAD_KEYS
                .keys_with(Role::Prompts)
                .chain(WORKLOAD_KEYS.keys_with(Role::Expect))
            {
                if let Some(written) = recorded_plan["workload"][&sent.name].get(key) {
                    json::flatten(&json::dotted(&sent.name, key), written, &mut wording);
                }
            }
        }
        Self {
            terms: abridged(terms),
            wording: abridged(wording),
        }
    }
}

fn abridged(mut settings: Object) -> Object {
    settings.retain(|key, _| !key.ends_with(".file") && !key.contains(".file."));
    for value in settings.values_mut() {
        if value.is_array()
            || value
                .as_str()
                .is_some_and(|text| text.len() > MAX_RECORDED_TEXT)
        {
            *value = format!("#{}", &sha256_json(value)[..12]).into();
        }
    }
    settings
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
            |_| "",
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

    /// What the run of a cell would record, to compare with one that was recorded.
    pub fn as_recorded(recorded_plan: &Value, cell: &Cell) -> Self {
        let RecordedWork { terms, wording } = RecordedWork::of(recorded_plan, cell);
        Self::from_record(&terms, &wording)
    }

    /// The work that a run did.
    pub fn of_run(run: &'a Run) -> Self {
        Self {
            run: Some(run),
            ..Self::from_record(&run.terms, &run.wording)
        }
    }

    fn from_record(terms: &Object, wording: &Object) -> Self {
        let mut identity = Self::default();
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
            let is_default_stream = key.rsplit('.').next() == Some("stream") && *value == true;
            !is_default_stream && !key.starts_with("requests")
        });
        if let Some(requests) = cell.requests()
            && requests != u64::from(cell.streams())
        {
            load.insert("requests".into(), requests.into());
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
            for difference in json::flat_differences(old_settings, &new.settings[role]) {
                // What a variable will be is not known offline, so it cannot be said to differ from
                // a run's value.
                if self.run.is_none()
                    || runs.is_some()
                    || !is_unread_variable(&new.settings[role], &difference.key)
                {
                    found.push(WorkDifference::Setting(difference));
                }
            }
        }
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

fn is_unread_variable(settings: &Object, key: &str) -> bool {
    settings
        .keys()
        .filter_map(|key| key.strip_suffix(".env"))
        .any(|reference| key.starts_with(reference))
}

/// Runs that are limited by time may differ in how many requests they sent, and still agree on
/// those they share.
fn sent_same_prompts(a: &Run, b: &Run) -> bool {
    let first_agree = a
        .hashes
        .iter()
        .zip(&b.hashes)
        .all(|(a, b)| a.index != b.index || a.prompt == b.prompt);
    first_agree && (a.requests != b.requests || a.prompts_digest == b.prompts_digest)
}
