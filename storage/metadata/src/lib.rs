//! The metadata store: ownership, nodes and segment chains.
