mod appends;
mod mock;
mod streams;
