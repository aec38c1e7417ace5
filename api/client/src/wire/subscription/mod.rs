//! The bodies of the subscription routes.

mod description;
mod filter;
mod lists;
mod requests;
mod settings;

use esker_types::subscription::{Scope, SubscriptionRef};

pub use self::description::{
    ConsumerDescription, SubscribedTopic, SubscriptionDescription, SubscriptionFigures, SubscriptionList,
};
pub use self::filter::{FilterSettings, MatchSettings};
pub use self::requests::{
    AckRequest, ExtendRequest, NackRequest, ReceiveRequest, RedriveAnswer, RedriveRequest, SeekRequest, SkipAnswer,
    SkipRequest, StaleAnswer,
};
pub use self::settings::{BackoffSettings, SubscriptionBody, SubscriptionKind};

/// The route that lists the subscriptions of a topic or a namespace.
pub fn subscriptions_path(scope: &Scope) -> String {
    match scope {
        Scope::Topic(topic) => format!("/v1/topics/{topic}/subscriptions"),
        Scope::Namespace(namespace) => format!("/v1/subscriptions/{namespace}"),
    }
}

pub fn subscription_path(subscription: &SubscriptionRef) -> String {
    format!("{}/{}", subscriptions_path(&subscription.scope), subscription.name)
}

/// What a receive with `Accept:` Arrow has besides the envelope columns, `_deliver_at` and `_partition`, which is null
/// unless the topic is partitioned. Each record batch is of one topic or partition.
pub mod delivery_columns {
    /// Text. For a partition that was reached through its parent, the parent.
    pub const TOPIC: &str = esker_types::envelope::TOPIC;
    /// Int64, from 1.
    pub const DELIVERY: &str = "_delivery";
    /// Text.
    pub const ACK_ID: &str = "_ack_id";
}
