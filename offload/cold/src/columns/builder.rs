//! Arrays for fields and their siblings, at any depth.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullArray, NullBufferBuilder, StringBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use esker_types::shape::Scalar;

use super::datum::{Datum, Key};
use super::decode::Cells;
use super::field::{Column, Contents, Field, entries};
use super::growth::Room;
use super::scalar::{ScalarBuilder, Takes};
use super::value::Value;

/// What the builders share while they take one record.
pub(super) struct Filling<'a> {
    /// That of the stored columns, or `None` for those that SQL shows.
    room: Option<&'a Room>,
    cells: Cells,
    /// Whether stored columns would have grown, had they observed the record.
    pub has_outgrown: bool,
}

impl<'a> Filling<'a> {
    pub fn new(room: Option<&'a Room>, value_bytes: usize) -> Self {
        Self { room, cells: Cells::for_value(value_bytes), has_outgrown: false }
    }
}

/// How much of a value its columns took.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Held {
    Nothing,
    Part,
    All,
}

pub(super) struct FieldBuilder<'a> {
    field: &'a Field,
    siblings: Vec<ColumnBuilder<'a>>,
}

impl<'a> FieldBuilder<'a> {
    pub fn new(field: &'a Field, rows: usize) -> Self {
        Self { field, siblings: field.siblings.iter().map(|column| ColumnBuilder::new(column, rows)).collect() }
    }

    #[inline]
    pub fn append_value(&mut self, value: Value<'_>, filling: &mut Filling<'_>) -> Held {
        if let [ColumnBuilder { values: Values::Scalar(only), .. }] = &mut self.siblings[..]
            && only.append_common(value)
        {
            return Held::All;
        }
        self.place(&Datum::Plain(value), filling)
    }

    pub fn append(&mut self, datum: &Datum<'_>, filling: &mut Filling<'_>) -> Held {
        if let Datum::Plain(value) = datum { self.append_value(*value, filling) } else { self.place(datum, filling) }
    }

    /// Follows the same steps as [`Room::make_for`].
    fn place(&mut self, datum: &Datum<'_>, filling: &mut Filling<'_>) -> Held {
        if datum.is_null() {
            self.append_null();
            return Held::All;
        }
        let takes = if filling.room.is_some() { Takes::Own } else { Takes::Narrower };
        let (mut held, mut first, mut second) = (Held::Nothing, None, None);
        datum.with_plain_text(|datum| {
            if let Some((place, converted)) = self.field.converted(datum) {
                let is_whole = self.siblings[place].append(&converted.datum, filling) && !converted.is_rounded;
                (held, first) = (if is_whole { Held::All } else { Held::Part }, Some(place));
            }
            if held < Held::All
                && let Some(place) = self.field.holder(datum, takes).filter(|&place| first != Some(place))
            {
                let is_whole = self.siblings[place].append(datum, filling);
                (held, second) = (if is_whole { Held::All } else { Held::Part }, Some(place));
            }
        });
        let others = self.siblings.iter_mut().enumerate().filter(|(place, _)| ![first, second].contains(&Some(*place)));
        others.for_each(|(_, sibling)| sibling.append_null());
        filling.has_outgrown |= held < Held::All;
        held
    }

    pub fn append_null(&mut self) {
        self.siblings.iter_mut().for_each(ColumnBuilder::append_null);
    }

    /// An array for each sibling.
    pub fn finish(self) -> Vec<ArrayRef> {
        self.siblings.into_iter().map(ColumnBuilder::finish).collect()
    }
}

/// The fields of a struct, or of the values themselves.
pub(super) struct MembersBuilder<'a> {
    pub fields: Vec<FieldBuilder<'a>>,
    places: HashMap<&'a str, usize>,
    /// For each field, which member of the record at hand it has.
    members: Vec<Option<usize>>,
}

impl<'a> MembersBuilder<'a> {
    pub fn new(fields: impl IntoIterator<Item = &'a Field>, rows: usize) -> Self {
        let fields: Vec<_> = fields.into_iter().map(|field| FieldBuilder::new(field, rows)).collect();
        let places = fields.iter().map(|builder| builder.field.key.as_str()).zip(0..).collect();
        Self { members: vec![None; fields.len()], fields, places }
    }

    /// The least that a field held, and whether a member that has no field was left out of what SQL shows.
    pub fn append(&mut self, members: &[(Key<'_>, Datum<'_>)], filling: &mut Filling<'_>) -> (Held, bool) {
        self.members.fill(None);
        let (mut guess, mut has_others) = (0, false);
        for (index, (key, _)) in members.iter().enumerate() {
            let guessed = self.fields.get(guess).filter(|builder| builder.field.key == key.key()).map(|_| guess);
            match (guessed.or_else(|| self.places.get(key.key()).copied()), filling.room) {
                (Some(place), _) => (self.members[place], guess) = (Some(index), place + 1),
                (None, Some(room)) => filling.has_outgrown |= room.admits(key.name()),
                (None, None) => has_others = true,
            }
        }
        let held = self.fields.iter_mut().zip(&self.members).map(|(field, member)| match member {
            Some(index) => field.append(&members[*index].1, filling),
            None => field.append_value(Value::Null, filling),
        });
        (held.fold(Held::All, Held::min), has_others)
    }
}

