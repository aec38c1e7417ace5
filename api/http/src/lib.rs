//! The HTTP and WebSocket adapter: it turns requests into calls on a [`Broker`] and holds no state of its own.
//!
//! `request` checks what arrives, `decode` turns bodies into batches, `encode` turns batches and query
//! results into bodies, and `routes` joins them. `docs/api.md` is the reference for users.

mod authentication;
mod decode;
mod encode;
mod failure;
mod metrics;
mod origins;
mod request;
mod routes;
mod server;
mod socket;
mod spans;
mod websocket;

use std::sync::Arc;

use esker_broker::Broker;
use esker_broker::query::QueryEngine;
use esker_jobs::Jobs;
use esker_tls::Tls;
use prometheus_client::registry::Registry;

pub use encode::records::{put_records, record_lines};
pub use origins::{Origin, Origins};
pub use server::serve;

/// What the routes answer from.
pub struct Api {
    pub broker: Broker,
    pub sql: Arc<dyn QueryEngine>,
    /// Without it, the routes of functions and connectors answer `not_found`.
    pub jobs: Option<Arc<Jobs>>,
    /// Served at `/metrics`, together with the adapter's own.
    pub registry: Registry,
    /// Those of other protocols, served beside Esker's own.
    pub other_routes: axum::Router,
    pub tls: Tls,
    /// The sites whose pages may use the server.
    pub allowed_origins: Vec<Origin>,
}
