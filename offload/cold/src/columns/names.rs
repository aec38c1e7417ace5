//! Column names that are safe beside the envelope's and one another's, in tools that ignore case too.

use std::collections::HashSet;

use esker_types::shape::Scalar;

use super::field::{Column, Contents};

const SUFFIXES: [&str; 11] =
    ["boolean", "int32", "int64", "float", "double", "text", "binary", "date", "time", "timestamp", "localtime"];
/// A field can have several columns of these, which are numbered from the second on.
const NUMBERED_SUFFIXES: [&str; 4] = ["decimal", "struct", "list", "map"];

/// The name of a field's `column`, which follows `earlier` ones.
pub(super) fn sibling(name: &str, earlier: &[Column], column: &Column) -> String {
    let suffix = suffix(column);
    match earlier.iter().skip(1).filter(|other| self::suffix(other) == suffix).count() {
        _ if earlier.is_empty() => name.to_owned(),
        0 => format!("{name}__{suffix}"),
        alike => format!("{name}__{suffix}{}", alike + 1),
    }
}

/// The name for a new field. No name ends like a sibling's, so a sibling's name is always free.
pub(super) fn escape<'n>(label: &str, taken: impl Iterator<Item = &'n str>) -> String {
    let mut base = label.replace(char::is_control, "_");
    if base.is_empty() || base.starts_with('_') {
        base.insert_str(0, "f_");
    }
    if let Some((_, ending)) = base.to_lowercase().rsplit_once("__")
        && (SUFFIXES.contains(&ending)
            || NUMBERED_SUFFIXES.contains(&ending.trim_end_matches(|last: char| last.is_ascii_digit())))
    {
        base.push('_');
    }
    let may_clash = |other: &&str| {
        !(other.is_ascii() && base.is_ascii())
            || other.get(..base.len()).is_some_and(|start| start.eq_ignore_ascii_case(&base))
    };
    let taken: HashSet<_> = taken.filter(may_clash).map(str::to_lowercase).collect();
    let (mut name, mut number) = (base.clone(), 1);
    while taken.contains(&name.to_lowercase()) {
        number += 1;
        name = format!("{base}__{number}");
    }
    name
}

fn suffix(column: &Column) -> &'static str {
    match column.contents {
        Contents::Struct(_) => "struct",
        Contents::List(_) => "list",
        Contents::Map(_) => "map",
        Contents::Scalar { of, .. } => match of {
            Scalar::Boolean => "boolean",
            Scalar::Int32 => "int32",
            Scalar::Int64 => "int64",
            Scalar::Float => "float",
            Scalar::Double => "double",
            Scalar::Text => "text",
            Scalar::Binary => "binary",
            Scalar::Date => "date",
            Scalar::Time => "time",
            Scalar::Timestamp => "timestamp",
            Scalar::LocalTimestamp => "localtime",
            Scalar::Decimal { .. } => "decimal",
        },
    }
}
