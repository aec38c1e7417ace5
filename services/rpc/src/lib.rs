//! Requests between nodes: many at once over one TCP connection, started in the order they were made.
//!
//! A [`Peer`] calls the [`Method`]s that a [`Service`] handles. A connection begins by agreeing on a protocol
//! version and checking that the other end is the very node that was meant. `docs/formats/nodes.md` has the bytes.

mod frame;
mod handshake;
mod peer;
mod service;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use handshake::{Identity, VERSIONS};
pub use peer::{Call, CallError, Peer};
pub use service::{Acceptance, Service};

type Socket = esker_tls::Stream<tokio::net::TcpStream>;

/// A request and its reply, both in postcard. Postcard is positional, so neither may change once released:
/// add a method with a new `ID`, raise [`VERSIONS`], and keep serving the old one while its version is supported.
pub trait Method: Serialize + DeserializeOwned + Send + 'static {
    const ID: u16;

    type Reply: Serialize + DeserializeOwned + Send + 'static;
}
