//! Keeps keys, secret headers and credentials in URLs out of everything that is printed or saved.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";

/// Values that launch scripts use to mean that a server needs no key.
pub fn means_no_key(key: &str) -> bool {
    ["", "none", "off", "dummy", "0"]
        .iter()
        .any(|word| key.trim().eq_ignore_ascii_case(word))
}

/// Whether a header, field or variable of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    const ENDINGS: [&str; 10] = [
        "key",
        "token",
        "secret",
        "password",
        "passwd",
        "auth",
        "authorization",
        "cookie",
        "credential",
        "credentials",
    ];
    let name = name.to_lowercase();
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The one query parameter that is known not to be a credential.
pub const PUBLIC_PARAMETER: &str = "api-version";

/// Replaces the user information and the query values of every URL in `text`.
pub fn hide_in_urls(text: &str, cover: impl Fn(&str) -> String) -> String {
    static PARTS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r#"(://)([^/ \t\n"']*)(@)"#,
            r#"([?&][A-Za-z0-9_.-]+=)([^& \t\n"']+)()"#,
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    if !text.contains(['@', '=']) {
        return text.to_owned();
    }
    PARTS.iter().fold(text.to_owned(), |text, part| {
        let replace = |found: &Captures| match found[1].contains(PUBLIC_PARAMETER) {
            true => found[0].to_owned(),
            false => format!("{}{}{}", &found[1], cover(&found[2]), &found[3]),
        };
        part.replace_all(&text, replace).into_owned()
    })
}

pub fn public_url(url: &str) -> String {
    hide_in_urls(url, |_| HIDDEN.into())
}

/// The secrets of one endpoint, to be removed from whatever its server says.
#[derive(Clone, Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        // Hiding a value such as `1` would garble every message and protect nothing.
        if secret.len() < 4 {
            return;
        }
        let json = Value::from(secret).to_string();
        let json = &json[1..json.len() - 1];
        let percent: String = reqwest::Url::parse_with_params("x:", [("", secret)])
            .ok()
            .and_then(|url| Some(url.query()?[1..].to_owned()))
            .unwrap_or_else(|| secret.to_owned());
        self.0.extend([
            secret.to_owned(),
            json.to_owned(),
            json.replace('/', "\\/"),
            percent,
        ]);
        // Longest first, so that a secret that contains another is hidden whole.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
    }

    pub fn redact(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// Also hides text under any name that sounds secret: servers list their own keys among their settings.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match is_secret_name(name) && (field.is_string() || field.is_array()) {
                        true => *field = HIDDEN.into(),
                        false => self.redact_json(field),
                    }
                }
            }
            _ => {}
        }
    }
}

/// The narrower test for places such as a request's body, where `stop_token` and `cache_key` are no secrets.
pub fn is_credential_name(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        "apikey",
        "secret",
        "password",
        "authorization",
        "accesstoken",
        "authtoken",
        "hftoken",
    ];
    let name = name.to_lowercase().replace(['-', '_'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The letters and digits of a text, each with its place. However a server escapes a quotation, these stay the same.
fn letters(text: &str) -> impl Iterator<Item = (usize, char)> + '_ {
    text.char_indices().filter(|(at, c)| {
        c.is_alphanumeric() && !(text[..*at].ends_with('\\') && "nrt".contains(*c))
    })
}

fn texts_in<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| texts_in(item, found)),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !["model", "role", "type"].contains(&name.as_str()))
            .for_each(|(_, field)| texts_in(field, found)),
        _ => {}
    }
}

/// A server's message without any text that it quotes from the request's `body`.
pub fn without_quotes(message: &str, body: &[u8]) -> String {
    /// This many letters in common are a quotation. A shorter text must match whole, and be more than a word.
    const STRETCH: usize = 16;
    const SHORTEST: usize = 6;
    let (body, mut texts) = (
        serde_json::from_slice(body).unwrap_or(Value::Null),
        Vec::new(),
    );
    texts_in(&body, &mut texts);
    let (places, said): (Vec<usize>, Vec<char>) = letters(message).unzip();
    let mut quoted = vec![false; message.len()];
    // A nonce is left off, or a short prompt after one would not match whole.
    for text in texts
        .iter()
        .map(|text| text.trim_start_matches(|c: char| c.is_ascii_digit()))
    {
        let sent: String = letters(text).map(|(_, c)| c).collect();
        let len = sent.chars().take(STRETCH).count().max(SHORTEST);
        for (start, _) in said
            .windows(len)
            .enumerate()
            .filter(|(_, stretch)| sent.contains(&String::from_iter(*stretch)))
        {
            quoted[places[start]..=places[start + len - 1]].fill(true);
        }
    }
    let mut kept = String::new();
    for (at, c) in message.char_indices() {
        match quoted[at] {
            true if kept.ends_with(HIDDEN) => {}
            true => kept += HIDDEN,
            false => kept.push(c),
        }
    }
    kept
}
