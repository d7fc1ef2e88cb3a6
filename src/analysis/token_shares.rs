//! How many of a reply's tokens had arrived at each of its events, and whether its count is
//! possible at all. A rate may use only the tokens that were delivered in its interval.

use itertools::Itertools;

use crate::results::{Channel, CountSource, Flag, OutputEvent, Request};

/// Tokens with no text that any reply may have: the end token, and the marks around reasoning.
const TEXTLESS_TOKENS: u64 = 4;
/// A tool call's wrapping is generated, and then taken out by the server's parser.
const TOKENS_AROUND_A_CALL: u64 = 32;
/// Prose and JSON have from three to five bytes to a token. These bounds leave room on both sides.
const MIN_USUAL_BYTES: u64 = 2;
const MAX_USUAL_BYTES: u64 = 7;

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

/// A reply's final count.
#[derive(Clone, Copy)]
struct Counts {
    /// 0 unless the server's usage gives it.
    reasoning: u64,
    /// All the rest.
    answer: u64,
}

/// Where the reasoning that a server counted went.
#[derive(Clone, Copy, PartialEq)]
enum Reasoning {
    /// There was none, or it was streamed as part of the answer.
    InAnswer,
    Streamed,
    Hidden,
    Unknown,
}

impl CountedEvents {
    pub fn of(request: &Request) -> Self {
        let mut events = request.timeline.decode();
        let Some(counts) = Counts::of(request) else {
            return Self {
                events,
                problem: None,
                has_hidden_reasoning: false,
            };
        };
        let reasoning = find_reasoning(request, &events, counts);
        let mut problem = wrong_count(request, &events, counts);
        if problem.is_none() && request.timeline.tokens.is_none() {
            problem = share_out(request, &mut events, counts, reasoning).err();
        }
        if problem.is_some() {
            for event in &mut events {
                event.tokens = f64::NAN;
            }
        }
        Self {
            events,
            problem,
            has_hidden_reasoning: reasoning == Reasoning::Hidden,
        }
    }
}

impl Counts {
    fn of(request: &Request) -> Option<Self> {
        let output = request.output_tokens?;
        let is_reported = request.sources.reasoning == Some(CountSource::Usage);
        let reasoning = request
            .reasoning_tokens
            .filter(|_| is_reported)
            .unwrap_or_default()
            .min(output);
        Some(Self {
            reasoning,
            answer: output - reasoning,
        })
    }

    fn total(self) -> u64 {
        self.reasoning + self.answer
    }
}

fn is_reasoning(event: &OutputEvent) -> bool {
    event.channel.has_reasoning()
}

/// Whether the server sends each token as it comes. A few still share an event, as the bytes of one
/// character do.
fn is_token_by_token(tokens: u64, events: u64) -> bool {
    tokens <= events + events / 4 + 1
}

/// With no reasoning events, only the amount of text can tell whether the reasoning is in it.
fn find_reasoning(request: &Request, events: &[OutputEvent], counts: Counts) -> Reasoning {
    if counts.reasoning > 0 && events.iter().any(is_reasoning) {
        return Reasoning::Streamed;
    }
    let event_count = events.len() as u64;
    if counts.reasoning == 0 || events.is_empty() || event_count > counts.answer + 1 {
        return Reasoning::InAnswer;
    }
    let bytes = request.output_bytes.unwrap_or_default();
    let can_hold_all = bytes >= counts.total().saturating_mul(MIN_USUAL_BYTES);
    if can_hold_all && bytes > counts.answer.saturating_mul(MAX_USUAL_BYTES) {
        return Reasoning::InAnswer;
    }
    let could_be_either = can_hold_all && !is_token_by_token(counts.answer, event_count);
    if could_be_either || pauses_to_reason(events, counts) {
        Reasoning::Unknown
    } else {
        Reasoning::Hidden
    }
}

/// Whether the stream falls silent for long enough to hold much of the hidden reasoning, as it does
/// when a line end comes before it.
fn pauses_to_reason(events: &[OutputEvent], counts: Counts) -> bool {
    let gaps = events.windows(2).map(|pair| pair[1].at - pair[0].at);
    let gaps = gaps.sorted_unstable().collect_vec();
    let [others @ .., longest] = &gaps[..] else {
        return false;
    };
    let usual_gap = others.iter().sum::<u64>() as f64 / others.len() as f64;
    let reasoning_in_gaps = events.len() as f64 * counts.reasoning as f64 / counts.answer as f64;
    *longest as f64 > usual_gap * (2.0 + reasoning_in_gaps / 2.0)
}

