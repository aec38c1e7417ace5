use esker_types::link::check_cluster_name;
use esker_types::{Result, TopicName};
use reqwest::Method;

use crate::Client;
use crate::transport::Effect;
use crate::wire::{HomeAnswer, HomeRequest, LinkDescription, LinkList, LinkSettings};

fn path_of(link: &str) -> Result<String> {
    check_cluster_name(link).map(|()| format!("/v1/links/{link}"))
}

impl Client {
    pub async fn links(&self) -> Result<LinkList> {
        self.call(Effect::None, Method::GET, "/v1/links", |request| request).await
    }

    pub async fn link(&self, name: &str) -> Result<LinkDescription> {
        self.call(Effect::None, Method::GET, &path_of(name)?, |request| request).await
    }

    /// Creates the link to the cluster of this name, or replaces its settings.
    pub async fn set_link(&self, name: &str, settings: &LinkSettings) -> Result<LinkDescription> {
        self.call(Effect::Idempotent, Method::PUT, &path_of(name)?, |request| request.json(settings)).await
    }

    /// Changes only the settings that are given.
    pub async fn update_link(&self, name: &str, settings: &LinkSettings) -> Result<LinkDescription> {
        self.call(Effect::Idempotent, Method::PATCH, &path_of(name)?, |request| request.json(settings)).await
    }

    pub async fn delete_link(&self, name: &str) -> Result<()> {
        self.delete_once(&path_of(name)?).await
    }

    /// The cluster that takes the writes of a topic with key versions.
    pub async fn home(&self, topic: &TopicName) -> Result<String> {
        let path = format!("/v1/topics/{topic}/home");
        Ok(self.call::<HomeAnswer>(Effect::None, Method::GET, &path, |request| request).await?.cluster)
    }

    pub async fn move_home(&self, topic: &TopicName, to: &HomeRequest) -> Result<String> {
        let path = format!("/v1/topics/{topic}/home");
        Ok(self.call::<HomeAnswer>(Effect::Idempotent, Method::PUT, &path, |request| request.json(to)).await?.cluster)
    }
}
