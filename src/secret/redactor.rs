//! Removes an endpoint's secrets from whatever its server says.

use aho_corasick::{AhoCorasick, MatchKind};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::names::is_secret_name;

pub const HIDDEN: &str = "[hidden]";

/// Hiding a value such as `1` would garble every message and protect nothing.
const MIN_SECRET_BYTES: usize = 4;

pub struct Redactor(AhoCorasick);

impl Redactor {
    pub fn new(secrets: &[SecretString]) -> Self {
        let secrets = secrets
            .iter()
            .map(ExposeSecret::expose_secret)
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        // The longest match wins, so that a secret that contains another is hidden whole.
        let searcher = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(secrets.flat_map(spellings));
        Self(searcher.expect("secrets are far smaller than the searcher's limit"))
    }

    pub fn redact(&self, text: &str) -> String {
        let mut redacted = String::with_capacity(text.len());
        self.0
            .replace_all_with(text, &mut redacted, |_, _, redacted| {
                redacted.push_str(HIDDEN);
                true
            });
        redacted
    }

    /// Also hides text under any name that sounds secret: servers list their own keys among their
    /// settings.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    if is_secret_name(name) && (field.is_string() || field.is_array()) {
                        *field = HIDDEN.into();
                    } else {
                        self.redact_json(field);
                    }
                }
            }
            _ => {}
        }
    }
}

/// The ways in which a server may echo a secret: as it is, escaped for JSON, or encoded for a URL.
fn spellings(secret: &str) -> Vec<String> {
    let quoted = Value::from(secret).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let url_encoded = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    vec![
        secret.to_owned(),
        json.to_owned(),
        json.replace('/', "\\/"),
        url_encoded,
    ]
}
