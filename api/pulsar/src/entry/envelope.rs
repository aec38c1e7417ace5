//! What a record keeps of its Pulsar message beyond Esker's own fields. `docs/formats/pulsar.md` gives the bytes.

use esker_types::{Bundling, Offset, StoredRecord, limits, varint};

/// This protocol, in this version of its envelope.
const PULSAR_1: u8 = 1;

const BATCHED: u64 = 1;
const KEY_IS_BASE64: u64 = 1 << 1;
const KEY_IS_NULL: u64 = 1 << 2;
const ORDERING_KEY: u64 = 1 << 3;
const EVENT_TIME: u64 = 1 << 4;
const SEALED: u64 = 1 << 5;
const PLACEHOLDER: u64 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchPlace {
    pub index: u32,
    pub size: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Envelope<'a> {
    /// By the producer's clock.
    pub publish_millis: u64,
    pub place: Option<BatchPlace>,
    pub key_is_base64: bool,
    pub key_is_null: bool,
    pub ordering_key: Option<&'a [u8]>,
    /// Only one that is no time that Esker can write, such as nanoseconds.
    pub event_time: Option<u64>,
    /// The value is an entry's payload as it came, and this is the metadata by which a client opens it.
    pub sealed: Option<&'a [u8]>,
    /// It only takes up the offset of a message that is inside a sealed batch.
    pub is_placeholder: bool,
    /// No Pulsar client wrote the record.
    pub is_foreign: bool,
}

impl<'a> Envelope<'a> {
    pub fn of(stored: &StoredRecord<'a>) -> Self {
        let own = stored.record.protocol.and_then(Bundling::decode).filter(|(_, protocol, _)| *protocol == PULSAR_1);
        let fits = |envelope: &Self| envelope.place.is_none_or(|place| u64::from(place.index) <= stored.offset.0);
        own.and_then(|(.., bytes)| Self::decode(bytes)).filter(fits).unwrap_or_else(|| Self {
            publish_millis: (stored.publish_time.0 / 1000).max(0) as u64,
            is_foreign: true,
            ..Self::default()
        })
    }

    pub fn entry_of(stored: &StoredRecord<'_>) -> Offset {
        Envelope::of(stored).entry_at(stored.offset)
    }

    pub fn entry_at(&self, offset: Offset) -> Offset {
        Offset(offset.0 - self.place.map_or(0, |place| place.index.into()))
    }

    /// How many records of its batch follow it.
    pub fn records_left(&self) -> usize {
        self.place.map_or(0, |place| (place.size - place.index - 1) as usize)
    }

    pub fn encode(&self, bundling: Bundling, out: &mut Vec<u8>) {
        bundling.encode(PULSAR_1, out);
        let flags = [
            (self.place.is_some(), BATCHED),
            (self.key_is_base64, KEY_IS_BASE64),
            (self.key_is_null, KEY_IS_NULL),
            (self.ordering_key.is_some(), ORDERING_KEY),
            (self.event_time.is_some(), EVENT_TIME),
            (self.sealed.is_some(), SEALED),
            (self.is_placeholder, PLACEHOLDER),
        ];
        varint::put(out, flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag).sum());
        varint::put(out, self.publish_millis);
        let place = self.place.into_iter().flat_map(|place| [place.index.into(), place.size.into()]);
        place.chain(self.event_time).for_each(|number| varint::put(out, number));
        for bytes in [self.ordering_key, self.sealed].into_iter().flatten() {
            varint::put_bytes(out, bytes);
        }
    }

    fn decode(mut input: &'a [u8]) -> Option<Self> {
        let (flags, publish_millis) = (varint::take(&mut input)?, varint::take(&mut input)?);
        let has = |flag| flags & flag != 0;
        let (key_is_base64, key_is_null, is_placeholder) = (has(KEY_IS_BASE64), has(KEY_IS_NULL), has(PLACEHOLDER));
        let mut envelope = Self { publish_millis, key_is_base64, key_is_null, is_placeholder, ..Self::default() };
        if has(BATCHED) {
            let (index, size) = (varint::take(&mut input)?, varint::take(&mut input)?);
            let is_sound = index < size && size <= limits::PULSAR_BATCH_MESSAGES as u64;
            envelope.place = Some(is_sound.then_some(BatchPlace { index: index as u32, size: size as u32 })?);
        }
        if has(EVENT_TIME) {
            envelope.event_time = Some(varint::take(&mut input)?);
        }
        if has(ORDERING_KEY) {
            envelope.ordering_key = Some(varint::take_bytes(&mut input)?);
        }
        if has(SEALED) {
            envelope.sealed = Some(varint::take_bytes(&mut input)?);
        }
        Some(envelope)
    }
}
