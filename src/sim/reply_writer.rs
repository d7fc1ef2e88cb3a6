//! Writes a completion in the words of each API, streamed or whole.
//!
//! The events that carry tokens are formatted by hand, since the simulator writes one for every
//! token of thousands of streams.

use std::fmt::{Display, Write};
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use super::engine::SequenceProgress;
use super::logprobs;
use super::model::{Completion, Finish, MODEL};
use crate::json::to_text;

const CALL_ID: &str = "call_0";

#[derive(Clone, Copy, PartialEq)]
pub enum ReplyFormat {
    Chat,
    Completions,
    Generate,
    Responses,
    Messages,
}

pub struct ReplyWriter {
    pub format: ReplyFormat,
    pub completion: Arc<Completion>,
    pub prompt_tokens: usize,
    /// Whether every event carries the running count.
    pub has_running_count: bool,
    pub has_logprobs: bool,
    pub sent_tokens: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum DeltaKind {
    Reasoning,
    Answer,
    ToolCall,
}

fn push_event(out: &mut String, event: impl Display) {
    let _ = write!(out, "data: {event}\n\n");
}

impl ReplyWriter {
    pub fn is_finished(&self) -> bool {
        self.sent_tokens == self.completion.len
    }

    /// The events that bring the stream up to `progress`.
    pub fn events(&mut self, progress: SequenceProgress) -> String {
        let mut out = String::with_capacity(320);
        let from = self.sent_tokens;
        let to = progress.generated;
        self.sent_tokens = to;
        if self.format == ReplyFormat::Generate {
            push_event(&mut out, self.generation(progress));
        }
        let answer_start = self.completion.reasoning.clamp(from, to);
        let answer_kind = if self.completion.tool.is_some() {
            DeltaKind::ToolCall
        } else {
            DeltaKind::Answer
        };
        self.push_delta(&mut out, DeltaKind::Reasoning, from..answer_start);
        self.push_delta(&mut out, answer_kind, answer_start..to);
        if self.is_finished() {
            self.push_closing_events(&mut out, progress);
        }
        out
    }

    fn push_delta(&self, out: &mut String, kind: DeltaKind, tokens: Range<usize>) {
        if tokens.is_empty() {
            return;
        }
        let text = self.completion.escaped_text(tokens.clone());
        // The tool is named only where its arguments begin.
        let opens_call = kind == DeltaKind::ToolCall && tokens.start == self.completion.reasoning;
        let tool = self.completion.tool.as_deref().filter(|_| opens_call);
        match self.format {
            ReplyFormat::Generate => {}
            ReplyFormat::Chat | ReplyFormat::Completions => {
                self.push_chunk(out, kind, &text, tool, tokens)
            }
            ReplyFormat::Responses => {
                push_responses_delta(out, kind, &text, tool, self.logprobs(tokens))
            }
            ReplyFormat::Messages => push_messages_delta(out, kind, &text, tool),
        }
    }

