use esker_types::schema::{Compatibility, SchemaDefinition, SchemaSummary, SchemaType, SchemaVersion};
use esker_types::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SchemaRequest {
    /// `json`, `avro`, `protobuf`, `string` or `bytes`.
    #[serde(rename = "type")]
    #[schema(example = "json")]
    pub kind: String,
    /// A JSON Schema or an Avro schema; for `protobuf` the text of a `.proto` file; for the others nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub definition: Option<Box<RawValue>>,
    /// The Protobuf message that values are. Default: the file's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// `backward`, `forward` or `full`, each also with `_transitive`; or `none`. Left out, it stays as it is, which at
    /// first is `backward`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<String>,
}

/// One version of a topic's schema.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SchemaDescription {
    pub version: u32,
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(value_type = Option<serde_json::Value>)]
    pub definition: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The topic's present rule.
    pub compatibility: String,
    #[schema(format = DateTime)]
    pub created: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SchemaList {
    /// Oldest first.
    pub versions: Vec<SchemaEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SchemaEntry {
    pub version: u32,
    #[serde(rename = "type")]
    pub kind: String,
    #[schema(format = DateTime)]
    pub created: String,
}

fn as_json(definition: &SchemaDefinition) -> Result<Option<Box<RawValue>>> {
    let json = match definition.kind {
        SchemaType::Json | SchemaType::Avro => serde_json::from_str(&definition.text),
        SchemaType::String | SchemaType::Bytes if definition.text.is_empty() => return Ok(None),
        SchemaType::Protobuf | SchemaType::String | SchemaType::Bytes => to_raw_value(&definition.text),
    };
    json.map(Some).map_err(|error| Error::invalid(format!("the {} schema is not JSON: {error}", definition.kind)))
}

fn from_json(kind: &str, json: Option<Box<RawValue>>, message: Option<String>) -> Result<SchemaDefinition> {
    let kind = kind.parse()?;
    let string = json.as_ref().and_then(|json| serde_json::from_str::<String>(json.get()).ok());
    let text = match (kind, json, string) {
        (SchemaType::String | SchemaType::Bytes, None, _) => String::new(),
        (_, None, _) => return Err(Error::invalid(format!("a schema of type {kind} needs a definition"))),
        (SchemaType::Protobuf, _, string) => {
            string.ok_or_else(|| Error::invalid("a protobuf definition is a string: the text of a .proto file"))?
        }
        // Other registries take JSON inside a string, which no type's name can be mistaken for.
        (_, _, Some(string)) if string.trim_start().starts_with(['{', '[']) => string,
        (_, Some(json), _) => json.get().to_owned(),
    };
    Ok(SchemaDefinition { kind, text, message, foreign: None })
}

impl SchemaRequest {
    pub fn new(definition: &SchemaDefinition, compatibility: Option<Compatibility>) -> Result<Self> {
        Ok(Self {
            kind: definition.kind.to_string(),
            definition: as_json(definition)?,
            message: definition.message.clone(),
            compatibility: compatibility.map(|rule| rule.to_string()),
        })
    }

    pub fn into_parts(self) -> Result<(SchemaDefinition, Option<Compatibility>)> {
        let compatibility = self.compatibility.map(|rule| rule.parse()).transpose()?;
        Ok((from_json(&self.kind, self.definition, self.message)?, compatibility))
    }
}

impl TryFrom<SchemaVersion> for SchemaDescription {
    type Error = Error;

    fn try_from(SchemaVersion { version, created, definition, compatibility }: SchemaVersion) -> Result<Self> {
        Ok(Self {
            version,
            kind: definition.kind.to_string(),
            definition: as_json(&definition)?,
            message: definition.message,
            compatibility: compatibility.to_string(),
            created: created.to_millis_string(),
        })
    }
}

impl TryFrom<SchemaDescription> for SchemaVersion {
    type Error = Error;

    fn try_from(schema: SchemaDescription) -> Result<Self> {
        Ok(Self {
            version: schema.version,
            created: schema.created.parse()?,
            definition: from_json(&schema.kind, schema.definition, schema.message)?,
            compatibility: schema.compatibility.parse()?,
        })
    }
}

impl From<Vec<SchemaSummary>> for SchemaList {
    fn from(all: Vec<SchemaSummary>) -> Self {
        let entry = |SchemaSummary { version, kind, created }| SchemaEntry {
            version,
            kind: kind.to_string(),
            created: created.to_millis_string(),
        };
        Self { versions: all.into_iter().map(entry).collect() }
    }
}

impl TryFrom<SchemaEntry> for SchemaSummary {
    type Error = Error;

    fn try_from(entry: SchemaEntry) -> Result<Self> {
        Ok(Self { version: entry.version, kind: entry.kind.parse()?, created: entry.created.parse()? })
    }
}
