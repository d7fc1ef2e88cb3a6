//! Chat messages in OpenAI's layout.

use serde_json::{Value, json};

pub fn message(role: &str, text: String) -> Value {
    // `json!` would copy the text, which can be megabytes.
    Value::from_iter([("role", Value::from(role)), ("content", text.into())])
}

pub fn user_message(text: String) -> Value {
    message("user", text)
}

/// Puts `pieces` at the very start of a message.
pub fn prepend_text(message: &mut Value, pieces: &[&str]) {
    match &mut message["content"] {
        Value::Array(parts) => parts.insert(0, json!({ "type": "text", "text": pieces.concat() })),
        content => {
            let mut pieces = pieces.to_vec();
            pieces.push(content.as_str().unwrap_or_default());
            *content = pieces.concat().into();
        }
    }
}

pub(super) fn append_image(message: &mut Value, url: String) {
    let content = &mut message["content"];
    let mut parts = match content.take() {
        Value::Array(parts) => parts,
        text => vec![json!({ "type": "text", "text": text })],
    };
    parts.push(json!({ "type": "image_url", "image_url": { "url": url } }));
    *content = parts.into();
}
