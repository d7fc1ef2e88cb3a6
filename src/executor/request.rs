//! The one request path. Every request of every phase goes through `Line::perform`.

use std::collections::HashSet;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use humantime::format_duration;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::job::{Conversation, Job, Terms};
use super::live::LiveStatus;
use super::reply::{Reply, ReplyText};
use super::target::Target;
use crate::prompt::codes_in;
use crate::request_error::{RequestError, RequestErrorKind};
use crate::results::{Flag, Phase, Request, ms};
use crate::secret::without_quotations;
use crate::text::truncated;
use crate::wire::clock::{self, Micros};
use crate::wire::{Connection, Exchange, Pool, Step};

/// How long to wait after a stream's last event for the end of its HTTP body, which lets the connection be reused.
const LINGER: Micros = 50_000;
/// A kept-alive connection that dies unanswered within a round trip and this long was closed before the server saw the request.
const CROSSED_IN_FLIGHT: Micros = 100_000;
/// With more streams than this, a thread can take longer to go round them than a fast server takes over a token.
const CROWD: u64 = 512;
const MAX_MESSAGE_CHARS: usize = 2000;

/// What the requests of one run share.
pub struct RunContext {
    pub target: Arc<Target>,
    /// The threads that carry the load, each with its own idle connections.
    pub threads: Vec<(Handle, Pool)>,
    pub url: reqwest::Url,
    /// How many streams a closed loop opens at once.
    pub wave: u64,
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
    /// Background streams that have begun to emit.
    pub emitting: AtomicU64,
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

/// Counts a request as open, and as silent until its first output.
struct InFlight<'a> {
    line: &'a RunContext,
    is_background: bool,
    progress: u64,
}

impl<'a> InFlight<'a> {
    fn new(line: &'a RunContext, phase: Phase) -> Self {
        line.live.open.fetch_add(1, Relaxed);
        line.live.silent.fetch_add(1, Relaxed);
        Self {
            line,
            is_background: phase == Phase::Background,
            progress: 0,
        }
    }

    fn advance(&mut self, progress: u64) {
        if self.progress == 0 && progress > 0 {
            self.line.live.silent.fetch_sub(1, Relaxed);
            self.line
                .emitting
                .fetch_add(self.is_background.into(), Relaxed);
        }
        self.line.live.tokens.fetch_add(
            progress - std::mem::replace(&mut self.progress, progress),
            Relaxed,
        );
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.line.live.open.fetch_sub(1, Relaxed);
        self.line
            .live
            .silent
            .fetch_sub((self.progress == 0).into(), Relaxed);
    }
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
        let mut reply = Reply::new(decoder, terms.stream, keeps_text);
        record.scheduled_ms = ms(cue.scheduled.saturating_sub(self.origin));
        let sent = self
            .cancel
            .run_until_cancelled(self.send(&body, cue, &mut reply, &mut record))
            .await;
        let sent = sent.unwrap_or_else(|| {
            Err(RequestErrorKind::Cancelled.with_message("the run was interrupted"))
        });
        let ended = *sent.as_ref().unwrap_or(&clock::now());
        record.e2e_ms = record.start_ms.map(|_| {
            ms(reply
                .content
                .done
                .unwrap_or(ended)
                .saturating_sub(reply.content.started))
        });
        record.error = sent
            .err()
            .map(|fault| self.without_secrets(reply.refusal().unwrap_or(fault), &body));
        record.ok = record.error.is_none();
        record.flags.extend(
            (record.ok && terms.must_not_think && reply.content.has_reasoning)
                .then_some(Flag::UnwantedReasoning),
        );
        let said = reply.content.into_record(&mut record);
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

