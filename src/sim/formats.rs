//! A reply in the words of each API, streamed or whole.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::MODEL;
use super::engine::Progress;
use super::language::Reply;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Chat,
    Completions,
    Generate,
    Responses,
    Messages,
}

pub struct Writer {
    pub format: Format,
    pub reply: Arc<Reply>,
    pub prompt: usize,
    /// Whether every event carries the running count.
    pub counts: bool,
    pub sent: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Reasoning,
    Answer,
    Call,
}

fn data(out: &mut String, event: impl std::fmt::Display) {
    let _ = write!(out, "data: {event}\n\n");
}

impl Writer {
    /// The events that bring the stream up to `progress`.
    pub fn events(&mut self, progress: Progress) -> String {
        let (mut out, from, to) = (
            String::with_capacity(320),
            std::mem::replace(&mut self.sent, progress.generated),
            progress.generated,
        );
        if self.format == Format::Generate {
            data(&mut out, self.generation(progress));
        }
        let answer = if self.reply.tool.is_some() {
            Kind::Call
        } else {
            Kind::Answer
        };
        let split = self.reply.reasoning.clamp(from, to);
        for (kind, tokens) in [(Kind::Reasoning, from..split), (answer, split..to)]
            .into_iter()
            .filter(|(_, tokens)| !tokens.is_empty())
        {
            self.delta(&mut out, kind, tokens);
        }
        if to == self.reply.len {
            self.close(&mut out, progress);
        }
        out
    }

