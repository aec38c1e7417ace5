//! Each link's lag on this broker's shards, as metrics.

use std::collections::BTreeMap;
use std::fmt;

use esker_types::link::LinkLag;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use crate::Broker;

pub(crate) struct LinkGauges(pub Broker);

impl fmt::Debug for LinkGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LinkGauges")
    }
}

impl Collector for LinkGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut links = BTreeMap::<String, (LinkLag, u64)>::new();
        for agenda in self.0.router.local_shards().iter().flat_map(|shard| shard.memory.lock().agendas.clone()) {
            let (lag, sent_bytes) = links.entry(agenda.link.clone()).or_default();
            lag.add(agenda.lag(self.0.context.now()));
            *sent_bytes = agenda.courier.sent_bytes.get();
        }
        type Reading = fn(&LinkLag) -> u64;
        let gauges: [(&str, &str, Reading); 3] = [
            ("link_lag_records", "Records that a link has yet to send, or pass over.", |lag| lag.records),
            ("link_lag_seconds", "Age of the oldest of those records.", |lag| lag.age.as_secs()),
            ("link_failing", "1 if a link is down, or a topic is stuck on it.", |lag| {
                (lag.outage.is_some() || lag.failure.is_some()).into()
            }),
        ];
        for (name, help, reading) in gauges {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (link, (lag, _)) in &links {
                family.encode_family(&[("link", link.as_str())])?.encode_gauge(&(reading(lag) as i64))?;
            }
        }
        let help = "Compressed bytes that a link has sent.";
        let mut family = encoder.encode_descriptor("link_sent_bytes", help, None, MetricType::Counter)?;
        for (link, (_, bytes)) in &links {
            family.encode_family(&[("link", link.as_str())])?.encode_counter::<&[(&str, &str)], _, u64>(bytes, None)?;
        }
        Ok(())
    }
}
