//! One file for each API: it builds a request's body, and decodes replies into `Event`s. No I/O happens here.

mod chat;
mod completions;
mod errors;
mod fast_path;
mod messages;
mod openai;
mod pooling;
mod responses;
mod sglang;

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use errors::{error_message, unexpected};

use crate::json::without_nulls;
use crate::request_error::RequestError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// OpenAI's `/v1/chat/completions`.
    #[default]
    Chat,
    /// OpenAI's `/v1/completions`.
    Completions,
    /// SGLang's native `/generate`.
    Sglang,
    /// OpenAI's `/v1/responses`.
    Responses,
    /// Anthropic's `/v1/messages`.
    Messages,
    /// OpenAI's `/v1/embeddings`.
    Embeddings,
    /// `/v1/rerank`.
    Rerank,
}

impl Api {
    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::Chat => &chat::Chat,
            Self::Completions => &completions::Completions,
            Self::Sglang => &sglang::Generate,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
            Self::Embeddings => &pooling::Embeddings,
            Self::Rerank => &pooling::Rerank,
        }
    }
}

/// What an API takes as its prompt.
#[derive(Clone, Copy, PartialEq)]
pub enum PromptFormat {
    /// Messages, to which the server applies its chat template.
    Messages,
    /// Bare text.
    Text,
    /// Text or token ids to which the chat template has already been applied.
    Templated,
    /// Several texts, for which nothing is generated.
    Batch,
}

pub trait Protocol: Sync {
    fn route(&self) -> &'static str;
    fn input(&self) -> PromptFormat;
    fn body(&self, ask: &GenerationRequest) -> Value;
    fn decoder(&self, ask: &GenerationRequest) -> Box<dyn Decoder>;

    /// The headers that carry a key, and any others that the API requires.
    fn headers(&self, key: Option<&str>) -> Vec<(String, String)> {
        key.map(bearer).into_iter().collect()
    }
}

fn bearer(key: &str) -> (String, String) {
    ("authorization".into(), format!("Bearer {key}"))
}

pub trait Decoder: Send {
    /// Decodes the data of one streamed event.
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError>;
    /// Starts loading whatever `event` will need.
    fn prefetch(&self) {}
    /// Decodes a reply that was not streamed.
    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError>;
}

/// A request, before it is put into any API's words.
#[derive(Clone, Debug, Default)]
pub struct GenerationRequest {
    pub model: String,
    /// In OpenAI's chat layout. For a batch, one user message for each text.
    pub messages: Vec<Value>,
    /// The messages through a chat template: text, or a list of token ids.
    pub templated: Option<Value>,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub seed: Option<i64>,
    pub thinking: Option<bool>,
    pub reasoning_effort: Option<String>,
    pub ignore_eos: Option<bool>,
    /// Each with a `name`, and perhaps a `description` and `parameters`.
    pub tools: Vec<Value>,
    /// The user's own fields, merged over the body.
    pub extra: Value,
}

impl GenerationRequest {
    /// The text of each message.
    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.messages
            .iter()
            .map(|message| text_of(&message["content"]))
    }

    /// What an API without messages is sent.
    pub fn bare_prompt(&self) -> Value {
        self.templated
            .clone()
            .unwrap_or_else(|| self.texts().collect::<Vec<_>>().join("\n\n").into())
    }

    /// Everything besides the messages that a chat template can see.
    pub fn template_fields(&self) -> Value {
        let tools: Vec<Value> = self
            .tools
            .iter()
            .map(|tool| json!({ "type": "function", "function": tool }))
            .collect();
        without_nulls(json!({
            "tools": Some(tools).filter(|tools| !tools.is_empty()),
            "reasoning_effort": self.reasoning_effort,
            "chat_template_kwargs": self.thinking_switch(),
        }))
    }

    /// Models differ in what they call the switch, so both names are set.
    fn thinking_switch(&self) -> Option<Value> {
        self.thinking
            .map(|on| json!({ "thinking": on, "enable_thinking": on }))
    }
}

/// The text in a message's content, which is text or a list of parts.
pub fn text_of(content: &Value) -> Cow<'_, str> {
    match content {
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
        other => other.as_str().unwrap_or_default().into(),
    }
}

/// What one event, or one whole reply, said.
#[derive(Debug, Default, PartialEq)]
pub struct Event<'a> {
    pub reasoning: Cow<'a, str>,
    pub answer: Cow<'a, str>,
    pub calls: Vec<ToolCallDelta>,
    pub usage: Usage,
    /// The tokens generated so far, on an event that stands for a step of generation.
    pub running: Option<u64>,
    pub speculation: Option<Speculation>,
    pub finish: Option<String>,
    /// The server's own account of the request, such as llama.cpp's `timings`.
    pub details: Option<Value>,
    /// Nothing more will come.
    pub done: bool,
}

/// A fragment of a tool call. Fragments with one index join up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolCallDelta {
    pub index: u64,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub prompt: Option<u64>,
    pub cached: Option<u64>,
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
}

/// One request's speculative decoding, where the server reports it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Speculation {
    /// Tokens drafted.
    pub drafted: u64,
    /// Drafted tokens that were accepted.
    pub accepted: u64,
    /// Verification steps.
    pub rounds: Option<u64>,
}

/// Text that is borrowed unless it has escapes. A bare `Cow` inside an `Option` would always be copied.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn text(field: Option<Text<'_>>) -> Cow<'_, str> {
    field.unwrap_or_default().0
}

fn owned(raw: &RawValue) -> Option<Value> {
    serde_json::from_str(raw.get()).ok()
}

fn done<'a>(data: &str) -> Option<Event<'a>> {
    (data.trim() == "[DONE]").then(|| Event {
        done: true,
        ..Event::default()
    })
}
