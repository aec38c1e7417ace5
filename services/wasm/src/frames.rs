//! A record on its way into a module, and out of one.

use esker_types::{Error, HeaderList, Record, Result, StoredRecord, Timestamp, TopicName};

/// As a length, for no bytes at all.
pub(crate) const ABSENT: u32 = u32::MAX;
const NO_TIME: i64 = i64::MIN;

fn put(out: &mut Vec<u8>, field: Option<&[u8]>) {
    out.extend(field.map_or(ABSENT, |bytes| bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(field.unwrap_or_default());
}

pub(crate) fn write_input(topic: &TopicName, stored: &StoredRecord<'_>, out: &mut Vec<u8>) {
    let Record { key, value, headers, event_time, .. } = stored.record;
    out.clear();
    out.extend(stored.offset.0.to_le_bytes());
    out.extend(stored.publish_time.0.to_le_bytes());
    out.extend(event_time.map_or(NO_TIME, |time| time.0).to_le_bytes());
    [Some(topic.as_str().as_bytes()), key, value].into_iter().for_each(|field| put(out, field));
    headers.flat_map(|(name, value)| [name.as_bytes(), value]).for_each(|field| put(out, Some(field)));
}

fn take<'a>(frame: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match u32::from_le_bytes(frame.split_off(..4)?.try_into().ok()?) {
        ABSENT => Some(None),
        length => frame.split_off(..length as usize).map(Some),
    }
}

/// Gives its topic, if it names one.
pub(crate) fn read_output<'a>(
    mut frame: &'a [u8],
    headers: &'a mut HeaderList,
) -> Result<(Option<&'a str>, Record<'a>)> {
    headers.clear();
    let mut read = || {
        let time = i64::from_le_bytes(frame.split_off(..8)?.try_into().ok()?);
        let topic = take(&mut frame)?.map(str::from_utf8).transpose().ok()?;
        let (key, value) = (take(&mut frame)?, take(&mut frame)?);
        while !frame.is_empty() {
            headers.push(str::from_utf8(take(&mut frame)??).ok()?, take(&mut frame)??);
        }
        Some((time, topic, key, value))
    };
    let (time, topic, key, value) = read().ok_or_else(|| Error::invalid("it emitted bytes that are no record"))?;
    let event_time = (time != NO_TIME).then(|| Timestamp::from_micros(time)).transpose()?;
    Ok((topic, Record { key, value, event_time, headers: headers.as_headers(), ..Record::default() }))
}
