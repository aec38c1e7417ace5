use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::DurationField;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlRequest {
    /// One read-only statement.
    #[schema(example = "select count(*) from orders")]
    pub query: String,
    /// Lowers the server's time limit for this query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "30s")]
    pub timeout: Option<DurationField>,
}

impl<T: AsRef<str> + ?Sized> From<&T> for SqlRequest {
    fn from(query: &T) -> Self {
        Self { query: query.as_ref().to_owned(), timeout: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SqlResult {
    pub columns: Vec<SqlColumn>,
    /// One JSON value per column, kept as text so that no number loses a digit. NaN and the infinities are
    /// strings. Bytes are a string when they are UTF-8, else `{"base64":"…"}`.
    #[schema(value_type = Vec<Vec<serde_json::Value>>)]
    pub rows: Vec<Vec<Box<RawValue>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SqlColumn {
    pub name: String,
    /// Such as `int64`, `float64`, `boolean`, `string`, `binary`, `timestamp`, `list` or `struct`.
    #[serde(rename = "type")]
    pub type_name: String,
}
