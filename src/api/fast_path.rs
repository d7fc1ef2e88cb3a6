//! A shortcut for the events of a stream, most of which differ from the one before only in their text and counts.

use serde_json::Deserializer;

use super::{Event, Text, Usage};

const OUTPUT_COUNT: &str = "\"completion_tokens\":";
const TOTAL_COUNT: &str = "\"total_tokens\":";

/// The unchanging bytes of an event that was parsed in full, and what it said apart from its text and count.
#[derive(Default)]
pub struct FastPath {
    /// The event without its text and counts. Empty when there is no mould.
    fixed: String,
    /// Where in `fixed` the text goes.
    text_at: usize,
    /// Where each count goes, in order, and whether it is the output's.
    counts_at: [Option<(usize, bool)>; 2],
    is_reasoning: bool,
    usage: Usage,
}

/// A count as JSON writes one, and what follows it.
fn take_count(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((
        digits.parse().ok().filter(|_| !digits.starts_with('0'))?,
        rest,
    ))
}

impl FastPath {
    /// Takes the shape of `data`, if `event`, its full parse, is only a piece of text and perhaps a count.
    pub fn learn(&mut self, data: &str, event: &Event) -> Option<()> {
        let is_reasoning = event.answer.is_empty();
        let text = if is_reasoning {
            &event.reasoning
        } else {
            &event.answer
        };
        // Text without escapes is borrowed from the event, which says where in it the text lies.
        let open = (text.as_ptr() as usize)
            .checked_sub(data.as_ptr() as usize + 1)
            .filter(|at| !text.is_empty() && *at < data.len())?;
        let to_text = Event {
            reasoning: event.reasoning.clone(),
            answer: event.answer.clone(),
            usage: event.usage,
            running: event.usage.output,
            ..Event::default()
        };
        let is_plain = *event == to_text
            && (is_reasoning || event.reasoning.is_empty())
            && !data.contains("\"timings\"");
        let mut rest = data.get(open + text.len() + 2..).filter(|_| is_plain)?;
        let found = |name: &str| {
            rest.find(name)
                .filter(|_| data.matches(name).count() == 1)
                .map(|at| at + name.len())
        };
        let mut counts = [
            found(OUTPUT_COUNT).map(|at| (at, true)),
            found(TOTAL_COUNT).map(|at| (at, false)),
        ];
        let without_nulls = counts[0]
            .and_then(|(at, _)| take_count(&rest[at..]))
            .map(|(count, _)| count);
        (without_nulls == event.usage.output && counts[0].is_some() == without_nulls.is_some())
            .then_some(())?;
        counts.sort();
        let (mut fixed, whole) = (std::mem::take(self).fixed, rest.len());
        data[..open].clone_into(&mut fixed);
        for (at, _) in counts.iter_mut().flatten() {
            let (before, after) = rest.split_at(*at - (whole - rest.len()));
            fixed += before;
            (*at, rest) = (fixed.len(), take_count(after)?.1);
        }
        *self = Self {
            fixed: fixed + rest,
            text_at: open,
            counts_at: counts,
            is_reasoning,
            usage: event.usage,
        };
        Some(())
    }

    pub fn prefetch(&self) {
        crate::prefetch::prefetch(self);
        crate::prefetch::prefetch(self.fixed.as_str());
    }

