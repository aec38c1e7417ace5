//! Pulsar describes JSON values with an Avro schema. This gives the JSON Schema that its clients' values fit.

use esker_types::{Error, Result, quoted};
use serde_json::{Map, Value, json};

pub(super) fn from_avro(schema: Value) -> Result<Value> {
    // Pulsar's oldest clients, and Esker's own registry, have a JSON Schema here.
    if schema["type"] == "object" {
        return Ok(schema);
    }
    let mut named = Named::default();
    let mut root = named.convert(&schema)?;
    named.schemas.retain(|name, _| named.used.contains(name));
    if !named.schemas.is_empty() {
        root["$defs"] = named.schemas.into();
    }
    Ok(root)
}

/// By their names without the namespace.
#[derive(Default)]
struct Named {
    schemas: Map<String, Value>,
    used: Vec<String>,
}

fn short(name: &str) -> String {
    name.rsplit('.').next().unwrap_or_default().replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

impl Named {
    fn convert(&mut self, schema: &Value) -> Result<Value> {
        if let Some(branches) = schema.as_array() {
            return Ok(union(branches.iter().map(|branch| self.convert(branch)).collect::<Result<_>>()?));
        }
        let Some(kind) = schema.as_str().or(schema["type"].as_str()) else {
            return schema
                .get("type")
                .ok_or_else(|| Error::invalid("a part of the schema has no type"))
                .and_then(|it| self.convert(it));
        };
        let name = schema["name"].as_str().map(short);
        // A second type of one name may be meant by a reference too, which then says nothing.
        let is_first = name.as_ref().is_some_and(|name| self.schemas.insert(name.clone(), json!({})).is_none());
        let converted = match kind {
            // Each language writes these in its own way.
            _ if schema.get("logicalType").is_some() => json!({}),
            "enum" | "bytes" | "fixed" => json!({}),
            "null" | "boolean" | "string" => json!({ "type": kind }),
            "int" | "long" => json!({ "type": "integer" }),
            "float" | "double" => json!({ "type": "number" }),
            "array" => json!({ "type": "array", "items": self.convert(&schema["items"])? }),
            "map" => json!({ "type": "object", "additionalProperties": self.convert(&schema["values"])? }),
            "record" => self.record(schema)?,
            _ if self.schemas.contains_key(&short(kind)) => {
                self.used.push(short(kind));
                json!({ "$ref": format!("#/$defs/{}", short(kind)) })
            }
            _ => {
                return Err(Error::invalid(format!(
                    "the schema uses the type {}, and does not define it",
                    quoted(kind)
                )));
            }
        };
        if let Some(name) = name.filter(|_| is_first) {
            self.schemas.insert(name, converted.clone());
        }
        Ok(converted)
    }

    fn record(&mut self, schema: &Value) -> Result<Value> {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for field in schema["fields"].as_array().into_iter().flatten() {
            let name = field["name"].as_str().ok_or_else(|| Error::invalid("a field of the schema has no name"))?;
            let is_nullable = field["type"].as_array().is_some_and(|branches| branches.contains(&"null".into()));
            if !is_nullable && field["default"].is_null() {
                required.push(name);
            }
            properties.insert(name.to_owned(), self.convert(&field["type"])?);
        }
        Ok(json!({ "type": "object", "properties": properties, "required": required }))
    }
}

fn union(branches: Vec<Value>) -> Value {
    let others: Vec<_> = branches.iter().filter(|branch| branch["type"] != "null").collect();
    match others[..] {
        _ if branches.contains(&json!({})) => json!({}),
        [only] if branches.len() == 2 && only["type"].is_string() => {
            let mut nullable = only.clone();
            nullable["type"] = json!([only["type"], "null"]);
            nullable
        }
        _ => json!({ "anyOf": branches }),
    }
}
