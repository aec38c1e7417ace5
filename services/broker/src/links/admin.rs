//! What an operator asks of links, and of a topic's home.

use std::collections::BTreeMap;

use esker_types::access::Right;
use esker_types::link::{Link, LinkLag, check_cluster_name};
use esker_types::tenancy::Policies;
use esker_types::{Error, Result, Slot, TopicName, limits, quoted};

use super::line::Line;
use crate::partitioned::Answers;
use crate::shard::{HomeChange, Shard, moving};
use crate::{Broker, calls};

pub struct LinkStatus {
    pub link: Link,
    pub lag: LinkLag,
    /// The tenants and namespaces whose `replicate_to` names it.
    pub groups: Vec<String>,
}

fn no_link(name: &str) -> Error {
    Error::not_found(format!("there is no link to a cluster {}", quoted(name)))
}

impl Shard {
    /// As of the links and policies of `serial`, or later ones.
    pub(crate) async fn link_lags(&self, serial: u64) -> Result<(BTreeMap<String, LinkLag>, Slot)> {
        let mut followed = self.links_serial.subscribe();
        let caught_up = async { followed.wait_for(|followed| *followed >= Some(serial)).await.is_ok() };
        tokio::time::timeout(self.context.settings.patience / 2, caught_up).await.map_err(|_| moving())?;
        let agendas = self.inspect(|memory| Ok(memory.agendas.clone())).await?;
        let lags = agendas.iter().map(|agenda| (agenda.link.clone(), agenda.lag(self.context.now())));
        Ok((lags.collect(), self.slots.end))
    }
}

impl Broker {
    pub fn cluster_name(&self) -> &str {
        &self.context.settings.cluster
    }

    /// `change` gets the present link, and may run more than once.
    pub async fn set_link(&self, name: &str, change: impl Fn(Option<&Link>) -> Option<Link>) -> Result<()> {
        self.require_cluster_admin("set a link", name)?;
        check_cluster_name(name)?;
        if name == self.cluster_name() {
            return Err(Error::invalid(format!("{name} is this cluster's own name, from --cluster")));
        }
        let stored = self.store_tenancy(|all| {
            let link = change(all.links.get(name)).ok_or_else(|| no_link(name))?;
            Line::of(&link)?;
            if link.rate.is_some_and(|rate| rate < limits::KIB as u64) {
                return Err(Error::invalid("a link's rate must be at least 1KiB; to stop it, pause it"));
            }
            all.links.insert(name.to_owned(), link);
            match all.links.len() > limits::LINKS {
                true => Err(Error::too_large(format!("a cluster may have {} links", limits::LINKS))),
                false => Ok(()),
            }
        });
        stored.await.map(drop)
    }

    /// Topics remember how far they were sent, so a new link of the name goes on from there.
    pub async fn delete_link(&self, name: &str) -> Result<()> {
        self.require_cluster_admin("delete a link", name)?;
        self.store_tenancy(|all| all.links.remove(name).map(drop).ok_or_else(|| no_link(name))).await.map(drop)
    }

    pub async fn links(&self) -> Result<BTreeMap<String, LinkStatus>> {
        self.check_may_watch_cluster()?;
        let view = self.context.roster().view.clone();
        let status = |(name, link): (&String, &Link)| {
            let groups = view.tenancy.groups().filter(|(_, it)| it.replicate_to.iter().flatten().any(|to| to == name));
            let groups = groups.map(|(group, _)| group.to_string()).collect();
            (name.clone(), LinkStatus { link: link.clone(), lag: LinkLag::default(), groups })
        };
        let mut links: BTreeMap<_, _> = view.tenancy.links.iter().map(status).collect();
        let end = view.shards.iter().map(|shard| shard.slots.end).max().filter(|_| !links.is_empty());
        let call = || calls::LinkLags { serial: view.tenancy.serial };
        for (name, lag) in self.router.call_each(Slot(0)..end.unwrap_or(Slot(0)), call).await?.into_iter().flatten() {
            links.entry(name).and_modify(|status| status.lag.add(lag));
        }
        Ok(links)
    }

    pub async fn link(&self, name: &str) -> Result<LinkStatus> {
        self.links().await?.remove(name).ok_or_else(|| no_link(name))
    }

    /// A misspelt name must not pass for replication.
    pub(crate) fn check_linked(
        &self,
        links: &BTreeMap<String, Link>,
        present: &Policies,
        wanted: &Policies,
    ) -> Result<()> {
        let is_known = |name: &String| {
            links.contains_key(name)
                || name == self.cluster_name()
                || present.replicate_to.iter().flatten().any(|it| it == name)
        };
        match wanted.replicate_to.iter().flatten().find(|name| !is_known(name)) {
            Some(name) => {
                Err(Error::invalid(format!("replicate_to: {}; add it first, with `esker cluster link`", no_link(name))))
            }
            None => Ok(()),
        }
    }

    /// The cluster that takes the writes of a topic with key versions.
    pub async fn home(&self, topic: &TopicName) -> Result<String> {
        self.require_any("describe a topic", topic)?;
        self.change_home(topic, HomeChange::None).await
    }

    /// In the present home, this stops writes at once, and `cluster` takes them when it has every record. By force,
    /// this cluster takes them at once.
    pub async fn move_home(&self, topic: &TopicName, cluster: &str, force: bool) -> Result<String> {
        self.require("move a topic's home", Right::Admin, topic)?;
        let (own, targets) = (self.cluster_name(), self.policies(&topic.namespace()).replicate_to.unwrap_or_default());
        let change = match (cluster == own, force) {
            (true, true) => HomeChange::Seize,
            (false, true) => return Err(Error::invalid(format!("force only takes the home to this cluster, {own}"))),
            (false, false) if !targets.iter().any(|target| target == cluster) => {
                return Err(Error::invalid(format!("{topic} is not replicated to a cluster {}", quoted(cluster))));
            }
            _ => HomeChange::GiveUp { to: cluster.to_owned() },
        };
        self.change_home(topic, change).await
    }

    /// While partitions differ, gives another cluster than this one.
    async fn change_home(&self, topic: &TopicName, change: HomeChange) -> Result<String> {
        Ok(match self.ask_all(topic, |name| calls::ChangeHome { name, change: change.clone() }).await? {
            Answers::OfTopic(home) => home,
            Answers::OfPartitions(_, homes) => {
                homes.into_iter().max_by_key(|home| home != self.cluster_name()).unwrap_or_default()
            }
        })
    }
}
