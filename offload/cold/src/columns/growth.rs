//! How fields and columns are added: for a value that needs them, or to match another tree.

use esker_types::limits;
use esker_types::shape::Scalar;
use serde::{Deserialize, Serialize};

use super::datum::{Datum, Key};
use super::field::{Column, Contents, Field};
use super::names;
use super::scalar::Takes;
use super::value::Value;

/// Smaller Parquet field ids belong to the envelope.
const FIRST_FIELD_ID: i32 = 1000;
/// With this many, a field gets no further list, map or decimal, of which schemas can make up ever new kinds.
const MANY_SIBLINGS: usize = 8;

/// What a topic has used up, at all levels together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Room {
    ids: i32,
    inferred: usize,
    declared: usize,
    /// Columns whose `wide_integers` is set. With it, every change to a tree changes its room.
    wide: usize,
}

/// How many values of each sort a field had.
#[derive(Clone, Copy, Default)]
pub(super) struct Seen {
    booleans: usize,
    integers: usize,
    wide_integers: usize,
    doubles: usize,
    texts: usize,
}

impl Seen {
    #[inline]
    pub fn count(&mut self, value: &Value<'_>) {
        match value {
            Value::Null => {}
            Value::Boolean(_) => self.booleans += 1,
            Value::Integer(_) => self.integers += 1,
            Value::WideInteger(_) => self.wide_integers += 1,
            Value::Double(_) => self.doubles += 1,
            Value::Text(_) | Value::Escaped(_) => self.texts += 1,
        }
    }
}

impl Room {
    pub fn next_id(&self) -> i32 {
        FIRST_FIELD_ID + self.ids
    }

    pub fn is_full(&self) -> bool {
        self.inferred >= limits::TYPED_FIELDS
    }

    /// Whether a value's member by this name would get a field.
    pub fn admits(&self, name: &str) -> bool {
        !self.is_full() && name.len() <= limits::FIELD_NAME_BYTES
    }

    /// Adds a field without columns, if the limit for its origin allows.
    pub fn add_field(&mut self, fields: &mut Vec<Field>, key: &str, label: &str, is_declared: bool) -> Option<usize> {
        match is_declared {
            true if self.declared < limits::DECLARED_FIELDS => self.declared += 1,
            false if self.admits(label) => self.inferred += 1,
            _ => return None,
        }
        let name = names::escape(label, fields.iter().map(|field| field.name.as_str()));
        fields.push(Field { key: key.to_owned(), label: label.to_owned(), name, ..Field::default() });
        Some(fields.len() - 1)
    }

    fn take_id(&mut self) -> i32 {
        self.ids += 1;
        self.next_id() - 1
    }

    fn scalar_sibling(&mut self, field: &mut Field, of: Scalar) -> usize {
        field.place_of(of).unwrap_or_else(|| {
            field.siblings.push(Column { id: self.take_id(), contents: Contents::scalar(of) });
            field.siblings.len() - 1
        })
    }

    fn note_wide_integers(&mut self, column: &mut Column) {
        if let Contents::Scalar { of: Scalar::Int64, wide_integers: noted @ false } = &mut column.contents {
            *noted = true;
            self.wide += 1;
        }
    }

    /// For a field that no schema declares. The commonest type comes first, since that column gets the plain name.
    pub fn make_for_all(&mut self, field: &mut Field, seen: &Seen) {
        let has_doubles = seen.doubles > 0 || field.place_of(Scalar::Double).is_some();
        let (as_double, as_int64) = if has_doubles { (seen.integers, 0) } else { (0, seen.integers) };
        let mut needs = [
            (Scalar::Double, seen.doubles + as_double),
            (Scalar::Int64, seen.wide_integers + as_int64),
            (Scalar::Text, seen.texts),
            (Scalar::Boolean, seen.booleans),
        ];
        needs.sort_by_key(|&(_, values)| std::cmp::Reverse(values));
        for (of, _) in needs.into_iter().filter(|&(_, values)| values > 0) {
            let place = self.scalar_sibling(field, of);
            if seen.wide_integers > 0 {
                self.note_wide_integers(&mut field.siblings[place]);
            }
        }
    }

    pub fn make_for_members(&mut self, fields: &mut Vec<Field>, members: &[(Key<'_>, Datum<'_>)]) {
        let mut guess = 0;
        for (key, datum) in members {
            let known = Field::find(fields, key.key(), guess);
            if let Some(place) = known.or_else(|| self.add_field(fields, key.key(), key.name(), false)) {
                self.make_for(&mut fields[place], datum);
                guess = place + 1;
            }
        }
    }

    /// Follows the same steps as the builder of the field does.
    pub fn make_for(&mut self, field: &mut Field, datum: &Datum<'_>) {
        if datum.is_null() {
            return;
        }
        datum.with_plain_text(|datum| {
            if let Some((place, converted)) = field.converted(datum) {
                self.make_within(&mut field.siblings[place], &converted.datum);
                if !converted.is_rounded {
                    return;
                }
            }
            let place = field.holder(datum, Takes::Own).unwrap_or_else(|| self.scalar_sibling(field, datum.own_type()));
            self.make_within(&mut field.siblings[place], datum);
        });
    }

    fn make_within(&mut self, column: &mut Column, datum: &Datum<'_>) {
        match (&mut column.contents, datum) {
            (Contents::Struct(fields), Datum::Record(members)) => self.make_for_members(fields, members),
            (Contents::List(column), Datum::List(items)) => items.iter().for_each(|it| self.make_within(column, it)),
            (Contents::Map(column), Datum::Map(all)) => all.iter().for_each(|(_, it)| self.make_within(column, it)),
            (_, Datum::Plain(Value::WideInteger(_))) => self.note_wide_integers(column),
            _ => {}
        }
    }

