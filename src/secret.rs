//! Keeps keys, secret headers and credentials in URLs out of everything that is printed or saved.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";

/// Values that launch scripts use to mean that a server needs no key.
pub fn means_no_key(key: &str) -> bool {
    ["", "none", "off", "dummy", "0"].iter().any(|word| key.trim().eq_ignore_ascii_case(word))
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
        [r#"(://)([^/ \t\n"']*)(@)"#, r#"([?&][A-Za-z0-9_.-]+=)([^& \t\n"']+)()"#]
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
pub struct Secrets(Vec<String>);

impl Secrets {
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
        self.0.extend([secret.to_owned(), json.to_owned(), json.replace('/', "\\/"), percent]);
        // Longest first, so that a secret that contains another is hidden whole.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
    }

    pub fn scrub(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// Also hides text under any name that sounds secret: servers list their own keys among their settings.
    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match is_secret_name(name) && (field.is_string() || field.is_array()) {
                        true => *field = HIDDEN.into(),
                        false => self.scrub_json(field),
                    }
                }
            }
            _ => {}
        }
    }
}

/// A server's message without any stretch of text that it quotes from the request's `body`.
pub fn without_quotes(message: &str, body: &[u8]) -> String {
    /// Long enough that a match is a quotation, and not a field's name.
    const STRETCH: usize = 20;
    let (bytes, mut quoted) = (message.as_bytes(), vec![false; message.len()]);
    for (start, stretch) in bytes.windows(STRETCH).enumerate().step_by(2) {
        if memchr::memmem::find(body, stretch).is_some() {
            quoted[start..start + STRETCH].fill(true);
        }
    }
    let mut kept = String::new();
    for word in message.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let start = word.as_ptr() as usize - bytes.as_ptr() as usize;
        match quoted[start..start + word.len()].contains(&true) {
            true if kept.ends_with(HIDDEN) => {}
            true => kept += HIDDEN,
            false => kept += word,
        }
    }
    kept
}
