//! Loads a subscription from its rows, and logs its changes.

use std::ops::Range;

use bytes::Bytes;
use esker_subscription::{CHUNK, Changes, CompiledFilter, Machine, Stored};
use esker_types::subscription::SubscriptionConfig;
use esker_types::{Error, Offset, Result, TopicName};
use tokio::time::Instant;

use super::Address;
use super::claims::Claims;
use super::live::{Live, State};
use crate::Broker;
use crate::cursor::TopicReader;
use crate::shard::draft::{Draft, Step};
use crate::shard::{Shard, moving};
use crate::state::row::{Change, Key, KeyRange, Row, successor};
use crate::state::rows::TopicHead;
use crate::state::subscription_rows::{Definition, Details, Standing};

const ROWS_PER_STEP: usize = 2048;

fn filter_of(address: &Address, definition: &Definition) -> Result<CompiledFilter> {
    CompiledFilter::new(definition.config.filter.as_ref(), &address.member.label())
}

fn change<R: Row>(key: Key<R>, row: Option<&R>) -> Result<Change> {
    row.map_or_else(|| Ok(key.delete()), |row| key.put(row))
}

impl Shard {
    pub(crate) async fn all_rows<R: Row>(&self, keys: KeyRange<R>) -> Result<Vec<R>> {
        let (mut keys, mut all) = (keys.bytes, Vec::new());
        loop {
            let rows = self.scan_acknowledged(keys.clone(), ROWS_PER_STEP).await?;
            rows.iter().try_for_each(|(_, value)| R::decode(value).map(|row| all.push(row)))?;
            match rows.get(ROWS_PER_STEP - 1) {
                Some((last, _)) => keys.start = successor(last),
                None => return Ok(all),
            }
        }
    }

    /// Deletes rows that nothing reads any more.
    pub(in crate::shard) async fn sweep(&self, mut keys: Range<Bytes>) -> Result<()> {
        loop {
            let rows = self.scan_acknowledged(keys.clone(), ROWS_PER_STEP).await?;
            let Some((last, _)) = rows.last() else { return Ok(()) };
            keys.start = successor(last);
            self.decide(|draft| {
                rows.iter().for_each(|(key, _)| draft.change(Change::delete(key.clone())));
                Ok(())
            })
            .await?;
        }
    }

    pub(super) fn note_consumed(&self, name: &TopicName) {
        self.memory.lock().agendas.iter().for_each(|agenda| agenda.note_consumed(name));
    }

    async fn definition_and_standing(&self, address: &Address) -> Result<(Definition, Standing)> {
        self.inspect(|memory| {
            let definition = memory.get(&address.topic.definition(&address.member.label()))?;
            let definition = definition.ok_or_else(|| address.missing())?;
            let lacking = || Error::damaged(format!("{} has no position", definition.subscription));
            let standing = memory.get(&address.topic.standing(definition.id))?.ok_or_else(lacking)?;
            Ok((definition, standing))
        })
        .await
    }
}

impl Live {
    pub(super) async fn load(shard: &Shard, broker: Broker, address: Address) -> Result<Self> {
        let (definition, standing) = shard.definition_and_standing(&address).await?;
        let Standing { generation, serial, progress } = standing.clone();
        let details = Details { topic: address.topic, id: definition.id, generation };
        let mut stored = Stored { progress, ..Stored::default() };
        if stored.progress.pending + stored.progress.acked_ahead > 0 {
            stored.chunks = shard.all_rows(details.chunks_from(stored.progress.floor.0 / CHUNK)).await?;
        }
        if stored.progress.in_flight > 0 {
            stored.handouts = shard.all_rows(details.handouts()).await?;
        }
        let (burial, claims) =
            shard.inspect(|memory| Ok((memory.get(&details.burial())?, memory.get(&details.claims())?))).await?;
        // A write of its last time in memory may have landed between those reads.
        if shard.definition_and_standing(&address).await?.1 != standing {
            return Err(moving());
        }
        let (filter, now) = (filter_of(&address, &definition)?, shard.context.now());
        let state = State {
            machine: Machine::restore(definition.config.clone(), filter, stored, now)?,
            definition,
            generation,
            serial,
            burial,
            burial_changed: false,
            claims: Claims::restore(claims)?,
            payloads: <_>::default(),
            examined: 0,
            waiters: <_>::default(),
            timer_at: now,
            used_at: Instant::now(),
            memory: 0,
            closed: false,
        };
        shard.context.metrics.subscriptions_loaded.inc();
        Ok(Self {
            reader: TopicReader::new(&broker, &address.name, address.topic, Offset(0)),
            address,
            broker,
            state: state.into(),
            scan: None.into(),
            timer_wakeup: <_>::default(),
            dead_letters_wakeup: <_>::default(),
        })
    }

