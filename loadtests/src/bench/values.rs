//! Request bodies made in advance, so that the load generator takes little CPU from the server.

use std::io::Write;

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;
use esker_client::encode_arrow;
use esker_types::limits::MIB;
use esker_types::{BatchBuilder, Record};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{Rng, RngExt, SeedableRng};
use serde::Serialize;

use super::BenchArgs;

/// Values repeat only after this much, far beyond what a Parquet page or its compressor can see.
const DISTINCT_BYTES: u64 = 64 * MIB as u64;
const WORDS: [&str; 8] = ["parcel ", "left ", "depot ", "arrived ", "signed ", "delayed ", "north ", "door "];

#[derive(Clone, Copy, Debug, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Values {
    /// Bytes that do not compress
    Random,
    /// JSON objects, which compress and get typed columns
    Json,
}

impl Values {
    pub fn smallest(self) -> usize {
        match self {
            Self::Random => 1,
            Self::Json => 128,
        }
    }

    fn fill(self, value: &mut [u8], random: &mut Random) -> Result<()> {
        let Self::Json = self else {
            random.fill_bytes(value);
            return Ok(());
        };
        let (mut rest, close) = value.split_at_mut(value.len() - 2);
        let (id, user, cents) = (random.next_u64(), random.random_range(0..100_000), random.random_range(0..100_000));
        write!(rest, r#"{{"id":"{id:016x}","user":{user},"total":{}.{:02},"note":""#, cents / 100, cents % 100)?;
        while rest.write(WORDS[random.next_u32() as usize % WORDS.len()].as_bytes())? > 0 {}
        close.copy_from_slice(b"\"}");
        Ok(())
    }
}

/// An endless cycle of requests, by number.
pub(super) struct Requests {
    record_size: usize,
    /// Each request's values end to end, and its body.
    distinct: Vec<(Vec<u8>, Bytes)>,
}

impl Requests {
    pub fn generate(args: &BenchArgs) -> Result<Self> {
        let count = args.requests().min(DISTINCT_BYTES.div_ceil(args.request_bytes())).min(1 << 16);
        let (record_size, mut random) = (args.record_size as usize, Random::seed_from_u64(0));
        let (mut distinct, bar) = (Vec::new(), super::progress("making records", count));
        for _ in bar.wrap_iter(0..count) {
            let mut values = vec![0; args.request_bytes() as usize];
            values.chunks_mut(record_size).try_for_each(|value| args.values.fill(value, &mut random))?;
            let body = encode(&values, record_size)?;
            distinct.push((values, body));
        }
        Ok(Self { record_size, distinct })
    }

    /// How many requests the cycle has.
    pub fn distinct(&self) -> u64 {
        self.distinct.len() as u64
    }

    pub fn body(&self, request: u64) -> Bytes {
        self.distinct[request as usize % self.distinct.len()].1.clone()
    }

    pub fn values(&self, request: u64) -> impl Iterator<Item = &[u8]> {
        self.distinct[request as usize % self.distinct.len()].0.chunks(self.record_size)
    }

    pub fn value(&self, request: u64, index: u64) -> Option<&[u8]> {
        self.distinct[request as usize % self.distinct.len()].0.chunks(self.record_size).nth(index as usize)
    }

    /// Bodies of one record each.
    pub fn singles(&self) -> impl Iterator<Item = Result<Bytes>> {
        (0..).flat_map(|request| self.values(request)).map(|value| encode(value, value.len()))
    }

    pub fn record_size(&self) -> u64 {
        self.record_size as u64
    }
}

fn encode(values: &[u8], record_size: usize) -> Result<Bytes> {
    let mut batch = BatchBuilder::with_capacity(values.len());
    values.chunks(record_size).try_for_each(|value| batch.push(&Record::of_value(value)))?;
    Ok(encode_arrow(&batch.finish())?)
}
