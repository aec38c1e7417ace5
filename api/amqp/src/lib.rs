//! The adapter for AMQP 0-9-1, as RabbitMQ's clients speak it. `docs/protocols.md` is the reference for users.
//!
//! A queue is a topic with one shared subscription. The `topology` of exchanges, queues and bindings is in the broker's
//! notes, and `publishing` appends a message to the topic of each queue that it is routed to.

// The proof that a connection is `Send` goes down to the shard.
#![recursion_limit = "256"]

mod channel;
mod connection;
mod consuming;
mod declaring;
mod handshake;
mod message;
mod publishing;
mod refusal;
mod settling;
mod topology;
mod wire;

use std::sync::Arc;

use esker_socket::Listener;

pub async fn serve(listener: Listener) {
    let sweeps = Arc::new(topology::Sweeps::default());
    listener.serve("AMQP", move |client, socket| connection::serve(client, socket, sweeps.clone())).await;
}
