//! A JSON Schema as a shape. Each subschema is a union of its own types and of the subschemas that it applies.

use std::collections::HashMap;

use esker_types::schema::SchemaType;
use esker_types::shape::{Member, Node, Scalar, Shape, Wire};
use serde_json::Value;

use super::{JsonSchema, decimal, entries, list, names};

/// A `multipleOf` with more places leaves too few for the whole part.
const DECIMAL_PLACES: i64 = 18;

struct Nodes<'a> {
    root: &'a Value,
    nodes: Vec<Node>,
    placed: HashMap<*const Value, usize>,
    /// Subschemas that have their place, and not yet their branches. References make chains too long to recurse along.
    unfilled: Vec<(usize, &'a Value)>,
}

impl JsonSchema {
    pub(crate) fn shape(&self) -> Shape {
        let mut all = Nodes { root: &self.source, nodes: Vec::new(), placed: HashMap::new(), unfilled: Vec::new() };
        let root = all.of(&self.source);
        while let Some((index, schema)) = all.unfilled.pop() {
            all.nodes[index] = all.node(schema);
        }
        Shape { encoding: SchemaType::Json, nodes: all.nodes, root }
    }
}

impl<'a> Nodes<'a> {
    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn of(&mut self, schema: &'a Value) -> usize {
        *self.placed.entry(schema).or_insert_with(|| {
            self.unfilled.push((self.nodes.len(), schema));
            self.nodes.push(Node::Untyped);
            self.nodes.len() - 1
        })
    }

    fn node(&mut self, schema: &'a Value) -> Node {
        let mut own: Vec<_> = types(schema).into_iter().map(|name| self.typed(name, schema)).collect();
        let target = schema["$ref"].as_str().and_then(|reference| self.root.pointer(reference.strip_prefix('#')?));
        let listed = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(|keyword| list(&schema[keyword]));
        let conditional = ["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
        let applied: Vec<_> = target.into_iter().chain(listed).chain(conditional).map(|one| self.of(one)).collect();
        if own.len() == 1 && applied.is_empty() {
            return own.remove(0);
        }
        Node::Union(own.into_iter().map(|node| self.push(node)).chain(applied).collect())
    }

    fn typed(&mut self, name: &str, schema: &'a Value) -> Node {
        let scalar = match (name, schema["format"].as_str()) {
            ("boolean", _) => Scalar::Boolean,
            ("integer", _) => Scalar::Int64,
            ("number", _) => match schema.get("multipleOf").map(|unit| -decimal(unit).scale()) {
                Some(places @ 1..=DECIMAL_PLACES) => Scalar::Decimal { precision: 38, scale: places as u8 },
                _ => Scalar::Double,
            },
            ("string", Some("date-time")) => Scalar::Timestamp,
            ("string", Some("date")) => Scalar::Date,
            ("string", _) => Scalar::Text,
            ("object", _) => return self.object(schema),
            ("array", _) if schema["items"].is_object() && schema.get("prefixItems").is_none() => {
                return Node::List(self.of(&schema["items"]));
            }
            ("array", _) => return Node::Opaque,
            _ => return Node::Untyped,
        };
        Node::Scalar(scalar, Wire::Json)
    }

    fn object(&mut self, schema: &'a Value) -> Node {
        let member = |(name, one): (&String, _)| Member {
            key: name.clone(),
            name: name.clone(),
            of: self.of(one),
            ..Member::default()
        };
        let members: Vec<_> = entries(&schema["properties"]).map(member).collect();
        let others = &schema["additionalProperties"];
        if !members.is_empty() {
            Node::Record(members)
        } else if entries(others).next().is_some() {
            Node::Map { key: self.push(Node::Scalar(Scalar::Text, Wire::Json)), value: self.of(others) }
        } else {
            Node::Opaque
        }
    }
}

/// Those that the subschema names, or else those that its keywords are about.
fn types(schema: &Value) -> Vec<&str> {
    let mut types: Vec<_> = schema["type"].as_str().into_iter().chain(names(&schema["type"])).collect();
    if types.is_empty() {
        types.extend(list(&schema["enum"]).iter().chain(schema.get("const")).map(|value| match value {
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_i64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            _ => "null",
        }));
        types.extend(schema.get("properties").map(|_| "object"));
        types.extend(schema.get("items").map(|_| "array"));
        types.sort_unstable();
        types.dedup();
    }
    types
}
