//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::errors::{parse_value, unexpected};
use super::{
    Decoder, Event, GenerationRequest, PromptFormat, Protocol, ToolCallDelta, Usage, bearer, done,
    text_of,
};
use crate::json::{Object, without_nulls};
use crate::request_error::RequestError;

pub struct Messages;

impl Protocol for Messages {
    fn route(&self) -> &'static str {
        "/v1/messages"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Messages
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        let (system, turns): (Vec<_>, Vec<_>) = ask
            .messages
            .iter()
            .partition(|message| message["role"] == "system");
        let system: Vec<_> = system
            .iter()
            .map(|message| text_of(&message["content"]))
            .collect();
        let tool = |tool: &Value| {
            let schema = tool
                .get("parameters")
                .cloned()
                .unwrap_or(json!({ "type": "object" }));
            without_nulls(
                json!({ "name": tool["name"], "description": tool["description"], "input_schema": schema }),
            )
        };
        without_nulls(json!({
            "model": ask.model,
            "system": (!system.is_empty()).then(|| system.join("\n\n")),
            "messages": turns.into_iter().map(turn).collect::<Vec<_>>(),
            "stream": ask.stream,
            "max_tokens": ask.max_tokens,
            "temperature": ask.temperature,
            "top_p": ask.top_p,
            "seed": ask.seed,
            "ignore_eos": ask.ignore_eos,
            "output_config": ask.reasoning_effort.as_ref().map(|effort| json!({ "effort": effort })),
            "chat_template_kwargs": ask.thinking_switch(),
            "tools": (!ask.tools.is_empty()).then(|| ask.tools.iter().map(tool).collect::<Vec<_>>()),
        }))
    }

    fn decoder(&self, _: &GenerationRequest) -> Box<dyn Decoder> {
        Box::<Stream>::default()
    }

    /// Anthropic reads `x-api-key`; the open servers that copy its API read a bearer token.
    fn headers(&self, key: Option<&str>) -> Vec<(String, String)> {
        let keys = key
            .into_iter()
            .flat_map(|key| [bearer(key), ("x-api-key".into(), key.into())]);
        keys.chain([("anthropic-version".into(), "2023-06-01".into())])
            .collect()
    }
}

/// A chat message as a turn.
fn turn(message: &Value) -> Value {
    if message["role"] == "tool" {
        let result = json!({ "type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"] });
        return json!({ "role": "user", "content": [result] });
    }
    let block = |part: &Value| {
        let Some(url) = part["image_url"]["url"].as_str() else {
            return part.clone();
        };
        let source = match url
            .strip_prefix("data:")
            .and_then(|rest| rest.split_once(";base64,"))
        {
            Some((kind, data)) => json!({ "type": "base64", "media_type": kind, "data": data }),
            None => json!({ "type": "url", "url": url }),
        };
        json!({ "type": "image", "source": source })
    };
    let tool_use = |call: &Value| {
        let input: Object = call["function"]["arguments"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        json!({ "type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": input })
    };
    let content = match (&message["content"], message["tool_calls"].as_array()) {
        (Value::Array(parts), _) => parts.iter().map(block).collect(),
        (text, Some(calls)) => {
            let said = text
                .as_str()
                .map(|text| json!({ "type": "text", "text": text }));
            said.into_iter().chain(calls.iter().map(tool_use)).collect()
        }
        (text, None) => text.clone(),
    };
    json!({ "role": message["role"], "content": content })
}

/// The prompt's count comes in parts, any of which a later event may restate.
#[derive(Default)]
struct Stream {
    uncached: Option<u64>,
    read: Option<u64>,
    written: Option<u64>,
}

impl Stream {
    fn usage(&mut self, counts: &Value) -> Usage {
        self.uncached = counts["input_tokens"].as_u64().or(self.uncached);
        self.read = counts["cache_read_input_tokens"].as_u64().or(self.read);
        self.written = counts["cache_creation_input_tokens"]
            .as_u64()
            .or(self.written);
        let prompt = self.uncached.map(|count| {
            self.read
                .into_iter()
                .chain(self.written)
                .fold(count, u64::saturating_add)
        });
        Usage {
            prompt,
            cached: self.read,
            output: counts["output_tokens"].as_u64(),
            reasoning: None,
        }
    }
}

/// Adds a block, or a delta of one, to an event.
fn add(event: &mut Event, index: u64, block: &Value) {
    let string = |key: &str| block[key].as_str().unwrap_or_default().to_owned();
    event.answer.to_mut().push_str(&string("text"));
    event.reasoning.to_mut().push_str(&string("thinking"));
    if block["type"] == "tool_use" || block["type"] == "input_json_delta" {
        let input = block["input"]
            .as_object()
            .filter(|input| !input.is_empty())
            .map(|_| block["input"].to_string());
        event.calls.push(ToolCallDelta {
            index,
            id: string("id"),
            name: string("name"),
            arguments: input.unwrap_or(string("partial_json")),
        });
    }
}

/// The reason in the other APIs' words, so that one `expect` serves them all.
fn finish(reason: &Value) -> Option<String> {
    let reason = match reason.as_str()? {
        "end_turn" | "stop_sequence" => "stop",
        "max_tokens" => "length",
        "tool_use" => "tool_calls",
        other => other,
    };
    Some(reason.into())
}

impl Decoder for Stream {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        if let Some(end) = done(data) {
            return Ok(end);
        }
        let (fields, mut event) = (parse_value(data)?, Event::default());
        let index = fields["index"].as_u64().unwrap_or_default();
        match fields["type"].as_str().unwrap_or_default() {
            // Its output count is a placeholder.
            "message_start" => {
                event.usage = Usage {
                    output: None,
                    ..self.usage(&fields["message"]["usage"])
                }
            }
            "content_block_start" => add(&mut event, index, &fields["content_block"]),
            "content_block_delta" => add(&mut event, index, &fields["delta"]),
            "message_delta" => {
                (event.usage, event.finish) = (
                    self.usage(&fields["usage"]),
                    finish(&fields["delta"]["stop_reason"]),
                )
            }
            "message_stop" => event.done = true,
            _ => {}
        }
        Ok(event)
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        let message = parse_value(body)
            .ok()
            .filter(|message| message["content"].is_array());
        let message = message.ok_or_else(|| unexpected("a message", body))?;
        let mut event = Event {
            usage: self.usage(&message["usage"]),
            finish: finish(&message["stop_reason"]),
            ..Event::default()
        };
        (0..)
            .zip(message["content"].as_array().into_iter().flatten())
            .for_each(|(index, block)| add(&mut event, index, block));
        Ok(event)
    }
}
