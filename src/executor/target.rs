//! An endpoint whose server has answered: how to word a request for it, and what it can take.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Halt;
use super::cache_isolation::CacheIsolation;
use super::sources::{Sources, voices};
use crate::api::{GenerationRequest, Protocol};
use crate::http_url::parse_url;
use crate::json::{merge, without_nulls};
use crate::plan::PromptFormat;
use crate::plan::{Endpoint, Length, LoadedPlan, Problem, Workload};
use crate::planner::Cell;
use crate::prompt::ChatTemplate;
use crate::secret::means_no_key;
use crate::server::{CacheControl, Http, Server};
use crate::sim::Simulator;
use crate::text::{suggest, with_commas};
use crate::wire::{Connector, ConnectorSettings};

const DEFAULT_CACHE_BLOCK: u64 = 64;

pub struct Target {
    pub name: String,
    pub endpoint: Endpoint,
    pub server: Server,
    pub sim: Option<Simulator>,
    pub tokenizer: Option<tokenizers::Tokenizer>,
    template: Option<ChatTemplate>,
}

/// The endpoint without anything that only its real server has.
fn stand_in(endpoint: &Endpoint) -> Endpoint {
    let Endpoint {
        api,
        timeout,
        cold_by,
        max_context,
        poll,
        ..
    } = *endpoint;
    let Endpoint {
        sim,
        series,
        snapshots,
        chat_template,
        ..
    } = endpoint.clone();
    Endpoint {
        api,
        timeout,
        cold_by,
        max_context,
        poll,
        sim,
        series,
        snapshots,
        chat_template,
        ..Endpoint::default()
    }
}

fn link_settings(endpoint: &Endpoint, url: &str, loaded: &LoadedPlan) -> ConnectorSettings {
    let key = endpoint
        .key
        .as_ref()
        .map(secrecy::ExposeSecret::expose_secret)
        .filter(|key| !means_no_key(key));
    ConnectorSettings {
        url: url.into(),
        headers: crate::api::protocol(endpoint.api)
            .headers(key)
            .into_iter()
            .chain(endpoint.headers.clone())
            .collect(),
        secrets: loaded.dependencies.secrets.clone(),
        ca: endpoint.ca.as_ref().map(|file| loaded.path(file)),
        proxy: endpoint.proxy.clone().filter(|proxy| !proxy.is_empty()),
        connect_timeout: endpoint.timeout.connect.0,
    }
}

pub fn http_for(
    name: &str,
    endpoint: &Endpoint,
    url: &str,
    loaded: &LoadedPlan,
) -> Result<Http, Halt> {
    let mut settings = link_settings(endpoint, url, loaded);
    let origin = |url: &str| parse_url(url).ok().map(|url| url.origin());
    if endpoint
        .url
        .as_deref()
        .is_some_and(|own| origin(own) != origin(url))
    {
        settings.headers.clear();
    }
    let http = Connector::new(settings)
        .map_err(|error| error.to_string())
        .and_then(Http::new)
        .map_err(|why| loaded.refuse(&[Problem::at(&["endpoint", name], why)]))?;
    Ok(http.within(
        endpoint
            .timeout
            .first_token
            .0
            .min(endpoint.timeout.total.0)
            .max(endpoint.timeout.connect.0),
    ))
}

impl Target {
    /// Detects the server. It generates no token.
    pub async fn open(name: &str, loaded: &LoadedPlan, rehearsal: bool) -> Result<Self, Halt> {
        let planned = &loaded.plan.endpoint[name];
        let wrong =
            |key: &str, why: String| loaded.refuse(&[Problem::at(&["endpoint", name, key], why)]);
        let (endpoint, sim) = match rehearsal || planned.is_simulated() {
            true => (
                stand_in(planned),
                Some(Simulator::start(planned.sim_settings(), 0).map_err(Halt::failed)?),
            ),
            false => (planned.clone(), None),
        };
        let url = sim.as_ref().map_or_else(
            || endpoint.url.clone().unwrap_or_default(),
            |sim| format!("http://{}", sim.address),
        );
        let page = endpoint
            .metrics_url
            .as_ref()
            .map(|url| http_for(name, &endpoint, url, loaded))
            .transpose()?;
        let http = http_for(name, &endpoint, &url, loaded)?;
        let page = page.map(|page| (page.clone(), page.link.base.clone()));
        let page = page.or_else(|| {
            (!endpoint.series.is_empty()).then(|| (http.clone(), http.link.url("/metrics")))
        });
        let tokenizer = endpoint
            .tokenizer
            .as_ref()
            .map(|file| tokenizers::from_file(loaded.path(file)));
        let tokenizer = tokenizer
            .transpose()
            .map_err(|error| wrong("tokenizer", format!("cannot load the tokenizer: {error}")))?;
        let template = endpoint
            .chat_template
            .as_deref()
            .filter(|text| !text.is_empty())
            .map(ChatTemplate::new);
        let template = template
            .transpose()
            .map_err(|why| wrong("chat_template", why))?;
        let detected = Server::detect(
            http,
            endpoint.server,
            endpoint.model.as_deref().filter(|model| !model.is_empty()),
            page,
        )
        .await;
        let mut server =
            detected.map_err(|fault| Halt::failed(format!("endpoint `{name}`: {fault}")))?;
        server.facts.url.take_if(|_| sim.is_some());
        server.facts.simulated = server.facts.version.as_deref() == Some(crate::sim::VERSION);
        Ok(Self {
            name: name.into(),
            endpoint,
            server,
            sim,
            tokenizer,
            template,
        })
    }