struct ColumnBuilder<'a> {
    column: &'a Column,
    values: Values<'a>,
    /// Unused for scalars, which have their own.
    nulls: NullBufferBuilder,
    /// The cells that one row fills.
    width: usize,
}

enum Values<'a> {
    Scalar(ScalarBuilder),
    Struct(MembersBuilder<'a>),
    /// A list or a map: the length of each row, the keys of a map, and the items.
    Items(Vec<usize>, StringBuilder, Box<ColumnBuilder<'a>>),
}

impl<'a> ColumnBuilder<'a> {
    fn new(column: &'a Column, rows: usize) -> Self {
        let values = match &column.contents {
            Contents::Scalar { of, .. } => Values::Scalar(ScalarBuilder::new(*of, rows)),
            Contents::Struct(members) => Values::Struct(MembersBuilder::new(members, rows)),
            Contents::List(item) | Contents::Map(item) => Values::Items(
                Vec::with_capacity(rows),
                StringBuilder::with_capacity(0, 0),
                Box::new(Self::new(item, 0)),
            ),
        };
        let width = match &values {
            Values::Struct(members) => members.fields.iter().flat_map(|it| &it.siblings).map(|it| it.width).sum(),
            _ => 1,
        };
        Self { column, values, nulls: NullBufferBuilder::new(rows), width }
    }

    /// The column must hold the datum. False if some member of it found no place.
    fn append(&mut self, datum: &Datum<'_>, filling: &mut Filling<'_>) -> bool {
        let mut is_whole = true;
        match (&mut self.values, datum) {
            (Values::Scalar(values), _) if !datum.is_null() => {
                filling.has_outgrown |= matches!(datum, Datum::Plain(Value::WideInteger(_)))
                    && self.column.contents == Contents::scalar(Scalar::Int64);
                return values.append(datum);
            }
            (Values::Struct(fields), Datum::Record(members)) => {
                is_whole = fields.append(members, filling) == (Held::All, false);
            }
            (Values::Items(lengths, _, column), Datum::List(items))
                if filling.cells.spend(items.len() * column.width).is_some() =>
            {
                items.iter().for_each(|item| is_whole &= column.append(item, filling));
                lengths.push(items.len());
            }
            (Values::Items(lengths, keys, column), Datum::Map(all))
                if filling.cells.spend(all.len() * column.width).is_some() =>
            {
                // Readers refuse a map that has a key twice. The last counts.
                let mut seen = HashSet::new();
                let distinct: Vec<_> = all.iter().rev().filter(|(key, _)| seen.insert(key.key())).collect();
                for (key, item) in distinct.iter().rev() {
                    keys.append_value(key.key());
                    is_whole &= column.append(item, filling);
                }
                lengths.push(distinct.len());
            }
            _ => {
                self.append_null();
                return true;
            }
        }
        self.nulls.append_non_null();
        is_whole
    }

    fn append_null(&mut self) {
        match &mut self.values {
            Values::Scalar(values) => return values.append_null(),
            Values::Struct(members) => members.fields.iter_mut().for_each(FieldBuilder::append_null),
            Values::Items(lengths, ..) => lengths.push(0),
        }
        self.nulls.append_null();
    }

    fn finish(mut self) -> ArrayRef {
        let (column, rows, nulls) = (self.column, self.nulls.len(), self.nulls.finish());
        match (self.values, &column.contents) {
            (Values::Scalar(values), _) => values.finish(),
            (Values::Struct(members), contents) => {
                let fields = if let Contents::Struct(fields) = contents { &fields[..] } else { &[] };
                let arrays = members.fields.into_iter().flat_map(|builder| {
                    let count = column.columns_of(builder.field);
                    let mut arrays = builder.finish();
                    arrays.resize_with(count, || Arc::new(NullArray::new(rows)));
                    arrays
                });
                Arc::new(StructArray::new(column.member_fields(fields), arrays.collect(), nulls))
            }
            (Values::Items(lengths, mut keys, values), Contents::Map(value)) => {
                let fields = column.entry_fields(value);
                let pairs = StructArray::new(fields.clone(), vec![Arc::new(keys.finish()), values.finish()], None);
                Arc::new(MapArray::new(entries(fields), OffsetBuffer::from_lengths(lengths), pairs, nulls, false))
            }
            (Values::Items(lengths, _, items), _) => {
                let item = items.column.as_item();
                Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), items.finish(), nulls))
            }
        }
    }
}
