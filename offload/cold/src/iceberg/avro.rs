//! As much of Avro's binary encoding as manifests need. The schema goes into the file as it is given, so the
//! field ids that Iceberg reads by are kept.

use serde_json::Value;

const MAGIC: &[u8] = b"Obj\x01";

#[derive(Default)]
pub(super) struct Avro(Vec<u8>);

impl Avro {
    /// Also an `int`, a length and a union's branch.
    pub fn long(&mut self, number: i64) -> &mut Self {
        let mut rest = ((number << 1) ^ (number >> 63)) as u64;
        while rest >= 0x80 {
            self.0.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.0.push(rest as u8);
        self
    }

    /// Also a `string`.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.long(bytes.as_ref().len() as i64).0.extend_from_slice(bytes.as_ref());
        self
    }

    /// Chooses the second branch of `["null", T]`, whose value follows.
    pub fn present(&mut self) -> &mut Self {
        self.long(1)
    }

    /// Also a `map`, if `write` gives each key and value.
    pub fn array<T>(&mut self, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Self, T)) -> &mut Self {
        let items: Vec<T> = items.into_iter().collect();
        if !items.is_empty() {
            self.long(items.len() as i64);
            items.into_iter().for_each(|item| write(self, item));
        }
        self.long(0)
    }

    /// An uncompressed container file whose one block is these `records`.
    pub fn into_file(self, records: usize, schema: &Value, metadata: &[(&str, String)]) -> Vec<u8> {
        let sync_marker: [u8; 16] = rand::random();
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "null".to_owned())];
        let mut file = Self(MAGIC.to_vec());
        file.array(own.iter().chain(metadata), |file, (key, value)| {
            file.bytes(key).bytes(value);
        });
        file.0.extend(sync_marker);
        file.long(records as i64).bytes(self.0).0.extend(sync_marker);
        file.0
    }
}
