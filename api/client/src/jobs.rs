use esker_types::job::{JobKind, JobName};
use esker_types::{Namespace, Position, Result};
use reqwest::Method;

use crate::Client;
use crate::transport::Effect;
use crate::wire::{
    ConnectorList, ConnectorSettings, FunctionList, FunctionSettings, JobDescription, StatePage, TrialAnswer,
};

fn path_of(name: &JobName) -> String {
    format!("/v1/{}s/{}", name.kind, name.path())
}

impl Client {
    pub async fn jobs(&self, kind: JobKind, namespace: &Namespace) -> Result<Vec<JobDescription>> {
        let (path, get) = (format!("/v1/{kind}s/{namespace}"), Method::GET);
        Ok(match kind {
            JobKind::Function => {
                self.call::<FunctionList>(Effect::None, get, &path, |request| request).await?.functions
            }
            JobKind::Connector => {
                self.call::<ConnectorList>(Effect::None, get, &path, |request| request).await?.connectors
            }
        })
    }

    pub async fn job(&self, name: &JobName) -> Result<JobDescription> {
        self.call(Effect::None, Method::GET, &path_of(name), |request| request).await
    }

    /// Creates it, or replaces its settings and keeps its position and its state.
    pub async fn set_function(&self, name: &JobName, settings: &FunctionSettings) -> Result<JobDescription> {
        self.call(Effect::Idempotent, Method::PUT, &path_of(name), |request| request.json(settings)).await
    }

    /// As [`Self::set_function`].
    pub async fn set_connector(&self, name: &JobName, settings: &ConnectorSettings) -> Result<JobDescription> {
        self.call(Effect::Idempotent, Method::PUT, &path_of(name), |request| request.json(settings)).await
    }

    pub async fn set_job_paused(&self, name: &JobName, is_paused: bool) -> Result<JobDescription> {
        let path = format!("{}/{}", path_of(name), if is_paused { "pause" } else { "resume" });
        self.call(Effect::Idempotent, Method::POST, &path, |request| request).await
    }

    /// With `force`, a connector goes even if it cannot remove what it has set up on the other side.
    pub async fn delete_job(&self, name: &JobName, force: bool) -> Result<()> {
        let force = force && name.kind == JobKind::Connector;
        self.delete_once(&format!("{}{}", path_of(name), if force { "?force=true" } else { "" })).await
    }

    pub async fn function_state(&self, name: &JobName, prefix: &str, after: Option<&str>) -> Result<StatePage> {
        let query: Vec<_> = [("prefix", prefix)].into_iter().chain(after.map(|after| ("after", after))).collect();
        self.call(Effect::None, Method::GET, &format!("{}/state", path_of(name)), |request| request.query(&query)).await
    }

    /// Runs `settings`, or else the deployed function, on some records of its input, and stores nothing.
    pub async fn try_function(
        &self,
        name: &JobName,
        settings: Option<&FunctionSettings>,
        from: &Position,
        limit: usize,
    ) -> Result<TrialAnswer> {
        let body = serde_json::json!({"function": settings, "from": from.to_string(), "limit": limit});
        self.call(Effect::None, Method::POST, &format!("{}/try", path_of(name)), |request| request.json(&body)).await
    }
}
