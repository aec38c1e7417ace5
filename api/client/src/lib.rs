//! The Rust client for Esker.
