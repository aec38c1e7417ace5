//! What the adapters for binary protocols share: a listener, a connection's two directions within bounded memory, and
//! ways to name, write and read topics.

mod appending;
mod input;
mod listener;
pub mod names;
mod outbox;
mod reading;

pub use appending::{Placed, append_each, patiently};
pub use input::{Frame, Input, Measure, Socket};
pub use listener::{Client, HANDSHAKE, Listener, Tasks};
pub use outbox::{Outbox, Queue};
pub use reading::read_one;
