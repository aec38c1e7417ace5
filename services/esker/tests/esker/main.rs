mod commands;
mod crash;
mod serve;
mod topic_settings;
