//! A cell's work identity as a run's record holds it: without paths, and with long values hashed.

use indexmap::IndexMap;
use serde_json::Value;

use super::cell::{Cell, CellWorkload};
use super::identity::{Purpose, WorkDifference, WorkIdentity};
use crate::hash::{sha256, sha256_json};
use crate::json::{self, Object};
use crate::plan::{InputHashes, Role, WORKLOAD_KEYS};
use crate::results::{RecordedInput, Run};

/// A run's record holds a hash in place of any text longer than this.
const MAX_RECORDED_TEXT: usize = 24;
const SHORT_HASH_DIGITS: usize = 12;
const URL_KEY: &str = "endpoint.url";
pub const START_KEY: &str = "endpoint.start";
pub const FINGERPRINT_KEY: &str = "endpoint.fingerprint";
/// These are waits for the server to come up or to fall idle, and limit no request.
const WAIT_KEYS: [&str; 3] = [
    "endpoint.timeout.connect",
    "endpoint.timeout.idle",
    "endpoint.timeout.ready",
];

pub struct RecordedWork {
    /// The load and the SLO.
    pub terms: Object,
    /// The prompts and the `expect`.
    pub wording: Object,
    /// The model, and the limits under which a run is valid.
    pub setup: Object,
    pub inputs: IndexMap<String, RecordedInput>,
    /// The keys that the plan takes from a variable which was not read.
    unread: Vec<String>,
}

impl RecordedWork {
    /// `hashes` are those of the plan's files, as far as they are known.
    pub fn of(recorded_plan: &Value, cell: &Cell, hashes: &InputHashes) -> Self {
        let mut settings = WorkIdentity::planned(recorded_plan, cell, &InputHashes::new()).settings;
        let mut inputs = IndexMap::new();
        let mut unread = Vec::new();
        for (role, settings) in &settings {
            for (key, value) in settings {
                for (key, text) in texts_in(key, value) {
                    unread.extend(key.strip_suffix(".env").map(String::from));
                    if role != Role::Server && names_a_file(&key) {
                        inputs.insert(key, recorded_input(text, role, hashes));
                    }
                }
            }
        }

        let mut terms = std::mem::take(&mut settings[Role::Load]);
        terms.append(&mut settings[Role::Slo]);

        // What `vary` changes in the wording is already among the cell's axes.
        let mut wording = Object::new();
        for sent in &cell.workloads {
            add_wording(recorded_plan, sent, &mut wording);
        }

        let mut setup = Object::new();
        for role in [
            Role::Model,
            Role::Method,
            Role::ErrorAllowance,
            Role::Warmup,
        ] {
            setup.append(&mut settings[role]);
        }
        if let Some(background) = &cell.background {
            add_wording(recorded_plan, background, &mut setup);
        }
        setup.retain(|key, _| !WAIT_KEYS.iter().any(|wait| key.starts_with(wait)));
        for value in setup.values_mut() {
            if value
                .as_str()
                .is_some_and(|text| text.starts_with(['/', '.', '~']))
            {
                *value = short_hash(value);
            }
        }
        // Two APIs may do the same work and so pair, but only one of them is the plan's.
        if let Some(api) = recorded_plan["endpoint"][&cell.endpoint].get("api") {
            setup.insert("endpoint.api".into(), api.clone());
        }
        if let Some(url) = settings[Role::Server].get(URL_KEY) {
            setup.insert(URL_KEY.into(), short_hash(url));
        }
        Self {
            terms: abridged(terms),
            wording: abridged(wording),
            setup: abridged(setup),
            inputs,
            unread,
        }
    }

    /// How the work that `run` did differs from this.
    pub fn differences_from(&self, run: &Run) -> Vec<WorkDifference> {
        let planned =
            WorkIdentity::from_record(&self.terms, &self.wording, &self.setup, &self.inputs);
        let mut differences = WorkIdentity::of_run(run).differences(&planned, Purpose::MatchesPlan);
        differences.retain(|difference| match difference {
            // One server has many addresses, but the plan's server is not a simulator at another.
            WorkDifference::Setting(setting) if setting.key == URL_KEY => {
                run.simulated && !self.is_unread(URL_KEY)
            }
            WorkDifference::Setting(setting) => !self.is_unread(&setting.key),
            WorkDifference::RecordedInput(key) => !self.is_unread(key),
            _ => true,
        });
        differences
    }

    /// What a variable will be is not known offline, so it cannot be said to differ from a run's
    /// value.
    fn is_unread(&self, key: &str) -> bool {
        self.unread.iter().any(|reference| {
            let rest = key.strip_prefix(reference);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        })
    }
}

fn add_wording(recorded_plan: &Value, sent: &CellWorkload, into: &mut Object) {
    for role in [Role::Prompts, Role::Expect] {
        for key in WORKLOAD_KEYS.keys_with(role) {
            if let Some(written) = recorded_plan["workload"][&sent.name].get(key) {
                json::flatten(&json::dotted(&sent.name, key), written, into);
            }
        }
    }
}

/// Each text inside a setting, with its dotted key.
fn texts_in<'a>(key: &str, value: &'a Value) -> Vec<(String, &'a str)> {
    match value {
        Value::String(text) => vec![(key.into(), text)],
        Value::Array(items) => {
            let items = items.iter().enumerate();
            items
                .flat_map(|(index, item)| texts_in(&format!("{key}.{index}"), item))
                .collect()
        }
        Value::Object(fields) => {
            let fields = fields.iter();
            fields
                .flat_map(|(name, field)| texts_in(&json::dotted(key, name), field))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn shortened(hash: &str) -> String {
    hash.chars().take(SHORT_HASH_DIGITS).collect()
}

/// What a record holds in place of an input's path.
pub fn short_digest(path: &str) -> String {
    shortened(&sha256(path))
}

fn recorded_input(path: &str, role: Role, hashes: &InputHashes) -> RecordedInput {
    RecordedInput {
        path: short_digest(path),
        contents: hashes.get(path).map(|hash| shortened(hash)),
        is_load: role == Role::Load,
    }
}

fn names_a_file(key: &str) -> bool {
    let key = key.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    key.ends_with(".file") || [FINGERPRINT_KEY, "endpoint.tokenizer"].contains(&key)
}

fn short_hash(value: &Value) -> Value {
    format!("#{}", &sha256_json(value)[..SHORT_HASH_DIGITS]).into()
}

fn abridged(mut settings: Object) -> Object {
    settings.retain(|key, _| !key.ends_with(".file") && !key.contains(".file."));
    for value in settings.values_mut() {
        if value.is_array()
            || value
                .as_str()
                .is_some_and(|text| text.len() > MAX_RECORDED_TEXT)
        {
            *value = short_hash(value);
        }
    }
    settings
}
