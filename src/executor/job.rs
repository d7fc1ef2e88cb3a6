//! One request, ready to send; and the next turn of its conversation.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use super::cache_isolation::CacheIsolation;
use super::load::reply_content::ReplyText;
use super::target::Target;
use crate::api::{Decoder, GenerationRequest};
use crate::hash::sha256;
use crate::json::without_nulls;
use crate::prompt::{Expectation, FollowUp};
use crate::request_error::RequestErrorKind;
use crate::results::{KeptText, Request, Requested};
use crate::wire::clock::Micros;

pub struct Job {
    /// Its record, with all that is known before it is sent.
    pub record: Box<Request>,
    /// When it arrives in an open loop, from the start of the load.
    pub due: Option<Micros>,
    pub body: Vec<u8>,
    pub decoder: Box<dyn Decoder>,
    pub terms: Box<Terms>,
    pub rest: Option<Box<Conversation>>,
}

/// What a reply is judged by.
pub struct Terms {
    pub stream: bool,
    pub must_fill: bool,
    pub must_not_think: bool,
    pub expect: Option<Expectation>,
    pub code: Option<String>,
    pub prompt_bytes: u64,
}

/// The turns still to come.
pub struct Conversation {
    ask: GenerationRequest,
    cache_isolation: CacheIsolation,
    turns: VecDeque<FollowUp>,
    expect: Option<Expectation>,
    pub think_time: Duration,
}

/// All that a job is made from.
pub struct RequestSpec {
    pub record: Request,
    pub ask: GenerationRequest,
    pub cache_isolation: CacheIsolation,
    pub turns: VecDeque<FollowUp>,
    pub expect: Option<Expectation>,
    pub code: Option<String>,
    pub keep_text: bool,
    pub think_time: Duration,
}

impl RequestSpec {
    /// One request, whose reply is not judged.
    pub fn to_text(
        record: Request,
        ask: GenerationRequest,
        cache_isolation: CacheIsolation,
    ) -> Self {
        Self {
            record,
            ask,
            cache_isolation,
            turns: VecDeque::new(),
            expect: None,
            code: None,
            keep_text: false,
            think_time: Duration::ZERO,
        }
    }
}

impl Job {
    pub fn new(target: &Target, recipe: RequestSpec) -> Self {
        let RequestSpec {
            mut record,
            mut ask,
            cache_isolation,
            turns,
            mut expect,
            code,
            keep_text,
            think_time,
        } = recipe;
        let last_expect = expect.take_if(|_| turns.is_empty());
        if let Some(expect) = last_expect
            .as_ref()
            .filter(|_| target.server.facts.simulated)
        {
            ask.extra["sim_reply"] = expect.example();
        }
        (record.salt, record.nonce, record.asked.max_tokens) = (
            cache_isolation.salt.clone(),
            cache_isolation.nonce.clone(),
            ask.max_tokens,
        );
        record.text = keep_text.then(|| KeptText {
            prompt: ask.texts().last().unwrap_or_default().into(),
            ..KeptText::default()
        });
        let terms = Terms {
            stream: ask.stream,
            must_fill: ask.ignore_eos == Some(true),
            must_not_think: ask.thinking == Some(false),
            expect: last_expect,
            code,
            prompt_bytes: ask.texts().map(|text| text.len() as u64).sum(),
        };
        let (body, decoder) = (
            target.body(&ask, &cache_isolation),
            target.protocol().decoder(&ask),
        );
        let rest = (!turns.is_empty()).then(|| {
            Box::new(Conversation {
                ask,
                cache_isolation,
                turns,
                expect,
                think_time,
            })
        });
        Self {
            record: Box::new(record),
            due: None,
            body,
            decoder,
            terms: Box::new(terms),
            rest,
        }
    }
}

/// The record of the turn after `before`. Its prompt's hash covers the script and not the replies, so that it repeats.
fn next_record(before: &Request, turn: &FollowUp) -> Request {
    Request {
        run: before.run.clone(),
        index: before.index,
        phase: before.phase,
        workload: before.workload.clone(),
        turn: before.turn.map(|turn| turn + 1),
        turns: before.turns,
        depth: before.depth,
        prompt_sha256: sha256(format!("{}\n{}", before.prompt_sha256, turn.text)),
        scheduled_ms: before.scheduled_ms,
        asked: Requested::default(),
        ..Request::default()
    }
}

impl Conversation {
    /// The turn that follows `before`, whose reply was `said`.
    pub fn next(mut self, target: &Target, before: &Request, said: ReplyText) -> Option<Job> {
        let turn = self.turns.pop_front()?;
        let calls = if turn.is_tool_result {
            &said.calls[..]
        } else {
            &[]
        };
        let id = |position: usize| {
            Some(calls[position].id.clone())
                .filter(|id| !id.is_empty())
                .unwrap_or(format!("call_{position}"))
        };
        let call = |position: usize| {
            let arguments = Some(calls[position].arguments.as_str())
                .filter(|text| !text.is_empty())
                .unwrap_or("{}");
            json!({ "id": id(position), "type": "function", "function": { "name": calls[position].name, "arguments": arguments } })
        };
        let messages = &mut self.ask.messages;
        let made: Option<Value> = (!calls.is_empty()).then(|| (0..calls.len()).map(call).collect());
        messages.push(without_nulls(json!({ "role": "assistant", "content": (made.is_none() || !said.answer.is_empty()).then_some(&said.answer), "tool_calls": made })));
        messages.extend(
            (0..calls.len())
                .map(|position| json!({ "role": "tool", "tool_call_id": id(position), "content": turn.text })),
        );
        messages.extend(
            calls
                .is_empty()
                .then(|| json!({ "role": "user", "content": turn.text })),
        );
        let Self {
            ask,
            cache_isolation,
            turns,
            expect,
            think_time,
        } = self;
        // The history is meant to be found in the cache.
        let cache_isolation = CacheIsolation {
            bypass: false,
            ..cache_isolation
        };
        let (record, keep_text) = (next_record(before, &turn), before.text.is_some());
        Some(Job::new(
            target,
            RequestSpec {
                record,
                ask,
                cache_isolation,
                turns,
                expect,
                code: None,
                keep_text,
                think_time,
            },
        ))
    }

    /// The records of the turns that will not be sent, now that `failed` has.
    pub fn abandon(self, failed: &Request) -> Vec<Request> {
        let error =
            RequestErrorKind::Skipped.with_message("an earlier turn of the conversation failed");
        self.turns
            .iter()
            .fold(Vec::new(), |mut records: Vec<Request>, turn| {
                records.push(Request {
                    error: Some(error.clone()),
                    ..next_record(records.last().unwrap_or(failed), turn)
                });
                records
            })
    }
}
