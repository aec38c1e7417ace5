use crate::Record;
use crate::abi::{self, ABSENT, NO_TIME};

/// A record to write. Without a value it is a tombstone, and without a topic it goes to the function's `output`.
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is written until `emit`"]
pub struct Output<'a> {
    topic: Option<&'a str>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    event_time: Option<i64>,
    headers: Vec<u8>,
}

fn put(out: &mut Vec<u8>, field: Option<&[u8]>) {
    out.extend(field.map_or(ABSENT, |bytes| bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(field.unwrap_or_default());
}

impl<'a> Output<'a> {
    /// With the record's key, value, headers and event time.
    pub fn like(record: &Record<'a>) -> Self {
        let Record { key, value, event_time, headers, .. } = *record;
        Self { topic: None, key, value, event_time, headers: headers.to_vec() }
    }

    /// A bare name is in the function's namespace.
    pub fn topic(self, topic: &'a str) -> Self {
        Self { topic: Some(topic), ..self }
    }

    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..self }
    }

    /// In microseconds since 1970.
    pub fn event_time(self, micros: i64) -> Self {
        Self { event_time: Some(micros), ..self }
    }

    /// Adds one.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        [name.as_bytes(), value.as_ref()].into_iter().for_each(|field| put(&mut self.headers, Some(field)));
        self
    }

    pub fn emit(self) {
        let fields = [self.topic.map(str::as_bytes), self.key, self.value];
        let bytes: usize = fields.iter().flatten().map(|field| field.len()).sum();
        let mut frame = Vec::with_capacity(20 + bytes + self.headers.len());
        frame.extend(self.event_time.unwrap_or(NO_TIME).to_le_bytes());
        fields.into_iter().for_each(|field| put(&mut frame, field));
        frame.extend_from_slice(&self.headers);
        // SAFETY: the host reads only these bytes.
        unsafe { abi::emit(frame.as_ptr(), frame.len()) }
    }
}
