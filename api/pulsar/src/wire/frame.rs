//! A frame is its size, a command with its size, and perhaps a payload: a checksum, metadata with its size, and bytes.
//! Sizes have four bytes, big-endian.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use esker_types::{Error, ErrorCode, Result, limits, varint};
use prost::Message;

use super::Metadata;
use super::fields::{decode_bounded, fields, number_in};

/// What clients are told that they may send.
pub const MESSAGE_BYTES: usize = limits::RECORD_BYTES;
/// Clients count on this much room beside the message.
pub const FRAME_BYTES: usize = MESSAGE_BYTES + 10 * limits::KIB;

const CHECKSUM_FOLLOWS: [u8; 2] = [0x0e, 0x01];

pub trait Command: Message + Default {
    /// Both its type and its field in Pulsar's `BaseCommand`.
    const NUMBER: u32;
}

pub struct Frame {
    pub number: u32,
    command: Bytes,
    payload: Bytes,
}

pub struct Payload {
    pub metadata: Metadata,
    pub bytes: Bytes,
}

/// Takes a size, and as many bytes.
pub(crate) fn take_sized(from: &mut Bytes) -> Option<Bytes> {
    let size = from.try_get_u32().ok()? as usize;
    (size <= from.len()).then(|| from.split_to(size))
}

impl Frame {
    /// Takes the next frame, if it has arrived whole. After an error nothing further can be read.
    pub fn take(input: &mut BytesMut) -> Result<Option<Self>> {
        let whole = Self::size(input)?.filter(|size| *size <= input.len());
        whole.map(|size| Self::of(input.split_to(size).freeze())).transpose()
    }

    /// Of the frame that starts so, once enough of it has come to tell.
    pub(crate) fn size(start: &[u8]) -> Result<Option<usize>> {
        match start.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) {
            Some(size) if size > FRAME_BYTES => {
                Err(Error::too_large(format!("a frame has {size} bytes, over the limit of {FRAME_BYTES}")))
            }
            size => Ok(size.map(|size| 4 + size)),
        }
    }

    pub(crate) fn of(mut whole: Bytes) -> Result<Self> {
        let mut payload = whole.split_off(4);
        let base = take_sized(&mut payload).ok_or_else(|| Error::invalid("a command is longer than its frame"))?;
        if base.len() > limits::PULSAR_COMMAND_BYTES {
            return Err(Error::too_large(format!("a command may have {} bytes", limits::PULSAR_COMMAND_BYTES)));
        }
        let number = number_in(&base, 1).and_then(|number| u32::try_from(number).ok());
        let number = number.ok_or_else(|| Error::invalid("a command has no type"))?;
        let command = fields(&base).find_map(|(tag, value)| value.bytes().filter(|_| tag == u64::from(number)));
        let command = command.map(|command| base.slice_ref(command));
        Ok(Self { number, command: command.unwrap_or_default(), payload })
    }

    pub fn command<M: Message + Default>(&self) -> Result<M> {
        M::decode(self.command.clone())
            .map_err(|error| Error::invalid(format!("command {} cannot be read: {error}", self.number)))
    }

    /// Where most commands have their request's id.
    pub fn first_number(&self) -> Option<u64> {
        number_in(&self.command, 1)
    }

    /// The error is `DataDamaged` if the checksum is wrong.
    pub fn payload(&self) -> Result<Payload> {
        let mut bytes = self.payload.clone();
        if bytes.starts_with(&CHECKSUM_FOLLOWS) {
            bytes.advance(CHECKSUM_FOLLOWS.len());
            if bytes.try_get_u32().ok() != Some(crc_fast::crc32_iscsi(&bytes)) {
                return Err(Error::new(ErrorCode::DataDamaged, "the message does not match its checksum"));
            }
        }
        let metadata =
            take_sized(&mut bytes).ok_or_else(|| Error::invalid("a message is shorter than its metadata"))?;
        Ok(Payload { metadata: decode_bounded(metadata)?, bytes })
    }
}

/// Writes the size of what `content` adds, and then that.
pub(crate) fn put_sized(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    content(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

fn put_command(out: &mut Vec<u8>, number: u32, command: &impl Message) {
    put_sized(out, |out| {
        for part in [1 << 3, u64::from(number), u64::from(number) << 3 | 2, command.encoded_len() as u64] {
            varint::put(out, part);
        }
        command.encode_raw(out);
    });
}

pub fn encode<C: Command>(command: &C, out: &mut Vec<u8>) {
    encode_as(C::NUMBER, command, out);
}

pub fn encode_as(number: u32, command: &impl Message, out: &mut Vec<u8>) {
    put_sized(out, |out| put_command(out, number, command));
}

pub fn encode_with_payload<C: Command>(command: &C, metadata: &Metadata, bytes: &[u8], out: &mut Vec<u8>) {
    put_sized(out, |out| {
        put_command(out, C::NUMBER, command);
        out.extend(CHECKSUM_FOLLOWS);
        out.put_u32(0);
        let start = out.len();
        put_sized(out, |out| metadata.encode_raw(out));
        out.extend_from_slice(bytes);
        let checksum = crc_fast::crc32_iscsi(&out[start..]);
        out[start - 4..start].copy_from_slice(&checksum.to_be_bytes());
    });
}
