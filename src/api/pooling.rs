//! Embeddings and rerank, which take a batch of texts and generate nothing.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::errors::unexpected;
use super::{Decoder, Event, GenerationRequest, PromptFormat, Protocol, Usage};
use crate::request_error::{RequestError, RequestErrorKind};

pub struct Embeddings;

impl Protocol for Embeddings {
    fn route(&self) -> &'static str {
        "/v1/embeddings"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Batch
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        json!({ "model": ask.model, "input": ask.texts().collect::<Vec<_>>() })
    }

    fn decoder(&self, ask: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(Results {
            wanted: ask.messages.len(),
        })
    }
}

/// The first text is the query, and the rest are the documents.
pub struct Rerank;

impl Protocol for Rerank {
    fn route(&self) -> &'static str {
        "/v1/rerank"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Batch
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        json!({ "model": ask.model, "query": ask.texts().next(), "documents": ask.texts().skip(1).collect::<Vec<_>>() })
    }

    fn decoder(&self, ask: &GenerationRequest) -> Box<dyn Decoder> {
        let documents = ask.messages.len().saturating_sub(1);
        Box::new(Results {
            wanted: ask.extra["top_n"]
                .as_u64()
                .map_or(documents, |top| documents.min(top as usize)),
        })
    }
}

struct Results {
    wanted: usize,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(alias = "results")]
    data: Vec<IgnoredAny>,
    #[serde(default)]
    usage: Value,
}

impl Decoder for Results {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        self.whole(data)
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        let reply = match body.trim_start().starts_with('[') {
            // SGLang's rerank gives a bare list.
            true => serde_json::from_str(body).map(|data| Reply {
                data,
                usage: Value::Null,
            }),
            false => serde_json::from_str(body),
        };
        let Reply { data, usage } = reply.map_err(|_| unexpected("a list of results", body))?;
        if data.len() != self.wanted {
            return Err(RequestErrorKind::Malformed.with_message(format!(
                "the reply has {} results for {} texts",
                data.len(),
                self.wanted
            )));
        }
        let usage = Usage {
            prompt: usage["prompt_tokens"]
                .as_u64()
                .or(usage["total_tokens"].as_u64()),
            ..Usage::default()
        };
        Ok(Event {
            usage,
            finish: Some("stop".into()),
            ..Event::default()
        })
    }
}
