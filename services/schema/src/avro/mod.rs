//! Avro schemas, as a list of types that refer to each other by index.

mod compare;
mod shape;
mod validate;

use std::collections::{HashMap, HashSet};

use esker_types::{limits, quoted};
use serde_json::Value;

use crate::walk::{Checked, Fault, Walk, require};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

enum Shape {
    Primitive(&'static str),
    Record(Vec<Field>),
    Enum { symbols: Vec<String>, has_default: bool },
    Fixed(u64),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
}

struct Field {
    name: String,
    aliases: Vec<String>,
    of: usize,
    default: Option<Value>,
}

struct Type {
    shape: Shape,
    /// The full name of a named type; of any other, its kind.
    name: String,
    aliases: Vec<String>,
    logical: Option<Logical>,
}

#[derive(PartialEq)]
enum Logical {
    Decimal { precision: u64, scale: u64 },
    Other(String),
}

#[derive(Default)]
pub(crate) struct AvroSchema {
    types: Vec<Type>,
    named: HashMap<String, usize>,
    root: usize,
}

fn identifier(text: &str) -> Checked<&str> {
    let is_sound =
        text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    require(is_sound, || format!("{} is not a name of letters, digits and _", quoted(text))).map(|()| text)
}

fn attribute<'a, T>(of: &'a Value, name: &str, read: impl Fn(&'a Value) -> Option<T>) -> Checked<T> {
    of.get(name).and_then(read).ok_or_else(|| Fault::new(format!("\"{name}\" is missing or of the wrong type")))
}

fn strings(value: &Value) -> Option<Vec<String>> {
    value.as_array()?.iter().map(|one| one.as_str().map(str::to_owned)).collect()
}

fn aliases(of: &Value) -> Checked<Vec<String>> {
    of.get("aliases").map_or(Ok(Vec::new()), |_| attribute(of, "aliases", strings))
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Checked {
    let mut seen = HashSet::new();
    names.try_for_each(|name| require(seen.insert(name), || format!("{} occurs twice", quoted(name))))
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

impl AvroSchema {
    pub(crate) fn parse(definition: &Value) -> Checked<Self> {
        let mut schema = Self::default();
        schema.root = schema.add(definition, "")?;
        let records =
            schema.types.iter().filter_map(|one| if let Shape::Record(all) = &one.shape { Some(all) } else { None });
        Walk::of(limits::SCHEMA_COMPARISON_STEPS, |walk| {
            records.flatten().try_for_each(|field| {
                let fits = field.default.as_ref().is_none_or(|default| schema.is_default(field.of, default, walk));
                require(fits, || "the default is not of the field's type").map_err(|fault| fault.under(&field.name))
            })
        })?;
        Ok(schema)
    }

    fn push(&mut self, shape: Shape, name: &str) -> usize {
        self.types.push(Type { shape, name: name.to_owned(), aliases: Vec::new(), logical: None });
        self.types.len() - 1
    }

    fn add(&mut self, given: &Value, namespace: &str) -> Checked<usize> {
        if let Value::Array(branches) = given {
            require(!branches.iter().any(Value::is_array), || "a union cannot hold a union")?;
            let branches: Vec<_> = branches.iter().map(|one| self.add(one, namespace)).collect::<Checked<_>>()?;
            distinct(branches.iter().map(|&branch| &self.types[branch].name))?;
            return Ok(self.push(Shape::Union(branches), "union"));
        }
        let kind = given.as_str().map_or_else(|| attribute(given, "type", Value::as_str), Ok)?;
        let index = match (kind, PRIMITIVES.iter().find(|name| **name == kind)) {
            (_, Some(name)) => self.push(Shape::Primitive(name), name),
            ("record" | "enum" | "fixed", _) => self.add_named(kind, given, namespace)?,
            ("array" | "map", _) => {
                let (name, shape): (_, fn(usize) -> Shape) =
                    if kind == "array" { ("items", Shape::Array) } else { ("values", Shape::Map) };
                let inner = self.add(attribute(given, name, Some)?, namespace)?;
                self.push(shape(inner), kind)
            }
            _ => {
                let known = self.named.get(&full_name(kind, namespace)).or(self.named.get(kind)).copied();
                return known
                    .ok_or_else(|| Fault::new(format!("{} is not defined earlier in this definition", quoted(kind))));
            }
        };
        self.types[index].logical = given["logicalType"].as_str().map(|name| match name {
            "decimal" => {
                let [precision, scale] = ["precision", "scale"].map(|name| given[name].as_u64().unwrap_or(0));
                Logical::Decimal { precision, scale }
            }
            _ => Logical::Other(name.to_owned()),
        });
        Ok(index)
    }

    fn add_named(&mut self, kind: &str, given: &Value, namespace: &str) -> Checked<usize> {
        let name =
            full_name(attribute(given, "name", Value::as_str)?, given["namespace"].as_str().unwrap_or(namespace));
        require(name.len() <= limits::KIB, || "a full name may have 1024 characters at most")?;
        name.split('.').try_for_each(|part| identifier(part).map(drop))?;
        // It has its place before its fields, which may refer to it.
        let index = self.push(Shape::Record(Vec::new()), &name);
        require(self.named.insert(name.clone(), index).is_none(), || format!("{name} is defined twice"))?;
        self.types[index].aliases = aliases(given)?;
        self.types[index].shape = match kind {
            "fixed" => Shape::Fixed(attribute(given, "size", Value::as_u64)?),
            "enum" => {
                let symbols = attribute(given, "symbols", strings)?;
                symbols.iter().try_for_each(|symbol| identifier(symbol).map(drop))?;
                distinct(symbols.iter())?;
                let default = given.get("default");
                let is_symbol = default.is_none_or(|default| symbols.iter().any(|symbol| default == symbol));
                require(is_symbol, || format!("the default of {name} is none of its symbols"))?;
                Shape::Enum { symbols, has_default: default.is_some() }
            }
            _ => {
                let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let fields = attribute(given, "fields", Value::as_array)?.iter();
                let fields: Vec<_> = fields.map(|field| self.field(field, namespace)).collect::<Checked<_>>()?;
                distinct(fields.iter().map(|field| &field.name))?;
                Shape::Record(fields)
            }
        };
        Ok(index)
    }

    fn field(&mut self, given: &Value, namespace: &str) -> Checked<Field> {
        let name = identifier(attribute(given, "name", Value::as_str)?)?;
        let of =
            attribute(given, "type", Some).and_then(|of| self.add(of, namespace)).map_err(|fault| fault.under(name))?;
        Ok(Field { name: name.to_owned(), aliases: aliases(given)?, of, default: given.get("default").cloned() })
    }

    fn is_default(&self, of: usize, value: &Value, walk: &mut Walk) -> bool {
        let checked = walk.deeper(|walk| {
            let mut is = |of: usize, value: &Value| self.is_default(of, value, walk);
            let fits = match (&self.types[of].shape, value) {
                (Shape::Primitive("null"), Value::Null) | (Shape::Primitive("boolean"), Value::Bool(_)) => true,
                (Shape::Primitive("int"), _) => value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()),
                (Shape::Primitive("long"), _) => value.is_i64(),
                (Shape::Primitive("float" | "double"), _) => value.is_number(),
                (Shape::Primitive("bytes" | "string"), _) => value.is_string(),
                (Shape::Fixed(size), Value::String(bytes)) => bytes.chars().count() as u64 == *size,
                (Shape::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains(symbol),
                (Shape::Array(of), Value::Array(all)) => all.iter().all(|one| is(*of, one)),
                (Shape::Map(of), Value::Object(all)) => all.values().all(|one| is(*of, one)),
                (Shape::Union(branches), _) => branches.iter().any(|branch| is(*branch, value)),
                (Shape::Record(fields), Value::Object(all)) => fields
                    .iter()
                    .all(|field| all.get(&field.name).or(field.default.as_ref()).is_some_and(|one| is(field.of, one))),
                _ => false,
            };
            require(fits, || "")
        });
        checked.is_ok()
    }
}
