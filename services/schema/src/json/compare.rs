//! Proves that a reader's schema takes every value of a writer's, keyword by keyword, or names where it cannot.
//!
//! One thing is assumed: a writer that says nothing of other properties writes only those that it declares.
//! Without that, no optional property could ever be added.

use std::collections::HashSet;

use serde_json::Value;

use super::{JsonSchema, breadth, decimal, entries, list, names};
use crate::walk::{Checked, Fault, Walk, require};

/// What an absent subschema stands for. It has no keywords, so it allows everything.
static ANYTHING: Value = Value::Null;

struct Comparison<'a> {
    reader: &'a JsonSchema,
    writer: &'a JsonSchema,
    /// The pairs being compared, each with how far inside the value. One met again further in is taken to hold.
    open: Vec<(&'a Value, &'a Value, usize)>,
    inside: usize,
    /// Above zero while only a part of the writer's schema for a value is in view.
    partial: usize,
}

impl JsonSchema {
    pub(crate) fn reads(&self, writer: &Self, walk: &mut Walk) -> Checked {
        let mut comparison = Comparison { reader: self, writer, open: Vec::new(), inside: 0, partial: 0 };
        comparison.covers(&self.targets["#"], &writer.targets["#"], walk)
    }
}

fn unproven(keyword: &str) -> Fault {
    Fault::new(format!("the reader's {keyword} may refuse what the writer allows"))
}

/// The only type of value that the keyword constrains.
fn subject(keyword: &str) -> Option<&'static str> {
    match keyword {
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => Some("number"),
        "minLength" | "maxLength" | "pattern" => Some("string"),
        "contains" => Some("array"),
        "required" | "dependentRequired" | "propertyNames" => Some("object"),
        _ if keyword.ends_with("tems") => Some("array"),
        _ if keyword.ends_with("roperties") => Some("object"),
        _ => None,
    }
}

fn may_be(schema: &Value, kind: &str) -> bool {
    schema.get("type").is_none_or(|all| names(all).any(|name| name == kind || (name, kind) == ("integer", "number")))
}

/// Whether the writer has a bound on the same side that is at least as tight.
fn is_bounded(keyword: &str, bound: &Value, writer: &Value) -> bool {
    let is_lower = keyword.starts_with("min") || keyword == "exclusiveMinimum";
    let rivals = match keyword {
        "minimum" | "exclusiveMinimum" => ["minimum", "exclusiveMinimum"],
        "maximum" | "exclusiveMaximum" => ["maximum", "exclusiveMaximum"],
        _ if is_lower && *bound == 0 => return true,
        _ => [keyword; 2],
    };
    rivals.into_iter().any(|rival| {
        writer.get(rival).map(|theirs| decimal(theirs).compare(&decimal(bound))).is_some_and(|order| {
            let tie_holds = rival.starts_with("exclusive") || !keyword.starts_with("exclusive");
            if order.is_eq() { tie_holds } else { order.is_gt() == is_lower }
        })
    })
}

impl<'a> Comparison<'a> {
    fn covers(&mut self, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        let is_assumed = |&(r, w, inside): &(&Value, &Value, usize)| {
            std::ptr::eq(r, reader) && std::ptr::eq(w, writer) && inside < self.inside
        };
        if *writer == false || self.open.iter().any(is_assumed) || self.same(reader, writer, walk)? {
            return Ok(());
        }
        self.open.push((reader, writer, self.inside));
        let checked = walk.deeper(|walk| self.by_any_means(reader, writer, walk));
        self.open.pop();
        checked
    }

    fn part(&mut self, name: &str, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        self.inside += 1;
        let checked = self.covers(reader, writer, walk);
        self.inside -= 1;
        checked.map_err(|fault| fault.under(name))
    }

