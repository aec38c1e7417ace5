//! What SQL's JSON functions do for each row. It is here because `esker-sql` is built without optimisation.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use esker_types::Result;

use super::json_path::{JsonPath, array_length};
use super::value::unescape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JsonFunction {
    Extract,
    ExtractString,
    ArrayLength,
    Type,
    Valid,
}

/// Where to look in each row.
pub enum JsonPaths<'a> {
    Same(JsonPath),
    Texts(&'a StringArray),
    Indexes(&'a Int64Array),
}

impl JsonPaths<'_> {
    fn of_row(&self, row: usize) -> Result<Option<Cow<'_, JsonPath>>> {
        Ok(match self {
            Self::Same(path) => Some(Cow::Borrowed(path)),
            Self::Texts(texts) => texts.is_valid(row).then(|| texts.value(row).parse()).transpose()?.map(Cow::Owned),
            Self::Indexes(indexes) => indexes.is_valid(row).then(|| Cow::Owned(JsonPath::item(indexes.value(row)))),
        })
    }
}

impl JsonFunction {
    pub fn result_type(self) -> DataType {
        match self {
            Self::Extract | Self::ExtractString | Self::Type => DataType::Utf8,
            Self::ArrayLength => DataType::Int64,
            Self::Valid => DataType::Boolean,
        }
    }

    /// Only a path can make it fail, never a document.
    pub fn apply(self, documents: &BinaryArray, paths: &JsonPaths<'_>) -> Result<ArrayRef> {
        let (mut found, mut buffer) = (Vec::with_capacity(documents.len()), String::new());
        for (row, document) in documents.iter().enumerate() {
            found.push(document.zip(paths.of_row(row)?).and_then(|(json, path)| path.find(json, &mut buffer)));
        }
        let found = found.into_iter();
        Ok(match self {
            Self::Extract => Arc::new(found.collect::<StringArray>()),
            Self::ExtractString => {
                let mut texts = StringBuilder::new();
                found.for_each(|source| texts.append_option(source.and_then(|source| text_of(source, &mut buffer))));
                Arc::new(texts.finish())
            }
            Self::ArrayLength => {
                let length = |source: &str| array_length(source.as_bytes()).unwrap_or(0);
                Arc::new(found.map(|source| source.map(length)).collect::<Int64Array>())
            }
            Self::Type => Arc::new(found.map(|source| source.map(type_of)).collect::<StringArray>()),
            Self::Valid => {
                let valid = found.zip(documents).map(|(source, document)| document.map(|_| source.is_some()));
                Arc::new(valid.collect::<BooleanArray>())
            }
        })
    }
}

fn text_of<'a>(source: &'a str, buffer: &'a mut String) -> Option<&'a str> {
    match source.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) => Some(unescape(inside, buffer)),
        None => (source != "null").then_some(source),
    }
}

/// DuckDB's names.
fn type_of(source: &str) -> &'static str {
    match source.as_bytes().first() {
        Some(b'{') => "OBJECT",
        Some(b'[') => "ARRAY",
        Some(b'"') => "VARCHAR",
        Some(b't' | b'f') => "BOOLEAN",
        Some(b'n') => "NULL",
        _ if source.parse::<u64>().is_ok() => "UBIGINT",
        _ if source.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    }
}
