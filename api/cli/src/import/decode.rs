//! From a file's bytes to text: gzip, byte-order marks and character encodings.

use std::io::{self, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use esker_types::{Error, Result};
use flate2::read::MultiGzDecoder;

const CHUNK_BYTES: usize = 128 * 1024;

const SPREADSHEET: &str = "a spreadsheet or an archive (xlsx, xls, ods, zip): save the sheet as CSV, or unpack it";
const COMPRESSED: &str = "compressed, but not once with gzip: unpack it first";
const SIGNATURES: [(&[u8], &str); 14] = [
    (b"PK\x03\x04", SPREADSHEET),
    (b"\xd0\xcf\x11\xe0", SPREADSHEET),
    (b"\x28\xb5\x2f\xfd", COMPRESSED),
    (b"\xfd7zXZ", COMPRESSED),
    (b"BZh91AY", COMPRESSED),
    (b"7z\xbc\xaf", COMPRESSED),
    (b"\x1f\x8b", COMPRESSED),
    (b"PAR1\x15", "a Parquet file: export it as JSON lines or CSV"),
    (b"SQLite format 3\0", "an SQLite database: export a table as CSV"),
    (b"%PDF-", "a PDF document, not JSON lines, CSV or plain lines"),
    (b"\x89PNG", "an image, not JSON lines, CSV or plain lines"),
    (b"\xff\xd8\xff", "an image, not JSON lines, CSV or plain lines"),
    (b"\xff\xfe\0\0", "UTF-32 text: save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text: save it as UTF-8"),
];

/// Yields UTF-8 where the encoding is given or marked, and otherwise the bytes as they are.
pub(super) struct Decoded {
    bytes: Box<dyn Read + Send>,
    gzip: bool,
    decoder: Option<Decoder>,
    lines: u64,
    ended: bool,
}

impl Decoded {
    pub fn open(mut bytes: Box<dyn Read + Send>, given: Option<&'static Encoding>) -> Result<Self> {
        let mut head = read_head(&mut bytes).map_err(|error| read_failure(&error, false))?;
        let gzip = head.starts_with(b"\x1f\x8b");
        if gzip {
            bytes = Box::new(MultiGzDecoder::new(Cursor::new(head).chain(bytes)));
            head = read_head(&mut bytes).map_err(|error| read_failure(&error, true))?;
        }
        if let Some((_, what)) = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
            return Err(Error::invalid(format!("this is {what}")));
        }
        let (marked, mark_bytes) = Encoding::for_bom(&head).unzip();
        head.drain(..mark_bytes.unwrap_or(0));
        let encoding = marked.or(given).or_else(|| unmarked_utf16(&head));
        let decoder = encoding.map(Encoding::new_decoder_without_bom_handling);
        Ok(Self { bytes: Box::new(Cursor::new(head).chain(bytes)), gzip, decoder, lines: 0, ended: false })
    }

    /// Returns as soon as any bytes have arrived.
    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        if self.ended {
            return Ok(None);
        }
        let chunk = read_some(&mut self.bytes).map_err(|error| read_failure(&error, self.gzip))?;
        self.ended = chunk.is_empty();
        let Some(decoder) = &mut self.decoder else { return Ok(Some(chunk)) };
        let room = decoder.max_utf8_buffer_length_without_replacement(chunk.len()).unwrap_or(4 * CHUNK_BYTES);
        let mut text = String::with_capacity(room);
        let (result, _) = decoder.decode_to_string_without_replacement(&chunk, &mut text, self.ended);
        self.lines += memchr::memchr_iter(b'\n', text.as_bytes()).count() as u64;
        if result != DecoderResult::InputEmpty {
            let (line, name) = (self.lines + 1, decoder.encoding().name());
            return Err(Error::invalid(format!("line {line}: the text is not valid {name}; save the file as UTF-8")));
        }
        Ok(Some(text.into_bytes()))
    }
}

fn read_some(bytes: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match bytes.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => {
                chunk.truncate(read?);
                return Ok(chunk);
            }
        }
    }
}

/// Enough for any signature, without waiting on a pipe that has sent one short line.
fn read_head(bytes: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while head.len() < 16 && !head.contains(&b'\n') {
        let chunk = read_some(bytes)?;
        if chunk.is_empty() {
            break;
        }
        head.extend(chunk);
    }
    Ok(head)
}

fn read_failure(error: &io::Error, gzip: bool) -> Error {
    Error::invalid(match error.kind() {
        io::ErrorKind::UnexpectedEof if gzip => "the gzip data is cut short; get a complete copy".to_owned(),
        _ if gzip && error.raw_os_error().is_none() => format!("the gzip data is damaged: {error}"),
        _ => format!("cannot read it: {error}"),
    })
}

/// ASCII characters in UTF-16 leave a zero in every other byte, and always on the same side.
fn unmarked_utf16(head: &[u8]) -> Option<&'static Encoding> {
    let (pairs, _) = head[..head.len().min(4096)].as_chunks::<2>();
    let ascii = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let count = |side: usize| pairs.iter().filter(|pair| ascii(pair[side]) && pair[1 - side] == 0).count();
    let dominates = |side: usize| count(side) > (pairs.len() / 8).max(1) && count(side) > 4 * count(1 - side);
    [UTF_16LE, UTF_16BE].into_iter().enumerate().find_map(|(side, encoding)| dominates(side).then_some(encoding))
}

/// Tells UTF-8 from Windows-1252, which no mark announces, by the lines that are not ASCII.
#[derive(Default)]
pub(super) struct Charset {
    first_seen: Option<(&'static Encoding, u64)>,
    converted: String,
}

impl Charset {
    pub fn text<'a>(&'a mut self, bytes: &'a [u8], line: u64) -> Result<&'a str> {
        const FIX: &str = "save the file as UTF-8, or name its encoding with --encoding";
        let utf8 = str::from_utf8(bytes).ok();
        if let Some(ascii) = utf8.filter(|text| text.is_ascii()) {
            return Ok(ascii);
        }
        let encoding = if utf8.is_some() { UTF_8 } else { WINDOWS_1252 };
        let (first, first_line) = *self.first_seen.get_or_insert((encoding, line));
        if first != encoding {
            let verdict = if utf8.is_some() { "is UTF-8" } else { "is not UTF-8" };
            return Err(Error::invalid(format!("the text {verdict}, unlike that on line {first_line}; {FIX}")));
        }
        if let Some(text) = utf8 {
            return Ok(text);
        }
        // Western text has accents here and there; other scripts and damaged UTF-8 have runs of high bytes.
        let foreign = bytes.split(u8::is_ascii).any(|run| run.len() > 3)
            || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii())
            || bytes.iter().any(|byte| b"\x81\x8d\x8f\x90\x9d".contains(byte));
        if foreign {
            return Err(Error::invalid(format!("the text is neither UTF-8 nor Windows-1252; {FIX}")));
        }
        self.converted = WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
        Ok(&self.converted)
    }

    pub fn note(&self) -> Option<String> {
        let (_, line) = self.first_seen.filter(|(encoding, _)| *encoding == WINDOWS_1252)?;
        Some(format!("line {line} is not UTF-8, so the text is read as Windows-1252; --encoding names another"))
    }
}
