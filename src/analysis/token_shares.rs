//! How many of a reply's tokens had arrived at each of its events, and whether its count is possible
//! at all. A rate may use only the tokens that were delivered in its interval.

use crate::results::{CountSource, Flag, OutputEvent, Request};

/// Tokens with no text that any reply may have: the end token, and the marks around reasoning.
const TEXTLESS_TOKENS: u64 = 4;
/// A tool call's wrapping is generated, and then taken out by the server's parser.
const TOKENS_AROUND_A_CALL: u64 = 32;

/// Why a reply's tokens cannot be placed among its events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountProblem {
    /// The count may be right, but many of the tokens were never streamed.
    HeldBack,
    /// The count is out by at least this many tokens.
    Wrong { flag: Flag, tokens: u64 },
}

pub struct CountedEvents {
    pub events: Vec<OutputEvent>,
    pub problem: Option<CountProblem>,
    /// Whether reasoning that was never streamed came before the events.
    pub has_hidden_reasoning: bool,
}

impl CountedEvents {
    pub fn of(request: &Request) -> Self {
        let events = request.timeline.decode();
        let Some(output) = request.output_tokens else {
            return Self {
                events,
                problem: None,
                has_hidden_reasoning: false,
            };
        };
        let reported = request
            .reasoning_tokens
            .filter(|_| request.sources.reasoning == Some(CountSource::Usage));
        let reasoning = reported.unwrap_or_default().min(output);
        let answer = output - reasoning;
        // A server may count reasoning that it streams as part of the answer. There are then too
        // many events for the answer's tokens alone.
        let has_hidden_reasoning = reasoning > 0
            && !events.is_empty()
            && events.len() as u64 <= answer + 1
            && !events.iter().any(is_reasoning);
        let mut counted = Self {
            problem: wrong_count(request, &events, answer, reasoning),
            events,
            has_hidden_reasoning,
        };
        if counted.problem.is_none() && request.timeline.tokens.is_none() {
            counted.share_out(request, answer, reasoning);
        }
        if counted.problem.is_some() {
            for event in &mut counted.events {
                event.tokens = f64::NAN;
            }
        }
        counted
    }

    fn share_out(&mut self, request: &Request, answer: u64, reasoning: u64) {
        let is_split = reasoning > 0 && self.events.iter().any(is_reasoning);
        let mut rest = EventGroup::new(answer);
        let mut thought = EventGroup::new(0);
        if is_split {
            thought.tokens = reasoning;
        } else if !self.has_hidden_reasoning {
            rest.tokens += reasoning;
        }
        let bytes = request.timeline.event_bytes();
        let bytes_at = |index: usize| bytes.as_ref()?.get(index).copied();
        for (index, event) in self.events.iter().enumerate() {
            let group = if is_split && is_reasoning(event) {
                &mut thought
            } else {
                &mut rest
            };
            group.add_event(bytes_at(index));
        }
        if rest.exceeds_its_bytes() || thought.exceeds_its_bytes() {
            self.problem = Some(CountProblem::HeldBack);
            return;
        }
        let has_end_token = request
            .finish
            .as_ref()
            .is_some_and(|finish| finish != "length");
        let mut so_far = 0.0;
        for (index, event) in self.events.iter_mut().enumerate() {
            let group = if is_split && is_reasoning(event) {
                &thought
            } else {
                &rest
            };
            so_far += group.share_of(bytes_at(index), has_end_token);
            event.tokens = so_far;
        }
    }
}

fn is_reasoning(event: &OutputEvent) -> bool {
    event.channel.has_reasoning()
}

/// Only `answer` is held to the cap and the text, since reasoning may be hidden, and some servers
/// leave it out of the cap.
fn wrong_count(
    request: &Request,
    events: &[OutputEvent],
    answer: u64,
    reasoning: u64,
) -> Option<CountProblem> {
    let wrong = |flag, tokens| Some(CountProblem::Wrong { flag, tokens });
    // A speculative step can overshoot the cap by a few tokens.
    if let Some(cap) = request.asked.max_tokens
        && answer > cap.saturating_add(TEXTLESS_TOKENS.max(cap / 20))
    {
        return wrong(Flag::OverCap, answer - cap);
    }
    if request.timeline.tokens.is_some() {
        return None;
    }
    // No token is shorter than a byte.
    let textless = TEXTLESS_TOKENS + TOKENS_AROUND_A_CALL * request.tool_calls.len() as u64;
    if let Some(bytes) = request.output_bytes
        && answer > bytes.saturating_add(textless)
    {
        return wrong(Flag::CountExceedsText, answer - bytes);
    }
    let reasoning_events = events.iter().filter(|event| is_reasoning(event)).count() as u64;
    let answer_events = events.len() as u64 - reasoning_events;
    let fits_answer_alone =
        answer <= answer_events + TEXTLESS_TOKENS && answer < events.len() as u64;
    if reasoning == 0 && reasoning_events > TEXTLESS_TOKENS && fits_answer_alone {
        return wrong(Flag::CountOmitsReasoning, reasoning_events);
    }
    None
}

/// The events that one count is shared among.
struct EventGroup {
    tokens: u64,
    events: u64,
    /// None if the timeline does not have them.
    bytes: Option<u64>,
}

impl EventGroup {
    fn new(tokens: u64) -> Self {
        Self {
            tokens,
            events: 0,
            bytes: Some(0),
        }
    }

    fn add_event(&mut self, bytes: Option<u64>) {
        self.events += 1;
        self.bytes = self
            .bytes
            .zip(bytes)
            .map(|(sum, bytes)| sum.saturating_add(bytes));
    }

    fn exceeds_its_bytes(&self) -> bool {
        self.events > 0
            && self
                .bytes
                .is_some_and(|bytes| self.tokens > bytes.saturating_add(TEXTLESS_TOKENS))
    }

    fn share_of(&self, event_bytes: Option<u64>, has_end_token: bool) -> f64 {
        // The end token is counted, but it comes after the last event.
        if has_end_token && self.tokens == self.events + 1 {
            return 1.0;
        }
        match event_bytes.zip(self.bytes) {
            Some((own, all)) if self.tokens > self.events + 1 && all > 0 => {
                self.tokens as f64 * own as f64 / all as f64
            }
            _ => self.tokens as f64 / self.events as f64,
        }
    }
}
