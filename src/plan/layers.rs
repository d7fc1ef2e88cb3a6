//! Reads a plan's layers (includes, the file, `INFERPLAN_*`, `--set`), and merges them with figment.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::{Env, Serialized};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::paths::{rebase, tidy};
use super::problem::{Place, PlanError, Problem};
use crate::json::{self, Object};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 256;
const MAX_FILE_MIB: u64 = 16;
const VARIABLE_PREFIX: &str = "INFERPLAN_";

/// Keys that say one thing in different ways, with how deep in the plan their table lies.
/// A higher layer's choice among them replaces a lower one's.
const ALTERNATIVES: [(usize, &[&str]); 3] = [
    (2, &["prompt", "prompts", "mix", "trace"]),
    (2, &["requests", "requests_per_stream", "duration"]),
    (3, &["env", "file", "builtin", "paragraph", "size"]),
];

/// Where a plan's files are read from.
pub trait Files {
    fn read(&self, path: &Path) -> io::Result<String>;
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        crate::text::read(path, MAX_FILE_MIB)
    }
}

/// The lowest layers of a plan.
pub enum PlanSource<'a> {
    /// A file and its includes.
    File(&'a Path),
    /// The same, read from somewhere other than the disk.
    Elsewhere(&'a Path, &'a dyn Files),
    /// The plan in a results file, and the folder that its paths are relative to.
    Recorded(&'a Value, &'a Path),
}

/// The highest layers of a plan, as `key=value` settings.
#[derive(Clone, Default)]
pub struct Overrides {
    /// Whether `INFERPLAN_*` variables apply.
    pub variables: bool,
    pub sets: Vec<String>,
}

pub struct Layer {
    pub name: String,
    /// The text to show in errors. A variable has none, since its value may be a secret.
    pub text: Option<String>,
    pub is_file: bool,
    pub tree: Value,
    pub spans: HashMap<Vec<String>, Place>,
}

/// The layers of a plan, lowest first.
pub struct Layers {
    pub stack: Vec<Layer>,
    /// The folder that every path in the merged plan is relative to.
    pub folder: PathBuf,
    pub files: Vec<PathBuf>,
}

impl Layers {
    pub fn read(origin: PlanSource, overrides: &Overrides) -> Result<Self, PlanError> {
        let mut layers = match origin {
            PlanSource::File(path) => Self::from_file(path, &Disk)?,
            PlanSource::Elsewhere(path, files) => Self::from_file(path, files)?,
            PlanSource::Recorded(tree, folder) => {
                let name = "the recorded plan".into();
                let layer = Layer {
                    name,
                    text: None,
                    is_file: true,
                    tree: tree.clone(),
                    spans: HashMap::new(),
                };
                Self {
                    stack: vec![layer],
                    folder: folder.into(),
                    files: Vec::new(),
                }
            }
        };
        let written = layers.merged();
        if overrides.variables {
            layers.add_variables();
        }
        for set in &overrides.sets {
            layers.add_set(set)?;
        }
        // A misspelled name would add a bench, and leave the one that was meant unchanged.
        let (merged, known) = (
            layers.merged(),
            written["bench"].as_object().cloned().unwrap_or_default(),
        );
        let mut added = merged["bench"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !known.is_empty() && !known.contains_key(*name));
        if let Some((name, _)) =
            added.find(|(_, bench)| bench["workload"] == merged["defaults"]["bench"]["workload"])
        {
            let help = format!(
                "{}; to add one, set its `workload` too",
                crate::text::suggest(name, known.keys())
            );
            return Err(layers.refuse(&[Problem::at(
                &["bench", name],
                format!("there is no bench `{name}`"),
            )
            .about_key()
            .help(help)]));
        }
        Ok(layers)
    }

    fn from_file(path: &Path, files: &dyn Files) -> Result<Self, PlanError> {
        let mut layers = Self {
            stack: Vec::new(),
            files: Vec::new(),
            folder: tidy(path.parent().unwrap_or(Path::new(""))),
        };
        let text = files
            .read(path)
            .map_err(|error| PlanError(format!("cannot read {}: {error}", path.display())))?;
        layers.add_file(
            &mut vec![path.file_name().unwrap_or_default().into()],
            text,
            files,
        )?;
        Ok(layers)
    }

