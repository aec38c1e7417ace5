//! Frames.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, frame_len, gen_frame, parse_frame};
use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::protocol::{AMQPClass, AMQPHardError, basic};
use amq_protocol::types::ShortString;
use esker_types::Result;

use crate::refusal::{Outcome, Refusal};

pub(crate) const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
const FRAME_OVERHEAD: usize = 8;

/// Builds a method, as in `method!(Queue::BindOk {})`.
macro_rules! method {
    (Basic::$($rest:tt)*) => { $crate::wire::method!(Basic, basic, $($rest)*) };
    (Channel::$($rest:tt)*) => { $crate::wire::method!(Channel, channel, $($rest)*) };
    (Confirm::$($rest:tt)*) => { $crate::wire::method!(Confirm, confirm, $($rest)*) };
    (Connection::$($rest:tt)*) => { $crate::wire::method!(Connection, connection, $($rest)*) };
    (Exchange::$($rest:tt)*) => { $crate::wire::method!(Exchange, exchange, $($rest)*) };
    (Queue::$($rest:tt)*) => { $crate::wire::method!(Queue, queue, $($rest)*) };
    ($class:ident, $module:ident, $name:ident $fields:tt) => {
        amq_protocol::protocol::AMQPClass::$class(amq_protocol::protocol::$module::AMQPMethod::$name(
            amq_protocol::protocol::$module::$name $fields,
        ))
    };
}
pub(crate) use method;

pub(crate) fn short(text: &str) -> ShortString {
    ShortString::truncated(text.replace('\0', ""))
}

/// Any other protocol's first bytes are cut as a header would be, so that its client is told at once.
pub(crate) fn frame_size(bytes: &[u8]) -> Result<Option<usize>> {
    Ok(match bytes.first() {
        Some(0x10..) => Some(PROTOCOL_HEADER.len()),
        _ => frame_len(bytes).ok().map(|size| size as usize),
    })
}

pub(crate) fn parse(bytes: &[u8]) -> Outcome<AMQPFrame> {
    let (_, frame) =
        parse_frame(bytes).map_err(|_| Refusal::hard(AMQPHardError::FRAMEERROR, "a frame is malformed"))?;
    frame.validate().map_err(|error| Refusal::hard(error.hard_error(), error.to_string()))?;
    // What cannot be written back would be lost from a message or an answer.
    let unwritable = |_| Refusal::hard(AMQPHardError::SYNTAXERROR, "a short string holds a NUL");
    frame.serialized_len().map(|_| frame).map_err(unwritable)
}

/// Frames to be sent together.
pub(crate) struct Frames {
    pub bytes: Vec<u8>,
    pub frame_bytes: usize,
}

impl Frames {
    pub fn push(&mut self, frame: &AMQPFrame) {
        match gen_frame(frame)(WriteContext::from(Vec::new())) {
            Ok(written) => self.bytes.append(&mut written.into_inner().0),
            Err(error) => tracing::error!(%error, %frame, "an AMQP frame cannot be written"),
        }
    }

    pub fn method(&mut self, channel: u16, method: AMQPClass) {
        self.push(&AMQPFrame::Method(channel, method));
    }

    pub fn content(&mut self, channel: u16, method: AMQPClass, properties: AMQPProperties, body: &[u8]) {
        self.method(channel, method);
        let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: body.len() as u64, properties };
        self.push(&AMQPFrame::Header(channel, header));
        body.chunks(self.frame_bytes - FRAME_OVERHEAD)
            .for_each(|part| self.push(&AMQPFrame::Body(channel, part.into())));
    }
}
