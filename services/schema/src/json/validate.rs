//! Checks JSON text against a subschema. Messages never repeat a value, which may be private.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use esker_types::limits;
use serde_json::Value;

use super::{JsonSchema, breadth, decimal, entries, list, names};
use crate::text::{self, Decimal};
use crate::walk::{Checked, Fault, Walk, require};

impl JsonSchema {
    pub(crate) fn validate(&self, value: &[u8], walk: &mut Walk) -> Checked {
        self.check(&self.targets["#"], text::checked(value, limits::JSON_NESTING)?, walk)
    }

    pub(super) fn check(&self, schema: &Value, value: &str, walk: &mut Walk) -> Checked {
        walk.deeper(|walk| {
            require(*schema != false, || "the schema allows nothing here")?;
            for (keyword, argument) in entries(schema) {
                self.in_place(schema, keyword, argument, value, walk)?;
            }
            match text::kind(value) {
                "object" => self.members(schema, value, walk),
                "array" => self.items(schema, value, walk),
                _ => Ok(()),
            }
        })
    }

    /// The keywords that apply other schemas to the same value.
    fn in_place(&self, schema: &Value, keyword: &str, argument: &Value, value: &str, walk: &mut Walk) -> Checked {
        let mut fits = |one: &Value| self.check(one, value, walk).is_ok();
        match keyword {
            "$ref" => walk.spend(breadth(argument)).and_then(|()| self.check(self.target(argument), value, walk)),
            "allOf" => list(argument).iter().try_for_each(|one| self.check(one, value, walk)),
            "anyOf" | "oneOf" => self.alternatives(keyword, list(argument), value, walk),
            "not" => require(!fits(argument), || "it matches the schema under not"),
            "if" => {
                let branch = schema.get(if fits(argument) { "then" } else { "else" });
                branch.map_or(Ok(()), |branch| self.check(branch, value, walk))
            }
            "contains" if text::kind(value) == "array" => {
                walk.spend(value.len())?;
                let found = text::items(value).any(|item| self.check(argument, item, walk).is_ok());
                require(found, || "no item matches the schema under contains")
            }
            _ => self.assertion(keyword, argument, value, walk),
        }
    }

    fn alternatives(&self, keyword: &str, all: &[Value], value: &str, walk: &mut Walk) -> Checked {
        let (mut matched, mut closest) = (0, None::<Fault>);
        for one in all {
            match self.check(one, value, walk) {
                Ok(()) if keyword == "anyOf" => return Ok(()),
                Ok(()) => matched += 1,
                Err(fault) => {
                    walk.spend(0)?;
                    closest = closest.into_iter().chain([fault]).max_by_key(Fault::depth);
                }
            }
        }
        match closest {
            Some(fault) if matched == 0 && fault.depth() > 0 => Err(fault),
            _ => require(matched == 1, || format!("it matches {matched} of the schemas under {keyword}")),
        }
    }

