//! The flags of the other protocols' listeners, and their start.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use esker_http::{Api, Origins};
use esker_pulsar::Pulsar;
use esker_socket::Listener;
use esker_types::Error;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::security_args::bind;

#[derive(Args)]
#[command(next_help_heading = "Other protocols")]
pub struct ProtocolArgs {
    /// Address for Pulsar's binary protocol, such as 127.0.0.1:6650; also adds Pulsar's HTTP routes to --listen
    #[arg(long, env = "ESKER_PULSAR_LISTEN", value_name = "ADDR")]
    pulsar_listen: Option<String>,

    /// What Pulsar's HTTP lookup answers, such as pulsar://lb.example:6650 [default: the request's host]
    #[arg(long, env = "ESKER_PULSAR_URL", value_name = "URL", value_parser = esker_pulsar::check_service_url)]
    pulsar_url: Option<String>,

    /// Address for Kafka's protocol, such as 127.0.0.1:9092
    #[arg(long, env = "ESKER_KAFKA_LISTEN", value_name = "ADDR")]
    kafka_listen: Option<String>,

    /// Where Kafka's clients are told to find this broker [default: --kafka-listen; for 0.0.0.0, what they came to]
    #[arg(long, env = "ESKER_KAFKA_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    kafka_advertise: Option<String>,

    /// Address for MQTT, over TCP and WebSocket, such as 127.0.0.1:1883
    #[arg(long, env = "ESKER_MQTT_LISTEN", value_name = "ADDR")]
    mqtt_listen: Option<String>,

    /// Address for AMQP 0-9-1, such as 127.0.0.1:5672
    #[arg(long, env = "ESKER_AMQP_LISTEN", value_name = "ADDR")]
    amqp_listen: Option<String>,
}

fn host_and_port(text: &str) -> esker_types::Result<String> {
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains(['/', ' ']) && port.parse().is_ok_and(|it: u16| it > 0) =>
        {
            Ok(text.to_owned())
        }
        _ => Err(Error::invalid("write it as HOST:PORT")),
    }
}

/// Bound, and not yet served.
pub struct Protocols {
    pulsar: Option<TcpListener>,
    pulsar_url: Option<String>,
    kafka: Option<TcpListener>,
    mqtt: Option<TcpListener>,
    amqp: Option<TcpListener>,
    pub endpoints: BTreeMap<String, String>,
}

/// A listener's line for the user, and its work until shutdown.
pub type Adapter = (String, BoxFuture<'static, ()>);

impl ProtocolArgs {
    pub async fn bind(self, may_expose: bool) -> Result<Protocols> {
        let bound = async |address: Option<String>, flag| match address {
            Some(address) => bind(&address, flag, may_expose).await.map(Some),
            None => Ok(None),
        };
        let kafka = bound(self.kafka_listen, "--kafka-listen").await?;
        let own = kafka.as_ref().map(TcpListener::local_addr).transpose()?;
        let advertised = own.map(|own| self.kafka_advertise.unwrap_or_else(|| own.to_string()));
        Ok(Protocols {
            pulsar: bound(self.pulsar_listen, "--pulsar-listen").await?,
            pulsar_url: self.pulsar_url,
            kafka,
            mqtt: bound(self.mqtt_listen, "--mqtt-listen").await?,
            amqp: bound(self.amqp_listen, "--amqp-listen").await?,
            endpoints: advertised.map(|address| (esker_kafka::PROTOCOL.to_owned(), address)).into_iter().collect(),
        })
    }
}

impl Protocols {
    /// Also gives `api` the routes that they have.
    pub fn start(self, api: &mut Api, shutdown: &CancellationToken) -> Result<Vec<Adapter>> {
        let mut adapters = Vec::new();
        if let Some(socket) = self.pulsar {
            let options =
                esker_pulsar::Options { service_url: self.pulsar_url, tls: api.tls.clone(), ..<_>::default() };
            let line = format!("Pulsar on {}://{}", options.scheme(), socket.local_addr()?);
            let pulsar = Pulsar::new(api.broker.clone(), socket, options, shutdown.clone())?;
            api.other_routes = pulsar.routes();
            adapters.push((line, pulsar.serve().boxed()));
        }
        let listener = |socket| Listener::new(api.broker.clone(), socket, api.tls.clone(), shutdown.clone());
        if let Some(socket) = self.kafka {
            adapters.push((format!("Kafka on {}", socket.local_addr()?), esker_kafka::serve(listener(socket)).boxed()));
        }
        if let Some(socket) = self.mqtt {
            let (line, origins) = (
                format!("MQTT on {}", socket.local_addr()?),
                Origins::new(api.allowed_origins.clone(), &socket, &api.tls)?,
            );
            adapters.push((
                line,
                esker_mqtt::serve(listener(socket), Arc::new(move |headers| origins.admit(headers).map(drop))).boxed(),
            ));
        }
        if let Some(socket) = self.amqp {
            adapters.push((format!("AMQP on {}", socket.local_addr()?), esker_amqp::serve(listener(socket)).boxed()));
        }
        Ok(adapters)
    }
}
