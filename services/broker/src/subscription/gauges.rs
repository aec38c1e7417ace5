//! Each subscription's figures in `/metrics`, from the broker that owns its topic.

use std::fmt;

use esker_types::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::Broker;
use crate::shard::Reading;

type Figure = fn(&Reading, Timestamp) -> Option<u64>;

/// Named as in a subscription's description.
const FIGURES: [(&str, &str, Figure); 7] = [
    ("subscription_backlog", "Records that are not acknowledged.", |of, _| Some(of.backlog)),
    ("subscription_in_flight", "Records that consumers hold.", |of, _| Some(of.progress.in_flight)),
    ("subscription_delayed", "Records set aside until they are due.", |of, _| {
        Some(of.progress.delayed.min(of.backlog))
    }),
    ("subscription_oldest_age_seconds", "Age of the backlog's oldest record; 0 without one.", |of, now| {
        if of.backlog == 0 { Some(0) } else { of.oldest.map(|published| now.since(published).as_secs()) }
    }),
    ("subscription_redeliveries", "Repeated deliveries so far.", |of, _| Some(of.progress.counters.redeliveries)),
    ("subscription_dead_lettered", "Dead letters so far.", |of, _| Some(of.progress.counters.dead_lettered)),
    ("subscription_skipped", "Records passed over so far.", |of, _| Some(of.progress.counters.skipped)),
];

pub(crate) struct SubscriptionGauges(pub Broker);

impl fmt::Debug for SubscriptionGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SubscriptionGauges")
    }
}

/// The format escapes only `\`, `"` and line breaks, none of which a name can hold.
fn labels(reading: &Reading) -> [(&str, &str); 3] {
    let member = &reading.of.member;
    let scope = if member.of_namespace { "namespace" } else { "topic" };
    [("topic", reading.of.name.as_str()), ("subscription", member.name.as_str()), ("scope", scope)]
}

impl Collector for SubscriptionGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Broker { context, router, .. } = &self.0;
        let owned = router.local_shards().into_iter().filter(|shard| !shard.is_stopped());
        let shards: Vec<_> = owned.map(|shard| shard.readings()).collect();
        let readings = || shards.iter().flat_map(|shard| &shard.all);
        let (most, now) = (context.settings.reported_subscriptions, context.now());
        for (name, help, figure) in FIGURES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (reading, value) in readings().take(most).filter_map(|of| Some((of, figure(of, now)?))) {
                family.encode_family(&labels(reading))?.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))?;
            }
        }
        let truncated = shards.iter().any(|shard| shard.truncated) || readings().count() > most;
        let help = "1 if this broker has more subscriptions than it reports.";
        encoder
            .encode_descriptor("subscription_metrics_truncated", help, None, MetricType::Gauge)?
            .encode_gauge(&i64::from(truncated))
    }
}
