//! Kafka's four codecs. None says beforehand how much it holds.

use std::io::{self, Read};

use esker_types::{Error, Result, limits};

use super::take;

/// Java's snappy has frames of its own: this, two version numbers, then blocks with their lengths.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
/// That of zstd's highest level, whose memory is only touched as far as there is output.
const ZSTD_WINDOW_LOG: u32 = 27;

/// Stops a byte past `most`.
fn read_up_to(stream: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    stream.take(most as u64 + 1).read_to_end(&mut plain).map(|_| plain)
}

/// `None` if it holds more than `most`.
fn snappy(input: &[u8], most: usize) -> io::Result<Option<Vec<u8>>> {
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let is_framed = input.starts_with(XERIAL);
    let (mut rest, mut plain) = (if is_framed { input.get(16..).ok_or_else(cut_short)? } else { input }, Vec::new());
    while !rest.is_empty() {
        let length =
            if is_framed { u32::from_be_bytes(take(&mut rest).ok_or_else(cut_short)?) as usize } else { rest.len() };
        let (block, start) = (rest.split_off(..length).ok_or_else(cut_short)?, plain.len());
        let end = start + snap::raw::decompress_len(block)?;
        if end > most {
            return Ok(None);
        }
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(Some(plain))
}

pub(super) fn decompress(codec: i16, input: &[u8], most: usize) -> Result<Vec<u8>> {
    let plain = match codec {
        1 => read_up_to(flate2::read::MultiGzDecoder::new(input), most).map(Some),
        2 => snappy(input, most),
        3 => lz4::Decoder::new(input).and_then(|stream| read_up_to(stream, most)).map(Some),
        4 => zstd::Decoder::with_buffer(input).and_then(|mut stream| {
            stream.window_log_max(ZSTD_WINDOW_LOG)?;
            read_up_to(stream, most).map(Some)
        }),
        _ => return Err(Error::invalid(format!("compression {codec} is none of gzip, snappy, lz4 and zstd"))),
    };
    let plain = plain.map_err(|error| Error::invalid(format!("the records cannot be decompressed: {error}")))?;
    plain.filter(|plain| plain.len() <= most).ok_or_else(|| {
        Error::too_large(format!("a request may have {} bytes once it is decompressed", limits::KAFKA_PRODUCE_BYTES))
    })
}
