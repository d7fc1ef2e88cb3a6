//! What OpenAI's chat and completions APIs share: sampling fields, and the shape of a reply.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::errors::{parse, refuse, unexpected};
use super::fast_path::FastPath;
use super::{
    Decoder, Event, GenerationRequest, Speculation, Text, ToolCallDelta, Usage, done, owned, text,
};
use crate::json::without_nulls;
use crate::request_error::{RequestError, RequestErrorKind};

pub fn body(ask: &GenerationRequest, prompt_field: &str, prompt: Value) -> Value {
    let mut body = without_nulls(json!({
        "model": ask.model,
        "stream": ask.stream,
        "stream_options": ask.stream.then(|| json!({ "include_usage": true })),
        // Ollama ignores the newer name, `max_completion_tokens`.
        "max_tokens": ask.max_tokens,
        "temperature": ask.temperature,
        "top_p": ask.top_p,
        "seed": ask.seed,
        "ignore_eos": ask.ignore_eos,
    }));
    body[prompt_field] = prompt;
    body
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Counts>,
    error: Option<IgnoredAny>,
    /// llama.cpp's own account of the request so far.
    timings: Option<&'a RawValue>,
    /// SGLang's extensions.
    sglext: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u64>,
    #[serde(borrow, alias = "message")]
    delta: Option<Delta<'a>>,
    text: Option<Text<'a>>,
    finish_reason: Option<String>,
    meta_info: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Delta<'a> {
    role: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<Text<'a>>,
    refusal: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    reasoning_content: Option<Text<'a>>,
    tool_calls: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Timings {
    cache_n: Option<u64>,
    predicted_n: Option<u64>,
    draft_n: Option<u64>,
    draft_n_accepted: Option<u64>,
}

#[derive(Default)]
pub struct Chunks(FastPath);

impl Decoder for Chunks {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        if let Some(event) = self.0.cast(data).or_else(|| done(data)) {
            return Ok(event);
        }
        let event = decode(parse(data)?, data)?;
        self.0.learn(data, &event);
        Ok(event)
    }

    fn prefetch(&self) {
        self.0.prefetch();
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        match serde_json::from_str::<Chunk>(body) {
            Ok(chunk) if chunk.choices.is_some() => decode(chunk, body),
            _ => Err(unexpected("a completion", body)),
        }
    }
}

fn decode<'a>(chunk: Chunk<'a>, data: &str) -> Result<Event<'a>, RequestError> {
    if chunk.error.is_some() || chunk.choices.is_none() {
        refuse(data)?;
    }
    let timings: Timings = chunk
        .timings
        .map(|raw| parse(raw.get()))
        .transpose()?
        .unwrap_or_default();
    let mut event = Event {
        usage: chunk.usage.map(Usage::from).unwrap_or_default(),
        ..Event::default()
    };
    let mut choices = chunk.choices.unwrap_or_default();
    if choices.len() > 1
        || choices
            .iter()
            .any(|choice| choice.index.is_some_and(|index| index > 0))
    {
        return Err(RequestErrorKind::WrongKind
            .with_message("the reply has several choices, and one was asked for"));
    }
    let (is_closing, mut extensions) = (choices.is_empty(), chunk.sglext);
    if let Some(choice) = choices.pop() {
        let delta = choice.delta.unwrap_or_default();
        let first_given =
            |one: Option<Text<'a>>, other| text(one.filter(|text| !text.0.is_empty()).or(other));
        event.reasoning = first_given(delta.reasoning, delta.reasoning_content);
        event.answer = first_given(delta.content.or(choice.text), delta.refusal);
        event.calls = delta
            .tool_calls
            .iter()
            .flatten()
            .enumerate()
            .map(call_piece)
            .collect();
        event.finish = choice.finish_reason.filter(|reason| !reason.is_empty());
        extensions = extensions.or(choice.meta_info);
        // llama.cpp's role-only events can carry the count of the request before.
        let role_only = delta.role.is_some()
            && event.answer.is_empty()
            && event.reasoning.is_empty()
            && event.calls.is_empty();
        event.running = timings
            .predicted_n
            .or(event.usage.output)
            .filter(|&count| count > 0 && !role_only);
    }
    if is_closing || event.finish.is_some() {
        event.usage.cached = event.usage.cached.or(timings.cache_n);
        event.details = chunk.timings.and_then(owned);
        event.speculation = timings
            .speculation()
            .or_else(|| super::sglang::speculation(&owned(extensions?)?));
    }
    Ok(event)
}

fn call_piece((position, call): (usize, &Value)) -> ToolCallDelta {
    let string = |value: &Value| {
        if value.is_null() {
            String::new()
        } else {
            crate::json::to_text(value)
        }
    };
    ToolCallDelta {
        index: call["index"].as_u64().unwrap_or(position as u64),
        id: string(&call["id"]),
        name: string(&call["function"]["name"]),
        arguments: string(&call["function"]["arguments"]),
    }
}

impl Timings {
    fn speculation(&self) -> Option<Speculation> {
        let (drafted, accepted) = self.draft_n.zip(self.draft_n_accepted)?;
        // llama.cpp does not count rounds. Each step after the first token yields one token besides those accepted.
        Some(Speculation {
            drafted,
            accepted,
            rounds: self
                .predicted_n
                .and_then(|tokens| tokens.checked_sub(accepted.saturating_add(1))),
        })
    }
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        Self {
            prompt: counts.prompt_tokens,
            cached: counts
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens),
            output: counts.completion_tokens,
            reasoning: counts
                .completion_tokens_details
                .and_then(|details| details.reasoning_tokens)
                .or(counts.reasoning_tokens),
        }
    }
}
