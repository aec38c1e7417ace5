//! The flags of functions and connectors.

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use esker_connectors::{AllowedBucket, AllowedHost, Reach};
use esker_types::units::parse_size;

/// The default runs none, and lets none reach anything.
#[derive(Args, Default)]
#[command(next_help_heading = "Functions and connectors")]
pub struct JobArgs {
    /// Whether this broker runs its share of them
    #[arg(long, env = "ESKER_WORKER", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(action = ArgAction::Set, default_value = "true", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub worker: bool,

    /// What its instances may use together, beside --memory; each counts with twice its own `memory`
    #[arg(long, env = "ESKER_JOB_MEMORY", value_name = "SIZE", default_value = "4GiB", value_parser = parse_size)]
    pub job_memory: u64,

    /// Hosts that connectors may reach, such as db.example:5432 or *.hooks.example [default: none]
    #[arg(long, env = "ESKER_ALLOW_HOST", value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow_host: Vec<AllowedHost>,

    /// Where connectors may read and write files with the server's credentials, such as s3://acme/{tenant} [default: nowhere]
    #[arg(long, env = "ESKER_ALLOW_BUCKET", value_name = "URL", value_delimiter = ',')]
    allow_bucket: Vec<AllowedBucket>,
}

impl JobArgs {
    pub fn reach(self) -> Reach {
        Reach { hosts: self.allow_host, buckets: self.allow_bucket }
    }
}