    fn assertion(&self, keyword: &str, argument: &Value, value: &str, walk: &mut Walk) -> Checked {
        let kind = text::kind(value);
        let order = || Decimal::of(value).compare(&decimal(argument));
        let bounds = |count: usize| {
            let bound = argument.as_u64().unwrap_or_default();
            if keyword.starts_with("min") { count as u64 >= bound } else { count as u64 <= bound }
        };
        let holds = match (keyword, kind) {
            ("type", _) => {
                let is =
                    |name| name == kind || (name == "integer" && kind == "number" && Decimal::of(value).is_integer());
                walk.spend(if kind == "number" { value.len() } else { 1 })?;
                let expected = || names(argument).collect::<Vec<_>>().join(" or ");
                return require(names(argument).any(is), || format!("expected {}, found {kind}", expected()));
            }
            ("enum" | "const", _) => {
                walk.spend(value.len())?;
                let is_listed = argument.get(text::canonical(value)).is_some();
                return require(is_listed, || format!("it is not a value that {keyword} allows"));
            }
            ("required" | "dependentRequired", "object") => return present(argument, value, walk),
            ("minimum", "number") => order().is_ge(),
            ("maximum", "number") => order().is_le(),
            ("exclusiveMinimum", "number") => order().is_gt(),
            ("exclusiveMaximum", "number") => order().is_lt(),
            ("multipleOf", "number") => Decimal::of(value).is_multiple_of(&decimal(argument)),
            ("minLength" | "maxLength", "string") => bounds(text::unquoted(value).chars().count()),
            ("pattern", "string") => {
                self.matches(argument.as_str().unwrap_or_default(), &text::unquoted(value), walk)?
            }
            ("minItems" | "maxItems", "array") => bounds(text::items(value).count()),
            ("minProperties" | "maxProperties", "object") => bounds(text::members(value).count()),
            ("uniqueItems", "array") => {
                let (hasher, mut seen) = (RandomState::new(), HashSet::new());
                text::items(value).all(|item| seen.insert(hasher.hash_one(text::canonical(item))))
            }
            _ => return walk.spend(1),
        };
        walk.spend(value.len())?;
        require(holds, || format!("it breaks {keyword}: {argument}"))
    }

    pub(super) fn matches(&self, pattern: &str, string: &str, walk: &mut Walk) -> Checked<bool> {
        walk.spend(pattern.len() + string.len())?;
        Ok(self.patterns[pattern].is_match(string))
    }

    fn members(&self, schema: &Value, object: &str, walk: &mut Walk) -> Checked {
        let rules = ["properties", "patternProperties", "additionalProperties", "propertyNames"];
        let rules @ [declared, patterns, others, keys] = rules.map(|keyword| &schema[keyword]);
        if rules.iter().all(|rule| rule.is_null()) {
            return Ok(());
        }
        walk.spend(object.len())?;
        for (key, value) in text::members(object) {
            let name = text::unquoted(key);
            let mut applying = Vec::from_iter(declared.get(&*name));
            for (pattern, one) in entries(patterns) {
                applying.extend(self.matches(pattern, &name, walk)?.then_some(one));
            }
            if applying.is_empty() && !others.is_null() {
                applying.push(others);
            }
            let checks = applying.into_iter().map(|one| (one, value)).chain((!keys.is_null()).then_some((keys, key)));
            for (one, part) in checks {
                self.check(one, part, walk).map_err(|fault| fault.under(&name))?;
            }
        }
        Ok(())
    }

    fn items(&self, schema: &Value, array: &str, walk: &mut Walk) -> Checked {
        let (leading, others) = (list(&schema["prefixItems"]), schema.get("items"));
        if leading.is_empty() && others.is_none() {
            return Ok(());
        }
        walk.spend(array.len())?;
        for (index, item) in text::items(array).enumerate() {
            let Some(one) = leading.get(index).or(others) else { break };
            self.check(one, item, walk).map_err(|fault| fault.under(index))?;
        }
        Ok(())
    }
}

/// `wanted` is a list of names, or such lists by the name that calls for them.
fn present(wanted: &Value, object: &str, walk: &mut Walk) -> Checked {
    let conditional = entries(wanted).flat_map(|(name, all)| names(all).chain([name.as_str()]));
    let mut absent: HashSet<&str> = names(wanted).chain(conditional).collect();
    walk.spend(object.len() + breadth(wanted) + entries(wanted).map(|(_, all)| breadth(all)).sum::<usize>())?;
    for (key, _) in text::members(object) {
        absent.remove(&*text::unquoted(key));
    }
    let called_for =
        entries(wanted).filter(|(name, _)| !absent.contains(name.as_str())).flat_map(|(_, all)| names(all));
    let missing = names(wanted).chain(called_for).find(|name| absent.contains(name));
    missing.map_or(Ok(()), |name| Err(Fault::new("it is required, and missing").under(name)))
}
