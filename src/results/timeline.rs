//! Every output event of a request, in three or four bytes each.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const MORE: u64 = 32;

/// Every output event of a request. Numbers are in base64url digits, lowest five bits first, where a digit of 32 or
/// more means that another follows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    /// How many output events there were.
    pub events: u64,
    /// Microseconds to each event from the one before, and to the first from the request's start.
    pub gaps_us: String,
    /// The rise in the server's running token count at each event. Null if the server gave none.
    pub tokens: Option<String>,
    /// What the events carried, as runs such as `r20a11`: `r` reasoning, `a` answer, `t` tool call, `b` reasoning
    /// and answer, `n` only a count. A letter alone is one event.
    pub channels: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Channel {
    Reasoning = b'r',
    Answer = b'a',
    ToolCall = b't',
    Both = b'b',
    CountOnly = b'n',
}

impl Channel {
    const ALL: [Self; 5] = [
        Self::Reasoning,
        Self::Answer,
        Self::ToolCall,
        Self::Both,
        Self::CountOnly,
    ];

    pub fn reasons(self) -> bool {
        matches!(self, Self::Reasoning | Self::Both)
    }

    pub fn answers(self) -> bool {
        matches!(self, Self::Answer | Self::ToolCall | Self::Both)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutputEvent {
    /// Microseconds from the request's start.
    pub at: u64,
    /// Tokens up to and including this event. NaN when the reply's count is unknown.
    pub tokens: f64,
    pub channel: Channel,
}

fn push_number(text: &mut String, mut number: u64) {
    while number >= MORE {
        text.push(char::from(DIGITS[(MORE | (number % MORE)) as usize]));
        number /= MORE;
    }
    text.push(char::from(DIGITS[number as usize]));
}

/// The running sums of the numbers in `text`.
fn sums(text: &str) -> impl Iterator<Item = u64> {
    const VALUES: [u8; 256] = {
        let (mut values, mut digit) = ([0; 256], 0);
        while digit < 64 {
            values[DIGITS[digit] as usize] = digit as u8;
            digit += 1;
        }
        values
    };
    let (mut sum, mut shift) = (0u64, 0);
    text.bytes().filter_map(move |digit| {
        let value = u64::from(VALUES[usize::from(digit)]);
        sum = sum.saturating_add((value % MORE) << shift);
        shift = if value >= MORE {
            (shift + 5).min(40)
        } else {
            0
        };
        (value < MORE).then_some(sum)
    })
}

impl Timeline {
    /// The events. Without running counts, `output_tokens` is spread evenly over them.
    pub fn points(&self, output_tokens: Option<u64>) -> Vec<OutputEvent> {
        let mut rest = self.channels.as_str();
        let runs = std::iter::from_fn(|| {
            let channel = Channel::ALL
                .into_iter()
                .find(|channel| rest.as_bytes().first() == Some(&(*channel as u8)))?;
            let (count, after) =
                rest[1..].split_at(rest[1..].bytes().take_while(u8::is_ascii_digit).count());
            rest = after;
            Some(std::iter::repeat_n(channel, count.parse().unwrap_or(1)))
        });
        let mut counts = self.tokens.as_deref().map(sums);
        let total = output_tokens.map_or(f64::NAN, |tokens| tokens as f64);
        let point = |(number, (at, channel)): (u64, (u64, Channel))| {
            let counted = counts
                .as_mut()
                .and_then(Iterator::next)
                .map(|count| count as f64);
            OutputEvent {
                at,
                tokens: counted.unwrap_or(total * number as f64 / self.events as f64),
                channel,
            }
        };
        (1..)
            .zip(sums(&self.gaps_us).zip(runs.flatten()))
            .map(point)
            .collect()
    }
}

#[derive(Default)]
pub struct TimelineBuilder {
    timeline: Timeline,
    at: u64,
    count: u64,
    last_was_counted: bool,
    run: Option<(Channel, u64)>,
}

impl TimelineBuilder {
    pub fn push(&mut self, at: u64, running: Option<u64>, channel: Channel) {
        if self.timeline.events == 0 && running.is_some() {
            self.timeline.tokens = Some(String::new());
        }
        self.timeline.events += 1;
        push_number(&mut self.timeline.gaps_us, at.saturating_sub(self.at));
        self.at = self.at.max(at);
        let rise = running.map_or(0, |running| running.saturating_sub(self.count));
        self.timeline
            .tokens
            .iter_mut()
            .for_each(|tokens| push_number(tokens, rise));
        (self.count, self.last_was_counted) = (self.count + rise, running.is_some());
        match &mut self.run {
            Some((current, length)) if *current == channel => *length += 1,
            _ => {
                self.end_run();
                self.run = Some((channel, 1));
            }
        }
    }

    pub fn events(&self) -> u64 {
        self.timeline.events
    }

    /// The server's running count at the last event that had one.
    pub fn count(&self) -> u64 {
        self.count
    }

    fn end_run(&mut self) {
        if let Some((channel, length)) = self.run.take() {
            self.timeline.channels.push(char::from(channel as u8));
            let _ = if length > 1 {
                write!(self.timeline.channels, "{length}")
            } else {
                Ok(())
            };
        }
    }

    pub fn finish(mut self, output_tokens: Option<u64>) -> Timeline {
        self.end_run();
        // A gateway that puts one fixed count on every event is not giving a running count.
        let stood_still = self.timeline.events > 1
            && self
                .timeline
                .tokens
                .as_deref()
                .and_then(|tokens| sums(tokens).next())
                == Some(self.count);
        let overshot = output_tokens.is_some_and(|total| self.count > total);
        if !self.last_was_counted || stood_still || overshot {
            self.timeline.tokens = None;
        }
        self.timeline
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_timeline_reads_back_as_it_was_written(
            events in prop::collection::vec((0u64..8_000_000_000, 1u64..2000, prop::sample::select(&Channel::ALL[..])), 1..40),
        ) {
            let (mut builder, mut wanted, mut at, mut tokens) = (TimelineBuilder::default(), Vec::new(), 0, 0);
            for (gap, rise, channel) in events {
                (at, tokens) = (at + gap, tokens + rise);
                builder.push(at, Some(tokens), channel);
                wanted.push(OutputEvent { at, tokens: tokens as f64, channel });
            }
            prop_assert_eq!(builder.finish(Some(tokens)).points(Some(tokens)), wanted);
        }
    }
}
