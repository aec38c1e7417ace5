//! Mends what Pulsar lets pass in an Avro schema and Avro itself does not. No value's bytes depend on any of it.

use serde_json::Value;

const DEFAULT: &str = "default";

pub(super) fn made_sound(mut schema: Value) -> Value {
    mend(&mut schema);
    schema
}

/// Java's inner classes put a `$` in names.
fn mend_name(name: &mut String) {
    *name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "_");
}

/// It recurses no deeper than the parser of the JSON did.
fn mend(schema: &mut Value) {
    match schema {
        Value::String(name) => mend_name(name),
        Value::Array(branches) => branches.iter_mut().for_each(mend),
        Value::Object(parts) => {
            // Python's client gives every field the default null, if it is asked for defaults at all.
            let is_nullable =
                |of: &Value| of == "null" || of.as_array().is_some_and(|all| all.contains(&"null".into()));
            if parts.get(DEFAULT).is_some_and(Value::is_null) && !parts.get("type").is_some_and(is_nullable) {
                parts.shift_remove(DEFAULT);
            }
            for (keyword, part) in parts {
                if ["type", "name", "namespace", "fields", "items", "values", "symbols"].contains(&keyword.as_str()) {
                    mend(part);
                }
            }
        }
        _ => {}
    }
}
