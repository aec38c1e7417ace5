//! Pulsar's codecs. Each writes into a buffer of the size that the producer states, and no further.

use bytes::Bytes;
use esker_types::{Error, Result};
use flate2::{Decompress, FlushDecompress};

const NONE: i32 = 0;
const LZ4: i32 = 1;
const ZLIB: i32 = 2;
pub(crate) const ZSTD: i32 = 3;
const SNAPPY: i32 = 4;

pub(crate) fn decompress(codec: i32, input: &Bytes, size: usize) -> Result<Bytes> {
    if codec == NONE {
        return Ok(input.clone());
    }
    // A byte more, to tell a stream that goes on from one that ends here.
    let mut output = vec![0; size + 1];
    let written = match codec {
        LZ4 => lz4::block::decompress_to_buffer(input, i32::try_from(output.len()).ok(), &mut output).ok(),
        ZLIB => {
            // Java's client flushes its stream and never finishes it.
            let mut stream = Decompress::new(true);
            stream.decompress(input, &mut output, FlushDecompress::Sync).ok().map(|_| stream.total_out() as usize)
        }
        ZSTD => zstd::bulk::decompress_to_buffer(input, &mut output[..]).ok(),
        SNAPPY => snap::raw::Decoder::new().decompress(input, &mut output).ok(),
        _ => return Err(Error::invalid(format!("compression {codec} is none of LZ4, zlib, zstd and Snappy"))),
    };
    if written != Some(size) {
        return Err(Error::invalid(format!("the message does not decompress to the {size} bytes that it states")));
    }
    output.truncate(size);
    Ok(output.into())
}
