//! The `esker` binary. It only wires: the server in `serve`, and the client commands from `esker-cli`.

// The proof that an adapter is `Send` goes down to the shard.
#![recursion_limit = "256"]

mod cluster_args;
mod config_file;
mod demo;
mod job_args;
mod logging;
mod protocol_args;
mod restore;
mod security_args;
mod serve;
mod token;
mod traces;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::logging::LogFormat;

/// A request is polled from its adapter down to the bucket, and without optimisation that takes over the default 2 MiB.
const STACK_BYTES: usize = 8 << 20;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A streaming service whose home is the object store
#[derive(Parser)]
#[command(name = "esker", version, after_help = "Start with `esker demo`.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// The whole story in one command: serve, produce, offload, replay, query, exit
    Demo(demo::DemoArgs),
    /// Run the server
    Serve(Box<serve::ServeArgs>),
    #[command(flatten)]
    Client(esker_cli::ClientCommand),
    /// Make or revoke tokens, for a server that requires them
    Token(token::TokenArgs),
    /// Rebuild topics from the bucket alone, after every disk and etcd are gone
    Restore(restore::RestoreArgs),
    /// Measure a fresh server beside this disk's own write-and-sync rate
    Bench(esker_loadtests::BenchArgs),
    /// Print a script with which a shell completes these commands
    #[command(after_help = "Examples:\n  source <(esker completions bash)\n  esker completions fish | source")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn wants_real_time(&self) -> bool {
        match self {
            Self::Serve(serve) => serve.realtime,
            Self::Bench(bench) => bench.realtime,
            _ => false,
        }
    }
}

fn parse_arguments() -> Result<Arguments, clap::Error> {
    let command = config_file::with_defaults_from_file(Arguments::command())?;
    Arguments::from_arg_matches(&command.try_get_matches()?)
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(arguments) => demo::run(arguments).await,
        Command::Serve(arguments) => serve::run(*arguments).await,
        Command::Client(command) => command.run().await,
        Command::Token(arguments) => token::run(arguments).await,
        Command::Restore(arguments) => restore::run(arguments).await,
        Command::Bench(arguments) => esker_loadtests::bench(arguments).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "esker", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    }
}

fn main() -> ExitCode {
    let arguments = parse_arguments().unwrap_or_else(|error| error.exit());
    let (filter, format, traces) = match &arguments.command {
        Command::Serve(serve) => ("warn,esker=info", serve.log_format, serve.traces.start()),
        _ => ("error", LogFormat::Text, Ok(None)),
    };
    logging::start(filter, format, traces.as_ref().ok().and_then(Option::as_ref));
    let outcome = traces.and_then(|_exporting| {
        // Before the runtime, whose threads inherit it.
        if arguments.command.wants_real_time() {
            esker_priority::enter_real_time().map_err(|cause| anyhow::anyhow!("--realtime is refused: {cause}"))?;
        }
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
        let outcome = runtime.block_on(run(arguments.command));
        // A read of stdin cannot be cancelled, and must not keep the process alive.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            match format {
                LogFormat::Text => eprintln!("error: {error:#}"),
                LogFormat::Json => tracing::error!("{error:#}"),
            }
            ExitCode::FAILURE
        }
    }
}
