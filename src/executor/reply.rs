//! Takes a reply as it arrives, and keeps its timeline, counts and hash.

use serde_json::Value;
use sha2::{Digest, Sha256};
use ureq_proto::http::{HeaderMap, Response, StatusCode, header};

use crate::api::{self, Decoder, Event, ToolCallDelta, Usage};
use crate::request_error::{RequestError, RequestErrorKind};
use crate::results::Speculation;
use crate::results::{Channel, CountSource, Lag, Request, TimelineBuilder, ms};
use crate::server::refusal;
use crate::wire::clock::Micros;
use crate::wire::sse::{Frame, Framer};
use crate::wire::{Connection, Reader};

const MAX_BODY_MIB: usize = 256;
const MAX_EVENTS: u64 = 16_000_000;
const MAX_CALLS: usize = 1024;
/// Enough of a body that is not a stream to quote the server's complaint.
const QUOTED_BYTES: usize = 16 * 1024;

/// A reply's text.
#[derive(Default)]
pub struct ReplyText {
    pub reasoning: String,
    pub answer: String,
    pub calls: Vec<ToolCallDelta>,
}

pub struct Reply {
    is_streamed: bool,
    refused: Option<Box<(StatusCode, HeaderMap)>>,
    /// The whole body, or of a stream what came before its first event.
    body: Vec<u8>,
    framer: Framer,
    pub content: Content,
}

pub struct Content {
    decoder: Box<dyn Decoder>,
    pub started: Micros,
    keeps_text: bool,
    frames: u64,
    timeline: TimelineBuilder,
    hash: Sha256,
    text_bytes: usize,
    said: ReplyText,
    pub has_reasoning: bool,
    usage: Usage,
    finish: Option<String>,
    speculation: Option<Speculation>,
    details: Option<Value>,
    pub last_output: Option<Micros>,
    pub done: Option<Micros>,
    lag: Lag,
    /// The output events in the current read, and whether another event came after the last of them.
    in_read: (u64, bool),
}

impl Reader for Reply {
    fn head(&mut self, head: &Response<()>) -> Result<(), RequestError> {
        self.refused = (!head.status().is_success())
            .then(|| Box::new((head.status(), head.headers().clone())));
        match head
            .headers()
            .get(header::CONTENT_ENCODING)
            .filter(|encoding| *encoding != "identity")
        {
            Some(encoding) => {
                let why = format!(
                    "the reply is compressed ({encoding:?}), which was not asked for and hides when events were sent"
                );
                Err(self
                    .refused
                    .as_ref()
                    .map_or(RequestErrorKind::WrongKind.with_message(&why), |head| {
                        refusal(head.0, &head.1, &why)
                    }))
            }
            None => Ok(()),
        }
    }

    fn body(&mut self, bytes: &[u8], at: Micros) -> Result<(), RequestError> {
        if self.refused.is_some()
            || !self.is_streamed
            || (self.content.frames == 0 && self.body.len() < QUOTED_BYTES)
        {
            self.body.extend_from_slice(bytes);
        }
        match self.refused {
            Some(_) if self.body.len() > QUOTED_BYTES => self.end(at),
            None if self.is_streamed => self
                .framer
                .push(bytes, |frame| self.content.frame(frame, at)),
            _ if self.body.len() > MAX_BODY_MIB << 20 => Err(too_large()),
            _ => Ok(()),
        }
    }
}

fn too_large() -> RequestError {
    RequestErrorKind::TooLarge.with_message(format!(
        "the reply is over the limit of {MAX_BODY_MIB} MiB or {MAX_EVENTS} events"
    ))
}

fn utf8(bytes: &[u8]) -> Result<&str, RequestError> {
    str::from_utf8(bytes).map_err(|error| {
        RequestErrorKind::Malformed.with_message(format!("the reply is not UTF-8: {error}"))
    })
}

