//! A bookie's journal: one checksummed log for all segments.
