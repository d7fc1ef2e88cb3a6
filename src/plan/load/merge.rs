//! Merges a plan's layers with figment: tables key by key, and anything else by replacing it.

use figment::Figment;
use figment::providers::Serialized;
use serde_json::Value;

use crate::json::Object;

/// How deep a table such as `[workload.NAME]` lies in the plan.
const TABLE_DEPTH: usize = 2;

/// Keys that say one thing in different ways. A higher layer's choice among them replaces a lower
/// one's.
struct Alternatives {
    /// How deep the table that holds them lies.
    depth: usize,
    keys: &'static [&'static str],
}

const ALTERNATIVES: [Alternatives; 3] = [
    Alternatives {
        depth: TABLE_DEPTH,
        keys: &["prompt", "prompts", "mix", "trace"],
    },
    Alternatives {
        depth: TABLE_DEPTH,
        keys: &["requests", "requests_per_stream", "duration"],
    },
    Alternatives {
        depth: TABLE_DEPTH + 1,
        keys: &["env", "file", "builtin", "paragraph", "size"],
    },
];

/// Merges `layers`, lowest first, and then puts `[defaults]` under each endpoint, workload and
/// bench.
pub fn merge_plan(layers: &[&Value]) -> Value {
    let mut plan = merge(layers, 0);
    for kind in ["endpoint", "workload", "bench"] {
        let defaults = plan["defaults"][kind].clone();
        let Some(Value::Object(tables)) = plan.get_mut(kind) else {
            continue;
        };
        for table in tables.values_mut() {
            if defaults.is_object() && table.is_object() {
                *table = merge(&[&defaults, table], TABLE_DEPTH);
            }
        }
    }
    plan
}

fn merge(layers: &[&Value], depth: usize) -> Value {
    let mut figment = Figment::new();
    for layer in layers {
        figment = figment.merge(Serialized::defaults(layer));
    }
    let mut merged = figment.extract().unwrap_or_else(|_| Object::new().into());
    drop_replaced_alternatives(&mut merged, layers, depth);
    restore_order(&mut merged, layers);
    merged
}

fn values_of<'a>(layers: &[&'a Value], key: &str) -> Vec<&'a Value> {
    layers.iter().filter_map(|layer| layer.get(key)).collect()
}

fn drop_replaced_alternatives(merged: &mut Value, layers: &[&Value], depth: usize) {
    let Value::Object(table) = merged else { return };
    for group in ALTERNATIVES.iter().filter(|group| group.depth == depth) {
        let chooses = |layer: &&&Value| group.keys.iter().any(|key| layer.get(key).is_some());
        if let Some(highest) = layers.iter().rfind(chooses) {
            table
                .retain(|key, _| !group.keys.contains(&key.as_str()) || highest.get(key).is_some());
        }
    }
    for (key, value) in table {
        drop_replaced_alternatives(value, &values_of(layers, key), depth + 1);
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
