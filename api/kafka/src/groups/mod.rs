//! Consumer groups: their `membership`, their `offsets`, and the `listing` of them.

mod group;
mod listing;
mod membership;
mod offsets;

use std::time::Duration;

use esker_broker::{Audience, Note};
use esker_socket::names::escaped;
use esker_types::Timestamp;
use esker_types::subscription::SubscriptionName;

use self::group::Group;
use crate::connection::Connection;
use crate::refusal::{Code, Outcome, Refusal};

const FOLDER: &str = "kafka-groups";
/// For a group that has committed nothing. It outlasts the longest session.
const IDLE_LIFE: Duration = Duration::from_secs(24 * 3600);
/// A request that waits for other members looks this often at what time has done.
const TICK: Duration = Duration::from_millis(300);

/// The group that the connection has used last, so that a heartbeat does not fetch it again.
#[derive(Default)]
pub(crate) struct KnownGroup(Option<(String, Note<Group>)>);

fn subscription_name(group: &str) -> Outcome<SubscriptionName> {
    escaped(group).parse().map_err(|error: esker_types::Error| Refusal::new(Code::InvalidGroupId, error.message))
}

impl Connection<'_> {
    fn group_note(&mut self, name: &str) -> Outcome<&mut Note<Group>> {
        let known = match self.group.0.take().filter(|(known, _)| known == name) {
            Some(known) => known,
            None => {
                let notes = self.broker.notes(&self.namespace, FOLDER, Audience::Consumers(subscription_name(name)?));
                (name.to_owned(), notes.note(name)?)
            }
        };
        Ok(&mut self.group.0.insert(known).1)
    }

    /// `change` may run more than once. A group that it leaves without a trace is not stored.
    async fn change_group<T>(
        &mut self,
        name: &str,
        mut change: impl FnMut(&mut Group, Timestamp) -> Result<T, Code>,
    ) -> Outcome<T> {
        let note = self.group_note(name)?;
        loop {
            let mut group = note.read().await.map_err(Refusal::of_group)?.cloned().unwrap_or_default();
            let now = Timestamp::now();
            group.advance(now);
            let outcome = change(&mut group, now);
            note.life = group.commits.is_empty().then_some(IDLE_LIFE);
            let group = Some(group).filter(|group| *group != Group::default());
            if group.as_ref() == note.get() || note.replace(group).await.map_err(Refusal::of_group)? {
                return Ok(outcome?);
            }
        }
    }

    /// Repeats `change` until it gives something.
    async fn await_group<T>(
        &mut self,
        name: &str,
        mut change: impl FnMut(&mut Group, Timestamp) -> Result<Option<T>, Code>,
    ) -> Outcome<T> {
        loop {
            if let Some(outcome) = self.change_group(name, &mut change).await? {
                return Ok(outcome);
            }
            self.group_note(name)?.watch(TICK).await.map_err(Refusal::of_group)?;
        }
    }
}