    /// Adds the last file of `chain`, which lists who included it, after its own includes.
    fn add_file(
        &mut self,
        chain: &mut Vec<PathBuf>,
        text: String,
        files: &dyn Files,
    ) -> Result<(), PlanError> {
        let path = chain.last().cloned().unwrap_or_default();
        let mut layer = parse(self.folder.join(&path).display().to_string(), text)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        rebase(&mut layer.tree, folder, &mut Vec::new());
        let includes = layer
            .tree
            .as_object_mut()
            .and_then(|tree| tree.shift_remove("include"));
        let includes = includes.map_or(Vec::new(), |value| {
            value.as_array().cloned().unwrap_or(vec![value])
        });
        for (index, include) in includes.iter().enumerate() {
            let refuse =
                |why: String| layer.refuse(&Problem::at(&["include", &index.to_string()], why));
            // Errors show the source, so anything else could make them show a key file.
            let name = include.as_str().filter(|name| name.ends_with(".toml"));
            let name =
                name.ok_or_else(|| refuse("an include is the path of a .toml file".into()))?;
            let included = tidy(&folder.join(name));
            if chain.contains(&included) {
                return Err(refuse(format!(
                    "`{name}` includes itself, through this line"
                )));
            }
            if chain.len() > MAX_INCLUDE_DEPTH || self.stack.len() >= MAX_FILES {
                return Err(refuse(format!(
                    "includes are limited to {MAX_INCLUDE_DEPTH} deep and {MAX_FILES} files"
                )));
            }
            let text = files.read(&self.folder.join(&included));
            let text = text.map_err(|error| refuse(format!("cannot read `{name}`: {error}")))?;
            chain.push(included);
            self.add_file(chain, text, files)?;
            chain.pop();
        }
        self.stack.push(layer);
        self.files.push(path);
        Ok(())
    }

