//! Operations on JSON trees that plans and request bodies share.

use serde_json::{Map, Value};

use crate::text::truncated;

pub type Object = Map<String, Value>;

/// Merges `over` into `base`: tables key by key, and anything else by replacing it.
pub fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over.clone(),
    }
}

/// `value`, inside a table for each key of `path`.
pub fn nested<S: AsRef<str>>(path: &[S], value: Value) -> Value {
    path.iter().rev().fold(value, |inner, key| {
        Object::from_iter([(key.as_ref().to_owned(), inner)]).into()
    })
}

/// What lies at `path`, whose keys are numbers where they index a list.
pub fn at<'a>(tree: &'a mut Value, path: &[String]) -> Option<&'a mut Value> {
    path.iter().try_fold(tree, |node, key| match node {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    })
}

/// Every value that is not a table, by its dotted path.
pub fn flatten(prefix: &str, value: &Value, into: &mut Object) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                flatten(
                    &if prefix.is_empty() {
                        key.clone()
                    } else {
                        format!("{prefix}.{key}")
                    },
                    field,
                    into,
                );
            }
        }
        leaf => drop(into.insert(prefix.to_owned(), leaf.clone())),
    }
}

/// A value as people write it: text without quotes, and `5` for `5.0`.
pub fn to_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Drops the fields that are null, since nothing unstated is sent.
pub fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
    }
    value
}

/// Each key that differs between two flat tables, as `key: old -> new`.
pub fn differences(old: &Object, new: &Object) -> Vec<String> {
    let keys: indexmap::IndexSet<&String> = old.keys().chain(new.keys()).collect();
    let spelled = |value: Option<&Value>| value.map_or("unset".into(), to_text);
    let differs = |key: &String| {
        let (old, new) = (spelled(old.get(key)), spelled(new.get(key)));
        let same_time = humantime::parse_duration(&old)
            .is_ok_and(|time| humantime::parse_duration(&new) == Ok(time));
        (old != new && !same_time)
            .then(|| format!("{key}: {} -> {}", truncated(&old, 40), truncated(&new, 40)))
    };
    keys.into_iter().filter_map(differs).collect()
}
