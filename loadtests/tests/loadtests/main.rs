mod history;
mod queue_history;
mod server;
