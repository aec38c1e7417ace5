//! Creates, changes, pauses and deletes jobs. Each change answers only once no earlier revision can commit.

use bytes::Bytes;
use esker_broker::Broker;
use esker_broker::query::COLUMNS;
use esker_types::function::State;
use esker_types::job::{Job, JobName, Work};
use esker_types::units::format_size;
use esker_types::{BatchBuilder, Error, Position, Record, Result, Timestamp, limits};
use futures::future::try_join_all;

use crate::catalog::missing;
use crate::{Entry, Jobs, Setup, inputs};

pub struct Deployment {
    /// A SQL function's input is taken from its query.
    pub job: Job,
    /// Left out, a WebAssembly function keeps the one that it has.
    pub module: Option<Bytes>,
    /// Left out, it stays as it is.
    pub is_paused: Option<bool>,
}

fn contended(name: &JobName) -> Error {
    Error::unavailable(format!("nothing was stored: another request has just changed {name}"))
}

/// Also gives a connector the secrets that it had, unless they would then go elsewhere.
fn carry_over(job: &mut Job, present: &Entry) -> Result<()> {
    let anew =
        |what: &str| Err(Error::invalid(format!("{what} cannot change; delete {}, and create it anew", present.name)));
    if present.is_deleting {
        return Err(Error::invalid(format!("{} is partly deleted; delete it again first", present.name)));
    } else if job.parallelism != present.job.parallelism {
        return anew(&format!("each instance has its own keys' state, so parallelism {}", present.job.parallelism));
    }
    if let (Work::Connector(new), Work::Connector(old)) = (&mut job.work, &present.job.work) {
        if new.kind != old.kind {
            return anew("a connector's type");
        } else if new.url == old.url {
            new.secrets = old.secrets.clone().into_iter().chain(std::mem::take(&mut new.secrets)).collect();
        }
    }
    Ok(())
}

impl Jobs {
    /// Finds a SQL function's input, and a WebAssembly function's module.
    pub(crate) async fn complete(
        &self,
        caller: &Broker,
        name: &JobName,
        (job, module): (&mut Job, Option<Bytes>),
        present: Option<&Entry>,
    ) -> Result<Option<Bytes>> {
        if let Work::Sql(work) = &job.work {
            let [written, lowered] = self.engines.sql.inputs_of(&work.query, &name.namespace).await?;
            let is_lowered =
                caller.partitions(&written).await?.is_none() && caller.partitions(&lowered).await?.is_some();
            job.inputs = vec![if is_lowered { lowered } else { written }];
        }
        job.check()?;
        let module = match (&job.work, module, present) {
            (Work::Wasm(_), None, Some(present)) => self.module_of(present).await?,
            (_, module, _) => module,
        };
        match &module {
            None if matches!(job.work, Work::Wasm(_)) => Err(Error::invalid("give sql, or a module as wasm_base64")),
            Some(module) if module.len() > limits::WASM_MODULE_BYTES => {
                let most = format_size(limits::WASM_MODULE_BYTES as u64);
                Err(Error::too_large(format!("a module may have {most}; build it with --release, and strip it")))
            }
            _ => Ok(module),
        }
    }

    async fn check_work(&self, caller: &Broker, entry: &Entry, module: Option<Bytes>) -> Result<()> {
        let Entry { name, id, job, .. } = entry;
        job.targets().try_for_each(|topic| caller.check_may_append(topic))?;
        if let Work::Connector(work) = &job.work {
            return self.engines.connectors.check(Setup { name, id: *id, work }).await;
        }
        let (thread, mut state) = (self.trial_thread().await?, State::new(job.memory));
        let mut processor = self.open_function(caller, (name, job), module, &state, &thread.0, true).await;
        // A function that has run goes by its own columns, which stray records have not turned into text.
        let key = State::meta_key(COLUMNS);
        if let (Err(_), Work::Sql(_)) = (&processor, &job.work)
            && let Some(columns) = self.state_store(entry, 0)?.get(&key).await?
        {
            state.load(&key, &columns);
            processor = self.open_function(caller, (name, job), None, &state, &thread.0, true).await;
        }
        if processor?.needs_all_keys() && job.parallelism > 1 {
            return Err(Error::invalid("a window needs all records, so its function's parallelism must be 1"));
        }
        Ok(())
    }

    async fn subscribe(&self, caller: &Broker, entry: &Entry, present: Option<&Entry>) -> Result<()> {
        let Job { inputs, from, parallelism, .. } = &entry.job;
        let new: Vec<_> =
            inputs.iter().filter(|input| present.is_none_or(|it| !it.job.inputs.contains(input))).cloned().collect();
        for (lane, partition) in inputs::lanes_of(caller, &new).await? {
            if matches!(from, Position::Offset(_)) && (partition.is_some() || new.len() > 1) {
                return Err(Error::invalid("from cannot be an offset with several topics or partitions; give a time"));
            }
            // All instances start at the same record.
            let mut from = from.clone();
            for instance in 0..*parallelism {
                let subscription = inputs::subscription(caller, entry, instance, &lane)?;
                inputs::ensure(&subscription, from).await?;
                from = Position::Offset(subscription.place().await?.0.next_offset);
            }
        }
        Ok(())
    }

