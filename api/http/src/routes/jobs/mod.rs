//! Functions and connectors: what the routes of both share.

mod connectors;
mod functions;

use std::sync::Arc;

use axum::Json;
use esker_client::wire::{ConnectorSettings, FunctionSettings, JobDescription, JobFigures, JobInstance};
use esker_jobs::{Condition, Entry, InstanceReport, Jobs, Report};
use esker_types::function::Tally;
use esker_types::job::{JobKind, JobName, Work};
use esker_types::{Error, Namespace, Result};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::topics::NamespacePath;
use crate::failure::Answer;
use crate::server::Server;

type Described = Answer<Json<JobDescription>>;

pub(super) fn router() -> OpenApiRouter<Arc<Server>> {
    OpenApiRouter::new()
        .routes(routes!(functions::list_functions))
        .routes(routes!(functions::put_function, functions::describe_function, functions::delete_function))
        .routes(routes!(functions::pause_function))
        .routes(routes!(functions::resume_function))
        .routes(routes!(functions::try_function))
        .routes(routes!(functions::list_state))
        .routes(routes!(functions::get_state))
        .routes(routes!(connectors::list_connectors))
        .routes(routes!(connectors::put_connector, connectors::describe_connector, connectors::delete_connector))
        .routes(routes!(connectors::pause_connector))
        .routes(routes!(connectors::resume_connector))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct JobPath {
    #[param(example = "public")]
    tenant: String,
    #[param(example = "default")]
    namespace: String,
    #[param(example = "big-orders")]
    name: String,
}

impl JobPath {
    fn of(&self, kind: JobKind) -> Result<JobName> {
        JobName::new(kind, Namespace::new(&self.tenant, &self.namespace)?, &self.name)
    }
}

impl Server {
    fn jobs(&self) -> Result<&Arc<Jobs>> {
        self.jobs.as_ref().ok_or_else(|| Error::not_found("this server has no functions or connectors"))
    }

    async fn describe_job(&self, name: &JobName) -> Described {
        Ok(Json(described(self.jobs()?.describe(&self.broker, name).await?)))
    }

    async fn list_jobs(&self, kind: JobKind, path: NamespacePath) -> Result<Vec<JobDescription>> {
        let reports = self.jobs()?.list(&self.broker, kind, &path.parsed()?).await?;
        Ok(reports.into_iter().map(described).collect())
    }

    /// A change of a job has several steps, and is not left half done because its client has gone.
    async fn change_job<F>(
        self: &Arc<Self>,
        name: &JobName,
        change: impl FnOnce(Arc<Jobs>, esker_broker::Broker, JobName) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.detach(Box::pin(change(self.jobs()?.clone(), self.broker.clone(), name.clone()))).await
    }

    async fn deploy_job(self: &Arc<Self>, name: &JobName, deployment: esker_jobs::Deployment) -> Described {
        self.change_job(name, async move |jobs, caller, name| jobs.deploy(&caller, &name, deployment).await).await?;
        self.describe_job(name).await
    }

    async fn pause_job(self: &Arc<Self>, name: &JobName, is_paused: bool) -> Described {
        self.change_job(name, async move |jobs, caller, name| jobs.set_paused(&caller, &name, is_paused).await).await?;
        self.describe_job(name).await
    }

    async fn delete_job(self: &Arc<Self>, name: &JobName, force: bool) -> Answer<axum::http::StatusCode> {
        self.change_job(name, async move |jobs, caller, name| jobs.delete(&caller, &name, force).await).await?;
        Ok(axum::http::StatusCode::NO_CONTENT)
    }
}

fn figures(backlog: u64, Tally { read, written, dead_lettered, late, last_rejection }: Tally) -> JobFigures {
    JobFigures { backlog, read, written, dead_lettered, late, last_dead_letter: last_rejection }
}

fn state_name(condition: Condition) -> String {
    format!("{condition:?}").to_lowercase()
}

fn described(Report { entry, instances }: Report) -> JobDescription {
    let (Entry { job, .. }, mut tally) = (&entry, Tally::default());
    instances.iter().for_each(|instance| tally.add(&instance.tally));
    let (kind, settings, secrets) = match &job.work {
        Work::Sql(_) => (json!("sql"), json!(FunctionSettings::of(job)), Vec::new()),
        Work::Wasm(_) => (json!("wasm"), json!(FunctionSettings::of(job)), Vec::new()),
        Work::Connector(work) => {
            (json!(work.kind), json!(ConnectorSettings::of(job, work)), work.secrets.keys().cloned().collect())
        }
    };
    let instance = |(number, InstanceReport { condition, worker, error, backlog, tally })| JobInstance {
        state: state_name(condition),
        error,
        worker: worker.as_ref().map(ToString::to_string),
        subscription: entry.subscription(number).ok().filter(|_| !job.inputs.is_empty()).map(String::from),
        figures: figures(backlog, tally),
    };
    JobDescription {
        name: entry.name.path(),
        kind: kind.as_str().unwrap_or_default().to_owned(),
        state: state_name(instances.iter().map(|instance| instance.condition).max().unwrap_or(Condition::Starting)),
        error: instances.iter().find_map(|instance| instance.error.clone()),
        inputs: job.inputs.iter().map(ToString::to_string).collect(),
        output: job.output.as_ref().map(ToString::to_string),
        settings,
        secrets,
        module_bytes: entry.module.map(|(_, bytes)| bytes),
        owner: entry.owner.as_ref().map(|owner| owner.subject.clone()),
        created: entry.created.to_millis_string(),
        updated: entry.updated.to_millis_string(),
        // Each instance passes over all records.
        figures: figures(instances.iter().map(|instance| instance.backlog).max().unwrap_or(0), tally),
        instances: (0..).zip(instances).map(instance).collect(),
    }
}
