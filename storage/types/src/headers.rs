//! A record's headers: ordered, with names that may repeat and values that are bytes.

use std::fmt;

use crate::varint;

/// Borrowed headers, still encoded; iterate to read them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Headers<'a>(pub(crate) &'a [u8]);

impl Headers<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        Some((varint::take_text(&mut self.0)?, varint::take_bytes(&mut self.0)?))
    }
}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

/// Builds [`Headers`]. Clear and reuse one list for many records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeaderList(Vec<u8>);

impl HeaderList {
    pub fn push(&mut self, name: &str, value: &[u8]) {
        varint::put_bytes(&mut self.0, name.as_bytes());
        varint::put_bytes(&mut self.0, value);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn as_headers(&self) -> Headers<'_> {
        Headers(&self.0)
    }
}
