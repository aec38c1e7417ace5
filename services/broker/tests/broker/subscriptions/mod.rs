//! Subscriptions through the broker's interface. The state machine has its own tests, in its crate.

mod acks;
mod dead_letters;
mod delays;
mod keys;
mod lifecycle;
mod receiving;
pub mod rig;
pub mod several_topics;
mod tiers;
