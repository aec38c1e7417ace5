//! Brokers, topics and leaders. A leader is only a hint, which saves a hop.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use esker_socket::names::{holders, list_whole};
use esker_types::{ErrorCode, NodeId, Result, TopicConfig, TopicName};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
};
use twox_hash::XxHash32;

use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, code_of, text};

struct Brokers {
    by_id: BTreeMap<BrokerId, MetadataResponseBroker>,
    ids: BTreeMap<NodeId, BrokerId>,
}

impl Brokers {
    /// By rendezvous, so that it stays the same while other brokers come and go.
    fn chosen_for(&self, name: &str) -> MetadataResponseBroker {
        let weight = |broker: &&MetadataResponseBroker| XxHash32::oneshot(broker.node_id.0 as u32, name.as_bytes());
        self.by_id.values().max_by_key(weight).cloned().unwrap_or_default()
    }
}

impl Connection<'_> {
    /// An id is a hash of the address, so it outlasts a restart, and brokers behind one load balancer count as one.
    fn brokers(&self) -> Brokers {
        let (mut by_id, mut ids, local) = (BTreeMap::new(), BTreeMap::new(), self.client.local);
        let mut add = |address: &str| {
            let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
            let host = match host.trim_matches(['[', ']']) {
                host if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => {
                    local.ip().to_canonical().to_string()
                }
                host => host.to_owned(),
            };
            let id = BrokerId((XxHash32::oneshot(0, format!("{host}:{port}").as_bytes()) >> 2) as i32);
            let broker = MetadataResponseBroker::default().with_node_id(id).with_host(text(host));
            by_id.insert(id, broker.with_port(port.parse().unwrap_or(0)));
            id
        };
        ids.extend(self.broker.endpoints(crate::PROTOCOL).into_iter().map(|(node, address)| (node, add(&address))));
        if ids.is_empty() {
            add(&SocketAddr::to_string(&local));
        }
        Brokers { by_id, ids }
    }

    async fn holders_of(&self, name: &str, creates: bool) -> Outcome<Vec<TopicName>> {
        let topic = self.topic(name)?;
        let count = match self.count_partitions(&topic).await {
            Err(error) if error.code == ErrorCode::NotFound && creates => {
                self.broker.create_for_use(&topic, TopicConfig::default()).await?;
                self.count_partitions(&topic).await?
            }
            count => count?,
        };
        Ok(holders(&topic, count)?)
    }

    fn described(&self, name: &str, holders: Outcome<Vec<TopicName>>, brokers: &Brokers) -> MetadataResponseTopic {
        let partition = |(index, holder): (i32, &TopicName)| {
            let owner = self.broker.owner_of(holder).and_then(|node| brokers.ids.get(&node).copied());
            let leader = owner.unwrap_or_else(|| brokers.chosen_for(holder.as_str()).node_id);
            let partition = MetadataResponsePartition::default().with_partition_index(index).with_leader_id(leader);
            partition.with_replica_nodes(vec![leader]).with_isr_nodes(vec![leader])
        };
        let holders = holders.map_err(|refusal| refusal.with(Code::NotLeaderOrFollower, Code::LeaderNotAvailable));
        let topic =
            MetadataResponseTopic::default().with_name(Some(text(name).into())).with_error_code(code_of(&holders));
        topic.with_partitions((0..).zip(holders.iter().flatten()).map(partition).collect())
    }

    pub async fn metadata(&mut self, request: MetadataRequest, asked: &Asked) -> Result<MetadataResponse> {
        let (brokers, mut topics) = (self.brokers(), Vec::new());
        match request.topics.filter(|named| asked.version > 0 || !named.is_empty()) {
            Some(named) => {
                check_items(named.len())?;
                for name in named.iter().filter_map(|topic| topic.name.as_ref()).collect::<BTreeSet<_>>() {
                    let holders = self.holders_of(name, request.allow_auto_topic_creation).await;
                    topics.push(self.described(name, holders, &brokers));
                }
            }
            None => {
                let all = match list_whole(&self.broker, &self.namespace).await {
                    Err(error) if error.code == ErrorCode::Forbidden => Vec::new(),
                    all => all?,
                };
                for (topic, is_parent) in all {
                    let name = topic.local_name();
                    let holders = if is_parent { self.holders_of(name, false).await } else { Ok(vec![topic.clone()]) };
                    topics.push(self.described(name, holders, &brokers));
                }
            }
        }
        let response = MetadataResponse::default().with_cluster_id(Some(text(self.broker.cluster_name())));
        let response = response.with_controller_id(brokers.chosen_for("").node_id).with_topics(topics);
        Ok(response.with_brokers(brokers.by_id.into_values().collect()))
    }

    pub async fn find_coordinator(
        &mut self,
        request: FindCoordinatorRequest,
        _: &Asked,
    ) -> Result<FindCoordinatorResponse> {
        let chosen = self.brokers().chosen_for(&request.key);
        let response = FindCoordinatorResponse::default().with_error_message(None).with_node_id(chosen.node_id);
        Ok(response.with_host(chosen.host).with_port(chosen.port))
    }

    /// Clients ask every broker for the groups that it coordinates, and add the lists up.
    pub fn coordinates(&self) -> impl Fn(&str) -> bool + use<> {
        let (brokers, own) = (self.brokers(), self.broker.node());
        move |name| brokers.ids.get(&own).is_none_or(|own| brokers.chosen_for(name).node_id == *own)
    }
}
