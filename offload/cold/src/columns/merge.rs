//! Turns the columns that a file has into those that SQL shows. `None` always means that they do not fit.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType::{Float32, Float64, Int32, Int64};

use super::builder::{FieldBuilder, Filling, Held};
use super::datum::Datum;
use super::field::{Column, Contents, Field, entries, id_of};
use super::scalar::{ScalarBuilder, datum_at};
use super::value::Value;

/// The sibling of `shown` at `place`. `arrays`, with their field ids, may also hold other fields than `stored`.
pub(super) fn field(
    shown: &Field,
    place: usize,
    stored: Option<&Field>,
    arrays: &[(i32, ArrayRef)],
    rows: usize,
) -> Option<ArrayRef> {
    let nulls = || new_null_array(shown.arrow_field(place).data_type(), rows);
    let Some((target, stored)) = shown.siblings.get(place).zip(stored) else { return Some(nulls()) };
    let mut parts = Vec::new();
    for sibling in &stored.siblings {
        let Some((_, array)) = arrays.iter().find(|(id, array)| *id == sibling.id && array.null_count() < rows) else {
            continue;
        };
        let is_exact = sibling.has_type_of(target);
        let part = match sibling.scalar() {
            None if sibling.nests_like(target, |_, _| true) => column(target, sibling, array)?,
            None => continue,
            Some(_) if place == 0 && (is_exact || !target.is_beyond_json()) => column(target, sibling, array)?,
            Some(_) => placed(shown, array)?.swap_remove(place),
        };
        // Where a time is in two siblings, the one of the shown type counts.
        parts.insert(if is_exact { 0 } else { parts.len() }, part);
    }
    if parts.len() < 2 {
        return Some(parts.pop().unwrap_or_else(nulls));
    }
    let holders = (0..rows).map(|row| (parts.iter().position(|part| part.is_valid(row)).unwrap_or(0), row));
    interleave(&Vec::from_iter(parts.iter().map(AsRef::as_ref)), &Vec::from_iter(holders)).ok()
}

/// Each sibling of `shown`, as if the scalars of `array` had just been read from their records.
fn placed(shown: &Field, array: &ArrayRef) -> Option<Vec<ArrayRef>> {
    let mut builder = FieldBuilder::new(shown, array.len());
    for row in 0..array.len() {
        let datum = if array.is_valid(row) { datum_at(array, row)? } else { Datum::NULL };
        let bytes = if let Datum::Plain(Value::Text(text)) = datum { text.len() } else { 0 };
        (builder.append(&datum, &mut Filling::new(None, bytes)) > Held::Nothing).then_some(())?;
    }
    Some(builder.finish())
}

fn column(shown: &Column, stored: &Column, array: &ArrayRef) -> Option<ArrayRef> {
    Some(match (&shown.contents, &stored.contents) {
        (Contents::Scalar { of, .. }, _) => match (array.data_type(), shown.data_type()) {
            (from, to) if *from == to => array.clone(),
            (Int32, to @ Int64) | (Int32 | Int64 | Float32, to @ Float64) => cast(array, &to).ok()?,
            _ => {
                let mut builder = ScalarBuilder::new(*of, array.len());
                for row in 0..array.len() {
                    match array.is_valid(row) {
                        true => builder.append(&datum_at(array, row)?).then_some(())?,
                        false => builder.append_null(),
                    }
                }
                builder.finish()
            }
        },
        (Contents::Struct(members), Contents::Struct(stored)) => {
            let array = array.as_struct_opt()?;
            let children = array.fields().iter().zip(array.columns());
            let children: Vec<_> = children.filter_map(|(it, child)| Some((id_of(it)?, child.clone()))).collect();
            let mut merged = Vec::new();
            for (guess, member) in members.iter().enumerate() {
                let stored = Field::find(stored, &member.key, guess).map(|place| &stored[place]);
                for place in 0..shown.columns_of(member) {
                    merged.push(field(member, place, stored, &children, array.len())?);
                }
            }
            Arc::new(StructArray::try_new(shown.member_fields(members), merged, array.nulls().cloned()).ok()?)
        }
        (Contents::List(item), Contents::List(stored)) => {
            let (_, offsets, items, nulls) = array.as_list_opt::<i32>()?.clone().into_parts();
            Arc::new(ListArray::try_new(item.as_item(), offsets, column(item, stored, &items)?, nulls).ok()?)
        }
        (Contents::Map(value), Contents::Map(stored)) => {
            let (map, fields) = (array.as_map_opt()?, shown.entry_fields(value));
            let pairs = vec![map.keys().clone(), column(value, stored, map.values())?];
            let pairs = StructArray::try_new(fields.clone(), pairs, None).ok()?;
            Arc::new(
                MapArray::try_new(entries(fields), map.offsets().clone(), pairs, map.nulls().cloned(), false).ok()?,
            )
        }
        _ => return None,
    })
}
