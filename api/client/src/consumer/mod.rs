//! Takes records from a subscription, and keeps their order when an answer is lost.

mod ack_id;
mod delivery;
mod settling;

use std::sync::Arc;
use std::time::Duration;

use esker_types::Result;
use esker_types::subscription::{ConsumerName, Receive, SubscriptionType};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

pub use self::ack_id::AckId;
use self::ack_id::Holdings;
use self::delivery::Decode;
pub use self::delivery::{Delivery, JsonDelivery};
use crate::Subscription;
use crate::transport::{ANSWER_TIMEOUT, Effect, QUIET_SUCCESS, leaves_doubt};
use crate::wire::ReceiveRequest;

/// How often a consumer that must leave looks whether the application has settled its records.
const SETTLED_POLL: Duration = Duration::from_millis(10);

/// One member of a subscription. Clones are the same member: they take turns to receive, and any may settle.
///
/// End with [`Consumer::leave`]. One that is only dropped keeps its records until their ack timeout.
#[derive(Clone)]
pub struct Consumer(Arc<Member>);

struct Member {
    subscription: Subscription,
    name: ConsumerName,
    holdings: Holdings,
    standing: Mutex<Standing>,
}

#[derive(Clone, Copy)]
enum Standing {
    /// The application was given every record that is in flight at this consumer.
    InStep,
    /// The server may hold records for it that never arrived. Leaving sends them back, but with all the others.
    InDoubt(Option<Rules>),
}

#[derive(Clone, Copy)]
struct Rules {
    kind: SubscriptionType,
    ack_timeout: Duration,
}

impl Subscription {
    /// A consumer with a random name. It joins with its first receive.
    pub fn consumer(&self) -> Consumer {
        Consumer::new(self, ConsumerName::random(), Standing::InStep)
    }

    /// As [`Subscription::consumer`]. What an earlier consumer of this name holds is delivered again at once.
    pub fn consumer_named(&self, name: ConsumerName) -> Consumer {
        Consumer::new(self, name, Standing::InDoubt(None))
    }
}

impl Consumer {
    fn new(subscription: &Subscription, name: ConsumerName, standing: Standing) -> Self {
        let (subscription, holdings) = (subscription.clone(), Holdings::default());
        Self(Arc::new(Member { subscription, name, holdings, standing: Mutex::new(standing) }))
    }

    pub fn name(&self) -> &ConsumerName {
        &self.0.name
    }

    pub fn subscription(&self) -> &Subscription {
        &self.0.subscription
    }

    /// The next batch, which is empty if no record came within `request.wait`.
    ///
    /// If an answer is lost, or this future is dropped, the records in it come again and nothing overtakes them. To
    /// that end the consumer leaves and joins again, as soon as the application has settled or dropped the records
    /// that it holds. Until then, an exclusive or failover consumer gets no others.
    pub async fn receive(&self, request: Receive) -> Result<Vec<Delivery>> {
        self.receive_as(request).await
    }

    /// As [`Consumer::receive`], in the server's JSON form.
    pub async fn receive_json(&self, request: Receive) -> Result<Vec<JsonDelivery>> {
        self.receive_as(request).await
    }

    /// What the consumer holds is delivered again at once. A later receive joins anew.
    pub async fn leave(&self) -> Result<()> {
        let Member { subscription: Subscription { client, path, .. }, name, holdings, .. } = &*self.0;
        let path = format!("{path}/consumers/{}", utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC));
        client.retry(Effect::Idempotent, || client.fetch(Method::DELETE, &path, &|request| request)).await?;
        holdings.clear();
        Ok(())
    }

    async fn receive_as<D: Decode>(&self, request: Receive) -> Result<Vec<D>> {
        request.check()?;
        let (client, until) = (&self.0.subscription.client, Instant::now() + request.wait);
        let (mut standing, mut backoff) = (self.0.standing.lock().await, client.backoff());
        while self.may_receive(&mut standing, until).await? {
            // In doubt until the answer is here, which also covers a future that is dropped.
            let (before, sent) = (std::mem::replace(&mut *standing, Standing::InDoubt(None)), Instant::now());
            let wait = Duration::from_millis(until.saturating_duration_since(sent).as_micros().div_ceil(1000) as u64);
            let answer = self.ask(Receive { wait, ..request }).await;
            if !answer.as_ref().is_err_and(leaves_doubt) {
                *standing = before;
            }
            if sent.elapsed().min(wait) > QUIET_SUCCESS {
                backoff = client.backoff();
            }
            match answer {
                Err(error) if error.code.retryable() && client.pause(&mut backoff).await => {}
                answer => return answer,
            }
        }
        Ok(Vec::new())
    }

    /// Ends a doubt by leaving, once that takes no record from under the application. False if `until` comes first.
    async fn may_receive(&self, standing: &mut Standing, until: Instant) -> Result<bool> {
        while let Standing::InDoubt(rules) = *standing {
            match rules {
                _ if !self.0.holdings.has_open(rules.map(|rules| rules.ack_timeout)) => {
                    self.leave().await?;
                    *standing = Standing::InStep;
                }
                None => {
                    let config = self.0.subscription.describe().await?.config;
                    *standing = Standing::InDoubt(Some(Rules { kind: config.kind, ack_timeout: config.ack_timeout }));
                }
                // Shared promises no order, and key-shared withholds the keys of the lost records by itself.
                Some(rules) if !rules.kind.has_one_active_consumer() => break,
                Some(_) if Instant::now() >= until => return Ok(false),
                Some(_) => sleep_until(until.min(Instant::now() + SETTLED_POLL)).await,
            }
        }
        Ok(true)
    }

    async fn ask<D: Decode>(&self, bounds: Receive) -> Result<Vec<D>> {
        let Member { subscription: Subscription { client, path, .. }, name, holdings, .. } = &*self.0;
        let (body, timeout) = (ReceiveRequest::new(name, bounds), bounds.wait + bounds.linger + ANSWER_TIMEOUT);
        let build = |request: RequestBuilder| request.json(&body).header(ACCEPT, D::MEDIA_TYPE).timeout(timeout);
        let answer = client.fetch(Method::POST, &format!("{path}/receive"), &build).await?;
        D::decode(answer, holdings).map_err(|error| client.unintelligible(error))
    }
}
