//! A Protobuf message, from the text of one `.proto` file.

mod compare;
mod shape;
mod validate;

use esker_types::{limits, quoted};
use prost_reflect::MessageDescriptor;
use protox::file::{File, FileResolver, GoogleFileResolver};
use protox::prost::Message;

use crate::walk::{Checked, Fault, require};

const FILE: &str = "schema.proto";

pub(crate) struct ProtobufSchema(MessageDescriptor);

/// The definition and the well-known types, which are compiled in. There is no other file.
struct Sources(String);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == FILE { File::from_source(name, &self.0) } else { GoogleFileResolver::new().open_file(name) }
    }
}

/// The compiler limits the nesting of messages, but options can nest too, in brackets or by dotted names.
fn check_nesting(mut text: &[u8]) -> Checked {
    let (mut depth, mut dots) = (0usize, 0);
    while let Some((&byte, rest)) = text.split_first() {
        let past = |end: &[u8]| {
            rest[1..].windows(end.len()).position(|at| at == end).map_or(rest.len(), |at| 1 + at + end.len())
        };
        let mut skipped = 0;
        match (byte, rest.first()) {
            (b'/', Some(b'/')) => skipped = past(b"\n"),
            (b'/', Some(b'*')) => skipped = past(b"*/"),
            // An option's value has comments of another kind, which could hide brackets from this count.
            (b'#', _) => return Err(Fault::new("comments start with //, not #")),
            (b'"' | b'\'', _) => {
                while rest.get(skipped).is_some_and(|&next| next != byte && next != b'\n') {
                    skipped += if rest[skipped] == b'\\' { 2 } else { 1 };
                }
                require(rest.get(skipped) == Some(&byte), || "a string does not end on its line")?;
                skipped += 1;
            }
            (b'{' | b'[' | b'<', _) => depth += 1,
            (b'}' | b']' | b'>', _) => depth = depth.saturating_sub(1),
            (b'.', _) => dots += 1,
            (b';' | b'=' | b',' | b':', _) => dots = 0,
            _ => {}
        }
        let most = limits::SCHEMA_NESTING;
        require(depth.max(dots) <= most, || format!("it is nested deeper than {most} levels"))?;
        text = &rest[skipped..];
    }
    Ok(())
}

impl ProtobufSchema {
    pub(crate) fn parse(text: &str, message: Option<&str>) -> Checked<Self> {
        check_nesting(text.as_bytes())?;
        let mut compiler = protox::Compiler::with_file_resolver(Sources(text.to_owned()));
        // Its `Debug` form is the one with the line and column.
        compiler.open_file(FILE).map_err(|error| Fault::new(format!("{error:?}")))?;
        let pool = compiler.descriptor_pool();
        let file = pool.get_file_by_name(FILE).ok_or_else(|| Fault::new("it defines nothing"))?;
        let found = match message {
            None => file.messages().next(),
            Some(name) => pool
                .get_message_by_name(&format!("{}.{name}", file.package_name()))
                .or_else(|| pool.get_message_by_name(name)),
        };
        let wanted = || message.map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        found.map(Self).ok_or_else(|| Fault::new(format!("it defines no message{}", wanted())))
    }

    pub(crate) fn canonical(&self) -> Vec<u8> {
        let own = self.0.parent_pool().get_file_by_name(FILE);
        let mut file = own.map(|file| file.file_descriptor_proto().clone()).unwrap_or_default();
        file.source_code_info = None;
        [self.0.full_name().as_bytes(), b":", &file.encode_to_vec()].concat()
    }
}
