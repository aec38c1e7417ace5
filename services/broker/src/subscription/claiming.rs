//! Acknowledgements that take effect when a transaction commits.

use esker_types::Result;
use esker_types::subscription::{Ack, MemberInfo};
use esker_types::transaction::TransactionId;
use futures::future::join_all;

use super::Subscription;
use super::places::Place;
use crate::calls;
use crate::shard::{Claim, Joining};
use crate::state::transaction_rows::Participant;

impl Subscription {
    /// Its place in its single topic, and whether an open transaction may yet move that.
    pub async fn place(&self) -> Result<(MemberInfo, bool)> {
        self.require_consume().await?;
        let place = self.only_place("an offset").await?;
        let call = calls::DescribeSubscription { name: place.name.clone(), member: self.member.clone() };
        self.call(&place, call).await.map(|report| (report.info, report.is_claimed))
    }

    /// Fails with `transaction_conflict` if a record has been acknowledged already, or is in another transaction.
    /// Until this one ends, the records go to no consumer.
    pub async fn ack_in(&self, transaction: TransactionId, ack: Ack) -> Result<()> {
        self.require_consume().await?;
        ack.check()?;
        let claims = match ack {
            Ack::Ids(ids) => {
                let groups = self.locate(ids).await?.into_iter();
                groups
                    .map(|(place, by, stamps)| (place, Claim::Deliveries { issuer: (by.tag, by.era), stamps }))
                    .collect()
            }
            Ack::Offsets(offsets) => vec![(self.only_place("offsets").await?, Claim::Offsets(offsets))],
            Ack::Through(last) => vec![(self.only_place("a cumulative ack").await?, Claim::Through(last))],
        };
        let participant =
            |(place, _): &(Place, Claim)| Participant::Subscription(place.name.clone(), self.member.clone());
        let joining = Joining { participants: claims.iter().map(participant).collect(), layout: None };
        let (enlistment, _) = self.broker.join(transaction, joining).await?;
        let claim = |(place, claim): (Place, Claim)| async move {
            let call = calls::ClaimRecords { name: place.name.clone(), member: self.member.clone(), enlistment, claim };
            self.call(&place, call).await
        };
        self.broker.all_or_abort(transaction, join_all(claims.into_iter().map(claim)).await).await.map(drop)
    }
}
