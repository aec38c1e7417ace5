//! What the adapters for binary protocols share: a listener, a connection's two directions within bounded memory, and
//! ways to name and write topics.

mod appending;
mod input;
mod listener;
pub mod names;
mod outbox;

pub use appending::{Placed, append_each, patiently};
pub use input::{Frame, Input, Measure, Socket};
pub use listener::{Client, HANDSHAKE, Listener, Tasks};
pub use outbox::{Outbox, Queue};
