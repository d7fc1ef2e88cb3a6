//! Prompts from a file: bare text, OpenAI messages or ShareGPT conversations.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::data_file::{RawRecord, RecordSample, TextUnit, field_of};
use super::error::{PromptError, RecordError};
use super::messages::user_message;
use crate::plan::PromptSource;
use crate::random::Rng;

const USUAL_FIELDS: [&str; 4] = ["messages", "conversations", "prompt", "text"];

pub struct Dataset {
    path: PathBuf,
    records: Vec<RawRecord>,
    /// Whether the file has more records than were kept.
    pub is_sample: bool,
}

impl Dataset {
    fn load(path: &Path, columns: &[&str], seed: u64) -> Result<Self, PromptError> {
        let sample = RecordSample::read(
            path,
            columns,
            TextUnit::Line,
            Rng::named(&[&seed, &"dataset"]),
        )?;
        let dataset = Self {
            path: path.into(),
            is_sample: sample.is_partial(),
            records: sample.shuffled(),
        };
        if dataset.records.is_empty() {
            return Err(PromptError::EmptyDataset(path.into()));
        }
        Ok(dataset)
    }

    pub fn len(&self) -> u64 {
        self.records.len() as u64
    }

    /// The record's line, or in a JSON list its place, from 1.
    pub fn number(&self, position: u64) -> u64 {
        self.records[position as usize].number()
    }

    /// What `interpret` makes of a record. An error names its place in the file.
    pub fn read<T>(
        &self,
        position: u64,
        interpret: impl FnOnce(Value) -> Result<T, RecordError>,
    ) -> Result<T, PromptError> {
        self.records[position as usize].parse(&self.path, interpret)
    }

    /// The error of the earliest record in the file that fails `check`.
    pub fn check_all(
        &self,
        check: impl Fn(u64) -> Result<(), PromptError>,
    ) -> Result<(), PromptError> {
        for position in (0..self.len()).sorted_by_key(|position| self.number(*position)) {
            check(position)?;
        }
        Ok(())
    }
}

/// Where workloads' files are, and the datasets already read, which variants of a workload share.
pub struct DatasetCache<'a> {
    pub(super) folder: &'a Path,
    pub(super) seed: u64,
    /// By file and columns.
    loaded: HashMap<(String, Vec<String>), Arc<Dataset>>,
}

impl<'a> DatasetCache<'a> {
    pub fn new(folder: &'a Path, seed: u64) -> Self {
        Self {
            folder,
            seed,
            loaded: HashMap::new(),
        }
    }

    /// `fields` are those that the workload's templates take from a record.
    pub(super) fn get(
        &mut self,
        source: &PromptSource,
        fields: &[String],
    ) -> Result<Arc<Dataset>, PromptError> {
        let mut columns = match (&source.field, &source.template) {
            (Some(field), _) => vec![field.as_str()],
            (None, Some(_)) => Vec::new(),
            (None, None) => USUAL_FIELDS.to_vec(),
        };
        columns.extend(fields.iter().map(String::as_str));
        let file = source.file.clone().unwrap_or_default();
        let path = self.folder.join(&file);
        let key = (file, columns.iter().map(ToString::to_string).collect());
        if let Some(dataset) = self.loaded.get(&key) {
            return Ok(dataset.clone());
        }
        let dataset = Arc::new(Dataset::load(&path, &columns, self.seed)?);
        self.loaded.insert(key, dataset.clone());
        Ok(dataset)
    }
}

/// A record as chat messages that end where the model should speak.
pub fn messages_of(record: Value, field: Option<&str>) -> Result<Vec<Value>, RecordError> {
    let turns = match field_of(record, field, &USUAL_FIELDS)? {
        Value::String(text) if text.trim().is_empty() => return Err(RecordError::EmptyPrompt),
        Value::String(text) => return Ok(vec![user_message(text)]),
        Value::Array(turns) => turns,
        _ => return Err(RecordError::NotAPrompt),
    };
    let mut messages: Vec<Value> = turns
        .into_iter()
        .map(message_of)
        .collect::<Result<_, _>>()?;
    while messages
        .last()
        .is_some_and(|message| message["role"] == "assistant")
    {
        messages.pop();
    }
    if !messages.iter().any(|message| message["role"] == "user") {
        return Err(RecordError::NoUserMessage);
    }
    Ok(messages)
}

fn message_of(mut turn: Value) -> Result<Value, RecordError> {
    if let Value::String(text) = turn {
        return Ok(user_message(text));
    }
    if let Some(role) = turn["role"].as_str() {
        turn["role"] = role.trim().to_lowercase().into();
        return Ok(turn);
    }
    if !turn["value"].is_string() {
        return Err(RecordError::BadMessage);
    }
    let role = match turn["from"].as_str().ok_or(RecordError::BadMessage)? {
        "human" | "user" => "user",
        "system" => "system",
        // ShareGPT names a reply after whichever model gave it.
        _ => "assistant",
    };
    Ok(json!({ "role": role, "content": turn["value"].take() }))
}
