//! The JSON Schema of a plan, for editors.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Plan;

pub fn schema() -> Value {
    let mut schema = SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Plan>()
        .to_value();
    allow_references(&mut schema);
    let text = json!({ "anyOf": [{ "type": "string" }, { "$ref": "#/definitions/Reference" }] });
    let described = |about: &str| {
        let mut described = text.clone();
        described["description"] = about.into();
        described
    };
    schema["definitions"]["Reference"] = json!({
        "description": "Text from an environment variable or a file.",
        "type": "object",
        "properties": {
            "env": { "type": "string", "description": "The variable's name." },
            "file": described("The file's path, relative to the plan that names it. Its text is trimmed."),
            "default": described("The text to use when the variable is not set or the file does not exist."),
        },
        "oneOf": [{ "required": ["env"] }, { "required": ["file"] }],
        "additionalProperties": false,
    });
    schema
}

/// Lets a reference stand wherever text can. References are resolved before the types see them.
fn allow_references(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(allow_references),
        Value::Object(fields) => {
            // Defaults are in the descriptions; the derived ones are only empty values.
            if fields.contains_key("description") {
                fields.shift_remove("default");
            }
            fields.values_mut().for_each(allow_references);
            if let Some(choices) = fields.shift_remove("oneOf") {
                fields.insert("anyOf".into(), choices);
            }
            if fields
                .get("type")
                .is_some_and(|kind| kind == "string" || kind[0] == "string")
            {
                let description = fields.shift_remove("description");
                let either = json!({ "description": description, "anyOf": [fields, { "$ref": "#/definitions/Reference" }] });
                *schema = crate::json::without_nulls(either);
            }
        }
        _ => {}
    }
}