impl Reply {
    pub fn new(decoder: Box<dyn Decoder>, is_streamed: bool, keeps_text: bool) -> Self {
        let content = Content {
            decoder,
            started: 0,
            keeps_text,
            frames: 0,
            timeline: TimelineBuilder::default(),
            hash: Sha256::new(),
            text_bytes: 0,
            said: ReplyText::default(),
            has_reasoning: false,
            usage: Usage::default(),
            finish: None,
            speculation: None,
            details: None,
            last_output: None,
            done: None,
            lag: Lag::default(),
            in_read: (0, false),
        };
        Self {
            is_streamed,
            refused: None,
            body: Vec::new(),
            framer: Framer::default(),
            content,
        }
    }

    pub fn prefetch(&self) {
        self.content.timeline.prefetch();
        self.content.decoder.prefetch();
    }

    /// A read has only its last packet's stamp, so notes how late any earlier output event in it may be.
    pub fn after_read(&mut self, connection: &mut Connection) {
        let content = &mut self.content;
        let (outputs @ 1.., followed) = std::mem::take(&mut content.in_read) else {
            return;
        };
        connection.stand_down();
        let last_is_doubtful =
            followed || !self.framer.is_between_events() || !connection.stamped_by_kernel();
        content.lag.last_ms = 0.0;
        if outputs > 1 || last_is_doubtful {
            let doubt = ms(connection.doubt());
            content.lag.shared_reads += u64::from(outputs > 1 || followed);
            content.lag.last_ms = if last_is_doubtful { doubt } else { 0.0 };
            content.lag.first_ms = if content.timeline.events() == outputs {
                doubt
            } else {
                content.lag.first_ms
            };
        }
    }

    /// The server's refusal, if its status was one. That says more than whatever went wrong afterwards.
    pub fn refusal(&self) -> Option<RequestError> {
        self.refused
            .as_ref()
            .map(|head| refusal(head.0, &head.1, &String::from_utf8_lossy(&self.body)))
    }

    /// Judges the reply once no more of it will come.
    pub fn end(&mut self, at: Micros) -> Result<(), RequestError> {
        if let Some(fault) = self.refusal() {
            return Err(fault);
        }
        let content = &mut self.content;
        if self.is_streamed {
            self.framer.finish(|frame| content.frame(frame, at))?;
        } else {
            let event = content.decoder.whole(utf8(&self.body)?)?;
            content.take(event, None)?;
        }
        match content.finish {
            Some(_) => Ok(()),
            None if self.is_streamed && content.frames == 0 => Err(api::unexpected(
                "an event stream",
                &String::from_utf8_lossy(&self.body),
            )),
            None => {
                Err(RequestErrorKind::NoFinish
                    .with_message("the reply ended without a finish reason"))
            }
        }
    }
}

impl Content {
    fn frame(&mut self, frame: Frame, at: Micros) -> Result<(), RequestError> {
        self.frames += 1;
        self.in_read.1 = true;
        let data = utf8(frame.data)?;
        match frame.is_error {
            true => Err(RequestErrorKind::ErrorEvent.with_message(api::error_message(data))),
            false if self.done.is_some() || data.trim_ascii().is_empty() => Ok(()),
            false => self
                .decoder
                .event(data)
                .and_then(|event| self.take(event, Some(at))),
        }
    }