    fn delta(&self, out: &mut String, kind: Kind, tokens: Range<usize>) {
        let (text, count) = (self.reply.text(tokens.clone()), tokens.end);
        let tool = self
            .reply
            .tool
            .as_ref()
            .filter(|_| kind == Kind::Call && tokens.start == self.reply.reasoning);
        match self.format {
            Format::Generate => {}
            Format::Chat | Format::Completions => {
                let _ = write!(
                    out,
                    r#"data: {{"id":"sim","model":"{MODEL}","choices":[{{"index":0,"#
                );
                let _ = match (self.format, kind) {
                    (Format::Completions, _) => write!(out, r#""text":"{text}""#),
                    (_, Kind::Reasoning) => write!(out, r#""delta":{{"reasoning":"{text}"}}"#),
                    (_, Kind::Answer) => write!(out, r#""delta":{{"content":"{text}"}}"#),
                    (_, Kind::Call) => write!(
                        out,
                        r#""delta":{{"tool_calls":[{{"index":0,"id":{},"function":{{"name":{},"arguments":"{text}"}}}}]}}"#,
                        json!(tool.map(|_| "call_0")),
                        json!(tool)
                    ),
                };
                let _ = match self.counts {
                    true => write!(
                        out,
                        r#","finish_reason":null}}],"usage":{{"prompt_tokens":{},"completion_tokens":{count}}}}}"#,
                        self.prompt
                    ),
                    false => write!(out, r#","finish_reason":null}}]}}"#),
                };
                out.push_str("\n\n");
            }
            Format::Responses => {
                tool.iter().for_each(|name| data(out, json!({ "type": "response.output_item.added", "item": { "type": "function_call", "call_id": "call_0", "name": name } })));
                let kind =
                    ["reasoning_text", "output_text", "function_call_arguments"][kind as usize];
                data(
                    out,
                    format_args!(r#"{{"type":"response.{kind}.delta","delta":"{text}"}}"#),
                );
            }
            Format::Messages => {
                tool.iter().for_each(|name| data(out, json!({ "type": "content_block_start", "content_block": { "type": "tool_use", "id": "call_0", "name": name } })));
                let (kind, field) = [
                    ("thinking", "thinking"),
                    ("text", "text"),
                    ("input_json", "partial_json"),
                ][kind as usize];
                data(
                    out,
                    format_args!(
                        r#"{{"type":"content_block_delta","delta":{{"type":"{kind}_delta","{field}":"{text}"}}}}"#
                    ),
                );
            }
        }
    }

    fn close(&self, out: &mut String, progress: Progress) {
        let whole = self.whole(progress);
        match self.format {
            Format::Responses => {
                return data(
                    out,
                    json!({ "type": format!("response.{}", crate::json::to_text(&whole["status"])), "response": whole }),
                );
            }
            Format::Messages => {
                data(
                    out,
                    json!({ "type": "message_delta", "delta": { "stop_reason": whole["stop_reason"] }, "usage": whole["usage"] }),
                );
                return data(out, json!({ "type": "message_stop" }));
            }
            Format::Chat | Format::Completions => {
                data(
                    out,
                    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": self.reply.finish }] }),
                );
                data(out, json!({ "choices": [], "usage": whole["usage"] }));
            }
            Format::Generate => {}
        }
        data(out, "[DONE]");
    }

    /// Everything so far, as SGLang repeats it in every event.
    fn generation(&self, Progress { cached, generated }: Progress) -> String {
        let finish = (generated == self.reply.len).then(|| json!({ "type": self.reply.finish }));
        let meta = json!({ "prompt_tokens": self.prompt, "completion_tokens": generated, "cached_tokens": cached, "finish_reason": finish });
        format!(
            r#"{{"text":"{}","output_ids":[{}1000],"meta_info":{meta}}}"#,
            self.reply.text(0..generated),
            "1000,".repeat(generated - 1)
        )
    }

    pub fn whole(&self, progress: Progress) -> Value {
        let (
            Reply {
                reasoning,
                len,
                tool,
                finish,
                ..
            },
            prompt,
            cached,
        ) = (&*self.reply, self.prompt, progress.cached);
        let text = |tokens| {
            serde_json::from_str::<Value>(&format!("\"{}\"", self.reply.text(tokens)))
                .unwrap_or_default()
        };
        let (thought, answer) = (
            (*reasoning > 0).then(|| text(0..*reasoning)),
            text(*reasoning..*len),
        );
        match self.format {
            Format::Generate => {
                serde_json::from_str(&self.generation(progress)).unwrap_or_default()
            }
            Format::Chat | Format::Completions => {
                let calls = tool.as_ref().map(|name| json!([{ "id": "call_0", "type": "function", "function": { "name": name, "arguments": answer } }]));
                let mut choice = json!({ "index": 0, "finish_reason": finish });
                match self.format {
                    Format::Chat => {
                        choice["message"] = json!({ "role": "assistant", "reasoning": thought, "content": tool.is_none().then_some(answer), "tool_calls": calls })
                    }
                    _ => choice["text"] = text(0..*len),
                }
                let usage = json!({
                    "prompt_tokens": prompt, "completion_tokens": len, "total_tokens": prompt + len,
                    "prompt_tokens_details": { "cached_tokens": cached }, "completion_tokens_details": { "reasoning_tokens": reasoning },
                });
                json!({ "id": "sim", "model": MODEL, "choices": [choice], "usage": usage })
            }
            Format::Responses => {
                let said = match tool {
                    Some(name) => {
                        json!({ "type": "function_call", "call_id": "call_0", "name": name, "arguments": answer })
                    }
                    None => {
                        json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": answer }] })
                    }
                };
                let output: Vec<Value> = thought
                    .map(|text| json!({ "type": "reasoning", "content": [{ "text": text }] }))
                    .into_iter()
                    .chain([said])
                    .collect();
                let usage = json!({ "input_tokens": prompt, "output_tokens": len, "input_tokens_details": { "cached_tokens": cached } });
                json!({ "status": if *finish == "length" { "incomplete" } else { "completed" }, "output": output, "usage": usage })
            }
            Format::Messages => {
                let input = answer
                    .as_str()
                    .and_then(|text| serde_json::from_str::<Value>(text).ok());
                let said = tool.as_ref().map_or(
                    json!({ "type": "text", "text": answer }),
                    |name| json!({ "type": "tool_use", "id": "call_0", "name": name, "input": input }),
                );
                let content: Vec<Value> = thought
                    .map(|text| json!({ "type": "thinking", "thinking": text }))
                    .into_iter()
                    .chain([said])
                    .collect();
                let reason = if *finish == "length" {
                    "max_tokens"
                } else if tool.is_some() {
                    "tool_use"
                } else {
                    "end_turn"
                };
                json!({ "content": content, "stop_reason": reason, "usage": { "input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": len } })
            }
        }
    }
}
