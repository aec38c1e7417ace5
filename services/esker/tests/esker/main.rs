mod commands;
mod crash;
mod serve;
