//! Pulsar's binary protocol, version 21, without I/O. Fields that Esker has no use for are left out.

/// Each field is `NUMBER name: Type = prost's attributes;`. A command also has its number in Pulsar's `BaseCommand`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident $(= $number:literal)? {
        $($(#[$field_doc:meta])* $tag:literal $field:ident: $type:ty = $($attribute:ident $(= $value:tt)?)+;)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $($(#[$field_doc])* #[prost($($attribute $(= $value)?,)+ tag = $tag)] pub $field: $type,)*
        }

        $(impl $crate::wire::Command for $name {
            const NUMBER: u32 = $number;
        })?
    )*};
}

mod batch;
mod commands;
mod compression;
mod fields;
mod frame;
mod payloads;

pub use self::batch::{MemberRef, put_member, take_member};
pub use self::commands::*;
pub(crate) use self::compression::{ZSTD, decompress};
pub use self::frame::{Command, FRAME_BYTES, Frame, MESSAGE_BYTES, Payload, encode, encode_as, encode_with_payload};
pub(crate) use self::frame::{put_sized, take_sized};
pub use self::payloads::*;
