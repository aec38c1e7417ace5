//! Column names that are safe beside the envelope's and one another's, in tools that ignore case too.

use std::collections::HashSet;

use super::builder::ColumnType;

/// The name of a field's further column.
pub(super) fn sibling(name: &str, column_type: ColumnType) -> String {
    format!("{name}{}", suffix(column_type))
}

/// The name for a new field. No name ends like a sibling's, so a sibling's name is always free.
pub(super) fn escape<'n>(key: &str, taken: impl Iterator<Item = &'n str>) -> String {
    let mut base = key.replace(char::is_control, "_");
    if base.is_empty() || base.starts_with('_') {
        base.insert_str(0, "f_");
    }
    if ColumnType::ALL.iter().any(|&column_type| base.to_lowercase().ends_with(suffix(column_type))) {
        base.push('_');
    }
    let taken: HashSet<_> = taken.map(str::to_lowercase).collect();
    let (mut name, mut number) = (base.clone(), 1);
    while taken.contains(&name.to_lowercase()) {
        number += 1;
        name = format!("{base}__{number}");
    }
    name
}

fn suffix(column_type: ColumnType) -> &'static str {
    match column_type {
        ColumnType::Boolean => "__boolean",
        ColumnType::Int64 => "__int64",
        ColumnType::Double => "__double",
        ColumnType::Text => "__text",
    }
}
