//! `esker demo`: a private server for the length of the story.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use esker_broker::NodeConfig;
use esker_client::Client;
use tokio_util::sync::CancellationToken;

use crate::serve::Server;

#[derive(Args)]
pub struct DemoArgs {
    /// JSON lines, CSV or plain lines to use instead of generated order events
    file: Option<PathBuf>,

    /// Where the demo's server keeps its data, which stays for you to look at [default: a new temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub async fn run(arguments: DemoArgs) -> anyhow::Result<()> {
    let mut scratch = None;
    let data_dir = match arguments.data_dir {
        Some(directory) => directory,
        None => {
            let directory = tempfile::Builder::new().prefix("esker-demo-").tempdir();
            scratch.insert(directory.context("cannot create a temporary directory")?).path().to_owned()
        }
    };
    let config = NodeConfig::new(data_dir);
    let server =
        Server::start(config, None, "127.0.0.1:0", <_>::default(), <_>::default(), esker_types::limits::SQL_TIMEOUT)
            .await?;
    let client = Client::new([server.url.as_str()])?;
    let shutdown = CancellationToken::new();
    let story = async {
        let _stop_server = shutdown.clone().drop_guard();
        esker_cli::demo(client, arguments.file).await
    };
    let (told, served) = tokio::join!(story, server.run(shutdown.clone()));
    served.and(told)?;
    // The story ends by pointing at the Parquet files, so they outlive it.
    let _ = scratch.map(tempfile::TempDir::keep);
    Ok(())
}
