//! The simulated model's tokenizer and chat template.

use serde_json::{Value, json};

const IMAGE_TOKENS: usize = 256;
const VOCABULARY: u32 = 50_000;
const MAX_TOKEN_LETTERS: usize = 7;

/// Folds `value` into a hash.
pub fn mix(hash: u64, value: u64) -> u64 {
    let mixed = (hash ^ value)
        .wrapping_add(0x9e37_79b9_7f4a_7c15)
        .wrapping_mul(0xbf58_476d_1ce4_e5b9);
    mixed ^ (mixed >> 29)
}

pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |hash, byte| mix(hash, byte.into()))
}

/// A token is a few letters or any one other character, with the space before it.
pub fn split(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let space = usize::from(*text.as_bytes().first()? == b' ');
        let letters = text.as_bytes()[space..]
            .iter()
            .take(MAX_TOKEN_LETTERS)
            .take_while(|byte| byte.is_ascii_alphabetic())
            .count();
        let (token, rest) = text.split_at(text.ceil_char_boundary(space + letters.max(1)));
        text = rest;
        Some(token)
    })
}

fn encode(text: &str, tokens: &mut Vec<u32>) {
    for token in split(text) {
        let id = token.bytes().fold(7u32, |id, byte| {
            id.wrapping_mul(31).wrapping_add(byte.into())
        });
        tokens.push(id % VOCABULARY);
    }
}

/// The prompt of a request to any route, through the chat template if it is made of messages.
pub fn prompt_tokens(body: &Value) -> Vec<u32> {
    let mut tokens = Vec::new();
    for tool in body["tools"].as_array().into_iter().flatten() {
        let name = tool["name"].as_str().or(tool["function"]["name"].as_str());
        encode(name.unwrap_or_default(), &mut tokens);
    }
    if !body["system"].is_null() {
        encode_content(
            &json!({ "role": "system", "content": body["system"] }),
            &mut tokens,
        );
    }
    for field in [
        "messages",
        "input",
        "prompt",
        "text",
        "input_ids",
        "query",
        "documents",
    ] {
        encode_content(&body[field], &mut tokens);
    }
    if body["messages"].is_array() || body["input"][0].is_object() {
        encode("<assistant>\n", &mut tokens);
    }
    tokens
}

fn encode_content(content: &Value, tokens: &mut Vec<u32>) {
    match content {
        Value::String(text) => encode(text, tokens),
        Value::Number(id) => tokens.push(id.as_u64().unwrap_or_default() as u32),
        Value::Array(parts) => {
            for part in parts {
                encode_content(part, tokens);
            }
        }
        Value::Object(_)
            if content["type"]
                .as_str()
                .is_some_and(|kind| kind.contains("image")) =>
        {
            tokens.extend([hash(&content.to_string()) as u32; IMAGE_TOKENS]);
        }
        Value::Object(_) => {
            let role = content["role"].as_str();
            if let Some(role) = role {
                encode(&format!("<{role}>\n"), tokens);
            }
            for field in ["content", "text", "output"] {
                encode_content(&content[field], tokens);
            }
            if role.is_some() {
                encode("\n", tokens);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}
