//! A produce request of the versions 3 to 8, which are alike.

use bytes::Bytes;
use esker_types::limits;

use super::{take, take_nullable};

pub struct Request {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub topic: String,
    pub partition: i32,
    pub records: Bytes,
}

fn text<'a>(input: &mut &'a [u8]) -> Option<Option<&'a str>> {
    let length = i16::from_be_bytes(take(input)?);
    take_nullable(input, length.into())?.map(str::from_utf8).transpose().ok()
}

fn number(input: &mut &[u8]) -> Option<i32> {
    take(input).map(i32::from_be_bytes)
}

impl Request {
    pub fn read(body: &Bytes) -> Option<Self> {
        let input = &mut &body[..];
        let (transactional_id, acks) = (text(input)?.map(str::to_owned), i16::from_be_bytes(take(input)?));
        let (_timeout, mut parts) = (number(input)?, Vec::new());
        for _ in 0..number(input)? {
            let topic = text(input)?.filter(|name| name.len() <= 4 * limits::NAME_BYTES)?;
            for _ in 0..number(input)? {
                let (partition, length) = (number(input)?, number(input)?);
                let records = take_nullable(input, length.into()).filter(|_| parts.len() < limits::KAFKA_ITEMS)?;
                parts.push(Part {
                    topic: topic.to_owned(),
                    partition,
                    records: body.slice_ref(records.unwrap_or_default()),
                });
            }
        }
        input.is_empty().then_some(Self { transactional_id, acks, parts })
    }
}