    async fn put_module(&self, entry: &Entry, key: u64, module: Option<&[u8]>) -> Result<()> {
        let (hold, mut row) = (self.module_store(entry)?.seize().await?, BatchBuilder::default());
        row.push_copy(&Record { key: Some(&key.to_be_bytes()), value: module, ..Record::default() });
        let id = self.root.begin(None).await?.id;
        hold.stage(id, row.finish()).await?;
        self.root.commit(id).await.map(drop)
    }

    /// An instance looks at its entry after it has seized its state, so none of an earlier revision gets past this.
    async fn announce(&self, entry: &Entry) -> Result<()> {
        let fence = async |instance| self.state_store(entry, instance)?.seize().await.map(drop);
        try_join_all((0..entry.job.parallelism).map(fence)).await?;
        self.bell()?.overwrite(Some(rand::random())).await
    }

    /// The caller becomes its owner.
    pub async fn deploy(&self, caller: &Broker, name: &JobName, deployment: Deployment) -> Result<()> {
        caller.check_may_change_jobs(&name.namespace, &name.to_string())?;
        let (Deployment { mut job, module, is_paused }, mut note) = (deployment, self.note_of(name).await?);
        let (present, has_new_module, now) = (note.get().cloned(), module.is_some(), Timestamp::now());
        let present = present.as_ref();
        if let Some(present) = present {
            carry_over(&mut job, present)?;
        } else if self.entries(&format!("{}/", name.namespace.tenant())).await?.len() >= limits::JOBS {
            return Err(Error::too_large(format!("a tenant may have {} functions and connectors", limits::JOBS)));
        }
        let module = self.complete(caller, name, (&mut job, module), present).await?;
        let kept = present.and_then(|present| present.module).filter(|_| !has_new_module);
        let entry = Entry {
            name: name.clone(),
            id: present.map_or_else(rand::random, |present| present.id),
            revision: present.map_or(1, |present| present.revision + 1),
            owner: caller.as_owner(),
            job,
            module: module.as_ref().map(|module| kept.unwrap_or((rand::random(), module.len() as u64))),
            is_paused: is_paused.or(present.map(|present| present.is_paused)).unwrap_or(false),
            is_deleting: false,
            created: present.map_or(now, |present| present.created),
            updated: now,
        };
        self.check_work(caller, &entry, module.clone()).await?;
        let prepared = async {
            self.subscribe(caller, &entry, present).await?;
            match entry.module.filter(|_| has_new_module) {
                Some((key, _)) => self.put_module(&entry, key, module.as_deref()).await,
                None => Ok(()),
            }
        };
        let refusal = match prepared.await {
            Ok(()) if note.replace(Some(entry.clone())).await? => None,
            outcome => Some(outcome.err().unwrap_or_else(|| contended(name))),
        };
        if let Some(refusal) = refusal {
            let _ = self.drop_unused(&entry, self.note_of(name).await?.get()).await;
            return Err(refusal);
        }
        self.announce(&entry).await?;
        match present {
            Some(earlier) => self.drop_unused(earlier, Some(&entry)).await,
            None => Ok(()),
        }
    }

    /// The subscriptions and the module of `unused`, unless the job that stands has them too.
    async fn drop_unused(&self, unused: &Entry, standing: Option<&Entry>) -> Result<()> {
        let standing = standing.filter(|standing| standing.id == unused.id);
        let inputs = unused.job.inputs.iter().filter(|input| standing.is_none_or(|it| !it.job.reads(input)));
        inputs::unsubscribe(&self.root, unused, &inputs.cloned().collect::<Vec<_>>()).await?;
        match (unused.module, standing) {
            (_, None) => self.module_store(unused)?.clear().await,
            (Some((key, _)), Some(standing)) if standing.module != unused.module => {
                self.put_module(unused, key, None).await
            }
            _ => Ok(()),
        }
    }

    async fn change(&self, caller: &Broker, name: &JobName, change: impl Fn(&mut Entry)) -> Result<Entry> {
        caller.check_may_change_jobs(&name.namespace, &name.to_string())?;
        let revise = |found: &mut Option<Entry>| {
            let entry = found.as_mut()?;
            change(entry);
            (entry.revision, entry.updated) = (entry.revision + 1, Timestamp::now());
            Some(entry.clone())
        };
        let entry = self.note_of(name).await?.update(revise).await?.ok_or_else(|| missing(name))?;
        self.announce(&entry).await.map(|()| entry)
    }

    /// To resume one that runs starts it anew, without waiting for its next attempt.
    pub async fn set_paused(&self, caller: &Broker, name: &JobName, is_paused: bool) -> Result<()> {
        self.change(caller, name, |entry| entry.is_paused = is_paused).await.map(drop)
    }

    /// Its topics stay. With `force`, so does whatever a connector cannot remove on the other side.
    pub async fn delete(&self, caller: &Broker, name: &JobName, force: bool) -> Result<()> {
        let entry = self.change(caller, name, |entry| entry.is_deleting = true).await?;
        if let Work::Connector(work) = &entry.job.work
            && let Err(error) = self.engines.connectors.release(Setup { name, id: entry.id, work }).await
            && !force
        {
            return Err(Error::invalid(format!("{name} has stopped, but {error}; delete it again, or with force")));
        }
        self.drop_unused(&entry, None).await?;
        for instance in 0..entry.job.parallelism {
            self.state_store(&entry, instance)?.clear().await?;
            self.status_note(&entry, instance)?.overwrite(None).await?;
        }
        self.note_of(name).await?.update(|found| _ = found.take_if(|found| found.id == entry.id)).await?;
        self.bell()?.overwrite(Some(rand::random())).await
    }
}
