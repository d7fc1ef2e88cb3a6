//! The one redactor. A secret is registered when it is read, and is hidden from then on wherever
//! its value turns up, whichever key of the plan it came from.
//!
//! `redact` stands at the results writer and at the printer, and hides whole secrets. `redact_echo`
//! is for what a server or a command says. That may quote a secret in part, and hiding a few words
//! too many there damages no record.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use parking_lot::RwLock;
use serde_json::Value;

use super::names::is_secret_name;

pub const HIDDEN: &str = "[hidden]";
/// Hiding a value such as `1` would garble every message and protect nothing.
const MIN_ECHO_BYTES: usize = 4;
/// A shorter secret, such as `test`, could also be a field's name or part of a hash.
const MIN_UNMISTAKABLE_BYTES: usize = 12;
/// This many characters in a row from a secret are a partial echo of it.
const FRAGMENT_CHARS: usize = 10;

static SECRETS: RwLock<TextSet> = RwLock::new(TextSet::EMPTY);
static ECHOES: RwLock<TextSet> = RwLock::new(TextSet::EMPTY);

/// Hides a credential in everything that is printed or saved from now on.
pub fn protect(secret: &str) {
    protect_from_echo(secret);
    if secret.len() >= MIN_UNMISTAKABLE_BYTES {
        SECRETS.write().add(spellings(secret));
    }
}

/// Hides a value only in what others say. It may be a credential, but it may as well be the name of
/// a model or a team, which the results hold rightly elsewhere.
pub fn protect_from_echo(value: &str) {
    if value.len() < MIN_ECHO_BYTES {
        return;
    }
    let mut fragments = Vec::new();
    for spelling in spellings(value) {
        let chars: Vec<char> = spelling.chars().collect();
        let len = FRAGMENT_CHARS.min(chars.len());
        fragments.extend(chars.windows(len).map(String::from_iter));
    }
    ECHOES.write().add(fragments);
}

pub fn has_secrets() -> bool {
    ECHOES.read().searcher.is_some()
}

/// Our own output, without any credential.
pub fn redact(text: &str) -> Cow<'_, str> {
    SECRETS.read().hide_in(text)
}

/// Someone else's words, without any protected value or long part of one.
pub fn redact_echo(text: &str) -> String {
    ECHOES.read().hide_in(text).into_owned()
}

/// Also hides text under any name that sounds secret: servers list their own keys among their
/// settings.
pub fn redact_echo_in_json(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact_echo(text),
        Value::Array(items) => {
            for item in items {
                redact_echo_in_json(item);
            }
        }
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                if is_secret_name(&name) && (field.is_string() || field.is_array()) {
                    field = HIDDEN.into();
                } else {
                    redact_echo_in_json(&mut field);
                }
                fields.insert(redact_echo(&name), field);
            }
        }
        _ => {}
    }
}

/// The ways in which a secret may be written: as it is, escaped for JSON, or encoded for a URL.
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

struct TextSet {
    texts: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

impl TextSet {
    const EMPTY: Self = Self {
        texts: BTreeSet::new(),
        searcher: None,
    };

    fn add(&mut self, texts: Vec<String>) {
        let known = self.texts.len();
        self.texts.extend(texts);
        if self.texts.len() > known {
            let searcher = AhoCorasick::new(&self.texts);
            self.searcher = Some(searcher.expect("secrets are far under the searcher's limit"));
        }
    }

    /// Matches that overlap or touch are hidden as one.
    fn hide_in<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let searcher = self.searcher.as_ref();
        let Some(searcher) = searcher.filter(|searcher| searcher.is_match(text)) else {
            return text.into();
        };
        let found = searcher.find_overlapping_iter(text);
        let ranges = found.map(|found| found.range()).collect();
        crate::text::replace_ranges(text, ranges, |_| HIDDEN.into()).into()
    }
}
