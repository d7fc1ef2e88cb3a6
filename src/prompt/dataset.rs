//! Prompts from a file: bare text, OpenAI messages or ShareGPT conversations.

use std::path::Path;

use serde_json::{Value, json};

use super::records::{Record, Sample, TextUnit};
use crate::random::Rng;
use crate::text::suggest;

const USUAL_FIELDS: [&str; 4] = ["messages", "conversations", "prompt", "text"];

pub struct Dataset {
    records: Vec<Record>,
    field: Option<String>,
    /// Whether the file has more records than were kept.
    pub is_sampled: bool,
}

impl Dataset {
    pub fn load(path: &Path, field: Option<&str>, seed: u64) -> Result<Self, String> {
        let mut sample = Sample::new(Rng::named(&[&seed, &"dataset"]));
        let columns = field.map_or(USUAL_FIELDS.to_vec(), |field| vec![field]);
        sample
            .read(path, &columns, TextUnit::Line)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let (seen, records) = (sample.seen, sample.shuffled());
        let dataset = Self {
            is_sampled: seen > records.len() as u64,
            records,
            field: field.map(String::from),
        };
        (0..dataset.len())
            .try_for_each(|position| dataset.messages(position).map(drop))
            .map_err(|why| format!("{}, {why}", path.display()))?;
        if seen == 0 {
            Err(format!("{} has no records", path.display()))
        } else {
            Ok(dataset)
        }
    }

    pub fn len(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn messages(&self, position: u64) -> Result<Vec<Value>, String> {
        let record = &self.records[position as usize];
        record
            .value()
            .and_then(|value| messages_of(value, self.field.as_deref()))
            .map_err(|why| format!("{}: {why}", record.place()))
    }
}

/// The named field of a record, which may be a dotted path, or else the first of the `usual` ones.
pub fn field_of(mut record: Value, field: Option<&str>, usual: &[&str]) -> Result<Value, String> {
    let Some(fields) = record.as_object_mut() else {
        return Ok(record);
    };
    let names = field.as_ref().map_or(usual, std::slice::from_ref);
    if let Some(value) = names.iter().find_map(|name| {
        fields
            .get_mut(*name)
            .map(Value::take)
            .filter(|value| !value.is_null())
    }) {
        return Ok(value);
    }
    if let Some(name) = names.iter().find(|name| fields.contains_key(**name)) {
        return Err(format!("its `{name}` is null"));
    }
    let advice = suggest(field.unwrap_or_default(), fields.keys());
    let nested =
        field.and_then(|field| record.pointer_mut(&format!("/{}", field.replace('.', "/"))));
    nested.map(Value::take).ok_or_else(|| {
        format!(
            "it has no `{}`; set `field`: {advice}",
            names.join("` or `")
        )
    })
}

/// A record as chat messages that end where the model should speak.
pub fn messages_of(record: Value, field: Option<&str>) -> Result<Vec<Value>, String> {
    let mut messages = match field_of(record, field, &USUAL_FIELDS)? {
        Value::String(text) if text.trim().is_empty() => return Err("its prompt is empty".into()),
        Value::String(text) => return Ok(vec![json!({ "role": "user", "content": text })]),
        Value::Array(turns) => turns
            .into_iter()
            .map(message_of)
            .collect::<Result<Vec<_>, _>>()?,
        _ => return Err("its prompt is neither text nor a list of messages".into()),
    };
    while messages
        .pop_if(|message| message["role"] == "assistant")
        .is_some()
    {}
    if messages.iter().any(|message| message["role"] == "user") {
        Ok(messages)
    } else {
        Err("it has no user message".into())
    }
}

fn message_of(mut turn: Value) -> Result<Value, String> {
    if let Some(role) = turn["role"].as_str().map(|role| role.trim().to_lowercase()) {
        turn["role"] = role.into();
        return Ok(turn);
    }
    if turn.is_string() {
        return Ok(json!({ "role": "user", "content": turn }));
    }
    // ShareGPT names a reply after whichever model gave it.
    let role = match turn["from"].as_str().filter(|_| turn["value"].is_string()) {
        Some("human" | "user") => "user",
        Some("system") => "system",
        Some(_) => "assistant",
        None => return Err("a message needs `role` and `content`, or `from` and `value`".into()),
    };
    Ok(json!({ "role": role, "content": turn["value"].take() }))
}
