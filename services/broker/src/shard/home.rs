//! A topic with key versions counts them in one cluster. Its home moves with the last record that the old one sends.

use esker_types::{Error, Offset, Result, TopicName};
use serde::{Deserialize, Serialize};

use super::draft::{Draft, Step};
use super::parents::partitioned;
use super::{Shard, missing, no_key_versions};
use crate::state::link_rows::Home;
use crate::state::partition_rows::TopicKind;
use crate::state::rows::{TopicHead, TopicRef};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum HomeChange {
    None,
    /// An operator's, in the present home.
    GiveUp {
        to: String,
    },
    /// An operator's, in the new home.
    Seize,
    /// The topic has just been created for this cluster's records.
    CopyOf(String),
    /// What `sender` says, once it has sent all its own records or else by force.
    Announced {
        sender: String,
        cluster: String,
        epoch: u64,
        is_forced: bool,
    },
}

fn not_home(name: &TopicName, home: &str) -> Error {
    let message = format!("{name} has key versions, and its home is the cluster {home}: only that takes its writes");
    Error::invalid(message).with("home", home.to_owned())
}

impl Home {
    fn is_undecided(&self, head: &TopicHead) -> bool {
        *self == Self::default() && head.end_offset == Offset(0)
    }

    fn changed(self, name: &TopicName, head: &TopicHead, own: &str, change: &HomeChange) -> Result<Self> {
        let elsewhere = |cluster: &String| Some(cluster.clone()).filter(|cluster| cluster != own);
        Ok(match (change, &self.cluster) {
            (HomeChange::GiveUp { to }, present) if elsewhere(to) == *present => self,
            (HomeChange::GiveUp { to }, None) => {
                Self { cluster: elsewhere(to), epoch: self.epoch + 1, is_forced: false, ..self }
            }
            (HomeChange::GiveUp { .. }, Some(home)) => {
                let message = format!("the home of {name} is {home}: move it there, or by force if that is lost");
                return Err(Error::invalid(message).with("home", home.clone()));
            }
            (HomeChange::Seize, None) if self.is_forced => self,
            // By two, to outrank a move that the lost home made and never sent.
            (HomeChange::Seize, _) => Self { cluster: None, epoch: self.epoch + 2, is_forced: true, ..self },
            (HomeChange::CopyOf(origin), _) if self.is_undecided(head) => {
                Self { cluster: elsewhere(origin), is_copy: true, ..self }
            }
            (HomeChange::Announced { sender, cluster, epoch, is_forced }, present)
                if *epoch > self.epoch
                    && (*is_forced || present.as_ref() == Some(sender) || self.is_undecided(head)) =>
            {
                Self { cluster: elsewhere(cluster), epoch: *epoch, is_forced: false, ..self }
            }
            _ => self,
        })
    }
}

impl Draft<'_> {
    /// Before a client's records. `opens_transaction` says that they are a transaction's first on the topic.
    pub(super) fn check_home(&mut self, name: &TopicName, topic: TopicRef, opens_transaction: bool) -> Step<()> {
        let home = self.get(&topic.home())?.unwrap_or_default();
        if let Some(cluster) = &home.cluster {
            return Err(not_home(name, cluster).into());
        }
        if opens_transaction {
            self.change(topic.home().put(&Home { open_transactions: home.open_transactions + 1, ..home })?);
        }
        Ok(())
    }

    pub(super) fn note_transaction_ended(&mut self, name: &TopicName, head: &TopicHead) -> Step<()> {
        let home = self.get(&head.topic.home())?.unwrap_or_default();
        self.put_home(name, head, &Home { open_transactions: home.open_transactions.saturating_sub(1), ..home })
    }

    /// Before another cluster's records. A first copy waits for the cluster that the topic began in.
    pub(super) fn check_from_home(
        &mut self,
        name: &TopicName,
        head: &TopicHead,
        sender: &str,
        is_from_copy: bool,
    ) -> Step<()> {
        let home = self.get(&head.topic.home())?.unwrap_or_default();
        match &home.cluster {
            Some(cluster) if cluster == sender => Ok(()),
            None if home.is_undecided(head) && is_from_copy => {
                Err(Error::invalid(format!("{name} waits for the records of its earlier home")).into())
            }
            None if home.is_undecided(head) => {
                self.put_home(name, head, &Home { cluster: Some(sender.to_owned()), is_copy: true, ..home })
            }
            cluster => Err(not_home(name, cluster.as_ref().unwrap_or(&self.context().settings.cluster)).into()),
        }
    }

    /// With the head, since links look at a topic when that is written.
    fn put_home(&mut self, name: &TopicName, head: &TopicHead, home: &Home) -> Step<()> {
        self.change(head.topic.home().put(home)?);
        self.change(TopicHead::key(name).put(head)?);
        Ok(())
    }
}

impl Shard {
    /// Gives the name of the home afterwards.
    pub(crate) async fn change_home(&self, name: &TopicName, change: &HomeChange) -> Result<String> {
        let own = &self.context.settings.cluster;
        self.decide(|draft| {
            let head = draft.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))?;
            if let TopicKind::Parent(_) = head.kind {
                return Err(partitioned(name).into());
            }
            if !head.config.has_key_versions() {
                return Err(no_key_versions(name, "a home").into());
            }
            let before = draft.get(&head.topic.home())?.unwrap_or_default();
            let home = before.clone().changed(name, &head, own, change)?;
            if home != before {
                draft.put_home(name, &head, &home)?;
            }
            Ok(home.cluster.unwrap_or_else(|| own.clone()))
        })
        .await
    }
}
