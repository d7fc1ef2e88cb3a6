//! Merges a plan's layers with figment: tables key by key, and anything else by replacing it.

use figment::Figment;
use figment::providers::Serialized;
use serde_json::Value;

use super::paths::{FILE_OWNERS, ReferenceKind, split_at_table};
use crate::json::Object;

/// Keys that say one thing in different ways, in the table at `path`. A higher layer's choice among
/// them replaces a lower one's. A table whose keys the user makes up, such as `body`, has none.
fn alternatives(table: &Value, path: &[String]) -> &'static [&'static str] {
    let (kind, inside) = split_at_table(path);
    match (kind, &inside[..]) {
        ("workload", []) if path.len() == 2 => &["prompt", "prompts", "mix", "trace"],
        ("bench", []) if path.len() == 2 => &["requests", "requests_per_stream", "duration"],
        ("workload", [owner]) if FILE_OWNERS.contains(owner) => {
            &["file", "builtin", "paragraph", "size"]
        }
        _ if ReferenceKind::of(table, path).is_some() => &["env", "file"],
        _ => &[],
    }
}

/// Merges `layers`, lowest first, and then puts `[defaults]` under each endpoint, workload and
/// bench.
pub fn merge_plan(layers: &[&Value]) -> Value {
    let mut plan = merge(layers, Vec::new());
    for kind in ["endpoint", "workload", "bench"] {
        let defaults = plan["defaults"][kind].clone();
        let Some(Value::Object(tables)) = plan.get_mut(kind) else {
            continue;
        };
        for (name, table) in tables {
            if defaults.is_object() && table.is_object() {
                *table = merge(&[&defaults, table], vec![kind.into(), name.clone()]);
            }
        }
    }
    plan
}

/// `path` is where the layers lie in the plan.
fn merge(layers: &[&Value], mut path: Vec<String>) -> Value {
    let mut figment = Figment::new();
    for layer in layers {
        figment = figment.merge(Serialized::defaults(layer));
    }
    let mut merged = figment.extract().unwrap_or_else(|_| Object::new().into());
    drop_replaced_alternatives(&mut merged, layers, &mut path);
    restore_order(&mut merged, layers);
    merged
}

fn values_of<'a>(layers: &[&'a Value], key: &str) -> Vec<&'a Value> {
    layers.iter().filter_map(|layer| layer.get(key)).collect()
}

fn drop_replaced_alternatives(merged: &mut Value, layers: &[&Value], path: &mut Vec<String>) {
    let Value::Object(table) = merged else { return };
    for layer in layers.iter().rev() {
        let keys = alternatives(layer, path);
        if keys.iter().any(|key| layer.get(key).is_some()) {
            table.retain(|key, _| !keys.contains(&key.as_str()) || layer.get(key).is_some());
            break;
        }
    }
    for (key, value) in table {
        path.push(key.clone());
        drop_replaced_alternatives(value, &values_of(layers, key), path);
        path.pop();
    }
}

/// figment sorts keys. Benches run in the order that they were written, and a tool's schema is sent
/// in that order.
fn restore_order(merged: &mut Value, layers: &[&Value]) {
    match merged {
        Value::Object(sorted) => {
            let mut ordered = Object::new();
            for key in layers
                .iter()
                .filter_map(|layer| layer.as_object())
                .flat_map(Object::keys)
            {
                if let Some(mut value) = sorted.swap_remove(key) {
                    restore_order(&mut value, &values_of(layers, key));
                    ordered.insert(key.clone(), value);
                }
            }
            *sorted = ordered;
        }
        // A list comes whole from the highest layer.
        Value::Array(items) => {
            let highest = layers[layers.len() - 1];
            for (index, item) in items.iter_mut().enumerate() {
                restore_order(item, &[&highest[index]]);
            }
        }
        _ => {}
    }
}
