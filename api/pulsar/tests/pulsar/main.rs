//! The binary protocol, frame by frame: what the official Python client cannot send, and what no client should.

mod bad_input;
mod consuming;
mod format;
mod fuzz;
mod producing;
mod rig;
mod strangers;
mod transactions;
