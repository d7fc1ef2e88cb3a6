//! The settings that make a cell's work what it is. Runs with different terms cannot be compared.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Cell;
use crate::hash::sha256_json;
use crate::json::{self, Object};
use crate::plan::Api;
use crate::plan::PromptFormat;

/// Workload keys that judge, record or route a request, and do not change the work.
const NOT_WORK: [&str; 3] = ["expect", "keep_text", "model"];
/// Workload keys that only decide the prompt's text, which the prompts' own hashes stand for in results.
const PROMPT_TEXT: [&str; 5] = ["prompt", "prompts", "system", "vars", "filler"];
const BENCH_TERMS: [&str; 9] = [
    "requests",
    "requests_per_stream",
    "duration",
    "arrival",
    "burstiness",
    "ramp",
    "window",
    "background",
    "slo",
];

/// A cell's terms, from the `recorded` plan. `for_results` leaves out prompts and paths, and hashes long text.
pub fn terms(recorded: &Value, cell: &Cell, for_results: bool) -> Object {
    let mut terms = Object::new();
    terms.insert(
        "seed".into(),
        recorded["seed"].as_u64().unwrap_or_default().into(),
    );
    let api = Api::deserialize(&recorded["endpoint"][&cell.endpoint]["api"]).unwrap_or_default();
    // APIs that take the same messages do the same work, and comparing them is a fair question.
    terms.insert(
        "api".into(),
        json!(if api.prompt_format() == PromptFormat::Messages {
            Api::Chat
        } else {
            api
        }),
    );
    let mut add = |prefix: &str, table: &Value, patch: &Value, wanted: &dyn Fn(&str) -> bool| {
        let mut table = table.clone();
        json::merge(&mut table, patch);
        table
            .as_object_mut()
            .into_iter()
            .for_each(|table| table.retain(|key, _| wanted(key)));
        json::flatten(prefix, &table, &mut terms);
    };
    add(
        "",
        &recorded["bench"][&cell.bench_name],
        &cell.bench_patch,
        &|key| BENCH_TERMS.contains(&key),
    );
    let is_work =
        |key: &str| !(NOT_WORK.contains(&key) || (for_results && PROMPT_TEXT.contains(&key)));
    for (position, part) in cell.parts.iter().chain(&cell.background).enumerate() {
        let prefix = if cell.parts.len() == 1 && position == 0 {
            ""
        } else {
            &part.name
        };
        add(
            prefix,
            &recorded["workload"][&part.name],
            &part.patch,
            &is_work,
        );
    }
    if let Some(mix) = cell.axes["workload"]
        .as_str()
        .and_then(|name| recorded["workload"][name].get("mix"))
    {
        terms.insert("mix".into(), mix.clone());
    }
    // A default that is spelled out is the same work.
    terms.retain(|key, value| {
        let is_default = key.rsplit('.').next() == Some("stream") && *value == true;
        !is_default && !key.starts_with("requests")
    });
    terms.extend(
        cell.requests()
            .filter(|requests| *requests != u64::from(cell.streams()))
            .map(|requests| ("requests".into(), requests.into())),
    );
    if for_results { abridged(terms) } else { terms }
}

/// What a cell's workloads say and expect, as results hold it. It shows whether results came from a given plan.
pub fn wording(recorded: &Value, cell: &Cell) -> Object {
    let mut wording = Object::new();
    for (part, key) in cell.parts.iter().flat_map(|part| {
        PROMPT_TEXT
            .iter()
            .chain(&["expect"])
            .map(move |key| (part, key))
    }) {
        let written = &recorded["workload"][&part.name][key];
        if !written.is_null() {
            json::flatten(&format!("{}.{key}", part.name), written, &mut wording);
        }
    }
    abridged(wording)
}

/// Without paths, and with long values hashed.
fn abridged(mut terms: Object) -> Object {
    terms.retain(|key, _| !key.ends_with(".file") && !key.contains(".file."));
    let is_long =
        |value: &Value| value.is_array() || value.as_str().is_some_and(|text| text.len() > 24);
    terms
        .values_mut()
        .filter(|value| is_long(value))
        .for_each(|value| *value = format!("#{}", &sha256_json(value)[..12]).into());
    terms
}
