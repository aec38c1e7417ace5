mod batches;
mod text;
