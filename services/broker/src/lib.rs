//! The broker: shards, topics and cursors.