    fn push_chunk(
        &self,
        out: &mut String,
        kind: DeltaKind,
        text: &str,
        tool: Option<&str>,
        tokens: Range<usize>,
    ) {
        let count = tokens.end;
        let _ = write!(
            out,
            r#"data: {{"id":"sim","model":"{MODEL}","choices":[{{"index":0,"#
        );
        let _ = match kind {
            _ if self.format == ReplyFormat::Completions => write!(out, r#""text":"{text}""#),
            DeltaKind::Reasoning => write!(out, r#""delta":{{"reasoning":"{text}"}}"#),
            DeltaKind::Answer => write!(out, r#""delta":{{"content":"{text}"}}"#),
            DeltaKind::ToolCall => {
                let id = json!(tool.map(|_| CALL_ID));
                let function = format!(r#"{{"name":{},"arguments":"{text}"}}"#, json!(tool));
                write!(
                    out,
                    r#""delta":{{"tool_calls":[{{"index":0,"id":{id},"function":{function}}}]}}"#
                )
            }
        };
        if let Some(logprobs) = self.logprobs(tokens) {
            let _ = write!(out, r#","logprobs":{logprobs}"#);
        }
        out.push_str(r#","finish_reason":null}]"#);
        if self.has_running_count {
            let prompt = self.prompt_tokens;
            let _ = write!(
                out,
                r#","usage":{{"prompt_tokens":{prompt},"completion_tokens":{count}}}"#
            );
        }
        out.push_str("}\n\n");
    }

    /// None unless they were asked for.
    fn logprobs(&self, tokens: Range<usize>) -> Option<Value> {
        self.has_logprobs.then(|| match self.format {
            ReplyFormat::Chat => json!({ "content": logprobs::entries(&self.completion, tokens) }),
            ReplyFormat::Completions => logprobs::lists(&self.completion, tokens),
            ReplyFormat::Generate => logprobs::triples(&self.completion, tokens),
            ReplyFormat::Responses | ReplyFormat::Messages => {
                logprobs::entries(&self.completion, tokens)
            }
        })
    }

    fn push_closing_events(&self, out: &mut String, progress: SequenceProgress) {
        let whole = self.whole(progress);
        match self.format {
            ReplyFormat::Responses => {
                let kind = format!("response.{}", to_text(&whole["status"]));
                push_event(out, json!({ "type": kind, "response": whole }));
            }
            ReplyFormat::Messages => {
                let delta = json!({ "stop_reason": whole["stop_reason"] });
                push_event(
                    out,
                    json!({ "type": "message_delta", "delta": delta, "usage": whole["usage"] }),
                );
                push_event(out, json!({ "type": "message_stop" }));
            }
            ReplyFormat::Chat | ReplyFormat::Completions => {
                let choice =
                    json!({ "index": 0, "delta": {}, "finish_reason": self.completion.finish });
                push_event(out, json!({ "choices": [choice] }));
                push_event(
                    out,
                    json!({ "choices": [], "usage": whole["usage"], "metrics": whole["metrics"] }),
                );
                push_event(out, "[DONE]");
            }
            ReplyFormat::Generate => push_event(out, "[DONE]"),
        }
    }

    /// Everything so far, as SGLang repeats it in every event.
    fn generation(&self, progress: SequenceProgress) -> String {
        let is_finished = progress.generated == self.completion.len;
        let mut meta = json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": progress.generated,
            "cached_tokens": progress.cached,
            "finish_reason": is_finished.then(|| json!({ "type": self.completion.finish })),
        });
        if let Some(logprobs) = self.logprobs(0..progress.generated) {
            crate::json::merge(&mut meta, &logprobs);
        }
        let text = self.completion.escaped_text(0..progress.generated);
        let ids = "1000,".repeat(progress.generated - 1);
        format!(r#"{{"text":"{text}","output_ids":[{ids}1000],"meta_info":{meta}}}"#)
    }

    /// The reply as it is sent without streaming.
    pub fn whole(&self, progress: SequenceProgress) -> Value {
        match self.format {
            ReplyFormat::Generate => {
                serde_json::from_str(&self.generation(progress)).unwrap_or_default()
            }
            ReplyFormat::Chat | ReplyFormat::Completions => self.whole_completion(progress),
            ReplyFormat::Responses => self.whole_response(progress.cached),
            ReplyFormat::Messages => self.whole_message(progress.cached),
        }
    }

    fn reasoning(&self) -> Option<String> {
        let tokens = self.completion.reasoning;
        (tokens > 0).then(|| self.completion.text(0..tokens).into())
    }

    fn answer(&self) -> String {
        self.completion
            .text(self.completion.reasoning..self.completion.len)
            .into()
    }

    fn whole_completion(&self, progress: SequenceProgress) -> Value {
        let completion = &self.completion;
        let mut choice = json!({ "index": 0, "finish_reason": completion.finish, "logprobs": self.logprobs(0..completion.len) });
        if self.format == ReplyFormat::Completions {
            choice["text"] = completion.text(0..completion.len).into();
        } else {
            let mut message = json!({
                "role": "assistant",
                "reasoning": self.reasoning(),
                "content": null,
                "tool_calls": null,
            });
            match &completion.tool {
                Some(name) => {
                    let function = json!({ "name": name, "arguments": self.answer() });
                    message["tool_calls"] =
                        json!([{ "id": CALL_ID, "type": "function", "function": function }]);
                }
                None => message["content"] = self.answer().into(),
            }
            choice["message"] = message;
        }
        let usage = json!({
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": completion.len,
            "total_tokens": self.prompt_tokens + completion.len,
            "prompt_tokens_details": { "cached_tokens": progress.cached },
            "completion_tokens_details": { "reasoning_tokens": completion.reasoning },
        });
        let metrics = json!({
            "queue_time_ms": progress.queue.as_micros() as f64 / 1e3,
            "time_to_first_token_ms": progress.prefill.as_micros() as f64 / 1e3,
        });
        json!({ "id": "sim", "model": MODEL, "choices": [choice], "usage": usage, "metrics": metrics })
    }

    fn whole_response(&self, cached: usize) -> Value {
        let mut output = Vec::new();
        if let Some(text) = self.reasoning() {
            output.push(json!({ "type": "reasoning", "content": [{ "text": text }] }));
        }
        output.push(match &self.completion.tool {
            Some(name) => json!({
                "type": "function_call",
                "call_id": CALL_ID,
                "name": name,
                "arguments": self.answer(),
            }),
            None => json!({
                "type": "message",
                "role": "assistant",
                "content": [{
                    "type": "output_text",
                    "text": self.answer(),
                    "logprobs": self.logprobs(0..self.completion.len),
                }],
            }),
        });
        let status = if self.completion.finish == Finish::Length {
            "incomplete"
        } else {
            "completed"
        };
        let usage = json!({
            "input_tokens": self.prompt_tokens,
            "output_tokens": self.completion.len,
            "input_tokens_details": { "cached_tokens": cached },
        });
        json!({ "status": status, "output": output, "usage": usage })
    }

    fn whole_message(&self, cached: usize) -> Value {
        let mut content = Vec::new();
        if let Some(text) = self.reasoning() {
            content.push(json!({ "type": "thinking", "thinking": text }));
        }
        content.push(match &self.completion.tool {
            Some(name) => {
                let input: Value = serde_json::from_str(&self.answer()).unwrap_or_default();
                json!({ "type": "tool_use", "id": CALL_ID, "name": name, "input": input })
            }
            None => json!({ "type": "text", "text": self.answer() }),
        });
        let reason = match self.completion.finish {
            Finish::Length => "max_tokens",
            Finish::ToolCalls => "tool_use",
            Finish::Stop => "end_turn",
        };
        let usage = json!({
            "input_tokens": self.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": self.completion.len,
        });
        json!({ "content": content, "stop_reason": reason, "usage": usage })
    }
}

fn push_responses_delta(
    out: &mut String,
    kind: DeltaKind,
    text: &str,
    tool: Option<&str>,
    logprobs: Option<Value>,
) {
    let logprobs = logprobs.unwrap_or_default();
    if let Some(name) = tool {
        let item = json!({ "type": "function_call", "call_id": CALL_ID, "name": name });
        push_event(
            out,
            json!({ "type": "response.output_item.added", "item": item }),
        );
    }
    let kind = match kind {
        DeltaKind::Reasoning => "reasoning_text",
        DeltaKind::Answer => "output_text",
        DeltaKind::ToolCall => "function_call_arguments",
    };
    push_event(
        out,
        format_args!(
            r#"{{"type":"response.{kind}.delta","delta":"{text}","logprobs":{logprobs}}}"#
        ),
    );
}

fn push_messages_delta(out: &mut String, kind: DeltaKind, text: &str, tool: Option<&str>) {
    if let Some(name) = tool {
        let block = json!({ "type": "tool_use", "id": CALL_ID, "name": name });
        push_event(
            out,
            json!({ "type": "content_block_start", "content_block": block }),
        );
    }
    let type_and_field = match kind {
        DeltaKind::Reasoning => r#""type":"thinking_delta","thinking""#,
        DeltaKind::Answer => r#""type":"text_delta","text""#,
        DeltaKind::ToolCall => r#""type":"input_json_delta","partial_json""#,
    };
    push_event(
        out,
        format_args!(r#"{{"type":"content_block_delta","delta":{{{type_and_field}:"{text}"}}}}"#),
    );
}
