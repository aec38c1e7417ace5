//! The HTTP and WebSocket adapter.
