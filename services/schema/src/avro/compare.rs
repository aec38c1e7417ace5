//! Avro's rules of schema resolution.

use std::collections::{HashMap, HashSet};

use super::{AvroSchema, Field, Shape, Type};
use crate::walk::{Checked, Fault, Walk, require};

struct Resolution<'a> {
    reader: &'a AvroSchema,
    writer: &'a AvroSchema,
    names_records: bool,
    /// Pairs that hold or are being compared. One that fails ends the whole comparison.
    seen: HashSet<(usize, usize)>,
}

impl AvroSchema {
    /// Without `names_records`, a record's name counts only in choosing a branch of a union, as in Avro's Java library.
    pub(crate) fn reads(&self, writer: &Self, names_records: bool, walk: &mut Walk) -> Checked {
        Resolution { reader: self, writer, names_records, seen: HashSet::new() }.resolve(self.root, writer.root, walk)
    }
}

fn unqualified(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Whether the two are meant for each other, whatever they hold.
fn matches(reader: &Type, writer: &Type) -> bool {
    match (&reader.shape, &writer.shape) {
        (Shape::Primitive(to), Shape::Primitive(from)) => {
            to == from
                || matches!(
                    (*from, *to),
                    ("int", "long")
                        | ("int" | "long", "float")
                        | ("int" | "long" | "float", "double")
                        | ("string", "bytes")
                        | ("bytes", "string")
                )
        }
        (ours, theirs) => {
            let mut names = reader.aliases.iter().chain([&reader.name]);
            std::mem::discriminant(ours) == std::mem::discriminant(theirs)
                && names.any(|name| unqualified(name) == unqualified(&writer.name))
        }
    }
}

impl Resolution<'_> {
    fn resolve(&mut self, reader: usize, writer: usize, walk: &mut Walk) -> Checked {
        if !self.seen.insert((reader, writer)) {
            return Ok(());
        }
        let (types, theirs) = (&self.reader.types, &self.writer.types[writer]);
        let ours = &types[reader];
        let mismatch = || format!("the writer's {} cannot be read as {}", theirs.name, ours.name);
        walk.deeper(|walk| match (&ours.shape, &theirs.shape) {
            (_, Shape::Union(branches)) => branches.iter().try_for_each(|branch| self.resolve(reader, *branch, walk)),
            (Shape::Union(branches), _) => {
                walk.spend(branches.len())?;
                let fitting = branches.iter().filter(|&&branch| matches(&types[branch], theirs));
                let branch = fitting.min_by_key(|&&branch| types[branch].name != theirs.name);
                self.resolve(*branch.ok_or_else(|| Fault::new(mismatch()))?, writer, walk)
            }
            (Shape::Record(ours), Shape::Record(theirs)) if !self.names_records => self.fields(ours, theirs, walk),
            _ if !matches(ours, theirs) => Err(Fault::new(mismatch())),
            _ if ours.logical.as_ref().zip(theirs.logical.as_ref()).is_some_and(|(a, b)| a != b) => {
                Err(Fault::new("the logical types differ, so the same number would mean something else"))
            }
            (Shape::Array(ours), Shape::Array(theirs)) | (Shape::Map(ours), Shape::Map(theirs)) => {
                self.resolve(*ours, *theirs, walk).map_err(|fault| fault.under("*"))
            }
            (Shape::Fixed(ours), Shape::Fixed(theirs)) => require(ours == theirs, || "the fixed sizes differ"),
            (Shape::Enum { symbols, has_default: false }, Shape::Enum { symbols: written, .. }) => {
                walk.spend(symbols.len() + written.len())?;
                let known: HashSet<_> = symbols.iter().collect();
                written.iter().try_for_each(|symbol| {
                    require(known.contains(symbol), || {
                        format!("the reader has neither the symbol {symbol} nor a default")
                    })
                })
            }
            (Shape::Record(ours), Shape::Record(theirs)) => self.fields(ours, theirs, walk),
            _ => Ok(()),
        })
    }

    fn fields(&mut self, ours: &[Field], theirs: &[Field], walk: &mut Walk) -> Checked {
        walk.spend(ours.len() + theirs.len())?;
        let written: HashMap<_, _> = theirs.iter().map(|field| (&field.name, field.of)).collect();
        ours.iter().try_for_each(|field| {
            let checked = match [&field.name].into_iter().chain(&field.aliases).find_map(|name| written.get(name)) {
                Some(of) => self.resolve(field.of, *of, walk),
                None => {
                    require(field.default.is_some(), || "the writer lacks this field, and the reader has no default")
                }
            };
            checked.map_err(|fault| fault.under(&field.name))
        })
    }
}
