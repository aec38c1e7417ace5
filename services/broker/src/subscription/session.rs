//! A consumer with a connection. Its records go back as soon as the connection ends.

use std::time::Duration;

use esker_subscription::Visitor;
use esker_types::subscription::{ConsumerName, Delivered, Receive};
use esker_types::{Error, ErrorCode, Result};
use futures::future::join_all;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Subscription;
use super::receiving::Receiver;

/// A place waits for several of these before it takes the session's broker for dead.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Dropping it leaves the subscription; [`Session::close`] also waits for that.
pub struct Session {
    receiver: Receiver,
    heartbeat: Option<AbortOnDropHandle<()>>,
}

impl Subscription {
    /// Joins at once, so that a second exclusive consumer is refused here. A later session of the same name
    /// replaces this one. It never has more than `window` records in flight.
    pub async fn connect(&self, consumer: &ConsumerName, window: u64) -> Result<Session> {
        if window == 0 {
            return Err(Error::invalid("the window must be at least 1"));
        }
        let started = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let receiver = Receiver::new(self, consumer, Some(started), window);
        let (subscription, visitor) = (self.clone(), receiver.visitor.clone());
        let heartbeat = tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                // What fails here fails the next receive too, which has someone to tell.
                let _ = timeout(HEARTBEAT, subscription.attend(&visitor)).await;
            }
        });
        let session = Session { receiver, heartbeat: Some(AbortOnDropHandle::new(heartbeat)) };
        self.attend(&session.receiver.visitor).await.map(|()| session)
    }

    async fn attend(&self, visitor: &Visitor) -> Result<()> {
        let places = self.places().await?;
        self.claim(&places, visitor).await?;
        let answers = join_all(places.all.iter().map(|place| self.look(place, visitor, 0, Duration::ZERO))).await;
        let mut errors = answers.into_iter().filter_map(Result::err);
        errors.find(|error| places.home.is_none() || error.code == ErrorCode::ConsumerConflict).map_or(Ok(()), Err)
    }
}

impl Session {
    pub fn subscription(&self) -> &Subscription {
        &self.receiver.subscription
    }

    pub fn consumer(&self) -> &ConsumerName {
        &self.receiver.visitor.name
    }

    /// The caller must pass the records on in order, or else end the session. Cancel-safe, and after a retryable
    /// error it can be called again.
    pub async fn receive(&mut self, request: Receive) -> Result<Vec<Delivered>> {
        self.receiver.receive(request).await
    }

    pub async fn close(mut self) -> Result<()> {
        match self.departure() {
            Some(departure) => departure.await,
            None => Ok(()),
        }
    }

    fn departure(&mut self) -> Option<impl Future<Output = Result<()>> + use<>> {
        self.heartbeat.take()?.abort();
        let (subscription, Visitor { name, session }) = (self.subscription().clone(), self.receiver.visitor.clone());
        let unconfirmed = std::mem::take(&mut self.receiver.unconfirmed);
        Some(async move {
            for (place, ticket) in unconfirmed {
                let _ = subscription.give_back(&place, ticket).await;
            }
            subscription.end_visit(&name, session).await
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let (Some(departure), Ok(runtime)) = (self.departure(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(departure);
        }
    }
}
