//! `esker cluster link`, and links in words.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use esker_client::wire::{LinkList, LinkSettings, SizeField};
use esker_client::{Client, ErrorCode};
use esker_types::units::{format_size, parse_size};

use crate::terminal::{printable, remark, table, wrong_usage};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  esker cluster link west https://esker.west.example:8443 --token-file west.token\n  \
    esker cluster link west --pause\n  esker cluster link west --resume --rate 20MiB --wait"
)]
pub(crate) struct LinkFlags {
    /// The other cluster's name, as its --cluster gives it
    name: String,
    /// Its URL, or several of its brokers' with commas between them. A link that exists keeps what is not given
    #[arg(id = "remote_url", value_name = "URL")]
    url: Option<String>,
    /// Holds a token of the other cluster, with the right admin on the namespaces that it is to get
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authority of the other cluster's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Allow plain HTTP beyond loopback
    #[arg(long)]
    insecure: bool,
    /// The most compressed bytes that each broker sends in a second, or `none`
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    rate: Option<Rate>,
    /// Send nothing until --resume
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// Go on from where it was paused
    #[arg(long)]
    resume: bool,
    /// Return only once the other cluster has everything
    #[arg(long, conflicts_with = "pause")]
    wait: bool,
}

#[derive(Clone)]
struct Rate(Option<SizeField>);

fn rate(text: &str) -> esker_types::Result<Rate> {
    (text != "none").then(|| parse_size(text).map(SizeField)).transpose().map(Rate)
}

fn text_of(file: Option<PathBuf>) -> Result<Option<Option<String>>> {
    let read =
        |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
    Ok(file.map(read).transpose()?.map(|text| Some(text.trim_start_matches('\u{feff}').to_owned())))
}

impl LinkFlags {
    pub async fn run(self, client: &Client) -> Result<()> {
        let (name, settings) = (
            &self.name,
            LinkSettings {
                url: self.url,
                token: text_of(self.token_file)?,
                ca_certificate: text_of(self.ca_file)?,
                insecure: self.insecure.then_some(true),
                paused: (self.pause || self.resume).then_some(self.pause),
                rate: self.rate.map(|rate| rate.0),
            },
        );
        match client.link(name).await {
            Err(error) if error.code == ErrorCode::NotFound && settings.url.is_none() => {
                return Err(wrong_usage(format!("{error}; to create it, give its URL")));
            }
            Err(error) if error.code == ErrorCode::NotFound => {
                client.set_link(name, &settings).await?;
                remark(format!(
                    "Linked to {name}. `esker namespace create NAMESPACE --replicate-to {name} --update` uses it"
                ));
            }
            Err(error) => return Err(error.into()),
            Ok(_) if settings == LinkSettings::default() => {}
            Ok(_) => remark(format!("Updated the link to {}", client.update_link(name, &settings).await?.name)),
        }
        if self.wait { wait(client, name).await } else { Ok(()) }
    }
}

async fn wait(client: &Client, name: &str) -> Result<()> {
    let mut told = None;
    loop {
        let link = client.link(name).await?;
        if link.caught_up {
            remark(format!("{name} has everything"));
            return Ok(());
        }
        if told.replace(link.state.clone()).as_ref() != Some(&link.state) && link.state != "up" {
            let cause = link.error.map(|error| format!(": {}", printable(&error)));
            remark(format!("Waiting: the link is {}{}", link.state, cause.unwrap_or_default()));
        }
        tokio::time::sleep(POLL).await;
    }
}

pub(crate) fn described(LinkList { cluster, links }: &LinkList) -> String {
    if links.is_empty() {
        return format!("Cluster {cluster} has no links; `esker cluster link` adds one");
    }
    let names = ["link", "url", "namespaces", "state"].map(|name| (name, false));
    let figures = ["rate/s", "topics behind", "records behind", "lag"].map(|name| (name, true));
    let rows = links.iter().map(|link| {
        let rate = link.rate.map_or_else(|| "-".to_owned(), format_size);
        let names = [link.name.clone(), link.url.clone(), link.namespaces.join(","), link.state.clone(), rate];
        let lag = [link.lag_topics.to_string(), link.lag_records.to_string(), format!("{:.1} s", link.lag_seconds)];
        names.into_iter().chain(lag).collect()
    });
    let errors = links.iter().filter_map(|link| Some(format!("\n{}: {}", link.name, printable(link.error.as_ref()?))));
    format!("Links of {cluster}\n{}{}", table(&[names, figures].concat(), rows), errors.collect::<String>())
}
