mod client_consumers;
mod client_producers;
mod commands;
mod consume_command;
mod crash;
mod serve;
mod subscription_command;
mod topic_settings;
