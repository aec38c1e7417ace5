use crate::Result;
use crate::abi::{ABSENT, NO_TIME};

/// A record of an input. Times are microseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// As `tenant/namespace/name`. For a partitioned topic, the partition.
    pub topic: &'a str,
    pub offset: u64,
    pub publish_time: i64,
    pub event_time: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub(crate) headers: &'a [u8],
}

fn number<const N: usize>(frame: &mut &[u8]) -> Option<[u8; N]> {
    frame.split_off(..N)?.try_into().ok()
}

fn field<'a>(frame: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_le_bytes(number(frame)?) {
        ABSENT => Some(None),
        length => frame.split_off(..length as usize).map(Some),
    }
}

impl<'a> Record<'a> {
    pub(crate) fn read(mut frame: &'a [u8]) -> Option<Self> {
        Some(Self {
            offset: u64::from_le_bytes(number(&mut frame)?),
            publish_time: i64::from_le_bytes(number(&mut frame)?),
            event_time: Some(i64::from_le_bytes(number(&mut frame)?)).filter(|time| *time != NO_TIME),
            topic: str::from_utf8(field(&mut frame)??).ok()?,
            key: field(&mut frame)?,
            value: field(&mut frame)?,
            headers: frame,
        })
    }

    /// The value, which must be UTF-8 and no tombstone.
    pub fn text(&self) -> Result<&'a str> {
        Ok(str::from_utf8(self.value.ok_or("the record is a tombstone")?)?)
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || Some((str::from_utf8(field(&mut rest)??).ok()?, field(&mut rest)??)))
    }
}
