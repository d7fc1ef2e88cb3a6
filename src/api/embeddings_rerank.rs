//! Embeddings and rerank, which take a batch of texts and generate nothing.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::errors::unexpected;
use super::event::{Event, Usage};
use super::protocol::{Decoder, Protocol};
use super::request::GenerationRequest;
use crate::request_error::{RequestError, RequestErrorKind};

pub struct Embeddings;

impl Protocol for Embeddings {
    fn route(&self) -> &'static str {
        "/v1/embeddings"
    }

    fn body(&self, request: &GenerationRequest) -> Value {
        let texts: Vec<_> = request.texts().collect();
        json!({ "model": request.model, "input": texts })
    }

    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(BatchDecoder {
            expected: request.messages.len(),
        })
    }
}

/// The first text is the query, and the rest are the documents.
pub struct Rerank;

impl Protocol for Rerank {
    fn route(&self) -> &'static str {
        "/v1/rerank"
    }

    fn body(&self, request: &GenerationRequest) -> Value {
        let mut texts = request.texts();
        let query = texts.next();
        let documents: Vec<_> = texts.collect();
        json!({ "model": request.model, "query": query, "documents": documents })
    }

    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder> {
        let documents = request.messages.len().saturating_sub(1);
        let expected = match request.extra["top_n"].as_u64() {
            Some(top) => documents.min(top as usize),
            None => documents,
        };
        Box::new(BatchDecoder { expected })
    }
}

struct BatchDecoder {
    /// How many results the reply must have.
    expected: usize,
}

#[derive(Deserialize)]
struct BatchReply {
    #[serde(alias = "results")]
    data: Vec<IgnoredAny>,
    #[serde(default)]
    usage: Value,
}

impl Decoder for BatchDecoder {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        self.whole(data)
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        // SGLang's rerank gives a bare list.
        let reply = if body.trim_start().starts_with('[') {
            serde_json::from_str(body).map(|data| BatchReply {
                data,
                usage: Value::Null,
            })
        } else {
            serde_json::from_str(body)
        };
        let BatchReply { data, usage } =
            reply.map_err(|_| unexpected("a list of results", body))?;
        if data.len() != self.expected {
            let message = format!(
                "the reply has {} results for {} texts",
                data.len(),
                self.expected
            );
            return Err(RequestErrorKind::Malformed.with_message(message));
        }
        let prompt = usage["prompt_tokens"]
            .as_u64()
            .or(usage["total_tokens"].as_u64());
        Ok(Event {
            usage: Usage {
                prompt,
                ..Usage::default()
            },
            finish: Some("stop".into()),
            ..Event::default()
        })
    }
}
