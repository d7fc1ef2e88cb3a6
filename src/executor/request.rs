//! The one request path. Every request of every phase goes through `Line::perform`.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::job::{Conversation, Job, Terms};
use super::live::LiveStatus;
use super::load::{
    reply::Reply,
    reply_content::ReplyText,
    sender::{Sender, Sent, StartTimes},
};
use super::target::Target;
use crate::prompt::codes_in;
use crate::request_error::RequestError;
use crate::results::{Flag, Request};
use crate::secret::without_quotations;
use crate::text::truncated;
use crate::wire::clock::Micros;

const MAX_MESSAGE_CHARS: usize = 2000;

/// What the requests of one run share.
pub struct RunContext {
    pub target: Arc<Target>,
    /// The threads that carry the load, each with its own idle connections.
    pub threads: Vec<Sender>,
    /// The zero of the times in records.
    pub origin: Micros,
    pub live: Arc<LiveStatus>,
    pub cancel: CancellationToken,
    pub records: UnboundedSender<Box<Request>>,
    /// Whether a server that quotes a prompt must be kept from putting it in the results.
    pub has_private_text: bool,
    /// Every code word that the run has handed out.
    pub codes: Mutex<HashSet<String>>,
    /// Output tokens received since it was last taken.
    pub received: AtomicU64,
}

/// When a request should start, when it had a slot to start in, and which thread that slot is on.
#[derive(Clone, Copy)]
pub struct Cue {
    pub scheduled: Micros,
    pub free_since: Micros,
    pub thread: usize,
}

pub struct Performed {
    pub record: Box<Request>,
    pub said: ReplyText,
    pub rest: Option<Box<Conversation>>,
    /// When its slot became free.
    pub ended: Micros,
}

impl RunContext {
    pub async fn perform(&self, job: Job, cue: Cue) -> Performed {
        let Job {
            mut record,
            body,
            decoder,
            terms,
            rest,
            ..
        } = job;
        let keeps_text = terms.expect.is_some()
            || terms.code.is_some()
            || rest.is_some()
            || record.text.is_some();
        let reply = Reply::new(
            decoder,
            terms.stream,
            keeps_text,
            &self.target.endpoint.timeout,
        );
        let times = StartTimes {
            scheduled: cue.scheduled,
            slot_free: cue.free_since,
        };
        let Sent { text: said, ended } = self.threads[cue.thread]
            .send(&body, times, reply, &mut record)
            .await;
        record.error = record
            .error
            .take()
            .map(|error| self.without_secrets(error, &body));
        if record.ok && terms.must_not_think && said.has_reasoning {
            record.flags.push(Flag::UnwantedReasoning);
        }
        self.received
            .fetch_add(record.output_tokens.unwrap_or_default(), Relaxed);
        self.judge(&terms, &said, &mut record);
        self.keep(&said, &mut record);
        Performed {
            record,
            said,
            rest,
            ended,
        }
    }

    fn judge(&self, terms: &Terms, said: &ReplyText, record: &mut Request) {
        /// Ordinary text has about four, so this understates the tokens of nearly any prompt.
        const MAX_BYTES_PER_TOKEN: u64 = 12;
        const USUAL_TEMPLATE_TOKENS: u64 = 64;
        if !record.ok {
            return;
        }
        // Without a tokenize route, any token that our own text cannot account for may be the template's. After a
        // nonce nothing else can be a hit; without one, only a template of the usual size is believed.
        if record.asked.cached_tokens.is_some() && record.asked.template_tokens.is_none() {
            let most = if record.nonce.is_some() {
                u64::MAX
            } else {
                USUAL_TEMPLATE_TOKENS
            };
            record.asked.template_tokens = record.prompt_tokens.map(|tokens| {
                tokens
                    .saturating_sub(terms.prompt_bytes / MAX_BYTES_PER_TOKEN)
                    .min(most)
            });
        }
        let is_short = record
            .output_tokens
            .zip(record.asked.max_tokens)
            .is_some_and(|(tokens, cap)| tokens < cap);
        record
            .flags
            .extend((terms.must_fill && is_short).then_some(Flag::Short));
        let is_foreign = |own: &String| {
            let codes = self.codes.lock().expect("no holder panics");
            codes_in(&said.answer)
                .chain(codes_in(&said.reasoning))
                .any(|code| code != own && codes.contains(code))
        };
        let foreign = terms
            .code
            .as_ref()
            .is_some_and(is_foreign)
            .then_some("the reply holds another request's code word");
        record.flags.extend(foreign.map(|_| Flag::ForeignCode));
        if let Some(expect) = &terms.expect {
            let mismatch = foreign.or_else(|| {
                expect.mismatch(
                    &said.answer,
                    &said.calls,
                    record.finish.as_deref().unwrap_or_default(),
                )
            });
            (record.correct, record.mismatch) =
                (Some(mismatch.is_none()), mismatch.map(String::from));
        }
    }

    /// Puts the server's text into the record, without any secret that it echoed.
    fn keep(&self, said: &ReplyText, record: &mut Request) {
        let secrets = &self.target.link().redactor;
        record
            .finish
            .iter_mut()
            .chain(&mut record.tool_calls)
            .for_each(|name| *name = truncated(&secrets.redact(name), 100));
        record
            .server
            .take_if(|details| details.to_string().len() > 1 << 16);
        record
            .server
            .iter_mut()
            .for_each(|details| secrets.redact_json(details));
        if let Some(text) = &mut record.text {
            (text.prompt, text.reasoning, text.answer) = (
                secrets.redact(&text.prompt),
                secrets.redact(&said.reasoning),
                secrets.redact(&said.answer),
            );
            text.arguments = said
                .calls
                .iter()
                .map(|call| secrets.redact(&call.arguments))
                .collect();
        }
    }

    fn without_secrets(&self, fault: RequestError, body: &[u8]) -> RequestError {
        let message = truncated(
            &self.target.link().redactor.redact(&fault.message),
            MAX_MESSAGE_CHARS,
        );
        RequestError {
            message: if self.has_private_text {
                without_quotations(&message, body)
            } else {
                message
            },
            ..fault
        }
    }
}
