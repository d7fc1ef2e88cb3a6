//! The highest layers of a plan: `INFERPLAN_*` variables, and then `--set`.

use figment::providers::Env;
use serde_json::Value;

use super::error::{PlanError, Problem};
use super::layer::{KeySpans, Layer, LayerKind, parse_setting};
use super::layer_stack::Layers;
use super::paths::rebase;
use crate::json::{self, Object};
use crate::text::suggest;

const VARIABLE_PREFIX: &str = "INFERPLAN_";

#[derive(Clone, Default)]
pub struct Overrides {
    /// Whether `INFERPLAN_*` variables apply.
    pub variables: bool,
    /// Each is `key=value`.
    pub sets: Vec<String>,
}

impl Overrides {
    pub(super) fn add_to(&self, layers: &mut Layers) -> Result<(), PlanError> {
        let written = layers.merged();
        if self.variables {
            add_variables(layers);
        }
        for set in &self.sets {
            add_set(layers, set)?;
        }
        match misspelled_bench(&written, &layers.merged()) {
            Some(problem) => Err(layers.refuse(&[problem])),
            None => Ok(()),
        }
    }
}

/// A misspelled name would add a bench, and leave the one that was meant unchanged.
fn misspelled_bench(written: &Value, overridden: &Value) -> Option<Problem> {
    let known = written["bench"]
        .as_object()
        .filter(|known| !known.is_empty())?;
    let default_workload = &overridden["defaults"]["bench"]["workload"];
    let (name, _) = overridden["bench"]
        .as_object()?
        .iter()
        .find(|(name, bench)| {
            !known.contains_key(*name) && bench["workload"] == *default_workload
        })?;
    let help = format!(
        "{}; to add one, set its `workload` too",
        suggest(name, known.keys())
    );
    let problem = Problem::at(&["bench", name], format!("there is no bench `{name}`"));
    Some(problem.about_key().help(help))
}

fn add_variables(layers: &mut Layers) {
    let mut variables: Vec<_> = Env::prefixed(VARIABLE_PREFIX)
        .lowercase(false)
        .iter()
        .collect();
    variables.sort();
    for (key, value) in variables {
        let name = format!("{VARIABLE_PREFIX}{key}");
        // A variable that the plan reads with `{ env }` is a value, not a setting.
        let reference = format!(r#""env":"{name}""#);
        if layers
            .stack
            .iter()
            .any(|layer| layer.tree.to_string().contains(&reference))
        {
            continue;
        }
        let path = variable_path(&layers.merged(), key.as_str());
        let spans = KeySpans {
            key: 0..0,
            value: 0..0,
        };
        layers.stack.push(Layer {
            kind: LayerKind::Variable,
            name: format!("the variable {name}"),
            text: None,
            tree: setting_tree(layers, &path, &value),
            spans: prefixes(&path).map(|path| (path, spans.clone())).collect(),
        });
    }
}

/// Variable names cannot hold dashes or keep their case, so each part takes the plan's own
/// spelling.
fn variable_path(plan: &Value, variable: &str) -> Vec<String> {
    let mut node = plan;
    let mut path = Vec::new();
    for part in variable.to_lowercase().split("__") {
        let mut keys = node.as_object().into_iter().flat_map(Object::keys);
        let known = keys.find(|key| key.to_lowercase().replace('-', "_") == part);
        let key = known.map_or(part, String::as_str);
        path.push(key.to_owned());
        node = &node[key];
    }
    path
}

fn add_set(layers: &mut Layers, set: &str) -> Result<(), PlanError> {
    let (key, value) = set.split_once('=').ok_or(PlanError::MalformedSet)?;
    let spans = KeySpans {
        key: 0..key.len(),
        value: key.len() + 1..set.len(),
    };
    for path in paths_of(layers, key)? {
        layers.stack.push(Layer {
            kind: LayerKind::Flag,
            name: "--set".into(),
            text: Some(set.into()),
            tree: setting_tree(layers, &path, value),
            spans: prefixes(&path).map(|path| (path, spans.clone())).collect(),
        });
    }
    Ok(())
}

/// The key paths that a dotted key stands for: one, or with `*` as the table's name, one in each
/// table.
fn paths_of(layers: &Layers, key: &str) -> Result<Vec<Vec<String>>, PlanError> {
    let assignment = format!("{} = 0", key.replace(".*.", ".\"*\"."));
    let parsed: toml::Table = assignment.parse().map_err(|_| PlanError::MalformedSet)?;
    let mut path = Vec::new();
    let mut table = Some(&parsed);
    while let Some((key, inner)) = table.and_then(|table| table.iter().next()) {
        path.push(key.clone());
        table = inner.as_table();
    }
    if path.get(1).is_none_or(|name| name != "*") {
        return Ok(vec![path]);
    }
    let plan = layers.merged();
    let mut paths = Vec::new();
    for name in plan[&path[0]]
        .as_object()
        .into_iter()
        .flat_map(Object::keys)
    {
        path[1] = name.clone();
        paths.push(path.clone());
    }
    if paths.is_empty() {
        return Err(PlanError::NothingToSet {
            key: key.into(),
            kind: path[0].clone(),
        });
    }
    Ok(paths)
}

fn setting_tree(layers: &Layers, path: &[String], value: &str) -> Value {
    let mut tree = json::nested(path, parse_setting(value));
    // A path on the command line is relative to the working folder, which may not be the plan's.
    if !layers.folder.as_os_str().is_empty() {
        rebase(&mut tree, &std::env::current_dir().unwrap_or_default());
    }
    tree
}

fn prefixes(path: &[String]) -> impl Iterator<Item = Vec<String>> {
    (1..=path.len()).map(|len| path[..len].to_vec())
}
