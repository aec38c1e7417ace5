//! A session's filters, and the feeds that they need.

use std::time::Duration;

use esker_socket::names::{escaped, list_whole};
use esker_types::subscription::{
    self, ChangeMode, ConsumerName, Match, SubscriptionChange, SubscriptionRef, SubscriptionSettings,
};
use esker_types::{Error, ErrorCode, Position, Result, Timestamp, TopicConfig, TopicName, limits};
use rmqtt_codec::v5::{
    Packet, RetainHandling, Subscribe, SubscribeAck, SubscribeAckReason as Grant, Unsubscribe, UnsubscribeAck,
    UnsubscribeAckReason,
};

use crate::connection::{Connection, Step};
use crate::delivering::Scan;
use crate::feeds::FeedKey;
use crate::names::{self, Filter};
use crate::session::{Options, hash_of};

/// A record is stamped by another broker's clock, and must not be taken for older than its filter.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// MQTT sends nothing twice on one connection, so only a client that hangs should reach this.
const SHARED_ACK_TIMEOUT: Duration = Duration::from_secs(1800);
const SHARED_WINDOW: u64 = 32;

impl Connection {
    async fn all_topics(&mut self) -> Result<Vec<TopicName>> {
        let all = list_whole(&self.broker, &self.namespace).await?.into_iter().map(|(topic, _)| topic);
        let all: Vec<_> = all.filter(|topic| !topic.is_temporary()).collect();
        let most = limits::SUBSCRIPTION_TOPICS;
        let too_many = || Error::too_large(format!("a filter may begin with a wildcard only among {most} topics"));
        Some(all).filter(|all| all.len() <= most).ok_or_else(too_many)
    }

    fn follow(&mut self, topic: TopicName, from: Position) {
        self.feeds.follow(&self.broker, &topic, from.clone());
        self.session.positions.insert(topic, from);
    }

    /// Says whether the session was reading it already.
    async fn follow_from_now(&mut self, topic: TopicName) -> Result<bool> {
        if self.session.positions.contains_key(&topic) {
            return Ok(true);
        }
        let end = self.broker.cursor(&topic, Position::Latest, None).await?.position().0;
        self.follow(topic, end);
        Ok(false)
    }

    pub async fn follow_new_topics(&mut self) -> Step {
        match self.all_topics().await {
            Err(error) if error.code.retryable() => {}
            all => {
                for topic in all? {
                    if !self.session.positions.contains_key(&topic) {
                        self.follow(topic, Position::Earliest);
                    }
                }
            }
        }
        Ok(())
    }

    async fn join_group(&mut self, text: &str, Filter { group, pattern, topic }: Filter<'_>) -> Result<()> {
        let topic =
            topic.ok_or_else(|| Error::invalid("a shared subscription's filter cannot begin with a wildcard"))?;
        if self.feeds.has(&FeedKey::Shared(text.into())) {
            return Ok(());
        }
        let name = format!("mqtt-{}-{:08x}", escaped(group.unwrap_or_default()), hash_of(pattern) as u32).parse()?;
        let key = names::split(names::fixed_start(pattern)).1.filter(|start| !start.is_empty());
        let filter =
            key.map(|start| Some(subscription::Filter { key: Some(Match::Prefix(start.into())), headers: Vec::new() }));
        let settings = SubscriptionSettings { filter, ack_timeout: Some(SHARED_ACK_TIMEOUT), ..<_>::default() };
        let subscription = self.broker.subscription(SubscriptionRef::on_topic(topic, name));
        subscription
            .configure(&SubscriptionChange { mode: ChangeMode::Ensure, settings, from: Some(Position::Latest) })
            .await?;
        self.feeds.share(text, subscription.connect(&ConsumerName::random(), SHARED_WINDOW).await?);
        Ok(())
    }

    pub async fn resume_feeds(&mut self) -> Step {
        self.session.positions.iter().for_each(|(topic, from)| self.feeds.follow(&self.broker, topic, from.clone()));
        for text in self.session.filters.clone().into_keys() {
            match Filter::parse(&self.namespace, &text)? {
                filter @ Filter { group: Some(_), .. } => self.join_group(&text, filter).await?,
                filter => self.feeds.has_all_topics |= filter.topic.is_none(),
            }
        }
        Ok(())
    }

