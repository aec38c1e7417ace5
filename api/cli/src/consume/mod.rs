mod printing;
mod stop;

use std::time::Duration;

use anyhow::{Result, bail};
use esker_client::Subscription;
use esker_types::subscription::{
    ChangeMode, ConsumerName, Scope, Selection, SubscriptionChange, SubscriptionConfig, SubscriptionName,
    SubscriptionRef, SubscriptionSettings, SubscriptionType,
};
use esker_types::units::parse_duration;
use esker_types::{ErrorCode, Namespace, Position};

use self::printing::Printer;
use self::stop::Stop;
use crate::connection::Connection;
use crate::read::Form;
use crate::subscription::{arguments_for, parse_scope, type_parser};
use crate::terminal::{remark, wrong_usage};

const EXAMPLES: &str = "\
A record is acknowledged once its line is written. A pipe takes lines that its reader may never use,
so to get a few, use --limit and not head.

Examples:
  esker consume jobs --subscription workers
  esker consume orders --subscription billing --type key_shared --limit 100 --output json
  esker consume orders refunds --subscription audit --idle-timeout 2s
  esker consume --pattern 'orders-.*' --subscription archive";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Consume {
    /// NAME, or TENANT/NAMESPACE/NAME; created if missing. Several topics, or TENANT/NAMESPACE, mean a
    /// subscription of their namespace
    #[arg(value_name = "TOPIC", required_unless_present = "pattern", value_parser = parse_scope)]
    topics: Vec<Scope>,
    /// The subscription; created if missing
    #[arg(long, short, value_name = "NAME")]
    subscription: SubscriptionName,
    /// Take every topic whose whole name matches, in public/default or the given TENANT/NAMESPACE
    #[arg(long, value_name = "REGEX")]
    pattern: Option<String>,
    /// The type of a new subscription, which one that exists must have too [default: shared]
    #[arg(long = "type", value_name = "TYPE", value_parser = type_parser())]
    kind: Option<SubscriptionType>,
    /// Where a new subscription starts: earliest, latest, an offset or an RFC 3339 time [default: earliest]
    #[arg(long, value_name = "POSITION")]
    from: Option<Position>,
    /// This consumer's name. It takes the place of an earlier one of that name [default: a random one]
    #[arg(long, value_name = "NAME")]
    consumer: Option<ConsumerName>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Stop when no record has come for this long, such as 2s [default: wait for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,
    /// Each line is a value alone, or the whole record as JSON
    #[arg(long, short, value_enum, default_value_t = Form::Value)]
    output: Form,
    #[command(flatten)]
    connection: Connection,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        let (scope, selection) = self.source()?;
        let subscription =
            self.connection.client()?.subscription(SubscriptionRef { scope, name: self.subscription.clone() });
        let config = self.ensure(&subscription, selection).await?;
        let consumer = self.consumer.map_or_else(|| subscription.consumer(), |name| subscription.consumer_named(name));
        let stop = Stop::on_signals()?;
        let printer = Printer {
            consumer: &consumer,
            stop: &stop,
            form: self.output,
            idle_timeout: self.idle_timeout,
            ack_timeout: config.ack_timeout,
        };
        let printed = printer.print(self.limit.unwrap_or(u64::MAX)).await;
        // A server that has outlasted the retries once need not be waited for again.
        if printed
            .as_ref()
            .is_err_and(|error| error.downcast_ref::<esker_types::Error>().is_some_and(|error| error.code.retryable()))
        {
            return printed;
        }
        let left = stop.unless_forced(consumer.leave()).await;
        printed.and(left)
    }

    fn source(&self) -> Result<(Scope, Option<Selection>)> {
        let pattern = self.pattern.clone().map(Selection::Pattern);
        match &self.topics[..] {
            [] => Ok((Scope::Namespace(Namespace::default()), pattern)),
            [namespace @ Scope::Namespace(_)] => Ok((namespace.clone(), pattern)),
            _ if pattern.is_some() => Err(wrong_usage("give topics or --pattern, not both")),
            [topic] => Ok((topic.clone(), None)),
            several @ [first, ..] => {
                let topics = several.iter().map(|scope| match scope {
                    Scope::Topic(topic) if topic.namespace() == first.namespace() => Ok(topic.clone()),
                    _ => Err(wrong_usage(format!("{scope} is not a topic of {}", first.namespace()))),
                });
                Ok((Scope::Namespace(first.namespace()), Some(Selection::Topics(topics.collect::<Result<_>>()?))))
            }
        }
    }

    /// Refuses a subscription that would give other records than were asked for.
    async fn ensure(&self, subscription: &Subscription, selection: Option<Selection>) -> Result<SubscriptionConfig> {
        let name = subscription.name();
        let can_create = selection.is_some() || matches!(name.scope, Scope::Topic(_));
        let existed = match subscription.describe().await {
            Err(error) if error.code == ErrorCode::NotFound && can_create => false,
            described => described.map(|_| true)?,
        };
        let settings = SubscriptionSettings { kind: self.kind, selection: selection.clone(), ..Default::default() };
        let change = SubscriptionChange { mode: ChangeMode::Ensure, settings, from: self.from.clone() };
        let config = subscription.configure(change).await?.config;
        if selection.is_some() && in_order(selection) != in_order(config.selection.clone()) {
            let arguments = arguments_for(name);
            bail!(
                "{name} covers other topics; see them with `esker subscription info {arguments}`, or use another name"
            );
        }
        if !existed {
            remark(format!("Created {} {name}", config.kind));
        } else if self.from.is_some() {
            remark(format!("Note: {name} goes on where it was. To move it, use `esker subscription seek`"));
        }
        Ok(config)
    }
}

fn in_order(mut selection: Option<Selection>) -> Option<Selection> {
    if let Some(Selection::Topics(topics)) = &mut selection {
        topics.sort();
        topics.dedup();
    }
    selection
}