    /// Returns when the reply ended.
    async fn send(
        &self,
        body: &[u8],
        cue: Cue,
        reply: &mut Reply,
        record: &mut Request,
    ) -> Result<Micros, RequestError> {
        let (asked, (_, pool)) = (clock::now(), &self.threads[cue.thread]);
        let mut connection = pool.take().await?;
        let mut ready = cue.free_since + (clock::now() - asked);
        if cue.scheduled > clock::now() {
            Box::pin(clock::sleep_until(cue.scheduled)).await;
        }
        let mut in_flight = InFlight::new(self, record.phase);
        loop {
            let was_reused = connection.reused;
            let mut exchange = Exchange::post(connection, self.target.link(), &self.url, body)?;
            if self.wave.max(self.live.open.load(Relaxed)) > CROWD * self.threads.len() as u64 {
                exchange.connection.post_lookout();
            }
            reply.content.started = exchange.started;
            record.start_ms = Some(ms(exchange.started - self.origin));
            record.lag.send_ms = ms(exchange.started.saturating_sub(ready.max(cue.scheduled)));
            match self.receive(&mut exchange, reply, &mut in_flight).await {
                Ok(ended) => {
                    record.flags.extend(
                        (!exchange.connection.stamped_by_kernel()).then_some(Flag::StampedAtRead),
                    );
                    exchange
                        .release()
                        .into_iter()
                        .for_each(|connection| pool.put(connection));
                    return reply.end(ended).map(|()| ended);
                }
                Err(fault)
                    if fault.kind == RequestErrorKind::Disconnected
                        && was_reused
                        && !exchange.answered
                        && clock::now() - exchange.started
                            < CROSSED_IN_FLIGHT
                                + exchange.connection.opened_in
                                + clock::away(clock::now()) =>
                {
                    record.flags.push(Flag::Resent);
                    connection = Box::pin(Connection::open(self.target.link())).await?;
                    ready = clock::now();
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    /// The timer is moved only when the deadline comes nearer or the timer fires, not at every event.
    async fn receive(
        &self,
        exchange: &mut Exchange,
        reply: &mut Reply,
        in_flight: &mut InFlight<'_>,
    ) -> Result<Micros, RequestError> {
        let mut armed = self.deadline(reply).0;
        let (mut timer, mut is_set) =
            (pin!(tokio::time::sleep_until(clock::instant(armed))), false);
        poll_fn(|context| {
            reply.prefetch();
            loop {
                let step = exchange.poll(context, reply);
                reply.after_read(&mut exchange.connection);
                in_flight.advance(reply.content.progress());
                let (arrived, (deadline, waiting_for)) =
                    (exchange.connection.last_arrival(), self.deadline(reply));
                let is_late = match step {
                    Poll::Ready(Ok(Step::Ended)) => return Poll::Ready(Ok(arrived)),
                    Poll::Ready(Err(fault))
                        if fault.kind == RequestErrorKind::Disconnected
                            && reply.content.done.is_some() =>
                    {
                        return Poll::Ready(Ok(arrived));
                    }
                    Poll::Ready(Err(fault)) => return Poll::Ready(Err(fault)),
                    Poll::Ready(Ok(Step::More)) => arrived > deadline,
                    Poll::Pending if is_set && armed <= deadline && !timer.is_elapsed() => {
                        return Poll::Pending;
                    }
                    Poll::Pending => {
                        (armed, is_set) = (deadline, true);
                        timer.as_mut().reset(clock::instant(armed));
                        ready!(pin!(tokio::task::unconstrained(timer.as_mut())).poll(context));
                        true
                    }
                };
                if is_late {
                    let late = |(words, limit)| {
                        RequestErrorKind::Timeout
                            .with_message(format!("{words} {}", format_duration(limit)))
                    };
                    return Poll::Ready(waiting_for.map(late).map_or(Ok(clock::now()), Err));
                }
            }
        })
        .await
    }

    /// When to stop waiting, and the timeout that has then passed. Only output events move it.
    fn deadline(&self, reply: &Reply) -> (Micros, Option<(&'static str, std::time::Duration)>) {
        let (timeouts, content) = (&self.target.endpoint.timeout, &reply.content);
        let after =
            |from: Micros, words, limit| (from + clock::micros(limit), Some((words, limit)));
        let total = after(
            content.started,
            "the reply did not end within the `total` timeout of",
            timeouts.total.0,
        );
        let next = match (content.done, content.last_output) {
            (Some(done), _) => return (done + LINGER, None),
            (None, Some(last)) => after(
                last,
                "the stream fell silent for the `stall` timeout of",
                timeouts.stall.0,
            ),
            (None, None) => after(
                content.started,
                "no output came within the `first_token` timeout of",
                timeouts.first_token.0,
            ),
        };
        if total.0 < next.0 { total } else { next }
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
