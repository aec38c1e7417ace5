//! The bookie: durable storage for hot segments.
