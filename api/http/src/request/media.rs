//! `Content-Type` and `Accept`.

use axum::http::{HeaderMap, StatusCode, header};
use esker_types::{Error, ErrorCode, Result};

use super::single_header;
use crate::failure::{Answer, Failure, quoted};

/// The body's media type in lower case, without its parameters.
pub(crate) fn content_type(headers: &HeaderMap) -> Result<Option<String>> {
    let full = single_header(headers, "content-type")?;
    Ok(full.and_then(|text| text.split(';').next()).map(|essence| essence.trim().to_ascii_lowercase()))
}

pub(crate) fn unsupported(given: Option<&str>, advice: &str) -> Error {
    let problem = match given {
        Some(given) => format!("the Content-Type {} is not supported", quoted(given)),
        None => "the request has no Content-Type".to_owned(),
    };
    Error::new(ErrorCode::UnsupportedMediaType, format!("{problem}: {advice}"))
}

/// The offer that the client likes best; the first if it does not mind.
pub(crate) fn negotiate<T: Copy>(headers: &HeaderMap, offers: &[(&'static str, T)]) -> Answer<(&'static str, T)> {
    let listed = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut ranges: Vec<_> = listed.flat_map(|list| list.split(',')).filter_map(Range::parse).collect();
    if ranges.is_empty() {
        ranges.push(Range { pattern: "*/*", quality: 1000 });
    }
    let ranked = offers.iter().rev().filter_map(|offer| {
        // The most exact range decides an offer's quality, and among equals the earliest wins.
        let matches = ranges.iter().rev().enumerate();
        let (exactness, earliness, quality) =
            matches.filter_map(|(rank, range)| Some((range.exactness(offer.0)?, rank, range.quality))).max()?;
        (quality > 0).then_some(((quality, exactness, earliness), *offer))
    });
    ranked.max_by_key(|(rank, _)| *rank).map(|(_, offer)| offer).ok_or_else(|| {
        let names: Vec<_> = offers.iter().map(|(name, _)| *name).collect();
        let message = format!("no type in Accept is on offer: use one of {}", names.join(", "));
        Failure::with_status(StatusCode::NOT_ACCEPTABLE, Error::new(ErrorCode::UnsupportedMediaType, message))
    })
}

struct Range<'a> {
    pattern: &'a str,
    /// In thousandths.
    quality: u32,
}

impl<'a> Range<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.split(';').map(str::trim);
        let pattern = parts.next().filter(|pattern| !pattern.is_empty())?;
        let quality = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse::<f32>().ok());
        Some(Self { pattern, quality: (quality.unwrap_or(1.0) * 1000.0) as u32 })
    }

    /// `None` if the range does not cover `media_type`.
    fn exactness(&self, media_type: &str) -> Option<u8> {
        let family = media_type.split('/').next()?;
        match self.pattern.strip_suffix("/*") {
            Some("*") => Some(0),
            Some(wanted) => wanted.eq_ignore_ascii_case(family).then_some(1),
            None => self.pattern.eq_ignore_ascii_case(media_type).then_some(2),
        }
    }
}