    /// Equal, and so is everything that they refer to.
    fn same(&self, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked<bool> {
        let (mut pending, mut seen) = (vec![(reader, writer)], HashSet::new());
        while let Some((ours, theirs)) = pending.pop() {
            walk.spend(breadth(ours))?;
            match (ours, theirs) {
                (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
                    pending.extend(ours.iter().zip(theirs));
                }
                (Value::Object(all), Value::Object(others)) if all.len() == others.len() => {
                    pending.extend(all.iter().map(|(name, inner)| (inner, &theirs[name])));
                    if let Some(to) = ours["$ref"].as_str().filter(|to| seen.insert(*to)) {
                        pending.extend(self.reader.targets.get(to).zip(self.writer.targets.get(to)));
                    }
                }
                _ if ours != theirs => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    /// The writer's values lie within each of its parts, so it is enough to cover one.
    fn by_any_means(&mut self, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        if let Some(listed) = writer.get("const").or(writer.get("enum")) {
            return entries(listed).try_for_each(|(value, _)| {
                let fits =
                    self.writer.check(writer, value, walk).is_err() || self.reader.check(reader, value, walk).is_ok();
                require(fits, || format!("the reader refuses {value}, which the writer's enum or const allows"))
            });
        }
        let mut checked = self.by_keyword(reader, writer, walk);
        let wholes = writer.get("$ref").map(|to| self.writer.target(to)).into_iter().chain(list(&writer["allOf"]));
        let unions = [list(&writer["anyOf"]), list(&writer["oneOf"])].into_iter().filter(|all| !all.is_empty());
        let parts: Vec<_> = wholes.map(std::slice::from_ref).chain(unions).collect();
        // A part that has company does not tell which properties the writer declares.
        let has_company = parts.len() > 1 || entries(writer).any(|(keyword, _)| subject(keyword) == Some("object"));
        self.partial += usize::from(has_company);
        for branches in parts {
            if checked.is_err() {
                checked = branches.iter().try_for_each(|branch| self.covers(reader, branch, walk));
            }
        }
        self.partial -= usize::from(has_company);
        checked
    }

    fn by_keyword(&mut self, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        require(*reader != false, || "the reader allows nothing here")?;
        for (keyword, argument) in entries(reader) {
            if subject(keyword).is_none_or(|kind| may_be(writer, kind)) {
                self.keyword(keyword, argument, reader, writer, walk)?;
            }
        }
        Ok(())
    }

    fn keyword(
        &mut self,
        keyword: &str,
        ours: &'a Value,
        reader: &'a Value,
        writer: &'a Value,
        walk: &mut Walk,
    ) -> Checked {
        let theirs = &writer[keyword];
        walk.spend(breadth(ours) + breadth(theirs))?;
        let holds = match keyword {
            "$ref" => return self.covers(self.reader.target(ours), writer, walk),
            "allOf" if self.same(ours, theirs, walk)? => true,
            "allOf" => return list(ours).iter().try_for_each(|one| self.covers(one, writer, walk)),
            "anyOf" => self.same(ours, theirs, walk)? || self.any_covers(list(ours), writer, walk)?,
            "type" => {
                let is_read = |kind| names(ours).any(|name| name == kind || (name, kind) == ("number", "integer"));
                !theirs.is_null() && names(theirs).all(is_read)
            }
            "required" => {
                let written: HashSet<_> = names(theirs).collect();
                let missing = names(ours).find(|name| !written.contains(name));
                let fault = |name| Fault::new("it is required by the reader, but not by the writer").under(name);
                return missing.map(fault).map_or(Ok(()), Err);
            }
            "properties" => return self.properties(ours, writer, walk),
            "additionalProperties" => return self.other_properties(reader, writer, walk),
            "patternProperties" => self.same(ours, theirs, walk)?,
            "items" if list(&reader["prefixItems"]).len() == list(&writer["prefixItems"]).len() => {
                return self.part("*", ours, theirs, walk);
            }
            "items" => false,
            "if" | "then" | "else" => {
                self.same(&reader["if"], &writer["if"], walk)? && self.same(ours, theirs, walk)?
            }
            "multipleOf" => theirs.is_number() && decimal(theirs).is_multiple_of(&decimal(ours)),
            _ if ours.is_number() => is_bounded(keyword, ours, writer),
            _ => self.same(ours, theirs, walk)?,
        };
        if holds { Ok(()) } else { Err(unproven(keyword)) }
    }

    /// A branch that fails inside the value was the one meant, so its fault is the one to report.
    fn any_covers(&mut self, branches: &'a [Value], writer: &'a Value, walk: &mut Walk) -> Checked<bool> {
        let mut inner = None;
        for branch in branches {
            match self.covers(branch, writer, walk) {
                Ok(()) => return Ok(true),
                Err(fault) => inner = inner.or((fault.depth() > 0).then_some(fault)),
            }
            walk.spend(0)?;
        }
        inner.map_or(Ok(false), Err)
    }

    fn properties(&mut self, ours: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        for (name, one) in entries(ours) {
            let mut written = writer["properties"].get(name);
            for (pattern, theirs) in entries(&writer["patternProperties"]) {
                written = written.or(self.writer.matches(pattern, name, walk)?.then_some(theirs));
            }
            walk.spend(list(&writer["required"]).len())?;
            let may_be_written =
                self.partial > 0 || is_composed(writer) || names(&writer["required"]).any(|required| required == name);
            if let Some(theirs) = written.or(writer.get("additionalProperties")).or(may_be_written.then_some(&ANYTHING))
            {
                self.part(name, one, theirs, walk)?;
            }
        }
        Ok(())
    }

    fn other_properties(&mut self, reader: &'a Value, writer: &'a Value, walk: &mut Walk) -> Checked {
        let ours = &reader["additionalProperties"];
        walk.spend(breadth(&writer["properties"]) + breadth(&writer["patternProperties"]))?;
        for (name, theirs) in
            entries(&writer["properties"]).filter(|(name, _)| reader["properties"].get(name).is_none())
        {
            self.covers(ours, theirs, walk).map_err(|_| unproven("additionalProperties").under(name))?;
        }
        let patterns = entries(&writer["patternProperties"]);
        let unmatched = patterns.filter(|(pattern, _)| reader["patternProperties"].get(pattern).is_none());
        for theirs in unmatched.map(|(_, theirs)| theirs).chain([&writer["additionalProperties"]]) {
            self.part("*", ours, theirs, walk).map_err(|fault| match fault.depth() {
                1 => unproven("additionalProperties"),
                _ => fault,
            })?;
        }
        Ok(())
    }
}

/// Whether other subschemas may declare properties of the same object.
fn is_composed(schema: &Value) -> bool {
    ["$ref", "allOf", "anyOf", "oneOf", "then", "else"].iter().any(|keyword| schema.get(keyword).is_some())
}
