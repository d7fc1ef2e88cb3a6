//! llama.cpp's `llama-server`.

use async_trait::async_trait;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    CacheControl, Family, Http, Isolation, MetricsPage, SeriesNames, ServerInfo, Tokens, allowed,
    tokenize_request,
};
use crate::api::GenerationRequest;
use crate::json::without_nulls;
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::request_error::RequestError;

const SERIES: SeriesNames = SeriesNames {
    running: "llamacpp:requests_processing",
    waiting: "llamacpp:requests_deferred",
    kv_usage: None,
    counters: &[
        ("output_tokens", "llamacpp:tokens_predicted_total"),
        ("rounds", "llamacpp:spec_decode_num_drafts_total"),
        ("drafted", "llamacpp:spec_decode_num_draft_tokens_total"),
        ("accepted", "llamacpp:spec_decode_num_accepted_tokens_total"),
    ],
    accepted_by_position: Some("llamacpp:spec_decode_num_accepted_tokens_per_pos_total"),
};

pub struct LlamaCpp;

#[async_trait]
impl Family for LlamaCpp {
    async fn recognises(&self, _: &Http, model: &Value) -> bool {
        model["owned_by"] == "llamacpp"
    }

    async fn describe(
        &self,
        http: &Http,
        model: &Value,
        _: Option<&MetricsPage>,
        facts: &mut ServerInfo,
    ) {
        let props = http.get("/props").await.unwrap_or_default();
        facts.version = props["build_info"].as_str().map(String::from);
        // Both are one slot's share. `n_ctx_train` is the model's limit, not the server's.
        facts.max_context = props["default_generation_settings"]["n_ctx"]
            .as_u64()
            .or(model["meta"]["n_ctx"].as_u64());
        facts.shows_cache_hits = true;
        facts.settings = allowed(&props, &["total_slots"]);
        facts
            .settings
            .extend(allowed(&model["meta"], &["n_params", "size"]));
    }

    fn series(&self) -> Option<&'static SeriesNames> {
        Some(&SERIES)
    }

    /// Its `/tokenize` takes only `content`, and answers anything else with success and no tokens.
    async fn tokenize(
        &self,
        http: &Http,
        ask: &GenerationRequest,
        input: PromptFormat,
        _: bool,
    ) -> Result<Option<Tokens>, RequestError> {
        #[derive(Deserialize)]
        struct Counted {
            tokens: Vec<IgnoredAny>,
        }
        let mut request = tokenize_request(ask, input);
        if request.get("messages").is_some() {
            let Some(templated) = http.post_if_served("/apply-template", &request).await? else {
                return Ok(None);
            };
            request = templated;
        }
        let request =
            json!({ "model": ask.model, "content": request.get("prompt"), "add_special": true });
        let counted: Option<Counted> = http.post_if_served("/tokenize", &request).await?;
        Ok(counted.map(|counted| Tokens {
            count: counted.tokens.len() as u64,
            ids: None,
        }))
    }

    async fn busy(&self, http: &Http) -> Option<f64> {
        let slots = http.get("/slots").await.ok()?;
        Some(
            slots
                .as_array()?
                .iter()
                .filter(|slot| slot["is_processing"] == true)
                .count() as f64,
        )
    }

    fn isolation(&self, api: Api) -> Isolation {
        if matches!(api, Api::Chat | Api::Completions) {
            Isolation::Bypass
        } else {
            Isolation::None
        }
    }

    fn request_fields(&self, api: Api, stream: bool, cache: CacheControl) -> Value {
        let counts = stream && matches!(api, Api::Chat | Api::Completions);
        without_nulls(
            json!({ "cache_prompt": cache.bypass.then_some(false), "timings_per_token": counts.then_some(true) }),
        )
    }

    async fn flush(&self, http: &Http) -> Result<(), RequestError> {
        let advised = |fault: RequestError| RequestError {
            message: format!("{fault}; llama.cpp needs --slot-save-path for this"),
            ..fault
        };
        for slot in 0..http.get("/props").await?["total_slots"]
            .as_u64()
            .unwrap_or(1)
            .min(4096)
        {
            http.post(&format!("/slots/{slot}?action=erase"), &json!({}))
                .await
                .map_err(advised)?;
        }
        Ok(())
    }
}