    fn add_variables(&mut self) {
        let mut variables: Vec<_> = Env::prefixed(VARIABLE_PREFIX)
            .lowercase(false)
            .iter()
            .collect();
        variables.sort();
        for (key, value) in variables {
            let name = format!("{VARIABLE_PREFIX}{key}");
            // A variable that the plan reads with `{ env }` is a value, not a setting.
            if self.stack.iter().any(|layer| {
                layer
                    .tree
                    .to_string()
                    .contains(&format!(r#""env":"{name}""#))
            }) {
                continue;
            }
            let mut node = &self.merged();
            let mut path = Vec::new();
            for part in key.as_str().to_lowercase().split("__") {
                // Variable names cannot hold dashes or keep their case, so match the plan's own spelling.
                let spelled = |known: &&String| known.to_lowercase().replace('-', "_") == part;
                let known = node
                    .as_object()
                    .and_then(|table| table.keys().find(spelled));
                path.push(known.cloned().unwrap_or(part.into()));
                node = &node[&path[path.len() - 1]];
            }
            self.add_setting(format!("the variable {name}"), None, &path, &value);
        }
    }

    fn add_set(&mut self, set: &str) -> Result<(), PlanError> {
        let wrong = || PlanError("--set takes KEY=VALUE, as in --set bench.ladder.reps=1".into());
        let (key, value) = set.split_once('=').ok_or_else(wrong)?;
        let dotted: toml::Table = format!("{} = 0", key.replace(".*.", ".\"*\"."))
            .parse()
            .map_err(|_| wrong())?;
        let mut path = Vec::new();
        let mut table = Some(&dotted);
        while let Some((key, inner)) = table.and_then(|table| table.iter().next()) {
            path.push(key.clone());
            table = inner.as_table();
        }
        if path.get(1).is_none_or(|name| name != "*") {
            self.add_setting("--set".into(), Some(set), &path, value);
            return Ok(());
        }
        let names: Vec<String> = self.merged()[&path[0]]
            .as_object()
            .map(|all| all.keys().cloned().collect())
            .unwrap_or_default();
        if names.is_empty() {
            return Err(PlanError(format!(
                "--set {key}: the plan has no `{}` tables",
                path[0]
            )));
        }
        for name in names {
            path[1] = name;
            self.add_setting("--set".into(), Some(set), &path, value);
        }
        Ok(())
    }

    /// A setting's value is TOML where it parses as TOML, and otherwise text.
    fn add_setting(&mut self, name: String, text: Option<&str>, path: &[String], value: &str) {
        let parsed = DeValue::parse(value.trim()).ok();
        let parsed = parsed.and_then(|parsed| {
            convert(parsed.get_ref(), &mut Vec::new(), &mut HashMap::new()).ok()
        });
        let mut tree = json::nested(path, parsed.unwrap_or(value.into()));
        if !self.folder.as_os_str().is_empty() {
            rebase(
                &mut tree,
                &std::env::current_dir().unwrap_or_default(),
                &mut Vec::new(),
            );
        }
        let equals = text.and_then(|text| text.find('=')).unwrap_or_default();
        let place = Place {
            key: 0..equals,
            value: equals + 1..text.map_or(0, str::len),
        };
        let spans = (1..=path.len())
            .map(|len| (path[..len].to_vec(), place.clone()))
            .collect();
        self.stack.push(Layer {
            name,
            text: text.map(String::from),
            is_file: false,
            tree,
            spans,
        });
    }

    /// The merged plan in file order, with `[defaults]` applied.
    pub fn merged(&self) -> Value {
        let mut plan = merge(
            &self
                .stack
                .iter()
                .map(|layer| &layer.tree)
                .collect::<Vec<_>>(),
            0,
        );
        for kind in ["endpoint", "workload", "bench"] {
            let defaults = plan["defaults"][kind].clone();
            let tables = plan
                .get_mut(kind)
                .and_then(Value::as_object_mut)
                .filter(|_| defaults.is_object());
            for table in tables
                .into_iter()
                .flat_map(Object::values_mut)
                .filter(|table| table.is_object())
            {
                *table = merge(&[&defaults, table], 2);
            }
        }
        plan
    }
}

fn merge(trees: &[&Value], depth: usize) -> Value {
    let figment = trees.iter().fold(Figment::new(), |figment, tree| {
        figment.merge(Serialized::defaults(tree))
    });
    let mut merged = figment.extract().unwrap_or_else(|_| Object::new().into());
    settle(&mut merged, trees, depth);
    merged
}

/// Restores the order of keys, which figment sorts, and keeps only the highest layer's `ALTERNATIVES`.
fn settle(merged: &mut Value, trees: &[&Value], depth: usize) {
    match merged {
        Value::Array(_) => merged.clone_from(trees[trees.len() - 1]),
        Value::Object(sorted) => {
            let tables: Vec<&Object> = trees.iter().filter_map(|tree| tree.as_object()).collect();
            let replaced = |key: &str| {
                let group = ALTERNATIVES
                    .iter()
                    .find(|(at, group)| *at == depth && group.contains(&key));
                let chooser = group.and_then(|(_, group)| {
                    tables
                        .iter()
                        .rfind(|t| group.iter().any(|k| t.contains_key(*k)))
                });
                chooser.is_some_and(|table| !table.contains_key(key))
            };
            let mut ordered = Object::new();
            for key in tables.iter().flat_map(|table| table.keys()) {
                if let Some(mut value) = sorted.swap_remove(key).filter(|_| !replaced(key)) {
                    settle(
                        &mut value,
                        &tables
                            .iter()
                            .filter_map(|table| table.get(key))
                            .collect::<Vec<_>>(),
                        depth + 1,
                    );
                    ordered.insert(key.clone(), value);
                }
            }
            *sorted = ordered;
        }
        _ => {}
    }
}

fn parse(name: String, text: String) -> Result<Layer, PlanError> {
    let mut spans = HashMap::new();
    let tree = match DeTable::parse(&text) {
        Ok(table) => convert(
            &DeValue::Table(table.into_inner()),
            &mut Vec::new(),
            &mut spans,
        ),
        Err(error) => Err((error.message().to_owned(), error.span())),
    };
    let layer = Layer {
        name,
        text: Some(text),
        is_file: true,
        tree: Value::Null,
        spans,
    };
    match tree {
        Ok(tree) => Ok(Layer { tree, ..layer }),
        Err((message, span)) => Err(PlanError(layer.show(
            &format!("not valid TOML: {message}"),
            span,
            None,
        ))),
    }
}

type Unreadable = (String, Option<Range<usize>>);

fn convert(
    value: &DeValue,
    path: &mut Vec<String>,
    spans: &mut HashMap<Vec<String>, Place>,
) -> Result<Value, Unreadable> {
    let mut child = |key: String, place: Place, value: &DeValue| {
        path.push(key);
        spans.insert(path.clone(), place.clone());
        let converted =
            convert(value, path, spans).map_err(|(why, span)| (why, span.or(Some(place.value))));
        path.pop();
        converted
    };
    let number = |parsed: Option<Value>| {
        parsed.ok_or(("the number is too large, or not finite".to_owned(), None))
    };
    match value {
        DeValue::String(text) => Ok(text.as_ref().into()),
        DeValue::Boolean(flag) => Ok((*flag).into()),
        DeValue::Datetime(time) => Ok(time.to_string().into()),
        DeValue::Integer(digits) => number(
            i64::from_str_radix(digits.as_str(), digits.radix())
                .ok()
                .map(Value::from),
        ),
        DeValue::Float(digits) => number(
            digits
                .as_str()
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite())
                .map(Value::from),
        ),
        DeValue::Array(items) => (items.iter().enumerate())
            .map(|(index, item)| {
                child(
                    index.to_string(),
                    Place {
                        key: item.span(),
                        value: item.span(),
                    },
                    item.get_ref(),
                )
            })
            .collect(),
        DeValue::Table(table) => (table.iter())
            .map(|(key, item)| {
                let name = key.get_ref().to_string();
                Ok((
                    name.clone(),
                    child(
                        name,
                        Place {
                            key: key.span(),
                            value: item.span(),
                        },
                        item.get_ref(),
                    )?,
                ))
            })
            .collect(),
    }
}
