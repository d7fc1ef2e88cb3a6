//! SGLang's native `/generate`, whose events repeat everything so far unless the server streams increments.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::errors::{parse, unexpected};
use super::{
    Decoder, Event, GenerationRequest, PromptFormat, Protocol, Speculation, Usage, done, owned,
};
use crate::json::without_nulls;
use crate::request_error::{RequestError, RequestErrorKind};

pub struct Generate;

impl Protocol for Generate {
    fn route(&self) -> &'static str {
        "/generate"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Templated
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        let sampling = without_nulls(json!({
            "max_new_tokens": ask.max_tokens,
            "temperature": ask.temperature,
            "top_p": ask.top_p,
            "sampling_seed": ask.seed,
            "ignore_eos": ask.ignore_eos,
        }));
        let (mut body, prompt) = (
            json!({ "stream": ask.stream, "sampling_params": sampling }),
            ask.bare_prompt(),
        );
        let field = if prompt.is_array() {
            "input_ids"
        } else {
            "text"
        };
        body[field] = prompt;
        body
    }

    fn decoder(&self, _: &GenerationRequest) -> Box<dyn Decoder> {
        Box::<Stream>::default()
    }
}

/// Text and ids stay raw: decoding all that each event repeats would cost the square of the reply's length.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    output_ids: Option<&'a RawValue>,
    meta_info: &'a RawValue,
}

#[derive(Deserialize)]
struct Meta {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    finish_reason: Option<Finish>,
}

#[derive(Deserialize)]
struct Finish {
    #[serde(rename = "type")]
    kind: String,
    message: Option<String>,
}

#[derive(Default)]
struct Stream {
    tokens: u64,
    /// Unknown until the second event, since the first looks the same either way.
    cumulative: Option<bool>,
    /// The last event's ids and text, as they were written between their brackets and quotes.
    ids: String,
    text: String,
}

fn inside(raw: Option<&RawValue>, open: char, close: char) -> Option<&str> {
    raw?.get().strip_prefix(open)?.strip_suffix(close)
}

fn contradiction(why: String) -> RequestError {
    RequestErrorKind::Malformed.with_message(format!("the stream contradicts itself: {why}"))
}

impl Stream {
    /// Checks an event's ids against its count and the events before, and returns the new count.
    fn count(
        &mut self,
        ids: Option<&str>,
        without_nulls: Option<u64>,
    ) -> Result<u64, RequestError> {
        let Some(ids) = ids.map(str::trim) else {
            return without_nulls
                .ok_or_else(|| contradiction("an event has no token count".into()));
        };
        let listed = if ids.is_empty() {
            0
        } else {
            memchr::memchr_iter(b',', ids.as_bytes()).count() as u64 + 1
        };
        let continues = ids.strip_prefix(&self.ids).is_some_and(|rest| {
            self.ids.is_empty() || !rest.starts_with(|c: char| c.is_ascii_digit())
        });
        if self.tokens > 0 {
            self.cumulative.get_or_insert(
                without_nulls.map_or(continues, |without_nulls| without_nulls == listed),
            );
        }
        let tokens = if self.cumulative == Some(true) {
            listed
        } else {
            self.tokens + listed
        };
        if self.cumulative == Some(true) && !continues {
            return Err(contradiction(
                "its token ids do not begin with those sent before".into(),
            ));
        }
        if let Some(without_nulls) = without_nulls.filter(|&without_nulls| without_nulls != tokens)
        {
            return Err(contradiction(format!(
                "it has emitted {tokens} token ids, and counts {stated}"
            )));
        }
        ids.clone_into(&mut self.ids);
        Ok(tokens)
    }

    fn new_text(&mut self, escaped: &str) -> Result<String, RequestError> {
        let unescape = |escaped: &str| parse::<String>(&format!("\"{escaped}\""));
        let new = match escaped
            .strip_prefix(&self.text)
            .filter(|_| self.cumulative != Some(false))
        {
            Some(rest) => unescape(rest)?,
            None if self.cumulative != Some(true) => unescape(escaped)?,
            // The server took text back, as it does with a stop string.
            None => {
                let (before, now) = (unescape(&self.text)?, unescape(escaped)?);
                now.chars()
                    .skip(
                        before
                            .chars()
                            .zip(now.chars())
                            .take_while(|(a, b)| a == b)
                            .count(),
                    )
                    .collect()
            }
        };
        escaped.clone_into(&mut self.text);
        Ok(new)
    }
}

impl Decoder for Stream {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        if let Some(end) = done(data) {
            return Ok(end);
        }
        let chunk: Chunk = parse(data)?;
        let meta: Meta = parse(chunk.meta_info.get())?;
        if let Some(Finish { message, .. }) = meta
            .finish_reason
            .as_ref()
            .filter(|finish| finish.kind == "abort")
        {
            return Err(RequestErrorKind::Aborted.with_message(
                message
                    .as_deref()
                    .unwrap_or("the server aborted the request"),
            ));
        }
        let tokens = self.count(inside(chunk.output_ids, '[', ']'), meta.completion_tokens)?;
        self.tokens = tokens;
        let details = meta
            .finish_reason
            .as_ref()
            .and_then(|_| owned(chunk.meta_info));
        Ok(Event {
            answer: Cow::Owned(self.new_text(inside(chunk.text, '"', '"').unwrap_or_default())?),
            usage: Usage {
                prompt: meta.prompt_tokens,
                cached: meta.cached_tokens,
                output: Some(tokens),
                reasoning: None,
            },
            running: Some(tokens).filter(|&tokens| tokens > 0),
            finish: meta.finish_reason.map(|finish| finish.kind),
            speculation: details.as_ref().and_then(speculation),
            details,
            ..Event::default()
        })
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        parse::<Chunk>(body).map_err(|_| unexpected("a generation", body))?;
        self.event(body)
    }
}

/// The speculation in a `meta_info`, or in the `spec_tokens_details` that chat replies can carry.
pub fn speculation(fields: &Value) -> Option<Speculation> {
    let fields = fields
        .get("spec_tokens_details")
        .map_or(fields, |details| details.get(0).unwrap_or(details));
    Some(Speculation {
        drafted: fields["spec_num_proposed_drafts"].as_u64()?,
        accepted: fields["spec_num_correct_drafts"].as_u64()?,
        rounds: fields["spec_verify_ct"].as_u64(),
    })
}
