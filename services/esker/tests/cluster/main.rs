//! Real processes, a real etcd and a real S3 server, under faults. Run with `cargo test --test cluster -- --ignored`.
//!
//! `ESKER_PHASES=kill_broker,split` runs only those phases, `ESKER_SEED` varies the requests, and `ESKER_BINARY`
//! names another build to test, such as an optimized one.

mod aftermath;
mod bank;
mod changes;
mod erasure;
mod node_faults;
mod restore;
mod scene;
mod small_disk;
mod store_faults;

use std::path::Path;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::scene::{Scene, keeping_logs_on_failure};

type Phase = (&'static str, fn(&mut Scene) -> LocalBoxFuture<'_, Result<()>>);

macro_rules! phases {
    ($($module:ident::$phase:ident),* $(,)?) => {
        &[$((stringify!($phase), |scene| $module::$phase(scene).boxed_local())),*]
    };
}

/// Each finds three bookies and two brokers running, and leaves them so.
const PHASES: &[Phase] = phases![
    store_faults::etcd_away,
    node_faults::kill_broker,
    node_faults::kill_bookie,
    node_faults::freeze_broker,
    node_faults::freeze_bookie,
    changes::split,
    node_faults::wipe_bookies,
    small_disk::full_disk,
    store_faults::bucket_outage,
    node_faults::kill_all,
    store_faults::freeze_etcd,
    changes::rolling_restart,
    changes::new_broker,
    changes::new_bookie,
    changes::drain,
];

fn chosen_phases() -> Result<Vec<&'static Phase>> {
    let Ok(names) = std::env::var("ESKER_PHASES") else { return Ok(PHASES.iter().collect()) };
    let known: Vec<_> = PHASES.iter().map(|(name, _)| name).collect();
    let find = |wanted| {
        PHASES.iter().find(|(name, _)| *name == wanted).with_context(|| format!("{wanted:?} is none of {known:?}"))
    };
    names.split(',').map(find).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd and minio"]
async fn no_fault_loses_duplicates_or_reorders_an_acknowledged_record() -> Result<()> {
    let phases = chosen_phases()?;
    keeping_logs_on_failure(async |directory: &Path| {
        let mut scene = Scene::start(directory).await?;
        for (name, phase) in phases {
            eprintln!(
                "{} {name}, at {:.1?} after {:?}",
                esker_types::Timestamp::now().to_millis_string(),
                scene.workload.now(),
                scene.workload.tally()
            );
            let outcome = async {
                phase(&mut scene).await?;
                scene.recovered().await
            }
            .await;
            if let Err(error) = outcome {
                scene.save_status(directory).await;
                return Err(error.context(format!("in phase {name}")));
            }
        }
        let tally = aftermath::check(&mut scene).await.context("after the last phase")?;
        eprintln!("checked, at {:.1?}: {tally:?}, {:?}", scene.workload.now(), scene.workload.queue_tally());
        Ok(())
    })
    .await
}
