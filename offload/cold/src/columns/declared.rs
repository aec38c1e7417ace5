//! The fields that one version of a schema declares, as a finite tree.

use std::collections::{HashMap, HashSet};

use esker_types::limits;
use esker_types::shape::{Node, Scalar, Shape, ShapeVersion};

use super::field::{Column, Contents, Field};
use super::scalar::{DECIMAL_DIGITS, wider};

struct Expansion<'a> {
    shape: &'a Shape,
    version: u32,
    fields_left: usize,
    /// The records, lists and maps around the node at hand. One that occurs within itself is text there.
    open: Vec<Vec<usize>>,
}

/// Their columns have no ids, and they have no names.
pub(super) fn fields(of: &ShapeVersion) -> Vec<Field> {
    let mut expansion =
        Expansion { shape: &of.shape, version: of.version, fields_left: limits::DECLARED_FIELDS, open: Vec::new() };
    let mut records = expansion.branches(vec![of.shape.root]);
    records.retain(|&node| matches!(of.shape.nodes[node], Node::Record(_)));
    expansion.open.push(records.clone());
    expansion.members(&records)
}

impl Expansion<'_> {
    /// What `nodes` stand for, without unions, wrappers and repeats.
    fn branches(&self, mut pending: Vec<usize>) -> Vec<usize> {
        let (mut branches, mut seen) = (Vec::new(), HashSet::new());
        pending.reverse();
        while let Some(node) = pending.pop() {
            match &self.shape.nodes[node] {
                _ if !seen.insert(node) => {}
                Node::Union(inner) => pending.extend(inner.iter().rev()),
                Node::Wrapper(inner) => pending.push(*inner),
                _ => branches.push(node),
            }
        }
        branches
    }

    /// Several records share one struct, which has the members of all.
    fn members(&mut self, records: &[usize]) -> Vec<Field> {
        let (mut gathered, mut places) = (Vec::<(Field, Vec<usize>)>::new(), HashMap::new());
        let members = records.iter().filter_map(|&node| match &self.shape.nodes[node] {
            Node::Record(members) => Some(members),
            _ => None,
        });
        for member in members.flatten().filter(|member| member.name.len() <= limits::FIELD_NAME_BYTES) {
            if !places.contains_key(&member.key) && self.fields_left > 0 {
                self.fields_left -= 1;
                places.insert(&member.key, gathered.len());
                let (key, label) = (member.key.clone(), member.name.clone());
                gathered.push((Field { key, label, declared_in: self.version, ..Field::default() }, Vec::new()));
            }
            if let Some(&place) = places.get(&member.key) {
                gathered[place].1.push(member.of);
            }
        }
        let complete = |(field, nodes)| {
            let siblings = self.columns(nodes);
            Field { preferred: (!siblings.is_empty()).then_some(0), siblings, ..field }
        };
        gathered.into_iter().map(complete).collect()
    }

    /// One for each type that a value of `nodes` may have.
    fn columns(&mut self, nodes: Vec<usize>) -> Vec<Column> {
        let (shape, branches) = (self.shape, self.branches(nodes));
        let (mut columns, mut nested) = (Vec::<Column>::new(), HashSet::new());
        for &branch in &branches {
            let sort = std::mem::discriminant(&shape.nodes[branch]);
            let contents = match shape.nodes[branch] {
                Node::Scalar(Scalar::Decimal { precision, .. }, _) if precision > DECIMAL_DIGITS => {
                    Contents::scalar(Scalar::Text)
                }
                Node::Scalar(of, _) => Contents::scalar(of),
                Node::Enum(_) => Contents::scalar(Scalar::Text),
                Node::Record(_) | Node::List(_) | Node::Map { .. } if nested.insert(sort) => {
                    let alike = branches.iter().filter(|&&other| std::mem::discriminant(&shape.nodes[other]) == sort);
                    self.nested(alike.copied().collect()).unwrap_or(Contents::scalar(Scalar::Text))
                }
                _ => continue,
            };
            let column = Column::unstored(contents);
            if !columns.iter().any(|other| other.has_type_of(&column)) {
                columns.push(column);
            }
        }
        // Beside a subschema that says more, `{"type":"object"}` adds nothing.
        if columns.is_empty() && branches.iter().any(|&branch| shape.nodes[branch] == Node::Opaque) {
            columns.push(Column::unstored(Contents::scalar(Scalar::Text)));
        }
        columns
    }

    /// `nodes` are all records, all lists or all maps. `None` if their values must be text.
    fn nested(&mut self, nodes: Vec<usize>) -> Option<Contents> {
        let recurs = self.open.iter().any(|open| nodes.iter().all(|node| open.contains(node)));
        if recurs || self.open.len() > limits::COLUMN_NESTING || self.fields_left == 0 {
            return None;
        }
        let shape = self.shape;
        let inner = nodes.iter().filter_map(|&node| match shape.nodes[node] {
            Node::List(inner) | Node::Map { value: inner, .. } => Some(inner),
            _ => None,
        });
        self.open.push(nodes.clone());
        let contents = match shape.nodes[nodes[0]] {
            Node::List(_) => Some(Contents::List(self.item(inner.collect()))),
            Node::Map { .. } => Some(Contents::Map(self.item(inner.collect()))),
            _ => Some(self.members(&nodes))
                .filter(|members| members.iter().any(|member| !member.siblings.is_empty()))
                .map(Contents::Struct),
        };
        self.open.pop();
        contents
    }

    /// An item has no siblings, so it gets one type for all that it may be.
    fn item(&mut self, nodes: Vec<usize>) -> Box<Column> {
        // Charged like a field, or lists beside maps would double the work at each level.
        self.fields_left = self.fields_left.saturating_sub(1);
        let one = self.columns(nodes).into_iter().reduce(|one, other| {
            let both = one.scalar().zip(other.scalar());
            Column::unstored(Contents::scalar(both.map_or(Scalar::Text, |(one, other)| wider(one, other, false))))
        });
        Box::new(one.unwrap_or(Column::unstored(Contents::scalar(Scalar::Text))))
    }
}
