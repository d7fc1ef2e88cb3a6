//! Decodes most streamed chunks without parsing their JSON.
//!
//! Nearly every chunk of a chat or completions stream repeats the one before, byte for byte, apart
//! from its text and its token counts:
//!
//! ```text
//! {"id":"a1","choices":[{"delta":{"content":" the"}}],"usage":{"completion_tokens":17}}
//!                                           ^^^^^^                                 ^^
//! ```
//!
//! After a full parse, `FastPath::learn` keeps the bytes around those holes. `FastPath::decode`
//! compares the next chunk with them, and reads only what fills the holes. If any other byte
//! differs, it declines and the chunk is parsed in full, so it can never accept what the parser
//! would refuse. A property test and a fuzz target hold the two equal.

use std::borrow::Cow;

use arrayvec::ArrayString;

use super::event::{BorrowedText, Event, Usage};

/// A chunk with more than this around its holes is always parsed in full. vLLM's have about 300
/// bytes.
const MAX_FIXED_BYTES: usize = 448;
const OUTPUT_COUNT: &str = "\"completion_tokens\":";
const TOTAL_COUNT: &str = "\"total_tokens\":";

/// The unchanging part of a chunk that was parsed in full. It holds no pointer, so one prefetch
/// loads all of it.
pub struct FastPath {
    /// The chunk without its text and counts.
    fixed: ArrayString<MAX_FIXED_BYTES>,
    /// Where in `fixed` the quoted text goes.
    text_at: usize,
    /// In order.
    counts: [Option<CountHole>; 2],
    is_reasoning: bool,
    usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CountHole {
    at: usize,
    /// Whether it is the count of output tokens. The other is the total, which is not used.
    is_output: bool,
}

impl FastPath {
    /// Takes the shape of `data`, if `event`, its full parse, is only a piece of text and perhaps a
    /// count.
    pub fn learn(data: &str, event: &Event) -> Option<Self> {
        if !is_only_text(event) || data.contains("\"timings\"") {
            return None;
        }
        let is_reasoning = event.answer.is_empty();
        let text = if is_reasoning {
            &event.reasoning
        } else {
            &event.answer
        };
        // Text without escapes is borrowed from `data`, so its address says where in the chunk it
        // lies.
        let text_at = (text.as_ptr() as usize).checked_sub(data.as_ptr() as usize + 1)?;
        let before_text = data.get(..text_at)?;
        let after_text = data.get(text_at + text.len() + 2..)?;

        let find_count = |name: &str, is_output: bool| {
            let at = after_text.find(name)? + name.len();
            (data.matches(name).count() == 1).then_some(CountHole { at, is_output })
        };
        let output = find_count(OUTPUT_COUNT, true);
        // The number that was found must be the one that the parser took as the output count.
        let output_count = match output {
            Some(hole) => Some(take_count(&after_text[hole.at..])?.0),
            None => None,
        };
        if output_count != event.usage.output {
            return None;
        }
        let mut counts = [output, find_count(TOTAL_COUNT, false)];
        counts.sort();

        let mut fixed = ArrayString::from(before_text).ok()?;
        let mut copied = 0;
        for hole in counts.iter_mut().flatten() {
            fixed.try_push_str(&after_text[copied..hole.at]).ok()?;
            let (_, rest) = take_count(&after_text[hole.at..])?;
            copied = after_text.len() - rest.len();
            hole.at = fixed.len();
        }
        fixed.try_push_str(&after_text[copied..]).ok()?;
        Some(Self {
            fixed,
            text_at,
            counts,
            is_reasoning,
            usage: event.usage,
        })
    }

    /// What a full parse of `data` would give, if it has the shape that was learned.
    pub fn decode<'a>(&self, data: &'a str) -> Option<Event<'a>> {
        let (text, mut rest) = take_text(data.strip_prefix(&self.fixed[..self.text_at])?)?;
        let mut matched = self.text_at;
        let mut usage = self.usage;
        for hole in self.counts.iter().flatten() {
            let (count, after) = take_count(rest.strip_prefix(&self.fixed[matched..hole.at])?)?;
            if hole.is_output {
                usage.output = Some(count);
            }
            rest = after;
            matched = hole.at;
        }
        if text.is_empty() || rest != &self.fixed[matched..] {
            return None;
        }
        let mut event = Event {
            usage,
            running: usage.output,
            ..Event::default()
        };
        if self.is_reasoning {
            event.reasoning = text;
        } else {
            event.answer = text;
        }
        Some(event)
    }
}

/// Whether an event has text in exactly one channel, and nothing else but its counts.
fn is_only_text(event: &Event) -> bool {
    let Event {
        reasoning,
        answer,
        calls,
        logprobs,
        usage,
        running,
        speculation,
        finish,
        details,
        done,
    } = event;
    reasoning.is_empty() != answer.is_empty()
        && calls.is_empty()
        && logprobs.is_empty()
        && *running == usage.output
        && speculation.is_none()
        && finish.is_none()
        && details.is_none()
        && !done
}

/// The JSON string at the start of `json`, and what follows it.
fn take_text(json: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut strings = serde_json::Deserializer::from_str(json).into_iter::<BorrowedText>();
    let text = strings.next()?.ok()?;
    Some((text.0, &json[strings.byte_offset()..]))
}

/// The count above zero at the start of `json`, and what follows it.
fn take_count(json: &str) -> Option<(u64, &str)> {
    let (digits, rest) = json.split_at(json.bytes().take_while(u8::is_ascii_digit).count());
    if digits.starts_with('0') {
        return None;
    }
    Some((digits.parse().ok()?, rest))
}
