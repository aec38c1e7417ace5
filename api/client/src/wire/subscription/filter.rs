use std::collections::BTreeMap;
use std::fmt;

use esker_types::subscription::{Filter, Match};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

/// A record passes if every part matches. One without the key or the header does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FilterSettings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<MatchSettings>,
    #[serde(default, deserialize_with = "each_name_once", skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, MatchSettings>,
}

/// A text, a list of texts, a prefix, or a regex that must match the whole key or value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"a match is "text", ["one","of"], {"prefix":"…"} or {"regex":"…"}"#)]
pub enum MatchSettings {
    Exactly(String),
    OneOf(Vec<String>),
    Prefix { prefix: String },
    Regex { regex: String },
}

/// A map alone would drop the first of two conditions on a header without a word.
fn each_name_once<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, MatchSettings>, D::Error> {
    struct Headers;

    impl<'de> Visitor<'de> for Headers {
        type Value = BTreeMap<String, MatchSettings>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object with a match for each header")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut headers = BTreeMap::new();
            while let Some(name) = map.next_key::<String>()? {
                if headers.contains_key(&name) {
                    return Err(de::Error::custom(format_args!("the header {name:?} is given twice")));
                }
                headers.insert(name, map.next_value()?);
            }
            Ok(headers)
        }
    }

    deserializer.deserialize_map(Headers)
}

impl From<Match> for MatchSettings {
    fn from(part: Match) -> Self {
        match part {
            Match::OneOf(mut texts) if texts.len() == 1 => Self::Exactly(texts.remove(0)),
            Match::OneOf(texts) => Self::OneOf(texts),
            Match::Prefix(prefix) => Self::Prefix { prefix },
            Match::Regex(regex) => Self::Regex { regex },
        }
    }
}

impl From<MatchSettings> for Match {
    fn from(part: MatchSettings) -> Self {
        match part {
            MatchSettings::Exactly(text) => Self::OneOf(vec![text]),
            MatchSettings::OneOf(texts) => Self::OneOf(texts),
            MatchSettings::Prefix { prefix } => Self::Prefix(prefix),
            MatchSettings::Regex { regex } => Self::Regex(regex),
        }
    }
}

impl From<Filter> for FilterSettings {
    fn from(Filter { key, headers }: Filter) -> Self {
        Self {
            key: key.map(Into::into),
            headers: headers.into_iter().map(|(name, part)| (name, part.into())).collect(),
        }
    }
}

impl From<FilterSettings> for Filter {
    fn from(FilterSettings { key, headers }: FilterSettings) -> Self {
        Self {
            key: key.map(Into::into),
            headers: headers.into_iter().map(|(name, part)| (name, part.into())).collect(),
        }
    }
}
