//! Requests, bytes and errors, by operation.

use async_trait::async_trait;
use object_store::path::Path;
use object_store::{Error, Result};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::intercept::{Interceptor, Operation};

type Labels = [(&'static str, &'static str); 1];

#[derive(Debug, Default)]
pub struct Metrics {
    requests: Family<Labels, Counter>,
    bytes: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("bucket_requests", "Requests sent to the bucket", self.requests.clone());
        registry.register("bucket_bytes", "Bytes read from or written to the bucket", self.bytes.clone());
        registry.register("bucket_errors", "Requests to the bucket that failed", self.errors.clone());
    }
}

fn labels(operation: Operation) -> Labels {
    let name = match operation {
        Operation::Get => "get",
        Operation::Head => "head",
        Operation::Put => "put",
        Operation::StartUpload => "start_upload",
        Operation::PutPart => "put_part",
        Operation::CompleteUpload => "complete_upload",
        Operation::AbortUpload => "abort_upload",
        Operation::Delete => "delete",
        Operation::List => "list",
        Operation::Copy => "copy",
    };
    [("operation", name)]
}

#[async_trait]
impl Interceptor for Metrics {
    async fn before(&self, operation: Operation, _: &Path) -> Result<()> {
        self.requests.get_or_create(&labels(operation)).inc();
        Ok(())
    }

    fn after(&self, operation: Operation, _: &Path, outcome: Result<u64, &Error>) -> Result<()> {
        let (family, amount) = match outcome {
            // These errors are answers from a bucket that works.
            Ok(0) | Err(Error::NotFound { .. } | Error::AlreadyExists { .. }) => return Ok(()),
            Err(Error::Precondition { .. } | Error::NotModified { .. }) => return Ok(()),
            Ok(bytes) => (&self.bytes, bytes),
            Err(_) => (&self.errors, 1),
        };
        family.get_or_create(&labels(operation)).inc_by(amount);
        Ok(())
    }
}
