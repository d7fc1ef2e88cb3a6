//! Ollama, which has no counters, no tokenize route and no cache control.

use async_trait::async_trait;
use serde_json::Value;

use super::control_client::ControlClient;
use super::family::Family;
use crate::prometheus::MetricsPage;
use crate::results::ServerInfo;

pub struct Ollama;

async fn version(client: &ControlClient) -> Option<String> {
    let reply = client.get("/api/version").await.ok()?;
    reply["version"].as_str().map(String::from)
}

#[async_trait]
impl Family for Ollama {
    /// A model's owner is whoever published it, so the list says nothing. Every id has a tag,
    /// though.
    async fn recognises(&self, client: &ControlClient, model: &Value) -> bool {
        model["id"].as_str().is_some_and(|id| id.contains(':')) && version(client).await.is_some()
    }

    async fn describe(
        &self,
        client: &ControlClient,
        _: &Value,
        _: Option<&MetricsPage>,
        info: &mut ServerInfo,
    ) {
        info.version = version(client).await;
    }

    /// Known only while the model is loaded.
    async fn truncates_at(&self, client: &ControlClient, model: &str) -> Option<u64> {
        let loaded = client.get("/api/ps").await.ok()?;
        let with_tag = format!("{model}:latest");
        let ours = loaded["models"]
            .as_array()?
            .iter()
            .find(|entry| entry["name"] == model || entry["name"] == with_tag)?;
        ours["context_length"].as_u64()
    }
}
