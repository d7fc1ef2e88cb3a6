//! One file for each server family: how to recognise it, count tokens, read its counters and control its cache.

mod counters;
mod http;
mod llama_cpp;
mod ollama;
mod sglang;
mod vllm;

use async_trait::async_trait;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::prometheus::{MetricsPage, Series};
pub use crate::server_kind::ServerKind;
pub use counters::{CounterReading, SeriesNames};
pub use http::{Http, refusal};

use crate::api::GenerationRequest;
use crate::json::Object;
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::request_error::{RequestError, RequestErrorKind};

impl ServerKind {
    const DETECTABLE: [Self; 4] = [Self::Vllm, Self::Sglang, Self::LlamaCpp, Self::Ollama];

    pub fn family(self) -> &'static dyn Family {
        match self {
            Self::Vllm => &vllm::Vllm,
            Self::Sglang => &sglang::Sglang,
            Self::LlamaCpp => &llama_cpp::LlamaCpp,
            Self::Ollama => &ollama::Ollama,
            Self::Generic => &Generic,
        }
    }

    pub fn name(self) -> String {
        crate::json::to_text(&serde_json::json!(self))
    }
}

/// What a server says it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerInfo {
    /// The server family.
    pub kind: ServerKind,
    /// Whether it is the simulator.
    pub simulated: bool,
    /// The base URL without credentials. Null for the simulator, and in a baseline.
    pub url: Option<String>,
    /// The server's version.
    pub version: Option<String>,
    /// The model that requests name.
    pub model: String,
    /// The most prompt plus output tokens in one request.
    pub max_context: Option<u64>,
    /// The tokens in a block of the prefix cache.
    pub cache_block: Option<u64>,
    /// Whether cache hits would show, in replies or in counters.
    pub shows_cache_hits: bool,
    /// Settings that bear on speed, from a fixed list that holds no secret.
    pub settings: Object,
    /// The replies of the endpoint's `snapshots` routes, before any load.
    pub snapshots: IndexMap<String, Value>,
}

impl ServerInfo {
    pub fn summary(&self) -> String {
        let what = if self.simulated {
            "the simulator".into()
        } else {
            format!(
                "{} {}",
                self.kind.name(),
                self.version.as_deref().unwrap_or("server")
            )
        };
        format!(
            "{what}, model {}{}",
            self.model,
            self.url
                .as_ref()
                .map(|url| format!(", at {url}"))
                .unwrap_or_default()
        )
    }

    /// How `now` differs, leaving out the snapshots, which change by the second.
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let [old, new] = [self, now].map(|facts| {
            let mut flat = Object::new();
            crate::json::flatten(
                "",
                &serde_json::json!(Self {
                    snapshots: IndexMap::new(),
                    ..facts.clone()
                }),
                &mut flat,
            );
            flat
        });
        crate::json::changes(&old, &new)
    }
}

/// A prompt's tokens by the server's count.
#[derive(Deserialize)]
pub struct Tokens {
    pub count: u64,
    /// Only when asked for.
    #[serde(skip)]
    pub ids: Option<Vec<u32>>,
}

/// What a request asks of the prefix cache.
#[derive(Clone, Copy)]
pub struct CacheControl<'a> {
    /// Only requests with the same salt share cached text.
    pub salt: Option<&'a str>,
    /// The request must not use the cache at all.
    pub bypass: bool,
}

/// The defaults describe a server about which nothing is known.
#[async_trait]
pub trait Family: Sync {
    /// Whether the server that listed `model` is of this family.
    async fn recognises(&self, _http: &Http, _model: &Value) -> bool {
        false
    }

    /// Fills in what it can of `facts`. It generates no token.
    async fn describe(
        &self,
        _http: &Http,
        _model: &Value,
        _page: Option<&MetricsPage>,
        _facts: &mut ServerInfo,
    ) {
    }

    /// The series on its Prometheus page.
    fn series(&self) -> Option<&'static SeriesNames> {
        None
    }

    /// Counts a prompt as the server would. None if it has no route for that.
    async fn tokenize(
        &self,
        _http: &Http,
        _ask: &GenerationRequest,
        _input: PromptFormat,
        _want_ids: bool,
    ) -> Result<Option<Tokens>, RequestError> {
        Ok(None)
    }

    /// Requests running or waiting, where a route says so more promptly than the Prometheus page.
    async fn busy(&self, _http: &Http) -> Option<f64> {
        None
    }

    /// Whether `request_fields` can keep a request to `api` from the cache, and whether it does so with a salt.
    fn isolation(&self, _api: Api) -> Isolation {
        Isolation::None
    }

    /// Vendor fields that this family is known to take.
    fn request_fields(&self, _api: Api, _stream: bool, cache: CacheControl) -> Value {
        // A server that offers no isolation has a salt only when the plan insists on one.
        crate::json::without_nulls(serde_json::json!({ "cache_salt": cache.salt }))
    }

    async fn flush(&self, _http: &Http) -> Result<(), RequestError> {
        Err(RequestErrorKind::Http
            .with_message("this kind of server has no route that empties its cache"))
    }

    /// The size at which the server cuts a prompt without saying so.
    async fn truncates_at(&self, _http: &Http, _model: &str) -> Option<u64> {
        None
    }
}

/// How a request field can keep a request from the prefix cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    None,
    /// The cache can be turned off for one request.
    Bypass,
    /// Requests can be put in separate caches.
    Salt,
}

struct Generic;

impl Family for Generic {}

