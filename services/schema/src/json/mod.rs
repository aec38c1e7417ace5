//! JSON Schema. A keyword that is not enforced is refused, so that no constraint is silently dropped.

mod compare;
mod shape;
mod validate;

use std::collections::HashMap;

use esker_types::{limits, quoted};
use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use crate::text::{self, Decimal};
use crate::walk::{Checked, Fault, require};

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];
const ANNOTATIONS: [&str; 13] = [
    "$schema",
    "$comment",
    "title",
    "description",
    "default",
    "examples",
    "format",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentEncoding",
    "contentMediaType",
    "discriminator",
];

/// Subschemas are kept as JSON in a plain form: without annotations, `type` always a list, and `enum` and `const`
/// objects whose keys are the canonical values.
#[derive(Default)]
pub(crate) struct JsonSchema {
    /// By reference; the root is `#`.
    targets: HashMap<String, Value>,
    patterns: HashMap<String, Regex>,
    /// The definition with its annotations.
    source: Value,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn names(value: &Value) -> impl Iterator<Item = &str> {
    list(value).iter().filter_map(Value::as_str)
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The steps that it takes to read a value without its nested lists and objects.
fn breadth(value: &Value) -> usize {
    let text = |value: &Value| 1 + value.as_str().map_or(0, str::len);
    text(value)
        + list(value).iter().map(text).sum::<usize>()
        + entries(value).map(|(name, _)| 1 + name.len()).sum::<usize>()
}

fn decimal(number: &Value) -> Decimal {
    Decimal::of(&number.to_string())
}

fn is_names(value: &Value) -> bool {
    value.as_array().is_some_and(|all| all.iter().all(Value::is_string))
}

/// In JSON Schema's dialect `\d` and `\w` are ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut translated, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('d') => translated += "[0-9]",
            Some('D') => translated += "[^0-9]",
            Some('w') => translated += "[0-9A-Za-z_]",
            Some('W') => translated += "[^0-9A-Za-z_]",
            escaped => translated.extend([c].into_iter().chain(escaped)),
        }
    }
    translated
}

struct Parser<'a> {
    root: &'a Value,
    schema: JsonSchema,
    wanted: Vec<String>,
}

impl JsonSchema {
    pub(crate) fn parse(root: &Value) -> Checked<Self> {
        let mut parser = Parser { root, schema: Self::default(), wanted: vec!["#".into()] };
        // A target inside another is kept twice.
        let mut kept_bytes = 0;
        while let Some(reference) = parser.wanted.pop() {
            if !parser.schema.targets.contains_key(&reference) {
                let target = parser.subschema(parser.target(&reference)?)?;
                kept_bytes += target.to_string().len();
                require(
                    kept_bytes <= 4 * limits::SCHEMA_BYTES,
                    || "too many $refs point inside one another; use $defs",
                )?;
                parser.schema.targets.insert(reference, target);
            }
        }
        Ok(Self { source: root.clone(), ..parser.schema })
    }

    fn target(&self, reference: &Value) -> &Value {
        &self.targets[reference.as_str().unwrap_or("#")]
    }
}

impl<'a> Parser<'a> {
    fn target(&self, reference: &str) -> Checked<&'a Value> {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        target.ok_or_else(|| {
            Fault::new(format!("{} is not in this definition; a $ref looks like #/$defs/name", quoted(reference)))
        })
    }

    fn subschema(&mut self, given: &Value) -> Checked<Value> {
        require(given.is_object() || given.is_boolean(), || "a schema is an object, true or false")?;
        let mut plain = Map::new();
        for (keyword, argument) in entries(given) {
            let is_root_id = keyword == "$id" && std::ptr::eq(given, self.root);
            if !(is_root_id || ANNOTATIONS.contains(&keyword.as_str()) || keyword.starts_with("x-")) {
                let argument = self.argument(keyword, argument).map_err(|fault| fault.under(keyword))?;
                plain.extend(argument.map(|argument| (keyword.clone(), argument)));
            }
        }
        Ok(if *given == false { false.into() } else { plain.into() })
    }

    fn argument(&mut self, keyword: &str, given: &Value) -> Checked<Option<Value>> {
        let as_given = |holds: bool, what: &str| require(holds, || format!("expected {what}")).map(|()| given.clone());
        let set = |values: &[Value]| values.iter().map(|value| (text::canonical(&value.to_string()), true)).collect();
        Ok(Some(match keyword {
            "$defs" | "definitions" => return self.by_name(given).map(|_| None),
            "$ref" => {
                let reference = given.as_str().ok_or_else(|| Fault::new("expected a string"))?;
                self.target(reference)?;
                self.wanted.push(reference.to_owned());
                given.clone()
            }
            "type" => {
                let types = if given.is_array() { given.clone() } else { vec![given.clone()].into() };
                let known = is_names(&types) && names(&types).all(|name| TYPES.contains(&name));
                require(known && list(&types).len() <= TYPES.len(), || format!("expected {}", TYPES.join(", ")))?;
                types
            }
            "const" => set(std::slice::from_ref(given)),
            "enum" => set(list(&as_given(given.is_array(), "a list")?)),
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => as_given(given.is_number(), "a number")?,
            "multipleOf" => as_given(given.as_f64().is_some_and(|unit| unit > 0.0), "a number above 0")?,
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
                as_given(given.is_u64(), "a whole number that is not negative")?
            }
            "uniqueItems" if *given == false => return Ok(None),
            "uniqueItems" => as_given(given.is_boolean(), "true or false")?,
            "required" => as_given(is_names(given), "a list of names")?,
            "dependentRequired" => {
                as_given(given.is_object() && entries(given).all(|(_, all)| is_names(all)), "lists of names, by name")?
            }
            "pattern" => {
                self.compile(given.as_str().ok_or_else(|| Fault::new("expected a string"))?)?;
                given.clone()
            }
            "properties" => self.by_name(given)?,
            "patternProperties" => {
                entries(given).try_for_each(|(pattern, _)| self.compile(pattern))?;
                self.by_name(given)?
            }
            "items" if given.is_array() => return Err(Fault::new("for a schema per position, use prefixItems")),
            "items" | "contains" | "additionalProperties" | "propertyNames" | "not" | "if" | "then" | "else" => {
                self.subschema(given)?
            }
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
                require(!list(given).is_empty(), || "expected a list of schemas")?;
                let each = list(given).iter().enumerate();
                each.map(|(index, one)| self.subschema(one).map_err(|fault| fault.under(index)))
                    .collect::<Checked<_>>()?
            }
            _ => return Err(Fault::new("this keyword is not supported; start a keyword of your own with x-")),
        }))
    }

    fn by_name(&mut self, given: &Value) -> Checked<Value> {
        require(given.is_object(), || "expected an object")?;
        entries(given).map(|(name, one)| Ok((name, self.subschema(one).map_err(|fault| fault.under(name))?))).collect()
    }

    fn compile(&mut self, pattern: &str) -> Checked {
        let (patterns, most) = (&mut self.schema.patterns, limits::SCHEMA_PATTERNS);
        if !patterns.contains_key(pattern) {
            require(patterns.len() < most, || format!("a schema may have {most} patterns at most"))?;
            let mut builder = RegexBuilder::new(&with_ascii_classes(pattern));
            let built = builder.size_limit(limits::MIB).dfa_size_limit(128 * limits::KIB).build();
            let regex = built.map_err(|error| Fault::new(error.to_string().lines().last().unwrap_or_default()))?;
            patterns.insert(pattern.to_owned(), regex);
        }
        Ok(())
    }
}
