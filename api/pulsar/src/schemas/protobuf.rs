//! Pulsar's native Protobuf schema is a set of compiled files. This writes the one `.proto` text that the registry takes.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use esker_types::schema::{SchemaDefinition, SchemaType};
use esker_types::{Error, Result};
use prost_reflect::{DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::Value;

/// Those whose types get columns of their own kind.
const WELL_KNOWN: [&str; 2] = ["google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"];

pub(super) fn definition(schema: &Value) -> Result<SchemaDefinition> {
    let unreadable = |why: String| Error::invalid(format!("the PROTOBUF_NATIVE schema cannot be read: {why}"));
    let files = BASE64_STANDARD.decode(schema["fileDescriptorSet"].as_str().unwrap_or_default());
    let files = files.map_err(|error| unreadable(error.to_string()))?;
    let pool = DescriptorPool::decode(&files[..]).map_err(|error| unreadable(error.to_string()))?;
    let root = pool.get_message_by_name(schema["rootMessageTypeName"].as_str().unwrap_or_default());
    let root = root.ok_or_else(|| unreadable("it lacks its root message".into()))?;
    let mut file = File::default();
    let name = file.name_of(Kind::Message(root));
    while let Some(message) = file.unwritten.pop() {
        if message.fields().any(|field| field.is_group()) {
            return Ok(SchemaDefinition::new(SchemaType::Bytes, ""));
        }
        file.write_message(&message);
    }
    let imports: String = file.imports.iter().map(|import| format!("import \"{import}\";\n")).collect();
    let text = format!("syntax = \"proto3\";\n{imports}{}", file.text);
    Ok(SchemaDefinition { message: Some(name), ..SchemaDefinition::new(SchemaType::Protobuf, text) })
}

/// Every type is at the top, under its full name with `_` for each dot.
#[derive(Default)]
struct File {
    text: String,
    imports: BTreeSet<String>,
    named: HashSet<String>,
    unwritten: Vec<MessageDescriptor>,
}

impl File {
    fn name_of(&mut self, kind: Kind) -> String {
        match kind {
            Kind::Message(message) if WELL_KNOWN.contains(&message.parent_file().name()) => {
                self.imports.insert(message.parent_file().name().to_owned());
                format!(".{}", message.full_name())
            }
            Kind::Message(message) => {
                let name = message.full_name().replace('.', "_");
                self.unwritten.extend(self.named.insert(name.clone()).then_some(message));
                name
            }
            Kind::Enum(listed) => {
                let name = listed.full_name().replace('.', "_");
                if self.named.insert(name.clone()) {
                    self.write_enum(&name, &listed);
                }
                format!("{name}.Value")
            }
            // The others are named as their keywords.
            scalar => format!("{scalar:?}").to_lowercase(),
        }
    }

    /// Inside a message, as the symbols of all enums in one scope must differ. Zero has to come first.
    fn write_enum(&mut self, name: &str, listed: &EnumDescriptor) {
        let zero = listed.get_value(0).map_or_else(|| "UNSET_".to_owned(), |zero| zero.name().to_owned());
        let (mut symbols, mut numbers) = (format!("{zero} = 0;"), HashSet::from([0]));
        for value in listed.values().filter(|value| numbers.insert(value.number())) {
            let _ = write!(symbols, " {} = {};", value.name(), value.number());
        }
        let _ = writeln!(self.text, "message {name} {{ enum Value {{ {symbols} }} }}");
    }

    fn field(&mut self, field: &FieldDescriptor, label: &str) -> String {
        let of = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let [key, value] =
                    [entry.map_entry_key_field(), entry.map_entry_value_field()].map(|it| self.name_of(it.kind()));
                format!("map<{key}, {value}>")
            }
            item if field.is_list() => format!("repeated {}", self.name_of(item)),
            single => format!("{label}{}", self.name_of(single)),
        };
        format!("  {of} {} = {};\n", field.name(), field.number())
    }

    fn write_message(&mut self, message: &MessageDescriptor) {
        let mut body = String::new();
        for field in message.fields().filter(|field| field.containing_oneof().is_none_or(|oneof| oneof.is_synthetic()))
        {
            body += &self.field(&field, if field.supports_presence() { "optional " } else { "" });
        }
        for oneof in message.oneofs().filter(|oneof| !oneof.is_synthetic()) {
            let fields: String = oneof.fields().map(|field| self.field(&field, "")).collect();
            let _ = writeln!(body, "  oneof {} {{\n{fields}  }}", oneof.name());
        }
        let _ = writeln!(self.text, "message {} {{\n{body}}}", message.full_name().replace('.', "_"));
    }
}
