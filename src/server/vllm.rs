//! vLLM.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    CacheControl, Family, Http, Isolation, MetricsPage, SeriesNames, ServerInfo, Tokens, allowed,
    post_tokenize, tokenize_request,
};
use crate::api::GenerationRequest;
use crate::json::without_nulls;
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::request_error::{RequestError, RequestErrorKind};

const CACHE_HITS: &str = "vllm:prefix_cache_hits_total";

const SERIES: SeriesNames = SeriesNames {
    running: "vllm:num_requests_running",
    waiting: "vllm:num_requests_waiting",
    kv_usage: Some("vllm:kv_cache_usage_perc"),
    counters: &[
        ("prompt_tokens", "vllm:prompt_tokens_total"),
        ("output_tokens", "vllm:generation_tokens_total"),
        ("cached_tokens", CACHE_HITS),
        ("preemptions", "vllm:num_preemptions_total"),
        ("rounds", "vllm:spec_decode_num_drafts_total"),
        ("drafted", "vllm:spec_decode_num_draft_tokens_total"),
        ("accepted", "vllm:spec_decode_num_accepted_tokens_total"),
    ],
    accepted_by_position: Some("vllm:spec_decode_num_accepted_tokens_per_pos_total"),
};

const SETTINGS: [&str; 5] = [
    "block_size",
    "cache_dtype",
    "enable_prefix_caching",
    "gpu_memory_utilization",
    "num_gpu_blocks",
];

pub struct Vllm;

#[async_trait]
impl Family for Vllm {
    async fn recognises(&self, _: &Http, model: &Value) -> bool {
        model["owned_by"] == "vllm"
    }

    async fn describe(
        &self,
        http: &Http,
        model: &Value,
        page: Option<&MetricsPage>,
        facts: &mut ServerInfo,
    ) {
        facts.version = http
            .get("/version")
            .await
            .ok()
            .and_then(|reply| reply["version"].as_str().map(String::from));
        facts.max_context = model["max_model_len"].as_u64();
        facts.shows_cache_hits = page.is_some_and(|page| page.named(CACHE_HITS).next().is_some());
        if let Some(crate::prometheus::SeriesValue { series: config, .. }) =
            page.and_then(|page| page.named("vllm:cache_config_info").next())
        {
            facts.cache_block = config
                .label("block_size")
                .and_then(|size| size.parse().ok());
            facts.settings = allowed(&json!(config.labels), &SETTINGS);
        }
    }

    fn series(&self) -> Option<&'static SeriesNames> {
        Some(&SERIES)
    }

    async fn tokenize(
        &self,
        http: &Http,
        ask: &GenerationRequest,
        input: PromptFormat,
        want_ids: bool,
    ) -> Result<Option<Tokens>, RequestError> {
        let mut request = tokenize_request(ask, input);
        // Chat hands the effort to the template, and it decides whether to think. `/tokenize` has to be told both.
        if let Some(effort) = request.get("reasoning_effort").cloned() {
            let arguments = &mut request["chat_template_kwargs"];
            if arguments["enable_thinking"].is_null() {
                arguments["enable_thinking"] = (effort != "none").into();
            }
            arguments["reasoning_effort"] = effort;
        }
        post_tokenize(http, &request, want_ids).await
    }

    fn isolation(&self, _: Api) -> Isolation {
        Isolation::Salt
    }

    fn request_fields(&self, api: Api, stream: bool, cache: CacheControl) -> Value {
        salt_and_running_count(api, stream, cache)
    }

    async fn flush(&self, http: &Http) -> Result<(), RequestError> {
        let advised = |fault: RequestError| RequestError {
            message: format!("{fault}; vLLM needs VLLM_SERVER_DEV_MODE=1 for this"),
            ..fault
        };
        let reply = http
            .post("/reset_prefix_cache", &json!({}))
            .await
            .map_err(advised)?;
        match serde_json::from_str::<Value>(&reply) {
            Ok(reply) if reply["success"] == false => {
                Err(RequestErrorKind::ErrorEvent.with_message("vLLM still holds cache blocks"))
            }
            _ => Ok(()),
        }
    }
}

/// The fields that vLLM and SGLang share.
pub fn salt_and_running_count(api: Api, stream: bool, cache: CacheControl) -> Value {
    let counts = stream && matches!(api, Api::Chat | Api::Completions);
    without_nulls(
        json!({ "cache_salt": cache.salt, "stream_options": counts.then(|| json!({ "continuous_usage_stats": true })) }),
    )
}
