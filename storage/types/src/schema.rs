//! A topic's schemas as the registry keeps them. `esker-schema` gives them their meaning.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result, Timestamp};

macro_rules! named {
    ($type:ident, $what:literal, $($variant:ident $name:literal),*) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $name),* })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(Error::invalid(format!("{} is no {}: use {}", quoted(text), $what, [$($name),*].join(", ")))),
                }
            }
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchemaType {
    Json,
    Avro,
    Protobuf,
    String,
    /// Any value.
    Bytes,
}

named!(SchemaType, "schema type", Json "json", Avro "avro", Protobuf "protobuf", String "string", Bytes "bytes");

/// What a new version must have in common with the latest, or if transitive with every earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compatibility {
    /// The new version reads what was written under the earlier.
    #[default]
    Backward,
    BackwardTransitive,
    /// The earlier version reads what is written under the new.
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
    None,
}

named!(Compatibility, "compatibility", Backward "backward", BackwardTransitive "backward_transitive",
    Forward "forward", ForwardTransitive "forward_transitive", Full "full", FullTransitive "full_transitive",
    None "none");

impl Compatibility {
    pub fn is_backward(self) -> bool {
        matches!(self, Self::Backward | Self::BackwardTransitive | Self::Full | Self::FullTransitive)
    }

    pub fn is_forward(self) -> bool {
        matches!(self, Self::Forward | Self::ForwardTransitive | Self::Full | Self::FullTransitive)
    }

    /// How many of the newest versions a new one is compared with.
    pub fn reach(self) -> usize {
        match self {
            Self::None => 0,
            Self::Backward | Self::Forward | Self::Full => 1,
            Self::BackwardTransitive | Self::ForwardTransitive | Self::FullTransitive => usize::MAX,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaDefinition {
    pub kind: SchemaType,
    /// JSON, the text of a `.proto` file, or nothing for a string or bytes.
    pub text: String,
    /// The Protobuf message that values are, if not the file's first.
    pub message: Option<String>,
    pub foreign: Option<ForeignSchema>,
}

/// A schema as another protocol's client gave it, and gets it back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignSchema {
    /// The protocol, and its name for the type. Of two `bytes` schemas only this is compared.
    pub kind: String,
    pub form: Vec<u8>,
}

impl SchemaDefinition {
    pub fn new(kind: SchemaType, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), message: None, foreign: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchemaVersion {
    pub version: u32,
    pub created: Timestamp,
    pub definition: SchemaDefinition,
    /// The topic's present rule.
    pub compatibility: Compatibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaSummary {
    pub version: u32,
    pub kind: SchemaType,
    pub created: Timestamp,
}
