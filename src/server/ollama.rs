//! Ollama, which has no counters, no tokenize route and no cache control.

use async_trait::async_trait;
use serde_json::Value;

use super::{Family, Http, MetricsPage, ServerInfo};

pub struct Ollama;

async fn version(http: &Http) -> Option<String> {
    http.get("/api/version").await.ok()?["version"]
        .as_str()
        .map(String::from)
}

#[async_trait]
impl Family for Ollama {
    /// A model's owner is whoever published it, so the list says nothing. Every id has a tag, though.
    async fn recognises(&self, http: &Http, model: &Value) -> bool {
        model["id"].as_str().is_some_and(|id| id.contains(':')) && version(http).await.is_some()
    }

    async fn describe(
        &self,
        http: &Http,
        _: &Value,
        _: Option<&MetricsPage>,
        facts: &mut ServerInfo,
    ) {
        facts.version = version(http).await;
    }

    /// Known only while the model is loaded.
    async fn truncates_at(&self, http: &Http, model: &str) -> Option<u64> {
        let loaded = http.get("/api/ps").await.ok()?;
        let is_ours = |entry: &&Value| {
            entry["name"]
                .as_str()
                .is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
        };
        loaded["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()
    }
}
