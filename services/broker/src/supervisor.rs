//! Keeps a shard open on this broker: when it stops for any reason, it is opened again from what is durable.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, ShardId, Slot};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::router::{Destination, Routes};
use crate::shard::take_over;

const RETRY: Duration = Duration::from_millis(250);

pub(crate) async fn supervise(
    context: Arc<Context>,
    (id, slots): (ShardId, Range<Slot>),
    routes: watch::Sender<Routes>,
    shutdown: CancellationToken,
) {
    let publish = |destination| routes.send_replace(vec![(slots.clone(), destination)]);
    while let Some(opened) = shutdown.run_until_cancelled(take_over(&context, id, |_| true)).await {
        let outcome = match opened {
            Ok(Some(running)) => {
                publish(Destination::Local(running.shard.clone()));
                running.run(&shutdown).await
            }
            other => other.map(drop),
        };
        if let Err(error) = outcome {
            tracing::warn!(shard = %id, %error, "the shard is closed");
            publish(Destination::Nowhere(error));
            shutdown.run_until_cancelled(tokio::time::sleep(RETRY)).await;
        }
    }
    publish(Destination::Nowhere(Error::unavailable("the server is shutting down")));
}
