//! The tree of a topic's fields and their columns, and its form in Arrow.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, FieldRef, Fields};
use esker_types::envelope::FIELD_ID_KEY;
use esker_types::shape::Scalar;
use serde::{Deserialize, Serialize};

use super::{names, scalar};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Field {
    /// What values know it by. It outlasts a rename.
    pub key: String,
    /// What it is called now, before it is escaped into `name`.
    pub label: String,
    pub name: String,
    /// The newest schema version that has it; 0 for one that was inferred.
    pub declared_in: u32,
    /// The sibling for the type that this version gives it.
    pub preferred: Option<usize>,
    /// Empty while the field has only been null.
    pub siblings: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Column {
    /// 0 for a column that no file has.
    pub id: i32,
    pub contents: Contents,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Contents {
    Scalar {
        of: Scalar,
        /// Whether it holds an integer that a double might round.
        wide_integers: bool,
    },
    /// At least one has a sibling, since Parquet has no empty struct.
    Struct(Vec<Field>),
    List(Box<Column>),
    /// The keys are text, and their id follows the map's.
    Map(Box<Column>),
}

impl Contents {
    pub fn scalar(of: Scalar) -> Self {
        Self::Scalar { of, wide_integers: false }
    }
}

impl Field {
    /// The one with `key`, looking at `guess` first.
    pub fn find(fields: &[Self], key: &str, guess: usize) -> Option<usize> {
        let is_it = |field: &Self| field.key == key;
        fields.get(guess).is_some_and(is_it).then_some(guess).or_else(|| fields.iter().position(is_it))
    }

    pub fn place_of(&self, of: Scalar) -> Option<usize> {
        self.siblings.iter().position(|sibling| sibling.scalar() == Some(of))
    }

    /// The sibling at `place`; without siblings, a column of nulls.
    pub fn arrow_field(&self, place: usize) -> FieldRef {
        match self.siblings.get(place) {
            Some(sibling) => sibling.arrow_field(names::sibling(&self.name, &self.siblings[..place], sibling)),
            None => Arc::new(arrow_types::Field::new(&self.name, DataType::Null, true)),
        }
    }
}

impl Column {
    pub fn unstored(contents: Contents) -> Self {
        Self { id: 0, contents }
    }

    pub fn scalar(&self) -> Option<Scalar> {
        if let Contents::Scalar { of, .. } = self.contents { Some(of) } else { None }
    }

    /// Whether JSON lacks its type, so that values are converted for it.
    pub fn is_beyond_json(&self) -> bool {
        use Scalar::{Boolean, Double, Float, Int32, Int64, Text};
        !matches!(self.scalar(), Some(Boolean | Int32 | Int64 | Float | Double | Text))
    }

    /// Whether the two nest alike, around structs or around scalars of which `agree` holds.
    pub fn nests_like(&self, other: &Self, agree: fn(Scalar, Scalar) -> bool) -> bool {
        match (&self.contents, &other.contents) {
            (Contents::Scalar { of: ours, .. }, Contents::Scalar { of: theirs, .. }) => agree(*ours, *theirs),
            (Contents::Struct(_), Contents::Struct(_)) => true,
            (Contents::List(ours), Contents::List(theirs)) | (Contents::Map(ours), Contents::Map(theirs)) => {
                ours.nests_like(theirs, agree)
            }
            _ => false,
        }
    }

    /// A struct's type stays the same while it gains members.
    pub fn has_type_of(&self, other: &Self) -> bool {
        self.nests_like(other, |ours, theirs| ours == theirs)
    }

    pub fn data_type(&self) -> DataType {
        match &self.contents {
            Contents::Scalar { of, .. } => scalar::data_type(*of),
            Contents::Struct(members) => DataType::Struct(self.member_fields(members)),
            Contents::List(item) => DataType::List(item.as_item()),
            Contents::Map(value) => DataType::Map(entries(self.entry_fields(value)), false),
        }
    }

    pub fn member_fields(&self, members: &[Field]) -> Fields {
        let of_member = |member: &'_ Field| -> Vec<_> {
            (0..self.columns_of(member)).map(|place| member.arrow_field(place)).collect()
        };
        members.iter().flat_map(of_member).collect()
    }

    /// SQL shows a member that has only been null, and a file leaves it out.
    pub fn columns_of(&self, member: &Field) -> usize {
        member.siblings.len().max((self.id == 0).into())
    }

    pub fn as_item(&self) -> FieldRef {
        self.arrow_field(if self.id == 0 { arrow_types::Field::LIST_FIELD_DEFAULT_NAME } else { "element" })
    }

    pub fn entry_fields(&self, value: &Self) -> Fields {
        let key = arrow_types::Field::new("key", DataType::Utf8, false);
        [with_id(key, if self.id == 0 { 0 } else { self.id + 1 }), value.arrow_field("value")].into()
    }

    fn arrow_field(&self, name: impl Into<String>) -> FieldRef {
        with_id(arrow_types::Field::new(name, self.data_type(), true), self.id)
    }
}

pub(super) fn entries(key_and_value: Fields) -> FieldRef {
    Arc::new(arrow_types::Field::new("key_value", DataType::Struct(key_and_value), false))
}

fn with_id(field: arrow_types::Field, id: i32) -> FieldRef {
    let metadata = HashMap::from_iter((id != 0).then(|| (FIELD_ID_KEY.to_owned(), id.to_string())));
    Arc::new(field.with_metadata(metadata))
}

pub(super) fn id_of(field: &arrow_types::Field) -> Option<i32> {
    field.metadata().get(FIELD_ID_KEY)?.parse().ok()
}
