//! How one sitting's server differs from another's.

use crate::json::{self, Object};
use crate::planner::{FINGERPRINT_KEY, START_KEY, short_digest};
use crate::results::{Results, Run, ServerInfo, without_addresses};

/// All that a sitting knows of the server that one of its runs measured.
#[derive(Clone, Debug, Default)]
pub struct ServerIdentity {
    info: ServerInfo,
    /// A hash of the command that started it.
    start: Option<serde_json::Value>,
    /// A hash of each fingerprint file's contents, by its key in the plan.
    fingerprints: Object,
    /// Their names, which a baseline does not keep.
    fingerprint_names: Object,
}

impl ServerIdentity {
    pub fn of(results: &Results, run: &Run) -> Self {
        let info = results
            .servers
            .get(run.axis("endpoint"))
            .map(without_addresses);
        let mut identity = Self {
            info: info.unwrap_or_default(),
            start: run.setup.get(START_KEY).cloned(),
            ..Self::default()
        };
        for (key, input) in run
            .inputs
            .iter()
            .filter(|(key, _)| key.starts_with(FINGERPRINT_KEY))
        {
            identity
                .fingerprints
                .insert(key.clone(), input.contents.clone().into());
            if let Some(name) = results
                .header
                .inputs
                .keys()
                .find(|name| short_digest(name) == input.path)
            {
                identity
                    .fingerprint_names
                    .insert(key.clone(), name.clone().into());
            }
        }
        identity
    }

    /// Its family and version.
    pub fn version(&self) -> String {
        match &self.info.version {
            Some(version) if self.info.simulated => version.clone(),
            Some(version) => format!("{} {version}", self.info.kind),
            None => self.info.kind.to_string(),
        }
    }

    /// Each difference in words.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for difference in self.info.differences(&new.info) {
            let text = difference.to_string();
            if let Some(setting) = text.strip_prefix("settings.") {
                // A setting that is on one side only counts, since a server lists none that is off.
                changes.push(setting.to_owned());
            } else if difference.has_both_values() && difference.key != "shows_cache_hits" {
                changes.push(text);
            }
        }
        if self.start.is_some() && new.start.is_some() && self.start != new.start {
            changes.push("its `start` command".into());
        }
        for difference in json::flat_differences(&self.fingerprints, &new.fingerprints) {
            if difference.has_both_values() {
                changes.push(match new.fingerprint_names.get(&difference.key) {
                    Some(name) => format!("the fingerprint {}", json::to_text(name)),
                    None => "a fingerprint file".into(),
                });
            }
        }
        changes
    }
}