/// Only the answer is held to the cap and the text, since reasoning may be hidden, and some servers
/// leave it out of the cap.
fn wrong_count(request: &Request, events: &[OutputEvent], counts: Counts) -> Option<CountProblem> {
    let Counts { reasoning, answer } = counts;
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

fn share_out(
    request: &Request,
    events: &mut [OutputEvent],
    counts: Counts,
    reasoning: Reasoning,
) -> Result<(), CountProblem> {
    let mut thought = EventGroup::new(counts.reasoning);
    let mut rest = EventGroup::new(match reasoning {
        Reasoning::InAnswer => counts.total(),
        Reasoning::Streamed | Reasoning::Hidden => counts.answer,
        Reasoning::Unknown => return Err(CountProblem::HeldBack),
    });
    let is_thought = |event: &OutputEvent| reasoning == Reasoning::Streamed && is_reasoning(event);
    let bytes = request.timeline.event_bytes();
    let bytes_at = |index: usize| bytes.as_ref()?.get(index).copied();
    for (index, event) in events.iter().enumerate() {
        let group = if is_thought(event) {
            &mut thought
        } else {
            &mut rest
        };
        group.add_event(bytes_at(index), event.channel);
    }
    // Reasoning that came in fewer events than its tokens, beside an answer that did not, is only a
    // summary of what was generated.
    let is_summary = thought.is_batched() && rest.events > TEXTLESS_TOKENS && !rest.is_batched();
    if is_summary || thought.lacks_text() || rest.lacks_text() {
        return Err(CountProblem::HeldBack);
    }
    let has_end_token = request
        .finish
        .as_ref()
        .is_some_and(|finish| finish != "length");
    let mut so_far = 0.0;
    for (index, event) in events.iter_mut().enumerate() {
        let group = if is_thought(event) { &thought } else { &rest };
        so_far += group.share_of(bytes_at(index), has_end_token);
        event.tokens = so_far;
    }
    Ok(())
}

/// The events that one count is shared among.
struct EventGroup {
    tokens: u64,
    events: u64,
    /// None if the timeline does not have them.
    bytes: Option<u64>,
    /// Whether it has reasoning or a tool call, of which a server's parser may pass on only a part.
    is_parsed: bool,
}

impl EventGroup {
    fn new(tokens: u64) -> Self {
        Self {
            tokens,
            events: 0,
            bytes: Some(0),
            is_parsed: false,
        }
    }

    fn add_event(&mut self, bytes: Option<u64>, channel: Channel) {
        self.events += 1;
        self.bytes = self
            .bytes
            .zip(bytes)
            .map(|(sum, bytes)| sum.saturating_add(bytes));
        self.is_parsed |= channel != Channel::Answer;
    }

    fn is_batched(&self) -> bool {
        let textless = if self.is_parsed {
            TEXTLESS_TOKENS - 1
        } else {
            0
        };
        self.events > 0 && !is_token_by_token(self.tokens.saturating_sub(textless), self.events)
    }

    /// An answer may be all digits, at a byte to a token.
    fn lacks_text(&self) -> bool {
        let min_bytes = if self.is_parsed { MIN_USUAL_BYTES } else { 1 };
        let max_tokens = |bytes: u64| bytes / min_bytes + TEXTLESS_TOKENS;
        self.is_batched()
            && self
                .bytes
                .is_some_and(|bytes| self.tokens > max_tokens(bytes))
    }

    fn share_of(&self, event_bytes: Option<u64>, has_end_token: bool) -> f64 {
        // The end token is counted, but it comes after the last event.
        if has_end_token && self.tokens == self.events + 1 {
            return 1.0;
        }
        match event_bytes.zip(self.bytes) {
            Some((own, all)) if self.is_batched() && all > 0 => {
                self.tokens as f64 * own as f64 / all as f64
            }
            _ => self.tokens as f64 / self.events as f64,
        }
    }
}
