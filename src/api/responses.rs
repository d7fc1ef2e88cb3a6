//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::errors::{parse_value, unexpected};
use super::{
    Decoder, Event, GenerationRequest, PromptFormat, Protocol, ToolCallDelta, Usage, done, text_of,
};
use crate::json::{merge, without_nulls};
use crate::request_error::{RequestError, RequestErrorKind};

pub struct Responses;

impl Protocol for Responses {
    fn route(&self) -> &'static str {
        "/v1/responses"
    }

    fn input(&self) -> PromptFormat {
        PromptFormat::Messages
    }

    fn body(&self, ask: &GenerationRequest) -> Value {
        let tool = |function: &Value| {
            let mut tool = json!({ "type": "function" });
            merge(&mut tool, function);
            tool
        };
        without_nulls(json!({
            "model": ask.model,
            "input": ask.messages.iter().flat_map(items).collect::<Vec<_>>(),
            "stream": ask.stream,
            "max_output_tokens": ask.max_tokens,
            "temperature": ask.temperature,
            "top_p": ask.top_p,
            "seed": ask.seed,
            "ignore_eos": ask.ignore_eos,
            "reasoning": ask.reasoning_effort.as_ref().map(|effort| json!({ "effort": effort })),
            "chat_template_kwargs": ask.thinking_switch(),
            "tools": (!ask.tools.is_empty()).then(|| ask.tools.iter().map(tool).collect::<Vec<_>>()),
        }))
    }

    fn decoder(&self, _: &GenerationRequest) -> Box<dyn Decoder> {
        Box::new(Self)
    }
}

/// A chat message as input items.
fn items(message: &Value) -> Vec<Value> {
    if message["role"] == "tool" {
        return vec![
            json!({ "type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"] }),
        ];
    }
    let part = |part: &Value| match part.get("image_url") {
        Some(image) => {
            json!({ "type": "input_image", "image_url": image["url"], "detail": "auto" })
        }
        None => json!({ "type": "input_text", "text": part["text"] }),
    };
    let content = message["content"]
        .as_array()
        .map_or(message["content"].clone(), |parts| {
            parts.iter().map(part).collect()
        });
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
        let function = &call["function"];
        json!({ "type": "function_call", "call_id": call["id"], "name": function["name"], "arguments": function["arguments"] })
    });
    let said = (!content.is_null())
        .then(|| json!({ "type": "message", "role": message["role"], "content": content }));
    said.into_iter().chain(calls).collect()
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn call(index: u64, item: &Value) -> ToolCallDelta {
    ToolCallDelta {
        index,
        id: string(&item["call_id"]),
        name: string(&item["name"]),
        arguments: string(&item["arguments"]),
    }
}

/// The event that a finished response stands for.
fn closing<'a>(response: &Value) -> Result<Event<'a>, RequestError> {
    let finish = match (
        response["status"].as_str(),
        response["incomplete_details"]["reason"].as_str(),
    ) {
        (Some("completed"), _) => "stop",
        (Some("incomplete"), None | Some("max_output_tokens")) => "length",
        (Some("incomplete"), Some(reason)) => reason,
        (status, _) => {
            let words = response["error"]["message"]
                .as_str()
                .or(status)
                .unwrap_or("the response has no status");
            return Err(RequestErrorKind::Aborted.with_message(words));
        }
    };
    let counts = &response["usage"];
    let usage = Usage {
        prompt: counts["input_tokens"].as_u64(),
        cached: counts["input_tokens_details"]["cached_tokens"].as_u64(),
        output: counts["output_tokens"].as_u64(),
        reasoning: counts["output_tokens_details"]["reasoning_tokens"].as_u64(),
    };
    Ok(Event {
        usage,
        finish: Some(finish.into()),
        done: true,
        ..Event::default()
    })
}

impl Decoder for Responses {
    fn event<'a>(&mut self, data: &'a str) -> Result<Event<'a>, RequestError> {
        if let Some(end) = done(data) {
            return Ok(end);
        }
        let (fields, mut event) = (parse_value(data)?, Event::default());
        let index = fields["output_index"].as_u64().unwrap_or_default();
        match fields["type"]
            .as_str()
            .and_then(|kind| kind.strip_prefix("response."))
            .unwrap_or_default()
        {
            "output_text.delta" | "refusal.delta" => event.answer = string(&fields["delta"]).into(),
            "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                event.reasoning = string(&fields["delta"]).into()
            }
            "output_item.added" if fields["item"]["type"] == "function_call" => {
                event.calls.push(call(index, &fields["item"]))
            }
            "function_call_arguments.delta" => event.calls.push(ToolCallDelta {
                index,
                arguments: string(&fields["delta"]),
                ..ToolCallDelta::default()
            }),
            "completed" | "incomplete" | "failed" | "cancelled" => {
                return closing(&fields["response"]);
            }
            _ => {}
        }
        Ok(event)
    }

    fn whole<'a>(&mut self, body: &'a str) -> Result<Event<'a>, RequestError> {
        let response = parse_value(body)
            .ok()
            .filter(|response| response["output"].is_array());
        let response = response.ok_or_else(|| unexpected("a response", body))?;
        let mut event = closing(&response)?;
        for (index, item) in (0..).zip(response["output"].as_array().into_iter().flatten()) {
            match item["type"].as_str() {
                Some("message") => event.answer.to_mut().push_str(&text_of(&item["content"])),
                Some("reasoning") => event
                    .reasoning
                    .to_mut()
                    .push_str(&text_of(&item["content"])),
                Some("function_call") => event.calls.push(call(index, item)),
                _ => {}
            }
        }
        Ok(event)
    }
}
