//! SGLang's native `/generate`, whose events repeat everything so far unless the server streams
//! increments.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::errors::{parse, unexpected};
use super::event::{Event, Usage};
use super::logprobs::{self, TokenChoice};
use super::protocol::{Decoder, Protocol};
use super::request::GenerationRequest;
use crate::json::{Object, without_nulls};
use crate::request_error::{RequestError, RequestErrorKind};
use crate::results::Speculation;

pub struct Generate;

impl Protocol for Generate {
    fn route(&self) -> &'static str {
        "/generate"
    }

    fn body(&self, request: &GenerationRequest) -> Value {
        let sampling = without_nulls(json!({
            "max_new_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "sampling_seed": request.seed,
            "ignore_eos": request.ignore_eos,
        }));
        let mut body = json!({ "stream": request.stream, "sampling_params": sampling });
        if let Some(count) = request.top_logprobs() {
            body["return_logprob"] = true.into();
            body["top_logprobs_num"] = count.into();
        }
        let prompt = request.bare_prompt();
        let field = if prompt.is_array() {
            "input_ids"
        } else {
            "text"
        };
        body[field] = prompt;
        body
    }

    fn decoder(&self, request: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(GenerateDecoder {
            wants_logprobs: request.logprobs,
            ..GenerateDecoder::default()
        })
    }
}

/// Text and ids stay raw: decoding all that each event repeats would cost the square of the reply's
/// length.
#[derive(Deserialize)]
struct Generation<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    output_ids: Option<&'a RawValue>,
    meta_info: &'a RawValue,
}

#[derive(Deserialize)]
struct MetaInfo {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    finish_reason: Option<FinishReason>,
}

#[derive(Deserialize)]
struct FinishReason {
    #[serde(rename = "type")]
    kind: String,
    message: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum StreamMode {
    /// The first event looks the same either way.
    #[default]
    Unknown,
    Cumulative,
    Incremental,
}

#[derive(Default)]
struct GenerateDecoder {
    wants_logprobs: bool,
    /// The tokens whose log-probabilities have been passed on.
    scored: usize,
    tokens: u64,
    mode: StreamMode,
    /// The last event's ids and text, as they were written between their brackets and quotes.
    ids: String,
    text: String,
}

fn between(raw: Option<&RawValue>, open: char, close: char) -> Option<&str> {
    raw?.get().strip_prefix(open)?.strip_suffix(close)
}

fn contradiction(why: &str) -> RequestError {
    RequestErrorKind::Malformed.with_message(format!("the stream contradicts itself: {why}"))
}

fn unescape(escaped: &str) -> Result<String, RequestError> {
    parse(&format!("\"{escaped}\""))
}

impl GenerateDecoder {
    /// Checks an event's ids against its own count and the events before, and returns the new
    /// count.
    fn count(&mut self, ids: Option<&str>, reported: Option<u64>) -> Result<u64, RequestError> {
        let Some(ids) = ids.map(str::trim) else {
            return reported.ok_or_else(|| contradiction("an event has no token count"));
        };
        let listed = if ids.is_empty() {
            0
        } else {
            memchr::memchr_iter(b',', ids.as_bytes()).count() as u64 + 1
        };
        // `12` does not continue into `123`.
        let continues = ids.strip_prefix(&self.ids).is_some_and(|rest| {
            self.ids.is_empty() || !rest.starts_with(|c: char| c.is_ascii_digit())
        });
        if self.mode == StreamMode::Unknown && self.tokens > 0 {
            let is_cumulative = reported.map_or(continues, |reported| reported == listed);
            self.mode = if is_cumulative {
                StreamMode::Cumulative
            } else {
                StreamMode::Incremental
            };
        }
        let tokens = match self.mode {
            StreamMode::Cumulative if continues => listed,
            StreamMode::Cumulative => {
                return Err(contradiction(
                    "its token ids do not begin with those sent before",
                ));
            }
            StreamMode::Incremental | StreamMode::Unknown => self.tokens + listed,
        };
        if let Some(reported) = reported
            && reported != tokens
        {
            return Err(contradiction(&format!(
                "it has emitted {tokens} token ids, and counts {reported}"
            )));
        }
        ids.clone_into(&mut self.ids);
        Ok(tokens)
    }

