//! Where the brokers listen, for protocols whose clients choose a broker themselves.

use esker_types::{NodeId, Role, TopicName};

use crate::Broker;

impl Broker {
    pub fn node(&self) -> NodeId {
        self.context.node
    }

    /// Of each broker that is up, and has one in its [`crate::Settings::endpoints`].
    pub fn endpoints(&self, protocol: &str) -> Vec<(NodeId, String)> {
        let roster = self.context.roster();
        let nodes = roster.view.alive.values().filter(|(node, _)| node.roles.contains(&Role::Broker) && !node.stopping);
        nodes.filter_map(|(node, _)| Some((node.id, node.endpoints.get(protocol)?.clone()))).collect()
    }

    /// The broker that serves the topic without asking another, as far as this one knows.
    pub fn owner_of(&self, topic: &TopicName) -> Option<NodeId> {
        let (slot, roster) = (self.router.slot(topic), self.context.roster());
        roster.view.shards.iter().find(|shard| shard.slots.contains(&slot))?.owner
    }
}
