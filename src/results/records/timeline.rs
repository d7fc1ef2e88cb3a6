//! Every output event of a request, in three or four bytes each.

use super::digits::{numbers, push_number, running_sums};
use crate::prefetch::prefetch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The bytes of text in each event, where a final count has to be shared among the events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<String>,
    /// What the events carried, as runs such as `r20a11`: `r` reasoning, `a` answer, `t` tool call, `b` reasoning
    /// and answer, `n` only a count. A letter alone is one event.
    pub channels: String,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::FromRepr)]
#[repr(u8)]
pub enum Channel {
    Reasoning = b'r',
    Answer = b'a',
    ToolCall = b't',
    Both = b'b',
    CountOnly = b'n',
}

impl Channel {
    pub fn has_reasoning(self) -> bool {
        matches!(self, Self::Reasoning | Self::Both)
    }

    pub fn has_answer(self) -> bool {
        matches!(self, Self::Answer | Self::ToolCall | Self::Both)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutputEvent {
    /// Microseconds from the request's start.
    pub at: u64,
    /// Tokens up to and including this event. NaN where that is unknown.
    pub tokens: f64,
    pub channel: Channel,
}

/// Events in a row on one channel.
#[derive(Clone, Copy)]
struct ChannelRun {
    channel: Channel,
    len: usize,
}

fn channel_runs(mut text: &str) -> impl Iterator<Item = ChannelRun> {
    std::iter::from_fn(move || {
        let channel = Channel::from_repr(*text.as_bytes().first()?)?;
        let rest = text[1..].trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &text[1..text.len() - rest.len()];
        text = rest;
        Some(ChannelRun {
            channel,
            len: digits.parse().unwrap_or(1),
        })
    })
}

impl Timeline {
    /// The events. Their tokens are known only if the server gave a running count.
    pub fn decode(&self) -> Vec<OutputEvent> {
        let mut times = running_sums(&self.gaps_us);
        let mut events = Vec::with_capacity(self.gaps_us.len().min(self.events as usize));
        for ChannelRun { channel, len } in channel_runs(&self.channels) {
            for at in times.by_ref().take(len) {
                events.push(OutputEvent {
                    at,
                    tokens: f64::NAN,
                    channel,
                });
            }
        }
        if let Some(rises) = &self.tokens {
            for (event, count) in events.iter_mut().zip(running_sums(rises)) {
                event.tokens = count as f64;
            }
        }
        events
    }

    pub fn event_bytes(&self) -> Option<Vec<u64>> {
        Some(numbers(self.bytes.as_ref()?).collect())
    }
}

#[derive(Default)]
pub struct TimelineBuilder {
    timeline: Timeline,
    last_at: u64,
    count: u64,
    last_had_count: bool,
    open_run: Option<ChannelRun>,
}

impl TimelineBuilder {
    pub fn push(&mut self, at: u64, running: Option<u64>, bytes: usize, channel: Channel) {
        if self.timeline.events == 0 {
            match running {
                Some(_) => self.timeline.tokens = Some(String::new()),
                None => self.timeline.bytes = Some(String::new()),
            }
        }
        if let Some(column) = &mut self.timeline.bytes {
            push_number(column, bytes as u64);
        }
        self.timeline.events += 1;
        push_number(&mut self.timeline.gaps_us, at.saturating_sub(self.last_at));
        self.last_at = self.last_at.max(at);

        let rise = running.map_or(0, |running| running.saturating_sub(self.count));
        if let Some(tokens) = &mut self.timeline.tokens {
            push_number(tokens, rise);
        }
        self.count += rise;
        self.last_had_count = running.is_some();

        match &mut self.open_run {
            Some(run) if run.channel == channel => run.len += 1,
            _ => {
                self.close_run();
                self.open_run = Some(ChannelRun { channel, len: 1 });
            }
        }
    }

    /// Starts loading the memory that the next `push` will write.
    pub fn prefetch(&self) {
        let sizes = self
            .timeline
            .tokens
            .as_ref()
            .or(self.timeline.bytes.as_ref());
        let columns = [Some(&self.timeline.gaps_us), sizes];
        for column in columns.into_iter().flatten() {
            if let Some(last) = column.as_bytes().last() {
                prefetch(last);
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

    fn close_run(&mut self) {
        let Some(run) = self.open_run.take() else {
            return;
        };
        self.timeline.channels.push(char::from(run.channel as u8));
        if run.len > 1 {
            self.timeline.channels.push_str(&run.len.to_string());
        }
    }

    pub fn finish(mut self, output_tokens: Option<u64>) -> Timeline {
        self.close_run();
        // A gateway that puts one fixed count on every event is not giving a running count.
        let first_count = self
            .timeline
            .tokens
            .as_deref()
            .and_then(|tokens| running_sums(tokens).next());
        let stood_still = self.timeline.events > 1 && first_count == Some(self.count);
        let overshot = output_tokens.is_some_and(|total| self.count > total);
        if !self.last_had_count || stood_still || overshot {
            self.timeline.tokens = None;
        }
        // With a token to each event, and perhaps an end token, there is nothing to share out.
        if output_tokens.is_none_or(|total| total <= self.timeline.events + 1) {
            self.timeline.bytes = None;
        }
        self.timeline
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Channel::*;
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_timeline_reads_back_as_it_was_written(
            events in prop::collection::vec(
                (
                    0u64..8_000_000_000,
                    1u64..2000,
                    prop::sample::select(vec![Reasoning, Answer, ToolCall, Both, CountOnly]),
                ),
                1..40,
            ),
        ) {
            let mut builder = TimelineBuilder::default();
            let mut wanted = Vec::new();
            let mut at = 0;
            let mut tokens = 0;
            for (gap, rise, channel) in events {
                at += gap;
                tokens += rise;
                builder.push(at, Some(tokens), 1, channel);
                wanted.push(OutputEvent { at, tokens: tokens as f64, channel });
            }
            prop_assert_eq!(builder.finish(Some(tokens)).decode(), wanted);
        }
    }
}
