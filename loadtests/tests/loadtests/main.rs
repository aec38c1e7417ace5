mod history;
mod server;
