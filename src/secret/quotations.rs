//! Removes what a server's error message quotes from a private prompt.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::redactor::HIDDEN;

/// This many letters in common are a quotation.
const QUOTATION_LETTERS: usize = 16;
/// A shorter text must match whole, and have at least this many letters.
const MIN_LETTERS: usize = 6;

/// Letters outside ASCII as JSON, Python or HTML escape them, which match no text that was sent.
static ESCAPED_LETTERS: LazyLock<Regex> = LazyLock::new(|| {
    let letter = r"(?:\\+u[[:xdigit:]]{4}|\\+x[[:xdigit:]]{2}|&#x?[[:xdigit:]]+;)";
    Regex::new(&format!(r"{letter}(?:.{{0,16}}?{letter})+")).expect("the pattern is valid")
});

/// A server's message without any text that it quotes from the request's `body`.
pub fn without_quotations(message: &str, body: &[u8]) -> String {
    let body = serde_json::from_slice(body).unwrap_or(Value::Null);
    let mut texts = Vec::new();
    collect_texts(&body, &mut texts);
    without_quotations_of(message, &texts)
}

pub fn without_quotations_of(message: &str, texts: &[&str]) -> String {
    let (offsets, message_letters): (Vec<usize>, Vec<char>) = letters(message).unzip();
    let mut is_quoted = vec![false; message.len()];
    for text in texts {
        // A nonce is left off, or a short prompt after one would not match whole.
        let text = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let sent: String = letters(text).map(|(_, c)| c).collect();
        let len = sent
            .chars()
            .take(QUOTATION_LETTERS)
            .count()
            .max(MIN_LETTERS);
        for (start, window) in message_letters.windows(len).enumerate() {
            if sent.contains(&String::from_iter(window)) {
                is_quoted[offsets[start]..=offsets[start + len - 1]].fill(true);
            }
        }
    }

    let mut kept = String::new();
    for (offset, c) in message.char_indices() {
        if !is_quoted[offset] {
            kept.push(c);
        } else if !kept.ends_with(HIDDEN) {
            kept.push_str(HIDDEN);
        }
    }
    if texts.iter().all(|text| text.is_ascii()) {
        return kept;
    }
    ESCAPED_LETTERS.replace_all(&kept, HIDDEN).into_owned()
}

/// The letters and digits of a text, each with its offset. However a server escapes a quotation,
/// these stay the same.
fn letters(text: &str) -> impl Iterator<Item = (usize, char)> + '_ {
    text.char_indices().filter(|&(offset, c)| {
        let is_escape = text[..offset].ends_with('\\') && "nrt".contains(c);
        c.is_alphanumeric() && !is_escape
    })
}

fn collect_texts<'a>(value: &'a Value, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => {
            for item in items {
                collect_texts(item, texts);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if !["model", "role", "type"].contains(&name.as_str()) {
                    collect_texts(field, texts);
                }
            }
        }
        _ => {}
    }
}