    /// Adds to `ours` what `theirs` have, and takes over their names and preferences where those are of a newer
    /// version. A column with an id from `unstored` on is in no file, so it goes once a version has no use for it.
    pub fn absorb(&mut self, ours: &mut Vec<Field>, theirs: &[Field], unstored: i32) {
        let found: Vec<_> = (0..).zip(theirs).map(|(guess, field)| Field::find(ours, &field.key, guess)).collect();
        // First, since a new field may take the name that another gives up.
        for (&place, theirs) in found.iter().zip(theirs) {
            if let Some(place) = place.filter(|&place| theirs.declared_in > ours[place].declared_in)
                && theirs.label != ours[place].label
            {
                ours[place].name.clear();
                ours[place].name = names::escape(&theirs.label, ours.iter().map(|field| field.name.as_str()));
                ours[place].label.clone_from(&theirs.label);
            }
        }
        let add = |(place, theirs): (Option<usize>, &Field)| {
            place.or_else(|| self.add_field(ours, &theirs.key, &theirs.label, theirs.declared_in > 0))
        };
        // All of a level before any of the next, so that one huge member leaves room for the others.
        let places: Vec<_> = found.into_iter().zip(theirs).map(add).collect();
        for (place, theirs) in places.into_iter().zip(theirs) {
            if let Some(place) = place {
                self.absorb_field(&mut ours[place], theirs, unstored);
            }
        }
    }

    fn absorb_field(&mut self, ours: &mut Field, theirs: &Field, unstored: i32) {
        let is_newer = theirs.declared_in > ours.declared_in;
        if is_newer {
            (ours.declared_in, ours.preferred) = (theirs.declared_in, None);
            let has_use = |column: &Column| theirs.siblings.iter().any(|other| other.has_type_of(column));
            ours.siblings.retain(|column| column.id < unstored || theirs.siblings.is_empty() || has_use(column));
        }
        for (their_place, column) in theirs.siblings.iter().enumerate() {
            let same = ours.siblings.iter().position(|ours| ours.has_type_of(column));
            let place = match same.or_else(|| ours.siblings.iter().position(|ours| makes_needless(ours, column))) {
                Some(place) => {
                    self.absorb_column(&mut ours.siblings[place], column, unstored);
                    place
                }
                None => self.add_sibling(ours, column, unstored),
            };
            if is_newer && theirs.preferred == Some(their_place) {
                ours.preferred = Some(place);
            }
        }
    }

    /// Or, for want of room, gives the field's text.
    fn add_sibling(&mut self, field: &mut Field, model: &Column, unstored: i32) -> usize {
        let is_one_of_many = matches!(model.scalar(), None | Some(Scalar::Decimal { .. }));
        if !is_one_of_many || field.siblings.len() < MANY_SIBLINGS {
            let mut column = self.hollow(model);
            self.absorb_column(&mut column, model, unstored);
            if has_values(&column) {
                field.siblings.push(column);
                return field.siblings.len() - 1;
            }
        }
        self.scalar_sibling(field, Scalar::Text)
    }

    /// A column of the model's type, without members.
    fn hollow(&mut self, model: &Column) -> Column {
        let id = self.take_id();
        let contents = match &model.contents {
            Contents::Scalar { of, .. } => Contents::scalar(*of),
            Contents::Struct(_) => Contents::Struct(Vec::new()),
            Contents::List(item) => Contents::List(Box::new(self.hollow(item))),
            Contents::Map(value) => {
                let _key = self.take_id();
                Contents::Map(Box::new(self.hollow(value)))
            }
        };
        Column { id, contents }
    }

    fn absorb_column(&mut self, ours: &mut Column, theirs: &Column, unstored: i32) {
        match (&mut ours.contents, &theirs.contents) {
            (Contents::Struct(ours), Contents::Struct(theirs)) => self.absorb(ours, theirs, unstored),
            (Contents::List(ours), Contents::List(theirs)) | (Contents::Map(ours), Contents::Map(theirs)) => {
                self.absorb_column(ours, theirs, unstored);
            }
            (_, Contents::Scalar { wide_integers: true, .. }) => self.note_wide_integers(ours),
            _ => {}
        }
    }
}

fn makes_needless(present: &Column, wanted: &Column) -> bool {
    use Scalar::{Double, Float, Int32, Int64};
    let Contents::Scalar { of, wide_integers: false } = wanted.contents else { return false };
    matches!((present.scalar(), of), (Some(Int64), Int32) | (Some(Double), Int32 | Int64 | Float))
}

fn has_values(column: &Column) -> bool {
    match &column.contents {
        Contents::Scalar { .. } => true,
        Contents::Struct(members) => members.iter().any(|member| !member.siblings.is_empty()),
        Contents::List(inner) | Contents::Map(inner) => has_values(inner),
    }
}

/// Whether `now` are `then`, or grew from them.
pub(super) fn extends(now: &[Field], then: &[Field]) -> bool {
    now.len() >= then.len()
        && now.iter().zip(then).all(|(now, then)| {
            now.key == then.key
                && now.siblings.len() >= then.siblings.len()
                && now.siblings.iter().zip(&then.siblings).all(|(now, then)| column_extends(now, then))
        })
}

fn column_extends(now: &Column, then: &Column) -> bool {
    now.id == then.id
        && match (&now.contents, &then.contents) {
            (Contents::Scalar { of, wide_integers }, Contents::Scalar { of: was, wide_integers: had }) => {
                of == was && wide_integers >= had
            }
            (Contents::Struct(now), Contents::Struct(then)) => extends(now, then),
            (Contents::List(now), Contents::List(then)) | (Contents::Map(now), Contents::Map(then)) => {
                column_extends(now, then)
            }
            _ => false,
        }
}
