//! SGLang.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    CacheControl, Family, Http, Isolation, MetricsPage, SeriesNames, ServerInfo, Tokens, allowed,
    post_tokenize, tokenize_request,
};
use crate::api::GenerationRequest;
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::request_error::RequestError;

/// Speculation is not here: SGLang counts no drafts, so it comes from each request's own fields.
const SERIES: SeriesNames = SeriesNames {
    running: "sglang:num_running_reqs",
    waiting: "sglang:num_queue_reqs",
    kv_usage: Some("sglang:token_usage"),
    counters: &[
        ("prompt_tokens", "sglang:prompt_tokens_total"),
        ("output_tokens", "sglang:generation_tokens_total"),
        ("cached_tokens", "sglang:cached_tokens_total"),
        ("preemptions", "sglang:num_retracted_requests_total"),
    ],
    accepted_by_position: None,
};

const SETTINGS: [&str; 18] = [
    "attention_backend",
    "chunked_prefill_size",
    "disable_radix_cache",
    "dp_size",
    "dtype",
    "enable_cache_report",
    "ep_size",
    "kv_cache_dtype",
    "max_running_requests",
    "mem_fraction_static",
    "page_size",
    "pp_size",
    "quantization",
    "speculative_algorithm",
    "speculative_num_draft_tokens",
    "speculative_num_steps",
    "stream_interval",
    "tp_size",
];

/// SGLang refuses a prompt this close to the listed limit.
const RESERVED_TOKENS: u64 = 6;

pub struct Sglang;

#[async_trait]
impl Family for Sglang {
    async fn recognises(&self, _: &Http, model: &Value) -> bool {
        model["owned_by"] == "sglang"
    }

    async fn describe(
        &self,
        http: &Http,
        model: &Value,
        page: Option<&MetricsPage>,
        facts: &mut ServerInfo,
    ) {
        let info = match http.get("/server_info").await {
            Ok(info) => info,
            Err(_) => http.get("/get_server_info").await.unwrap_or_default(),
        };
        facts.version = info["version"].as_str().map(String::from);
        let listed = model["max_model_len"]
            .as_u64()
            .map(|limit| limit.saturating_sub(RESERVED_TOKENS));
        facts.max_context = listed
            .into_iter()
            .chain(info["max_req_input_len"].as_u64())
            .min();
        facts.cache_block = info["page_size"].as_u64();
        facts.shows_cache_hits = info["enable_cache_report"] == true
            || (info["enable_metrics"] == true && page.is_some());
        facts.settings = allowed(&info, &SETTINGS);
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
        post_tokenize(http, &tokenize_request(ask, input), want_ids).await
    }

    async fn busy(&self, http: &Http) -> Option<f64> {
        let reply = http.get("/v1/loads").await.ok()?;
        let of_rank = |rank: &Value| {
            Some(rank["num_running_reqs"].as_f64()? + rank["num_waiting_reqs"].as_f64()?)
        };
        reply["loads"].as_array()?.iter().map(of_rank).sum()
    }

    fn isolation(&self, api: Api) -> Isolation {
        if api.prompt_format() == PromptFormat::Batch {
            Isolation::None
        } else {
            Isolation::Salt
        }
    }

    fn request_fields(&self, api: Api, stream: bool, cache: CacheControl) -> Value {
        let mut fields = super::vllm::salt_and_running_count(api, stream, cache);
        if matches!(api, Api::Chat | Api::Completions) {
            fields["return_spec_tokens_details"] = true.into();
        }
        fields
    }

    async fn flush(&self, http: &Http) -> Result<(), RequestError> {
        http.post("/flush_cache?timeout=30", &json!({}))
            .await
            .map(drop)
    }
}
