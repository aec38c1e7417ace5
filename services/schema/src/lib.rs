//! What a schema means: whether a definition is sound, whether two versions are compatible, whether a value fits, and
//! which shape its values have.
//!
//! Nothing here reads a file or the network. Every `walk` over a value or a pair of schemas is bounded in depth and
//! in steps, and values are checked where they lie, without being decoded into a tree.

mod avro;
mod json;
mod lineage;
mod protobuf;
mod text;
mod walk;
mod wire;

use esker_types::schema::{Compatibility, SchemaDefinition, SchemaType};
use esker_types::shape::{Node, Shape};
use esker_types::{Error, ErrorCode, Result, limits};

pub use crate::lineage::{Succession, inherit_keys};
use crate::walk::{Checked, Fault, Walk};

enum Parsed {
    Json(json::JsonSchema),
    Avro(avro::AvroSchema),
    Protobuf(protobuf::ProtobufSchema),
    String,
    /// With another protocol's name for what they mean.
    Bytes(Option<String>),
}

pub struct Schema {
    parsed: Parsed,
    canonical: Vec<u8>,
    text_bytes: usize,
    /// A client of another protocol made it from a class, whose name may change freely.
    is_foreign: bool,
}

impl Schema {
    pub fn parse(definition: &SchemaDefinition) -> Result<Self> {
        let SchemaDefinition { kind, text, message, foreign } = definition;
        let foreign_bytes = foreign.as_ref().map_or(0, |foreign| foreign.form.len());
        if foreign_bytes.max(text.len() + message.as_ref().map_or(0, String::len)) > limits::SCHEMA_BYTES {
            let message = format!("a schema may have {} KiB at most", limits::SCHEMA_BYTES / limits::KIB);
            return Err(Error::too_large(message).with("limit_bytes", limits::SCHEMA_BYTES as u64));
        }
        if message.is_some() && *kind != SchemaType::Protobuf {
            return Err(Error::invalid("only a protobuf schema takes a message name"));
        }
        let (parsed, canonical) = parse(definition)
            .map_err(|fault| Error::invalid(format!("the {kind} schema is not valid: {}", fault.inside())))?;
        Ok(Self {
            parsed,
            canonical: [format!("{kind}:").into_bytes(), canonical].concat(),
            text_bytes: text.len(),
            is_foreign: foreign.is_some(),
        })
    }

    /// Equal for definitions that differ only in whitespace, the order of JSON keys, or `.proto` comments.
    pub fn canonical(&self) -> &[u8] {
        &self.canonical
    }

    /// Each member's key is its name, until [`inherit_keys`] relates the shape to an earlier version's.
    pub fn shape(&self) -> Shape {
        match &self.parsed {
            Parsed::Json(schema) => schema.shape(),
            Parsed::Avro(schema) => schema.shape(),
            Parsed::Protobuf(schema) => schema.shape(),
            Parsed::String => Shape { encoding: SchemaType::String, nodes: vec![Node::Untyped], root: 0 },
            Parsed::Bytes(_) => Shape { encoding: SchemaType::Bytes, nodes: vec![Node::Untyped], root: 0 },
        }
    }

    /// The error is a `schema_violation` with the `path` of what does not fit.
    pub fn validate(&self, value: &[u8]) -> Result<()> {
        let steps =
            value.len() * limits::SCHEMA_STEPS_PER_VALUE_BYTE + self.text_bytes * limits::SCHEMA_STEPS_PER_SCHEMA_BYTE;
        let checked = Walk::of(steps + limits::KIB, |walk| match &self.parsed {
            Parsed::Json(schema) => schema.validate(value, walk),
            Parsed::Avro(schema) => schema.validate(value, walk),
            Parsed::Protobuf(schema) => schema.validate(value, walk),
            Parsed::String => text::utf8(value).map(drop),
            Parsed::Bytes(_) => Ok(()),
        });
        checked.map_err(|fault| Error::new(ErrorCode::SchemaViolation, fault.to_string()).with("path", fault.path()))
    }

    /// Whether this schema may follow `earlier`, which has the number `version`.
    pub fn check_after(&self, earlier: &Self, version: u32, rule: Compatibility) -> Result<()> {
        let refusal = |claim: String, fault: Fault| {
            Error::new(ErrorCode::SchemaIncompatible, format!("compatibility is {rule}, but {claim}: {fault}"))
                .with("version", u64::from(version))
                .with("path", fault.path())
        };
        if rule.is_backward() {
            let claim = format!("the new schema cannot read what was written under version {version}");
            self.reads(earlier).map_err(|fault| refusal(claim, fault))?;
        }
        if rule.is_forward() {
            let claim = format!("version {version} cannot read what is written under the new schema");
            earlier.reads(self).map_err(|fault| refusal(claim, fault))?;
        }
        Ok(())
    }

    fn reads(&self, writer: &Self) -> Checked {
        let names_records = !self.is_foreign && !writer.is_foreign;
        Walk::of(limits::SCHEMA_COMPARISON_STEPS, |walk| match (&self.parsed, &writer.parsed) {
            (Parsed::Json(reader), Parsed::Json(writer)) => reader.reads(writer, walk),
            (Parsed::Avro(reader), Parsed::Avro(writer)) => reader.reads(writer, names_records, walk),
            (Parsed::Protobuf(reader), Parsed::Protobuf(writer)) => reader.reads(writer, walk),
            (Parsed::String, Parsed::String) => Ok(()),
            (Parsed::Bytes(reader), Parsed::Bytes(writer)) if reader == writer => Ok(()),
            _ => Err(Fault::new("the schemas are of different types")),
        })
    }
}

fn parse(SchemaDefinition { kind, text, message, foreign }: &SchemaDefinition) -> Checked<(Parsed, Vec<u8>)> {
    let document = || {
        let text = text::checked(text.as_bytes(), limits::SCHEMA_NESTING)?;
        let tree = serde_json::from_str(text).map_err(|error| Fault::new(error.to_string()))?;
        Checked::Ok((tree, text::canonical(text).into_bytes()))
    };
    match kind {
        SchemaType::Json => {
            let (tree, canonical) = document()?;
            Ok((Parsed::Json(json::JsonSchema::parse(&tree)?), canonical))
        }
        SchemaType::Avro => {
            let (tree, canonical) = document()?;
            Ok((Parsed::Avro(avro::AvroSchema::parse(&tree)?), canonical))
        }
        SchemaType::Protobuf => {
            let schema = protobuf::ProtobufSchema::parse(text, message.as_deref())?;
            let canonical = schema.canonical();
            Ok((Parsed::Protobuf(schema), canonical))
        }
        SchemaType::String if text.is_empty() => Ok((Parsed::String, Vec::new())),
        SchemaType::Bytes if text.is_empty() => {
            let form = foreign.as_ref().map(|foreign| foreign.form.clone());
            Ok((Parsed::Bytes(foreign.as_ref().map(|foreign| foreign.kind.clone())), form.unwrap_or_default()))
        }
        SchemaType::String | SchemaType::Bytes => Err(Fault::new("it takes no definition")),
    }
}