    /// Says whether it is new.
    async fn add_filter(&mut self, text: &str, mut options: Options) -> Result<bool> {
        let (filter, known) = (Filter::parse(&self.namespace, text)?, self.session.filters.get(text).copied());
        if known.is_none() && self.session.filters.len() >= limits::MQTT_FILTERS {
            return Err(Error::too_large(format!("a session may have {} filters", limits::MQTT_FILTERS)));
        }
        let mut was_reading = false;
        match (filter.group, filter.topic.clone()) {
            (Some(_), _) => self.join_group(text, filter).await?,
            (None, Some(topic)) => {
                if self.broker.partitions(&topic).await?.is_none() {
                    self.broker.create_for_use(&topic, TopicConfig::default()).await?;
                    // A wildcard would have had it from its first record.
                    if self.feeds.has_all_topics {
                        self.follow(topic.clone(), Position::Earliest);
                    }
                }
                // Also checks the right, if a wildcard has the topic already.
                self.broker.cursor(&topic, Position::Latest, None).await?;
                was_reading = self.follow_from_now(topic).await?;
            }
            (None, None) if self.feeds.has_all_topics => was_reading = true,
            (None, None) => {
                for topic in self.all_topics().await? {
                    match self.follow_from_now(topic).await {
                        Err(error) if matches!(error.code, ErrorCode::Forbidden | ErrorCode::NotFound) => {}
                        outcome => was_reading |= outcome?,
                    }
                }
                self.feeds.has_all_topics = true;
            }
        }
        let since = if was_reading { Timestamp::now().minus(CLOCK_SKEW) } else { Timestamp(0) };
        options.since = known.map_or(since, |known| known.since);
        self.is_changed = true;
        Ok(self.session.filters.insert(text.to_owned(), options).is_none())
    }

    pub async fn subscribe(&mut self, Subscribe { packet_id, id, topic_filters, .. }: Subscribe) -> Step {
        self.store_publishes().await?;
        check_count(topic_filters.len())?;
        let mut answer = SubscribeAck { packet_id, status: Vec::new(), properties: Vec::new(), reason_string: None };
        for (text, asked) in topic_filters {
            let is_shared = text.starts_with("$share/");
            let qos = asked.qos.value().min(if is_shared { 1 } else { 2 });
            let options = Options {
                qos,
                no_local: asked.no_local,
                keeps_retain: asked.retain_as_published,
                id,
                since: Timestamp(0),
            };
            match self.add_filter(&text, options).await {
                Ok(is_new) => {
                    let wants_retained = match asked.retain_handling {
                        RetainHandling::AtSubscribe => true,
                        RetainHandling::AtSubscribeNew => is_new,
                        RetainHandling::NoAtSubscribe => false,
                    };
                    self.deliveries.scans.retain(|scan| scan.filter != text[..]);
                    self.deliveries
                        .scans
                        .extend((wants_retained && !is_shared).then(|| Scan { filter: text.to_string(), after: None }));
                    answer.status.push([Grant::GrantedQos0, Grant::GrantedQos1, Grant::GrantedQos2][usize::from(qos)]);
                }
                Err(error) if error.code.retryable() => return Err(error.into()),
                Err(error) => {
                    answer.status.push(match error.code {
                        ErrorCode::Forbidden | ErrorCode::Unauthenticated => Grant::NotAuthorized,
                        ErrorCode::TooLarge => Grant::QuotaExceeded,
                        ErrorCode::InvalidRequest | ErrorCode::NotFound => Grant::TopicFilterInvalid,
                        _ => Grant::ImplementationSpecificError,
                    });
                    answer.reason_string = Some(error.message.into());
                }
            }
        }
        self.answers.push(Packet::SubscribeAck(answer));
        Ok(())
    }

    pub fn unsubscribe(&mut self, Unsubscribe { packet_id, topic_filters, .. }: Unsubscribe) -> Step {
        check_count(topic_filters.len())?;
        let mut status = Vec::new();
        for text in topic_filters {
            self.feeds.stop(&FeedKey::Shared(text[..].into()));
            self.deliveries.scans.retain(|scan| scan.filter != text[..]);
            status.push(match self.session.filters.remove(&text[..]) {
                Some(_) => UnsubscribeAckReason::Success,
                None => UnsubscribeAckReason::NoSubscriptionExisted,
            });
        }
        let filters = self.session.filters.keys().filter_map(|text| Filter::parse(&self.namespace, text).ok());
        let needed: Vec<_> = filters.filter(|filter| filter.group.is_none()).map(|filter| filter.topic).collect();
        self.feeds.has_all_topics = needed.contains(&None);
        let is_idle =
            |topic: &TopicName, _: &mut Position| !needed.iter().any(|it| it.as_ref().is_none_or(|it| it == topic));
        self.session.positions.extract_if(.., is_idle).for_each(|(topic, _)| self.feeds.stop(&FeedKey::Topic(topic)));
        self.is_changed = true;
        self.answers.push(Packet::UnsubscribeAck(UnsubscribeAck {
            packet_id,
            status,
            properties: Vec::new(),
            reason_string: None,
        }));
        Ok(())
    }
}

fn check_count(filters: usize) -> Result<()> {
    let too_many = || Error::too_large(format!("a packet may have {} filters", 4 * limits::MQTT_FILTERS));
    (filters <= 4 * limits::MQTT_FILTERS).then_some(()).ok_or_else(too_many)
}
