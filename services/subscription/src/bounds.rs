//! The sizes at which the machine changes how it keeps things. None of them changes what is delivered.

/// Tests make them small, to reach with a few records what otherwise takes many thousands.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Past this many waiting records a key keeps only offsets, in a bitmap, and its records are read again later.
    pub longest_line: usize,
    /// Records in a stored handout. A nack or an extension rewrites its row, so a larger receive makes several.
    pub handout_records: usize,
    /// Each rewrite of the delay index leaves about one page in memory while its entries come due.
    pub page_entries: usize,
    /// The delay index is rewritten once this many of its entries are in memory,
    pub rewrite_at_entries: usize,
    /// or this many pages that are mostly empty.
    pub rewrite_at_pages: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            longest_line: 16_384,
            handout_records: 1024,
            page_entries: 256,
            rewrite_at_entries: 65_536,
            rewrite_at_pages: 512,
        }
    }
}
