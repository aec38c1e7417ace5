mod ack_ids;
mod batches;
mod subscription_settings;
mod text;