    /// Asks the `probes` and `snapshots` routes. Some generate a token, so this comes before any counter is read.
    pub async fn greet(&mut self) -> Result<(), Halt> {
        for route in self.endpoint.probes.iter() {
            self.server.http.probe(route).await.map_err(|fault| {
                Halt::failed(format!("endpoint `{}` failed a probe: {fault}", self.name))
            })?;
        }
        self.server.facts.snapshots = self.snapshots().await;
        Ok(())
    }

    pub async fn snapshots(&self) -> indexmap::IndexMap<String, Value> {
        let snapshot =
            async |route: &String| (route.clone(), self.server.http.snapshot(route).await);
        futures::future::join_all(self.endpoint.snapshots.iter().map(snapshot))
            .await
            .into_iter()
            .collect()
    }

    /// What this server cannot do of `cells`.
    pub fn problems(&self, cells: &[Cell], sources: &Sources) -> Vec<Problem> {
        let facts = &self.server.facts;
        let limit = facts
            .max_context
            .into_iter()
            .chain(self.endpoint.max_context)
            .min()
            .unwrap_or(u64::MAX);
        let unknown = |model: &str, path: [&str; 3]| {
            let problem = || {
                Problem::at(
                    &path,
                    format!("endpoint `{}` serves no model `{model}`", self.name),
                )
                .help(suggest(model, &self.server.models))
            };
            (self.sim.is_none() && !self.server.serves(model)).then(problem)
        };
        let mut found: Vec<Problem> =
            unknown(&self.server.model, ["endpoint", &self.name, "model"])
                .into_iter()
                .collect();
        for (cell, (part, context)) in cells
            .iter()
            .filter(|cell| cell.endpoint == self.name)
            .flat_map(|cell| voices(cell).map(move |voice| (cell, voice)))
        {
            let most = |length: &Option<Length>| length.as_ref().map_or(0, Length::max);
            let (prompt, output) = (
                context.max(most(&part.workload.input_tokens)),
                most(&part.workload.max_tokens),
            );
            let (needed, what) = match &sources.get(part).trace {
                Some(trace) => (
                    trace.largest.0,
                    format!(
                        "line {} of the trace needs {} tokens",
                        trace.largest.1,
                        with_commas(trace.largest.0)
                    ),
                ),
                None => (
                    prompt + output,
                    format!(
                        "{} prompt and {} output tokens do not fit",
                        with_commas(prompt),
                        with_commas(output)
                    ),
                ),
            };
            let path = if context > 0 {
                ["bench", &cell.bench_name, "context"]
            } else {
                ["workload", &part.name, "max_tokens"]
            };
            found.extend((needed > limit).then(|| {
                Problem::at(
                    &path,
                    format!(
                        "{what}: endpoint `{}` has a limit of {}",
                        self.name,
                        with_commas(limit)
                    ),
                )
            }));
            found.extend(
                part.workload
                    .model
                    .as_ref()
                    .and_then(|model| unknown(model, ["workload", &part.name, "model"])),
            );
        }
        found
    }

    pub fn protocol(&self) -> &'static dyn Protocol {
        crate::api::protocol(self.endpoint.api)
    }

    pub fn link(&self) -> &Arc<Connector> {
        &self.server.http.link
    }

    pub fn cache_block(&self) -> u64 {
        self.endpoint
            .cache_block
            .or(self.server.facts.cache_block)
            .unwrap_or(DEFAULT_CACHE_BLOCK)
    }

    /// Whether each prompt must first go through the server's tokenize route, to get its chat template.
    pub fn needs_token_ids(&self) -> bool {
        self.endpoint.api.prompt_format() == PromptFormat::Templated && self.template.is_none()
    }

    pub fn ask(
        &self,
        workload: &Workload,
        messages: Vec<Value>,
        max_tokens: Option<u64>,
    ) -> Result<GenerationRequest, String> {
        let tool = |tool: &crate::plan::Tool| {
            without_nulls(
                json!({ "name": tool.name, "description": tool.description, "parameters": tool.parameters }),
            )
        };
        let mut ask = GenerationRequest {
            model: workload
                .model
                .clone()
                .filter(|_| self.sim.is_none())
                .unwrap_or_else(|| self.server.model.clone()),
            messages,
            templated: None,
            stream: workload.stream != Some(false)
                && self.endpoint.api.prompt_format() != PromptFormat::Batch,
            max_tokens,
            temperature: workload.temperature,
            top_p: workload.top_p,
            seed: workload.seed,
            thinking: workload.thinking,
            reasoning_effort: workload.reasoning_effort.clone(),
            ignore_eos: workload.ignore_eos,
            tools: workload.tools.iter().map(tool).collect(),
            extra: workload.body.clone().into(),
        };
        let template = self.template.as_ref().filter(|_| {
            matches!(
                self.endpoint.api.prompt_format(),
                PromptFormat::Text | PromptFormat::Templated
            )
        });
        ask.templated = template
            .map(|template| template.render(&ask))
            .transpose()?
            .map(Value::from);
        Ok(ask)
    }

    /// The API's own fields, then the vendor's, then the user's.
    pub fn body(&self, ask: &GenerationRequest, cache_isolation: &CacheIsolation) -> Vec<u8> {
        let mut body = self.protocol().body(ask);
        let cache = CacheControl {
            salt: cache_isolation.salt.as_deref(),
            bypass: cache_isolation.bypass,
        };
        merge(
            &mut body,
            &self
                .server
                .family()
                .request_fields(self.endpoint.api, ask.stream, cache),
        );
        merge(&mut body, &ask.extra);
        // Hosted reasoning models take only the newer name, and refuse a request that has both.
        let fields = body
            .as_object_mut()
            .filter(|fields| fields.contains_key("max_completion_tokens"));
        if let Some(cap) = fields.and_then(|fields| fields.shift_remove("max_tokens")) {
            body["max_completion_tokens"] = cap;
        }
        serde_json::to_vec(&body).unwrap_or_default()
    }
}
