//! The adapter for Apache Kafka's clients. Any broker acts as the leader of every partition, and as the coordinator of
//! every group and transaction, whose state is in the broker's notes. `docs/protocols.md` is the reference for users.

mod admin;
mod connection;
mod fetch;
mod groups;
mod metadata;
mod produce;
mod refusal;
mod sasl;
mod topics;
mod transactions;
pub mod wire;

use std::sync::Arc;

use esker_socket::Listener;
use tokio::sync::Semaphore;

/// The key of a broker's address among its endpoints.
pub const PROTOCOL: &str = "kafka";

/// Requests that are being decompressed, or wait for memory afterwards.
const INFLATING_AT_ONCE: usize = 4;

pub async fn serve(listener: Listener) {
    let inflating = Arc::new(Semaphore::new(INFLATING_AT_ONCE));
    listener.serve("Kafka", move |client, socket| connection::serve(client, socket, inflating.clone())).await;
}
