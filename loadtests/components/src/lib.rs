//! The servers that a cluster depends on, run on loopback in a temporary directory until they are dropped.
//!
//! The programs, `etcd` and `minio`, are found on `PATH`. As this is for tests, whatever fails panics with the reason.

mod etcd;
mod gcs;
mod process;
mod proxy;
mod s3;

pub use etcd::Etcd;
pub use gcs::GcsStandIn;
pub use process::{Process, free_port, is_on_path};
pub use proxy::{Fault, Proxy};
pub use s3::S3Server;

/// The seeds of a fuzz test: the usual number, and then more until `ESKER_FUZZ_SECONDS` are over.
pub fn fuzz_rounds(usual: u64) -> impl Iterator<Item = u64> {
    let seconds = std::env::var("ESKER_FUZZ_SECONDS").map_or(0, |text| text.parse().expect("ESKER_FUZZ_SECONDS"));
    let began = std::time::Instant::now();
    (0..).take_while(move |round| *round < usual || began.elapsed().as_secs() < seconds)
}
