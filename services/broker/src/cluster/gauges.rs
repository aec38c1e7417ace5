//! The signs of trouble that `esker cluster status` shows, as metrics.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::admin::shard_status;
use crate::Broker;

pub(crate) struct ClusterGauges(pub Broker);

impl fmt::Debug for ClusterGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterGauges")
    }
}

impl Collector for ClusterGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (Broker { router, .. }, roster) = (&self.0, self.0.context.roster());
        let owned = router.local_shards().into_iter().filter(|shard| !shard.is_stopped());
        let lag = owned.map(|shard| shard.activity().offload_lag).max().unwrap_or_default();
        let shards = roster.view.shards.iter().map(|record| shard_status(&roster.view, record, None));
        let lacking: usize = shards.map(|shard| shard.under_replicated).sum();
        for (name, help, value) in [
            ("offload_lag_seconds", "Age of this broker's oldest record not in the bucket.", lag.as_secs() as i64),
            ("under_replicated_segments", "Hot segments of the cluster that lack a copy.", lacking as i64),
            ("ready", "1 if this node can take requests.", self.0.readiness().is_ok().into()),
        ] {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}
