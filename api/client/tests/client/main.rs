mod appends;
mod failover;
mod mock;
mod streams;