    /// `at` is None for a reply that came whole, which has no timeline.
    fn take(&mut self, event: Event, at: Option<Micros>) -> Result<(), RequestError> {
        if let Some(running) = event
            .running
            .filter(|running| *running < self.timeline.count())
        {
            return Err(RequestErrorKind::Malformed.with_message(format!(
                "the server's token count fell from {} to {running}",
                self.timeline.count()
            )));
        }
        let has_call = event
            .calls
            .iter()
            .any(|call| !call.name.is_empty() || !call.arguments.is_empty());
        let channel = match (
            !event.reasoning.is_empty(),
            !event.answer.is_empty(),
            has_call,
        ) {
            (true, false, false) => Some(Channel::Reasoning),
            (true, ..) => Some(Channel::Both),
            (false, true, _) => Some(Channel::Answer),
            (false, false, true) => Some(Channel::ToolCall),
            _ => (event.finish.is_none()
                && self.finish.is_none()
                && event.running > Some(self.timeline.count()))
            .then_some(Channel::CountOnly),
        };
        if let Some((channel, at)) = channel.zip(at) {
            self.timeline
                .push(at - self.started, event.running, channel);
            (self.last_output, self.in_read) = (Some(at), (self.in_read.0 + 1, false));
        }
        self.keep_text(&event)?;
        // Some servers put zeros on every event before the real counts.
        let (old, new) = (self.usage, event.usage);
        let counted = |count: Option<u64>| count.filter(|&count| count > 0);
        if counted(new.prompt).is_some()
            || counted(new.output).is_some()
            || (new.prompt.is_none() && new.output.is_none())
        {
            let (prompt, output) = (
                counted(new.prompt).or(old.prompt),
                counted(new.output).or(old.output).or(new.output),
            );
            self.usage = Usage {
                prompt,
                output,
                cached: new.cached.or(old.cached),
                reasoning: new.reasoning.or(old.reasoning),
            };
        }
        self.speculation = event.speculation.or(self.speculation);
        self.details = event.details.or(self.details.take());
        self.done = self.done.or(at.filter(|_| event.done));
        let Some(finish) = event.finish else {
            return Ok(());
        };
        match self.finish.insert(finish).as_str() {
            reason @ ("abort" | "error") => Err(RequestErrorKind::Aborted.with_message(format!(
                "the server ended the request with the finish reason `{reason}`"
            ))),
            _ => Ok(()),
        }
    }

    fn keep_text(&mut self, event: &Event) -> Result<(), RequestError> {
        let pieces = [&*event.reasoning, &*event.answer].into_iter().chain(
            event
                .calls
                .iter()
                .flat_map(|call| [&*call.name, &*call.arguments]),
        );
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            self.hash.update(piece);
            self.text_bytes += piece.len();
        }
        self.has_reasoning |= !event.reasoning.trim_ascii().is_empty();
        if self.keeps_text {
            self.said.reasoning += &event.reasoning;
            self.said.answer += &event.answer;
        }
        for piece in &event.calls {
            match self
                .said
                .calls
                .iter_mut()
                .find(|call| call.index == piece.index)
            {
                Some(call) => {
                    call.name += if call.name == piece.name {
                        ""
                    } else {
                        &piece.name
                    };
                    call.arguments += &piece.arguments;
                }
                None => self.said.calls.push(piece.clone()),
            }
        }
        let is_too_large = self.text_bytes > MAX_BODY_MIB << 20
            || self.timeline.events() > MAX_EVENTS
            || self.said.calls.len() > MAX_CALLS;
        if is_too_large {
            Err(too_large())
        } else {
            Ok(())
        }
    }

    /// Tokens so far, or events where the server gives no running count.
    pub fn progress(&self) -> u64 {
        self.timeline.count().max(self.timeline.events())
    }

    /// Puts what came into `record`, and returns the text.
    pub fn into_record(self, record: &mut Request) -> ReplyText {
        let Usage {
            prompt,
            cached,
            output,
            reasoning,
        } = self.usage;
        // A count that the reply itself disproves is unknown.
        let output = output.filter(|&tokens| tokens > 0 || self.text_bytes == 0);
        let running = Some(self.timeline.count()).filter(|&count| count > 0);
        (record.prompt_tokens, record.output_tokens) = (prompt, output.or(running));
        record.cached_tokens =
            cached.filter(|&cached| prompt.is_none_or(|prompt| cached <= prompt));
        record.reasoning_tokens = reasoning.filter(|&reasoning| Some(reasoning) <= output);
        let from_usage = |count: Option<u64>| count.map(|_| CountSource::Usage);
        let sources = &mut record.sources;
        (sources.prompt, sources.cached, sources.reasoning) = (
            from_usage(prompt),
            from_usage(record.cached_tokens),
            from_usage(record.reasoning_tokens),
        );
        sources.output = from_usage(output).or(running.map(|_| CountSource::Running));
        record.timeline = self.timeline.finish(record.output_tokens);
        record.output_sha256 = Some(crate::hash::hex(&self.hash.finalize()));
        record.tool_calls = self
            .said
            .calls
            .iter()
            .map(|call| call.name.clone())
            .collect();
        (record.finish, record.speculation, record.server) =
            (self.finish, self.speculation, self.details);
        record.lag = Lag {
            send_ms: record.lag.send_ms,
            ..self.lag
        };
        self.said
    }
}
