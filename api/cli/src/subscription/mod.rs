mod listing;
mod report;
mod settings;

use anyhow::{Result, bail};
use esker_client::Client;
use esker_client::wire::SubscriptionDescription;
use esker_types::subscription::{
    ChangeMode, Scope, Skip, SubscriptionChange, SubscriptionName, SubscriptionRef, SubscriptionSettings,
};
use esker_types::{ErrorCode, Namespace, Position};

pub(crate) use self::settings::type_parser;
use self::settings::{Optional, Settings};
use crate::connection::Connection;
use crate::terminal::{Progress, counted, remark, say, wrong_usage};
use crate::topic::Form;

const EXAMPLES: &str = "\
A subscription belongs to a topic. One over several topics belongs to their namespace:
give TENANT/NAMESPACE in place of the topic.

Examples:
  esker subscription create jobs workers --max-deliveries 5
  esker subscription info jobs workers
  esker subscription list";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Subscription {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the subscriptions of a topic or a whole namespace, with their backlogs
    #[command(after_help = "Examples:\n  esker subscription list\n  esker subscription list jobs --output json")]
    List {
        /// NAME, TENANT/NAMESPACE/NAME, or TENANT/NAMESPACE
        #[arg(value_name = "TOPIC", default_value = "public/default", value_parser = parse_scope)]
        scope: Scope,
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Create a subscription, and its topic, unless they exist
    #[command(after_help = "Examples:\n  \
        esker subscription create jobs workers --max-deliveries 5 --backoff 1s..5m\n  \
        esker subscription create orders billing --type key_shared --from latest\n  \
        esker subscription create public/default audit --pattern 'orders-.*'")]
    Create {
        #[command(flatten)]
        named: Named,
        /// Where it starts: earliest, latest, an offset or an RFC 3339 time [default: earliest]
        #[arg(long, value_name = "POSITION")]
        from: Option<Position>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change the given settings, and keep the others
    #[command(after_help = "The defaults are those of a new subscription.\n\n\
        Example:\n  esker subscription update jobs workers --ack-timeout 5m --unset filter")]
    Update {
        #[command(flatten)]
        named: Named,
        /// Switch these settings off
        #[arg(long, value_name = "SETTING,…", value_enum, value_delimiter = ',')]
        unset: Vec<Optional>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a subscription's backlog, consumers and settings
    #[command(after_help = "Example:\n  esker subscription info jobs workers --output json")]
    Info {
        #[command(flatten)]
        named: Named,
        /// For people or for programs
        #[arg(long, short, value_enum, default_value_t = Form::Text)]
        output: Form,
    },
    /// Deliver everything from a position on, acknowledged or not, and nothing before it
    #[command(after_help = "Example:\n  esker subscription seek orders billing --to 2026-01-01T00:00:00Z")]
    Seek {
        #[command(flatten)]
        named: Named,
        /// earliest, latest, an offset or an RFC 3339 time
        #[arg(long, value_name = "POSITION")]
        to: Position,
    },
    /// Drop the oldest records of the backlog, as if they were acknowledged
    #[command(group = clap::ArgGroup::new("extent").required(true))]
    #[command(after_help = "Examples:\n  esker subscription skip jobs workers --records 1\n  \
        esker subscription skip jobs workers --to latest")]
    Skip {
        #[command(flatten)]
        named: Named,
        /// This many. Only on one topic without partitions
        #[arg(long, value_name = "N", group = "extent")]
        records: Option<u64>,
        /// All before this: latest, an offset or an RFC 3339 time
        #[arg(long, value_name = "POSITION", group = "extent")]
        to: Option<Position>,
    },
    /// Send dead letters back to the subscription that gave up on them
    #[command(after_help = "Example:\n  esker subscription redrive jobs workers --limit 10")]
    Redrive {
        #[command(flatten)]
        named: Named,
        /// At most this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
    },
    /// Delete a subscription for good. Its topics and dead letters stay
    #[command(after_help = "Example:\n  esker subscription delete jobs workers")]
    Delete(Named),
}

#[derive(clap::Args)]
struct Named {
    /// NAME or TENANT/NAMESPACE/NAME; for a subscription over several topics, TENANT/NAMESPACE
    #[arg(value_name = "TOPIC", value_parser = parse_scope)]
    scope: Scope,
    /// The subscription's name
    name: SubscriptionName,
}

impl Named {
    fn at(self, client: &Client) -> esker_client::Subscription {
        client.subscription(SubscriptionRef { scope: self.scope, name: self.name })
    }
}

pub(crate) fn parse_scope(text: &str) -> esker_types::Result<Scope> {
    match text.matches('/').count() {
        1 => text.parse().map(Scope::Namespace),
        _ => text.parse().map(Scope::Topic),
    }
}

/// As a user would type it.
fn short_name(scope: &Scope) -> &str {
    match scope {
        Scope::Topic(topic) if topic.namespace() == Namespace::default() => topic.local_name(),
        Scope::Topic(topic) => topic.as_str(),
        Scope::Namespace(namespace) => namespace.as_str(),
    }
}

pub(crate) fn arguments_for(subscription: &SubscriptionRef) -> String {
    format!("{} {}", short_name(&subscription.scope), subscription.name)
}

impl Subscription {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.action {
            Action::List { scope, output } => listing::list(&client, &scope, output).await?,
            Action::Create { named, from, settings } => {
                let settings = settings.resolve(&named.scope, &[])?;
                create(&named.at(&client), settings, from).await?;
            }
            Action::Update { named, unset, settings } => {
                let settings = settings.resolve(&named.scope, &unset)?;
                if settings == SubscriptionSettings::default() {
                    return Err(wrong_usage("give a setting to change; --help lists them"));
                }
                remark(format!("Updated {}", named.at(&client).update(settings).await?.subscription));
            }
            Action::Info { named, output } => {
                let info = named.at(&client).describe().await?;
                match output {
                    Form::Text => say(report::described(&info))?,
                    Form::Json => say(serde_json::to_string_pretty(&SubscriptionDescription::from(info))?)?,
                }
            }
            Action::Seek { named, to } => {
                let info = named.at(&client).seek(to.clone()).await?;
                let backlog = counted(info.stats.backlog, "record");
                remark(format!("Moved {} to {to}; its backlog is {backlog}", info.subscription));
            }
            Action::Skip { named, records, to } => {
                let (subscription, skip) =
                    (named.at(&client), to.map_or(Skip::Records(records.unwrap_or(0)), Skip::To));
                let skipped =
                    counted(subscription.skip(skip).await.map_err(|error| unsure(error, &subscription))?, "record");
                remark(format!("Skipped {skipped} in {}", subscription.name()));
            }
            Action::Redrive { named, limit } => {
                let (subscription, progress) = (named.at(&client), Progress::Waiting.start("Sending back"));
                let sent = subscription.redrive(limit).await.map_err(|error| unsure(error, &subscription))?;
                drop(progress);
                remark(format!("Sent {} back to {}", counted(sent, "dead letter"), subscription.name()));
            }
            Action::Delete(named) => {
                let subscription = named.at(&client);
                subscription.delete().await?;
                remark(format!("Deleted {}", subscription.name()));
            }
        }
        Ok(())
    }
}

async fn create(
    subscription: &esker_client::Subscription,
    settings: SubscriptionSettings,
    from: Option<Position>,
) -> Result<()> {
    let name = subscription.name();
    match subscription.describe().await {
        Err(error) if error.code == ErrorCode::NotFound => {
            let info = subscription.configure(SubscriptionChange { mode: ChangeMode::Ensure, settings, from }).await?;
            remark(format!(
                "Created {} {name}, with a backlog of {}",
                info.config.kind,
                counted(info.stats.backlog, "record")
            ));
        }
        described => {
            let (present, merge) =
                (described?.config, SubscriptionChange { mode: ChangeMode::Merge, settings, from: None });
            if merge.applied_to(name, Some(&present))? != present {
                bail!("{name} exists already, with other settings; change them with `esker subscription update`");
            }
            remark(format!("{name} exists already, and is left as it is"));
        }
    }
    Ok(())
}

fn unsure(error: esker_types::Error, subscription: &esker_client::Subscription) -> anyhow::Error {
    if error.code != ErrorCode::OutcomeUnknown {
        return error.into();
    }
    let arguments = arguments_for(subscription.name());
    anyhow::anyhow!("{error}\nIt may have been done. See `esker subscription info {arguments}` before you repeat it.")
}
