//! The adapter for MQTT 3.1.1 and 5, over TCP and WebSocket. `docs/protocols.md` is the reference for users.
//!
//! A `connection` works in turns: it takes what the client and its `feeds` have, stores the `session` if that has to
//! outlast it, and only then sends. So whatever a client has been told holds on any broker.

// The proof that a connection is `Send` goes down to the shard.
#![recursion_limit = "256"]

mod codec;
mod connection;
mod delivering;
mod feeds;
mod greeting;
mod message;
mod names;
mod publishing;
mod session;
mod subscribing;
mod websocket;

use std::sync::Arc;

use esker_socket::Listener;

pub use self::websocket::OriginCheck;

pub async fn serve(listener: Listener, check_origin: Arc<OriginCheck>) {
    listener.serve("MQTT", move |client, socket| greeting::serve(client, socket, check_origin.clone())).await;
}
