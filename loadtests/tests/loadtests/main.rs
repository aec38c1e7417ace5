mod history;
mod key_history;
mod queue_history;
mod server;