    /// What a full parse of `data` would give, if it fits the mould.
    pub fn cast<'a>(&self, data: &'a str) -> Option<Event<'a>> {
        let rest = data
            .strip_prefix(&self.fixed[..self.text_at])
            .filter(|_| !self.fixed.is_empty())?;
        let mut strings = Deserializer::from_str(rest).into_iter::<Text>();
        let text = strings.next()?.ok().filter(|text| !text.0.is_empty())?.0;
        let (mut rest, mut from, mut usage) =
            (&rest[strings.byte_offset()..], self.text_at, self.usage);
        for &(at, is_output) in self.counts_at.iter().flatten() {
            let (count, after) = take_count(rest.strip_prefix(&self.fixed[from..at])?)?;
            usage.output = if is_output { Some(count) } else { usage.output };
            (rest, from) = (after, at);
        }
        let (reasoning, answer) = if self.is_reasoning {
            (text, "".into())
        } else {
            ("".into(), text)
        };
        (rest == &self.fixed[from..]).then(|| Event {
            reasoning,
            answer,
            usage,
            running: usage.output,
            ..Event::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Decoder;
    use super::super::openai::Chunks;
    use super::*;

    const SHAPES: [&str; 7] = [
        r#"{"id":"a","choices":[{"index":0,"delta":{"content":TEXT},"finish_reason":null}]}"#,
        r#"{"choices":[{"text":TEXT}],"usage":{"prompt_tokens":9,"total_tokens":TOTAL,"completion_tokens":COUNT}}"#,
        r#"{"choices":[{"delta":{"role":"assistant","reasoning":TEXT,"content":null}}],"usage":{"completion_tokens":COUNT,"total_tokens":TOTAL}}"#,
        r#"{"usage":{"completion_tokens":COUNT},"choices":[{"delta":{"reasoning":TEXT,"reasoning_content":TEXT}}]}"#,
        r#"{"choices":[{"delta":{"content":TEXT}}],"other":{"completion_tokens":TOTAL},"usage":{"completion_tokens":COUNT}}"#,
        r#"{"choices":[{"delta":{"content":TEXT}}],"timings":{"predicted_n":COUNT},"usage":{"completion_tokens":TOTAL}}"#,
        r#"{"choices":[{"delta":{"content":TEXT},"finish_reason":"stop"}],"usage":{"completion_tokens": COUNT}}"#,
    ];
    const TEXTS: [&str; 10] = [
        r#""a""#,
        r#"" é🙂""#,
        r#""\n\"""#,
        r#""""#,
        "null",
        r#""x","tool_calls":[{}]"#,
        r#""\ud800""#,
        "\"\t\"",
        r#" "b" "#,
        "7",
    ];
    const COUNTS: [&str; 9] = [
        "1",
        "2",
        "37",
        "0",
        "01",
        "-1",
        "1.5",
        "null",
        "99999999999999999999",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 2000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_shortcut_gives_what_a_full_parse_does(
            shape in 0..SHAPES.len(),
            events in prop::collection::vec((0..4 * TEXTS.len(), 0..3 * COUNTS.len(), 0..3 * COUNTS.len(), 0..20usize), 2..12),
        ) {
            let mut stream = Chunks::default();
            for (text, count, total, other) in events {
                // Most draws are past the lists' ends, and take an ordinary value.
                let count_at = |at: usize| *COUNTS.get(at).unwrap_or(&COUNTS[at % 3]);
                let data = SHAPES.get(other).unwrap_or(&SHAPES[shape]).replace("TEXT", TEXTS.get(text).unwrap_or(&TEXTS[text % 3]));
                let data = data.replace("COUNT", count_at(count)).replace("TOTAL", count_at(total));
                prop_assert_eq!(stream.event(&data), Chunks::default().event(&data), "{}", data);
            }
        }
    }

    #[test]
    fn vllms_events_fit_the_mould_of_the_one_before() {
        let recorded =
            include_str!("../../tests/fixtures/transcripts/vllm-chat_stream_continuous_usage.http");
        let (events, mut fast_path): (Vec<_>, _) = (
            recorded
                .lines()
                .filter_map(|line| line.strip_prefix("data: "))
                .collect(),
            FastPath::default(),
        );
        fast_path.learn(events[1], &Chunks::default().event(events[1]).unwrap());
        assert_eq!(
            events
                .iter()
                .filter(|data| fast_path.cast(data).is_some())
                .count(),
            6,
            "all the text but the last piece"
        );
    }
}
