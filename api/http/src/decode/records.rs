//! Records written as JSON objects.

use std::borrow::Cow;
use std::fmt;

use esker_types::json::check_nesting;
use esker_types::{Batch, BatchBuilder, Error, HeaderList, Producer, ProducerName, Record, Result};
use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::base64;
use super::json::{Object, Text};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AppendRequest {
    #[schema(value_type = Vec<NewRecord>)]
    pub records: Records,
    #[schema(value_type = Option<ProducerField>)]
    pub producer: Option<Object<ProducerField>>,
}

/// Makes a retry safe: records that are already stored are not stored again.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Producer)]
pub(crate) struct ProducerField {
    #[schema(value_type = String)]
    name: ProducerName,
    /// The number of the request's first record, counted from 0 per producer and topic.
    sequence: u64,
}

impl From<ProducerField> for Producer {
    fn from(ProducerField { name, sequence }: ProducerField) -> Self {
        Self { name, sequence }
    }
}

/// Give exactly one of `value`, `value_text`, `value_base64` and `"tombstone":true`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewRecord<'a> {
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    key: Option<Text<'a>>,
    #[schema(value_type = Option<String>)]
    key_base64: Option<Text<'a>>,
    /// Any JSON, null included. It is stored as its source text.
    #[serde(default, deserialize_with = "null_included")]
    #[schema(value_type = Option<serde_json::Value>)]
    value: Option<&'a RawValue>,
    #[schema(value_type = Option<String>)]
    value_text: Option<Text<'a>>,
    #[schema(value_type = Option<String>)]
    value_base64: Option<Text<'a>>,
    tombstone: Option<bool>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    headers: Option<HeaderObject>,
    /// In place of `headers`, for names that repeat and values that are not text.
    #[schema(value_type = Option<Vec<Header>>)]
    header_list: Option<HeaderArray>,
    #[schema(value_type = Option<String>, format = DateTime)]
    event_time: Option<Text<'a>>,
    /// No subscription delivers the record before this time. Reads and SQL do not wait.
    #[schema(value_type = Option<String>, format = DateTime)]
    deliver_at: Option<Text<'a>>,
    /// On a topic with key versions: the version that the key must have, or 0 if it must have no record yet.
    expected_version: Option<u64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    name: String,
    value: Option<String>,
    value_base64: Option<String>,
}

fn null_included<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

/// Bytes given either as the field `name` or as `name_base64`.
pub(crate) fn text_or_base64<'a>(
    name: &str,
    text: Option<&'a str>,
    encoded: Option<&str>,
) -> Result<Option<Cow<'a, [u8]>>> {
    match (text, encoded) {
        (Some(_), Some(_)) => Err(Error::invalid(format!("give {name} or {name}_base64, not both"))),
        (None, Some(encoded)) => Ok(Some(base64(format_args!("{name}_base64"), encoded)?.into())),
        (text, None) => Ok(text.map(|text| text.as_bytes().into())),
    }
}

impl NewRecord<'_> {
    fn value(&self) -> Result<Option<Cow<'_, [u8]>>> {
        match (self.value, &self.value_text, &self.value_base64, self.tombstone.unwrap_or(false)) {
            (Some(json), None, None, false) => {
                check_nesting(json.get().as_bytes())?;
                Ok(Some(json.get().as_bytes().into()))
            }
            (None, Some(text), None, false) => Ok(Some(text.as_bytes().into())),
            (None, None, Some(encoded), false) => Ok(Some(base64("value_base64", encoded)?.into())),
            (None, None, None, true) => Ok(None),
            _ => Err(Error::invalid("give exactly one of value, value_text, value_base64 and \"tombstone\":true")),
        }
    }

    fn push_to(&self, builder: &mut BatchBuilder) -> Result<()> {
        let headers = match (&self.headers, &self.header_list) {
            (Some(_), Some(_)) => return Err(Error::invalid("give headers or header_list, not both")),
            (Some(HeaderObject(list)), None) | (None, Some(HeaderArray(list))) => list.as_headers(),
            (None, None) => Default::default(),
        };
        let time =
            |name: &str, text: Option<&str>| text.map(str::parse).transpose().map_err(|error: Error| error.at(name));
        builder.push(&Record {
            key: text_or_base64("key", self.key.as_deref(), self.key_base64.as_deref())?.as_deref(),
            value: self.value()?.as_deref(),
            headers,
            event_time: time("event_time", self.event_time.as_deref())?,
            deliver_at: time("deliver_at", self.deliver_at.as_deref())?,
            expected_version: self.expected_version,
            ..Record::default()
        })
    }
}

/// A list of records, each put into the batch as it is parsed. The error is kept apart from serde's, which
/// could not carry its code.
pub(crate) struct Records(pub Result<Batch>);

impl<'de> Deserialize<'de> for Records {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List;

        impl<'de> Visitor<'de> for List {
            type Value = Records;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of records")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Records, A::Error> {
                let mut builder = BatchBuilder::default();
                while let Some(Object(record)) = list.next_element::<Object<NewRecord<'de>>>()? {
                    if let Err(error) = record.push_to(&mut builder) {
                        while list.next_element::<IgnoredAny>()?.is_some() {}
                        let number = builder.len() as u64 + 1;
                        return Ok(Records(Err(error.at(format_args!("record {number}")).with("record", number))));
                    }
                }
                Ok(Records(Ok(builder.finish())))
            }
        }

        deserializer.deserialize_seq(List)
    }
}

/// Keeps the order of the names, and any that repeat.
struct HeaderObject(HeaderList);

impl<'de> Deserialize<'de> for HeaderObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs;

        impl<'de> Visitor<'de> for Pairs {
            type Value = HeaderObject;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<HeaderObject, A::Error> {
                let mut headers = HeaderList::default();
                while let Some((name, value)) = map.next_entry::<Text<'de>, Text<'de>>()? {
                    headers.push(&name, value.as_bytes());
                }
                Ok(HeaderObject(headers))
            }
        }

        deserializer.deserialize_map(Pairs)
    }
}

struct HeaderArray(HeaderList);

impl<'de> Deserialize<'de> for HeaderArray {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct List;

        impl<'de> Visitor<'de> for List {
            type Value = HeaderArray;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of headers")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<HeaderArray, A::Error> {
                let mut headers = HeaderList::default();
                while let Some(Object(header)) = list.next_element::<Object<Header>>()? {
                    let value = text_or_base64("value", header.value.as_deref(), header.value_base64.as_deref())
                        .map_err(|error| de::Error::custom(error.at("header_list")))?
                        .ok_or_else(|| de::Error::custom("a header needs value or value_base64"))?;
                    headers.push(&header.name, &value);
                }
                Ok(HeaderArray(headers))
            }
        }

        deserializer.deserialize_seq(List)
    }
}