/// A server that has answered.
pub struct Server {
    pub http: Http,
    /// Without secrets, and so only for showing and recording.
    pub facts: ServerInfo,
    /// The model that requests name.
    pub model: String,
    /// The ids in its model list. Empty if it has none.
    pub models: Vec<String>,
    /// Where its Prometheus page is, if it has one.
    page: Option<(Http, reqwest::Url)>,
}

impl Server {
    /// Finds out what answers at `http`. Only the inference route is required, so a missing route is no failure.
    pub async fn detect(
        http: Http,
        declared: Option<ServerKind>,
        model: Option<&str>,
        page: Option<(Http, reqwest::Url)>,
    ) -> Result<Self, RequestError> {
        let listed = match http.get("/v1/models").await {
            Ok(list) => list["data"].as_array().cloned().unwrap_or_default(),
            Err(fault)
                if model.is_some()
                    && matches!(
                        fault.kind,
                        RequestErrorKind::Http | RequestErrorKind::WrongKind
                    ) =>
            {
                Vec::new()
            }
            Err(fault) => return Err(fault),
        };
        let names = |entry: &Value| -> Vec<String> {
            let aliases = entry["aliases"].as_array().into_iter().flatten();
            [&entry["id"]]
                .into_iter()
                .chain(aliases)
                .filter_map(Value::as_str)
                .map(String::from)
                .collect()
        };
        let named = listed
            .iter()
            .find(|entry| model.is_some_and(|model| names(entry).iter().any(|name| name == model)));
        let entry = named.or(listed.first()).unwrap_or(&Value::Null);
        let nameless = || {
            RequestErrorKind::WrongKind
                .with_message("the server lists no model; give the endpoint a `model`")
        };
        let model = model
            .or(entry["id"].as_str())
            .ok_or_else(nameless)?
            .to_owned();
        let mut kind = declared;
        for candidate in ServerKind::DETECTABLE {
            if kind.is_none() && candidate.family().recognises(&http, entry).await {
                kind = Some(candidate);
            }
        }
        let kind = kind.unwrap_or_default();
        let page = page.or_else(|| {
            kind.family()
                .series()
                .map(|_| (http.clone(), http.link.url("/metrics")))
        });
        let mut facts = ServerInfo {
            kind,
            model: http.link.redactor.redact(&model),
            url: Some(http.link.public_url()),
            ..ServerInfo::default()
        };
        let mut server = Self {
            http,
            model,
            facts: ServerInfo::default(),
            models: listed.iter().flat_map(names).collect(),
            page,
        };
        let page = server.page().await.and_then(Result::ok);
        kind.family()
            .describe(&server.http, entry, page.as_ref(), &mut facts)
            .await;
        let secrets = &server.http.link.redactor;
        facts.version = facts.version.map(|version| secrets.redact(&version));
        facts
            .settings
            .values_mut()
            .for_each(|setting| secrets.redact_json(setting));
        server.facts = facts;
        Ok(server)
    }

    pub fn family(&self) -> &'static dyn Family {
        self.facts.kind.family()
    }

    /// None if the server is not known to have a page.
    pub async fn page(&self) -> Option<Result<MetricsPage, RequestError>> {
        let (http, url) = self.page.as_ref()?;
        Some(http.page(url).await)
    }

    /// Whether the server would take `model`, as far as its list shows.
    pub fn serves(&self, model: &str) -> bool {
        // Ollama adds `:latest`, and SGLang names an adapter as `base:adapter`.
        let base = model
            .split_once(':')
            .filter(|_| self.facts.kind == ServerKind::Sglang)
            .map(|(base, _)| base);
        let matches = |id: &String| {
            id == model || id.strip_suffix(":latest") == Some(model) || Some(id.as_str()) == base
        };
        self.facts.kind == ServerKind::Generic
            || self.models.is_empty()
            || self.models.iter().any(matches)
    }
}

/// The fields of `from` that are in `names` and set.
fn allowed(from: &Value, names: &[&str]) -> Object {
    names
        .iter()
        .filter(|name| !from[**name].is_null())
        .map(|name| (name.to_string(), from[*name].clone()))
        .collect()
}

/// The request that vLLM's and SGLang's `/tokenize` both take, with all that the chat template will see.
fn tokenize_request(ask: &GenerationRequest, input: PromptFormat) -> Value {
    if matches!(input, PromptFormat::Text | PromptFormat::Batch) || ask.templated.is_some() {
        return serde_json::json!({ "model": ask.model, "prompt": ask.bare_prompt() });
    }
    let mut request = ask.template_fields();
    const SEEN_BY_TEMPLATE: [&str; 7] = [
        "tools",
        "tool_choice",
        "reasoning_effort",
        "chat_template",
        "chat_template_kwargs",
        "add_generation_prompt",
        "continue_final_message",
    ];
    crate::json::merge(&mut request, &allowed(&ask.extra, &SEEN_BY_TEMPLATE).into());
    request["model"] = ask.model.clone().into();
    request["messages"] = ask.messages.clone().into();
    request
}

async fn post_tokenize(
    http: &Http,
    request: &Value,
    want_ids: bool,
) -> Result<Option<Tokens>, RequestError> {
    #[derive(Deserialize)]
    struct Ids {
        tokens: Vec<u32>,
    }
    if !want_ids {
        return http.post_if_served("/tokenize", request).await;
    }
    let ids: Option<Ids> = http.post_if_served("/tokenize", request).await?;
    Ok(ids.map(|Ids { tokens }| Tokens {
        count: tokens.len() as u64,
        ids: Some(tokens),
    }))
}