    /// Takes up new settings, or closes if the subscription has been deleted.
    pub(super) async fn refresh(&self, shard: &Shard) -> Result<()> {
        let key = self.address.topic.definition(&self.address.member.label());
        shard
            .inspect(|memory| {
                let stored = memory.get(&key)?;
                let state = &mut *self.state.lock();
                match stored.filter(|stored| stored.id == state.definition.id) {
                    None => self.close_locked(state),
                    Some(stored) => {
                        if stored.config != state.definition.config {
                            state.machine.reconfigure(stored.config.clone(), filter_of(&self.address, &stored)?);
                        }
                        state.definition = stored;
                    }
                }
                Ok(())
            })
            .await
    }

    /// Answers once every change made so far is durable.
    pub(super) async fn store(&self, shard: &Shard) -> Result<()> {
        self.store_with(shard, |_| Ok(())).await
    }

    /// As [`Self::store`], in one write with what `logic` drafts. That must ask for its rows before it changes the state.
    pub(super) async fn store_with(&self, shard: &Shard, logic: impl Fn(&mut Draft<'_>) -> Step<()>) -> Result<()> {
        let Definition { id, config: SubscriptionConfig { is_replicated, .. }, .. } = self.state.lock().definition;
        shard.decide(|draft| self.draft(draft, id, &logic)).await?;
        if is_replicated {
            shard.note_consumed(&self.address.name);
        }
        Ok(())
    }

    fn draft(&self, draft: &mut Draft<'_>, id: u64, logic: impl Fn(&mut Draft<'_>) -> Step<()>) -> Step<()> {
        let Address { name, topic, .. } = &self.address;
        let head = draft.get(&TopicHead::key(name))?.filter(|head| head.topic == *topic);
        let standing = draft.get(&topic.standing(id))?;
        logic(draft)?;
        let state = &mut *self.state.lock();
        if state.closed || head.is_none() || standing.as_ref().is_none_or(|standing| standing.serial != state.serial) {
            self.close_locked(state);
            return Err(moving().into());
        }
        if !state.machine.has_changes() && !state.burial_changed && !state.claims.has_changed {
            return Ok(());
        }
        // From here on nothing may ask for a row: the logic would run again, without these changes.
        let details = self.details(state);
        let Changes { progress, chunks, handouts, pages } = state.machine.take_changes();
        (state.serial, state.examined) = (state.serial + 1, 0);
        let next = Standing { generation: state.generation, serial: state.serial, progress };
        draft.change(topic.standing(id).put(&next)?);
        head.zip(standing).map_or(Ok(()), |(head, standing)| draft.note_moved(name, head, &standing, &next))?;
        for (number, chunk) in chunks {
            draft.change(change(details.chunk(number), chunk.as_ref())?);
        }
        for (slot, handout) in handouts {
            draft.change(change(details.handout(slot), handout.as_ref())?);
        }
        for (key, page) in pages {
            draft.change(change(details.page(key), page.as_ref())?);
        }
        if std::mem::take(&mut state.burial_changed) {
            draft.change(change(details.burial(), state.burial.as_ref())?);
        }
        if std::mem::take(&mut state.claims.has_changed) {
            draft.change(change(details.claims(), state.claims.row()?.as_ref())?);
        }
        Ok(())
    }
}