    /// A stream that repeats them all is read at its end, since each event has all before it.
    fn new_logprobs(
        &mut self,
        meta: &RawValue,
        is_last: bool,
    ) -> Result<Vec<TokenChoice>, RequestError> {
        if !self.wants_logprobs || (self.mode == StreamMode::Cumulative && !is_last) {
            return Ok(Vec::new());
        }
        let mut choices = logprobs::from_meta_info(&parse(meta.get())?);
        if choices.len() as u64 == self.tokens {
            choices.drain(..self.scored.min(choices.len()));
        }
        self.scored += choices.len();
        Ok(choices)
    }

    fn new_text(&mut self, escaped: &str) -> Result<String, RequestError> {
        let new = match (self.mode, escaped.strip_prefix(&self.text)) {
            (StreamMode::Incremental, _) | (StreamMode::Unknown, None) => unescape(escaped)?,
            (_, Some(added)) => unescape(added)?,
            // The server took text back, as it does with a stop string.
            (StreamMode::Cumulative, None) => {
                let before = unescape(&self.text)?;
                let now = unescape(escaped)?;
                let common = before
                    .chars()
                    .zip(now.chars())
                    .take_while(|(a, b)| a == b)
                    .count();
                now.chars().skip(common).collect()
            }
        };
        escaped.clone_into(&mut self.text);
        Ok(new)
    }
}

impl Decoder for GenerateDecoder {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        if let Some(end) = Event::end_marker(data) {
            return Ok(end);
        }
        let generation: Generation = parse(data)?;
        let meta: MetaInfo = parse(generation.meta_info.get())?;
        if let Some(finish) = &meta.finish_reason
            && finish.kind == "abort"
        {
            let message = finish
                .message
                .as_deref()
                .unwrap_or("the server aborted the request");
            return Err(RequestErrorKind::Aborted.with_message(message));
        }
        self.tokens = self.count(
            between(generation.output_ids, '[', ']'),
            meta.completion_tokens,
        )?;
        let text = self.new_text(between(generation.text, '"', '"').unwrap_or_default())?;
        let mut event = Event {
            answer: text.into(),
            logprobs: self.new_logprobs(generation.meta_info, meta.finish_reason.is_some())?,
            usage: Usage {
                prompt: meta.prompt_tokens,
                cached: meta.cached_tokens,
                output: Some(self.tokens),
                reasoning: None,
            },
            running: (self.tokens > 0).then_some(self.tokens),
            ..Event::default()
        };
        if let Some(finish) = meta.finish_reason {
            event.finish = Some(finish.kind);
            let details = serde_json::from_str::<Object>(generation.meta_info.get()).ok();
            event.details = details.map(|mut fields| {
                // Token ids are the reply's text in another form.
                fields.retain(|name, _| !name.contains("logprobs"));
                fields.into()
            });
            event.speculation = event.details.as_ref().and_then(speculation);
        }
        Ok(event)
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        parse::<Generation>(body).map_err(|_| unexpected("a generation", body))?;
        self.event(body)
    }
}

/// The speculation in a `meta_info`, or in the `spec_tokens_details` that chat replies can carry.
pub fn speculation(fields: &Value) -> Option<Speculation> {
    let fields = match fields.get("spec_tokens_details") {
        Some(details) => details.get(0).unwrap_or(details),
        None => fields,
    };
    Some(Speculation {
        drafted: fields["spec_num_proposed_drafts"].as_u64()?,
        accepted: fields["spec_num_correct_drafts"].as_u64()?,
        rounds: fields["spec_verify_ct"].as_u64(),
    })
}
