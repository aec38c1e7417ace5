//! Fields as SQL shows them: siblings that have a common type are one column of that type.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::datatypes::FieldRef;
use esker_types::Batch;
use esker_types::shape::Scalar;

use super::field::{Column, Contents, Field};
use super::scalar::wider;
use super::{Columns, merge};

/// One column in SQL. Its type follows from the schemas and the values, however those were ordered and stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownField {
    /// Its siblings are all the columns that SQL shows of the field.
    field: Arc<Field>,
    place: usize,
}

impl ShownField {
    /// The columns of a table whose parts each have their own.
    pub fn union(parts: &[Columns]) -> Vec<Self> {
        let mut all = Columns::default();
        parts.iter().for_each(|part| all.absorb(part));
        let columns = all.fields.iter().flat_map(|field| {
            let mut field = shown(field);
            // A part that had no room for the field may hold anything in it.
            if parts.iter().any(|part| !part.tracks(&field.key)) {
                (field.siblings, field.preferred) = (vec![Column::unstored(Contents::scalar(Scalar::Text))], None);
            }
            let field = Arc::new(field);
            (0..field.siblings.len().max(1)).map(move |place| Self { field: field.clone(), place })
        });
        columns.collect()
    }

    /// What the values know the field by.
    pub fn key(&self) -> &str {
        &self.field.key
    }

    pub fn field(&self) -> FieldRef {
        self.field.arrow_field(self.place)
    }

    /// Whether it has only those values that the field's first column cannot show. No stored column tells which.
    pub fn is_remainder(&self) -> bool {
        self.place > 0
    }

    /// Makes the column from those siblings that a file has, each with its field id and `rows` rows. `stored` cover
    /// the file. `None` if they do not fit.
    pub fn merge(&self, stored: &Columns, siblings: &[(i32, ArrayRef)], rows: usize) -> Option<ArrayRef> {
        merge::field(&self.field, self.place, stored.field(self.key()), siblings, rows)
    }

    /// Computes `fields` from the values, which `source` decodes. `None` if the batch was not observed and does not
    /// fit.
    pub fn extract(fields: &[Self], source: &Columns, batch: &Batch) -> Option<Vec<ArrayRef>> {
        if fields.is_empty() {
            return Some(Vec::new());
        }
        let mut distinct = Vec::<&Field>::new();
        let indexes = fields.iter().map(|shown| {
            distinct.iter().position(|&other| std::ptr::eq(other, &*shown.field)).unwrap_or_else(|| {
                distinct.push(&shown.field);
                distinct.len() - 1
            })
        });
        let indexes: Vec<_> = indexes.collect();
        let arrays = source.build(&distinct, None, batch)?;
        let array = |(shown, index): (&Self, usize)| {
            arrays[index].get(shown.place).cloned().unwrap_or_else(|| Arc::new(NullArray::new(batch.len())))
        };
        Some(fields.iter().zip(indexes).map(array).collect())
    }
}

/// The declared type comes first. If JSON lacks it, it never gives way to text, so that a stray value breaks no query.
fn shown(field: &Field) -> Field {
    let preferred = field.preferred.map(|place| &field.siblings[place]);
    let is_firm = preferred.is_some_and(Column::is_beyond_json);
    let others = (0..field.siblings.len()).filter(|&place| field.preferred != Some(place));
    let mut siblings = Vec::<Column>::new();
    for column in preferred.into_iter().chain(others.map(|place| &field.siblings[place])) {
        let column = shown_column(column);
        let joined = siblings.iter().enumerate().find_map(|(place, present)| {
            let both = joined(present, &column)?;
            let keeps_its_kind = both.scalar().as_ref().map(std::mem::discriminant)
                == present.scalar().as_ref().map(std::mem::discriminant);
            (keeps_its_kind || !is_firm || place > 0).then_some((place, both))
        });
        match joined {
            Some((place, both)) => siblings[place] = both,
            None => siblings.push(column),
        }
    }
    siblings.iter_mut().for_each(forget_wide_integers);
    let Field { key, label, name, declared_in, .. } = field;
    let (key, label, name) = (key.clone(), label.clone(), name.clone());
    Field { key, label, name, declared_in: *declared_in, preferred: preferred.map(|_| 0), siblings }
}

fn shown_column(column: &Column) -> Column {
    Column::unstored(match &column.contents {
        Contents::Struct(members) => Contents::Struct(members.iter().map(shown).collect()),
        Contents::List(item) => Contents::List(Box::new(shown_column(item))),
        Contents::Map(value) => Contents::Map(Box::new(shown_column(value))),
        scalar => scalar.clone(),
    })
}

/// `None` unless the two are scalars, or nest scalars alike.
fn joined(one: &Column, other: &Column) -> Option<Column> {
    Some(Column::unstored(match (&one.contents, &other.contents) {
        (&Contents::Scalar { of, wide_integers }, &Contents::Scalar { of: other, wide_integers: others }) => {
            let wide_integers = wide_integers || others;
            Contents::Scalar { of: wider(of, other, wide_integers), wide_integers }
        }
        (Contents::List(one), Contents::List(other)) => Contents::List(Box::new(joined(one, other)?)),
        (Contents::Map(one), Contents::Map(other)) => Contents::Map(Box::new(joined(one, other)?)),
        _ => return None,
    }))
}

fn forget_wide_integers(column: &mut Column) {
    match &mut column.contents {
        Contents::Scalar { wide_integers, .. } => *wide_integers = false,
        Contents::List(inner) | Contents::Map(inner) => forget_wide_integers(inner),
        Contents::Struct(_) => {}
    }
}
