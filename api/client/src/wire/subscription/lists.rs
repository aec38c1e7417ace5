//! Reads the lists of a request. Each keeps one item more than a request may have, which is enough to refuse it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use esker_types::limits;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

struct Capped<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Capped<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
            type Value = Capped<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Capped<T>, A::Error> {
                let mut items = Vec::new();
                while let Some(item) = list.next_element()? {
                    if items.len() <= limits::ACK_RECORDS {
                        items.push(item);
                    }
                }
                Ok(Capped(items))
            }
        }

        deserializer.deserialize_seq(List(PhantomData))
    }
}

/// In a list, a bare `Cow` would always be copied.
#[derive(Deserialize)]
#[serde(transparent)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

fn texts(Capped(items): Capped<Borrowed<'_>>) -> Vec<Cow<'_, str>> {
    items.into_iter().map(|Borrowed(text)| text).collect()
}

pub(super) fn ack_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Cow<'de, str>>, D::Error> {
    Capped::deserialize(deserializer).map(texts)
}

pub(super) fn some_ack_ids<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Cow<'de, str>>>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(texts))
}

pub(super) fn some_offsets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u64>>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|Capped(offsets)| offsets))
}
