use esker_broker::{Broker, Reservation};
use esker_types::{Result, limits};
use futures::FutureExt;
use tokio::task::coop::unconstrained;

/// One request's part of the memory for requests in flight, held until this is dropped.
pub(crate) struct Share {
    broker: Broker,
    reservations: Vec<Reservation>,
    bytes: usize,
}

impl Share {
    pub const ACK_ALLOWANCE: usize = 64 * limits::KIB;

    pub fn empty(broker: &Broker) -> Self {
        Self { broker: broker.clone(), reservations: Vec::new(), bytes: 0 }
    }

    /// Starts with about as much as a connection's own buffers, so that a query or a change of settings
    /// does not queue behind appends.
    pub fn with_allowance(broker: &Broker) -> Self {
        Self { bytes: 16 * limits::KIB, ..Self::empty(broker) }
    }

    /// Room for a usual batch of ack ids. Acks must not queue behind appends, which may be waiting for them.
    pub fn for_acks(broker: &Broker) -> Self {
        Self { bytes: Self::ACK_ALLOWANCE, ..Self::empty(broker) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Succeeds only if the memory is free now.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        if bytes > self.bytes {
            let reserved = unconstrained(self.broker.reserve(bytes - self.bytes)).now_or_never();
            let Some(Ok(reservation)) = reserved else { return false };
            self.reservations.push(reservation);
            self.bytes = bytes;
        }
        true
    }

    /// Holds nothing while it waits: requests that each held a part could wait for one another for ever.
    pub async fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if !self.try_grow_to(bytes) {
            (self.reservations, self.bytes) = (Vec::new(), 0);
            self.reservations.push(self.broker.reserve(bytes).await?);
            self.bytes = bytes;
        }
        Ok(())
    }
}
