//! Which of a plan's values name files or variables.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::plan::model::{WORKLOAD_KEYS, table_varied_by};

/// Workload keys whose tables have a `file` of their own: a dataset, a corpus, a trace or images.
pub const FILE_OWNERS: [&str; 4] = ["prompts", "filler", "trace", "images"];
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
/// `endpoint.main.url` and `defaults.endpoint.url` both give `endpoint` and `[url]`.
///
/// A value under `vary` is treated as the key that it sets: `bench.b.vary."body.user".0` gives
/// `workload` and `[body, user]`.
pub fn split_at_table(path: &[String]) -> (&str, Vec<&str>) {
    let kind = match path {
        [first, rest @ ..] if first == "defaults" => rest.first(),
        _ => path.first(),
    };
    let kind = kind.map_or("", String::as_str);
    let inside: Vec<&str> = path.iter().skip(2).map(String::as_str).collect();
    let ("bench", ["vary", axis, rest @ ..]) = (kind, &inside[..]) else {
        return (kind, inside);
    };
    let mut keys: Vec<&str> = axis.split('.').collect();
    keys.extend(without_index(rest));
    (table_varied_by(axis), keys)
}

fn without_index<'a, 'k>(keys: &'a [&'k str]) -> &'a [&'k str] {
    match keys {
        [first, rest @ ..] if first.parse::<usize>().is_ok() => rest,
        _ => keys,
    }
}

/// Whether the value at `path` lies under a bench's `vary`.
pub fn is_varied(path: &[String]) -> bool {
    let is_in_bench = path.iter().take(2).any(|key| key == "bench");
    is_in_bench && path.get(2).is_some_and(|key| key == "vary")
}

/// Whether the value at `path` selects cells by a workload key that is varied.
pub fn selects_by_workload_key(path: &[String]) -> bool {
    let (kind, inside) = split_at_table(path);
    let (("gate", ["where" | "against", rest @ ..]) | ("bench", ["skip", rest @ ..])) =
        (kind, &inside[..])
    else {
        return false;
    };
    let key = without_index(rest)
        .first()
        .and_then(|axis| axis.split('.').next());
    key.is_some_and(|key| WORKLOAD_KEYS.of(key).is_some())
}

/// Whether the value at `path` is the path of an input file, or a list of them.
pub fn holds_paths(path: &[String]) -> bool {
    let (kind, inside) = split_at_table(path);
    match (kind, &inside[..]) {
        ("endpoint", ["fingerprint" | "ca" | "tokenizer"]) => true,
        ("workload", [owner, "file"]) => FILE_OWNERS.contains(owner),
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReferenceKind {
    Env,
    File,
}

impl ReferenceKind {
    pub fn key(self) -> &'static str {
        match self {
            Self::Env => "env",
            Self::File => "file",
        }
    }

    /// What the value at `path` refers to, if it is `{ env = ... }` or `{ file = ... }`.
    pub fn of(value: &Value, path: &[String]) -> Option<Self> {
        let table = value.as_object()?;
        let (table_kind, inside) = split_at_table(path);
        let is_ordinary_table = match inside[..] {
            [] => !["label", "finally"].contains(&table_kind),
            [key] if FILE_OWNERS.contains(&key) => true,
            [.., last] => FREE_FORM.contains(&last),
        };
        if is_ordinary_table {
            return None;
        }
        let kind = [Self::Env, Self::File]
            .into_iter()
            .find(|kind| table.contains_key(kind.key()))?;
        // A file's name may itself come from a variable.
        let name = &table[kind.key()];
        let has_name = name.is_string() || name.get("env").is_some();
        let has_nothing_else = table
            .keys()
            .all(|key| key == kind.key() || key == "default");
        (has_name && has_nothing_else).then_some(kind)
    }
}

/// Puts `folder` before every path in a layer, since paths are relative to the file that names
/// them.
pub fn rebase(layer: &mut Value, folder: &Path) {
    rebase_at(layer, folder, &mut Vec::new());
}

fn rebase_at(value: &mut Value, folder: &Path, path: &mut Vec<String>) {
    if holds_paths(path) {
        prepend(value, folder);
    } else if ReferenceKind::of(value, path) == Some(ReferenceKind::File) {
        prepend(&mut value["file"], folder);
    } else {
        for (key, child) in children(value) {
            path.push(key);
            rebase_at(child, folder, path);
            path.pop();
        }
    }
}

/// The values inside a table or a list, each with its key or index.
pub fn children(value: &mut Value) -> Vec<(String, &mut Value)> {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        Value::Object(table) => table
            .iter_mut()
            .map(|(key, item)| (key.clone(), item))
            .collect(),
        _ => Vec::new(),
    }
}

fn prepend(value: &mut Value, folder: &Path) {
    match value {
        Value::String(path) => *path = without_dots(&folder.join(&*path)).display().to_string(),
        Value::Array(paths) => {
            for path in paths {
                prepend(path, folder);
            }
        }
        reference => {
            if let Some(default) = reference.get_mut("default") {
                prepend(default, folder);
            }
        }
    }
}

/// Drops `.` from a path. `..` stays, since it may follow a link.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .collect()
}

pub fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}
