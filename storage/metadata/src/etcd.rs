//! The metadata store of a cluster.

pub struct EtcdStore;
