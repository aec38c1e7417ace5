//! What is read and written without the codec crate. Its records lose repeated headers, decompress without a bound and
//! are copied one by one; and its arrays take too many times their size for a request as large as a produce.

mod compression;
pub mod produce;
pub mod records;

/// Takes the next bytes of `input`.
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

/// A length of -1 is null.
fn take_nullable<'a>(input: &mut &'a [u8], length: i64) -> Option<Option<&'a [u8]>> {
    if length == -1 { Some(None) } else { input.split_off(..usize::try_from(length).ok()?).map(Some) }
}
