mod appends;
mod failover;
mod mock;
mod producers;
mod streams;
mod transactions;
