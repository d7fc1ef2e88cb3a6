//! The JSON Schema of a plan, for editors.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::model::Plan;
use crate::json::without_nulls;

pub fn schema() -> Value {
    let generator = SchemaSettings::draft07().into_generator();
    let mut schema = generator.into_root_schema_for::<Plan>().to_value();
    allow_references(&mut schema);
    let text = |description: &str| {
        json!({
            "anyOf": [{ "type": "string" }, reference()],
            "description": description,
        })
    };
    schema["definitions"]["Reference"] = json!({
        "description": "Text from an environment variable or a file.",
        "type": "object",
        "properties": {
            "env": { "type": "string", "description": "The variable's name." },
            "file": text("The file's path, relative to the plan that names it. Its text is trimmed."),
            "default": text("The text to use when the variable is not set or the file does not exist."),
        },
        "oneOf": [{ "required": ["env"] }, { "required": ["file"] }],
        "additionalProperties": false,
    });
    schema
}

fn reference() -> Value {
    json!({ "$ref": "#/definitions/Reference" })
}

/// Lets a reference stand wherever text can. References are resolved before the types see them.
fn allow_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            for item in items {
                allow_references(item);
            }
        }
        Value::Object(fields) => {
            // Defaults are in the descriptions; the derived ones are only empty values.
            if fields.contains_key("description") {
                fields.shift_remove("default");
            }
            for field in fields.values_mut() {
                allow_references(field);
            }
            if let Some(choices) = fields.shift_remove("oneOf") {
                fields.insert("anyOf".into(), choices);
            }
            if fields
                .get("type")
                .is_some_and(|kind| kind == "string" || kind[0] == "string")
            {
                let description = fields.shift_remove("description");
                let either = json!({ "description": description, "anyOf": [fields, reference()] });
                *schema = without_nulls(either);
            }
        }
        _ => {}
    }
}
