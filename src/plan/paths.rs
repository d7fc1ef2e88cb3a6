//! Which of a plan's values name files or variables.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

/// Workload keys whose tables have a `file` of their own: a dataset, a corpus, a trace or images.
const OWN_A_FILE: [&str; 4] = ["prompts", "filler", "trace", "images"];
/// Tables whose keys the user makes up, so that one called `env` or `file` means nothing special.
const FREE_FORM: [&str; 9] = [
    "vars",
    "body",
    "headers",
    "series",
    "mix",
    "vary",
    "words",
    "arguments",
    "parameters",
];

/// The kind of table that a key path lies in, and the keys inside that table.
pub fn inside_table(path: &[String]) -> (&str, Vec<&str>) {
    let kind = path.get(usize::from(
        path.first().is_some_and(|key| key == "defaults"),
    ));
    (
        kind.map_or("", String::as_str),
        path.iter().skip(2).map(String::as_str).collect(),
    )
}

/// Whether the value at `path` is the path of an input file, or a list of them.
pub fn holds_paths(path: &[String]) -> bool {
    let (kind, inside) = inside_table(path);
    match (kind, &inside[..]) {
        ("endpoint", ["fingerprint" | "ca" | "tokenizer"]) => true,
        ("workload", [owner, "file"]) => OWN_A_FILE.contains(owner),
        ("bench", ["vary", key]) => key
            .strip_suffix(".file")
            .is_some_and(|owner| OWN_A_FILE.contains(&owner)),
        _ => false,
    }
}

/// `env` or `file`, if the value at `path` is a reference to one.
pub fn source_of(value: &Value, path: &[String]) -> Option<&'static str> {
    let (kind, inside) = inside_table(path);
    let is_table = match inside[..] {
        [] => !["label", "finally"].contains(&kind),
        [key] if OWN_A_FILE.contains(&key) => true,
        [.., last] => FREE_FORM.contains(&last),
    };
    let table = value.as_object().filter(|_| !is_table)?;
    let source = ["env", "file"]
        .into_iter()
        .find(|source| table.contains_key(*source))?;
    let names_it = table[source].is_string() || table[source].get("env").is_some();
    (names_it && table.keys().all(|key| key == source || key == "default")).then_some(source)
}

/// Puts `folder` before every path in a layer, since paths are relative to the file that names them.
pub fn rebase(value: &mut Value, folder: &Path, path: &mut Vec<String>) {
    if holds_paths(path) {
        return prefix(value, folder);
    }
    if source_of(value, path) == Some("file") {
        return prefix(&mut value["file"], folder);
    }
    let children: Vec<(String, &mut Value)> = match value {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        Value::Object(table) => table
            .iter_mut()
            .map(|(key, item)| (key.clone(), item))
            .collect(),
        _ => return,
    };
    for (key, child) in children {
        path.push(key);
        rebase(child, folder, path);
        path.pop();
    }
}

fn prefix(value: &mut Value, folder: &Path) {
    match value {
        Value::String(path) => *path = tidy(&folder.join(&*path)).display().to_string(),
        Value::Array(paths) => paths.iter_mut().for_each(|path| prefix(path, folder)),
        reference => reference
            .get_mut("default")
            .into_iter()
            .for_each(|path| prefix(path, folder)),
    }
}

/// Drops `.` from a path. `..` stays, since it may follow a link.
pub fn tidy(path: &Path) -> PathBuf {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .collect()
}
