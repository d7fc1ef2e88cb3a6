//! Splits a byte stream into server-sent events, wherever the reads happen to end.

use crate::request_error::{RequestError, RequestErrorKind};

pub const MAX_EVENT_BYTES: usize = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub data: &'a [u8],
    /// Whether the event was named `error`.
    pub is_error: bool,
}

#[derive(Default)]
pub struct Framer {
    /// A line whose end has not come.
    line: Vec<u8>,
    /// The data lines of the open event, each with a line feed after it.
    data: Vec<u8>,
    is_error: bool,
    after_carriage_return: bool,
    past_first_line: bool,
}

impl Framer {
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(Frame) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        while !bytes.is_empty() {
            // The line feed of a CRLF may come in a later read than its carriage return.
            if std::mem::take(&mut self.after_carriage_return) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let line_len = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            if self.line.len() + self.data.len() + line_len > MAX_EVENT_BYTES {
                return Err(
                    RequestErrorKind::TooLarge.with_message("an event is over the limit of 64 MiB")
                );
            }
            let (line, rest) = bytes.split_at(line_len);
            // Nearly every event is one line that came whole, and needs no copy.
            if self.is_between_events()
                && let Some(data) = line.strip_prefix(b"data: ")
                && let Some(next_event) = rest.strip_prefix(b"\n\n")
            {
                self.past_first_line = true;
                each(Frame {
                    data,
                    is_error: false,
                })?;
                bytes = next_event;
                continue;
            }
            self.line.extend_from_slice(line);
            let Some((&line_end, next_line)) = rest.split_first() else {
                break;
            };
            self.after_carriage_return = line_end == b'\r';
            self.end_line(&mut each)?;
            bytes = next_line;
        }
        Ok(())
    }

    /// Ends the stream. An event that lacks only its blank line is still given, and its parser
    /// judges it.
    pub fn finish(
        &mut self,
        mut each: impl FnMut(Frame) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        self.end_line(&mut each)?;
        self.end_line(&mut each)
    }

    pub fn is_between_events(&self) -> bool {
        self.line.is_empty() && self.data.is_empty() && !self.is_error
    }

    fn end_line(
        &mut self,
        each: &mut impl FnMut(Frame) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let mut line = self.line.as_slice();
        if !self.past_first_line {
            self.past_first_line = true;
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &b""[..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"" if line.is_empty() => {
                let is_error = std::mem::take(&mut self.is_error);
                if self.data.pop().is_some() || is_error {
                    each(Frame {
                        data: &self.data,
                        is_error,
                    })?;
                }
                self.data.clear();
            }
            // Older llama.cpp servers report a failure in a field called `error`.
            b"data" | b"error" => {
                self.is_error |= field == b"error";
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.is_error = value == b"error",
            _ => {}
        }
        self.line.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frames(parts: &[&[u8]]) -> Vec<(String, bool)> {
        let mut framer = Framer::default();
        let mut found = Vec::new();
        let mut keep = |frame: Frame| {
            found.push((
                String::from_utf8(frame.data.into()).unwrap(),
                frame.is_error,
            ));
            Ok(())
        };
        for part in parts {
            framer.push(part, &mut keep).unwrap();
        }
        framer.finish(&mut keep).unwrap();
        found
    }

    /// An event, and the choices that its spelling leaves to the server.
    #[derive(Debug)]
    struct SpeltEvent {
        lines: Vec<String>,
        is_error: bool,
        has_space: bool,
        has_comment: bool,
        has_id: bool,
    }

    impl SpeltEvent {
        fn text(&self, line_end: &str) -> String {
            let space = if self.has_space { " " } else { "" };
            let mut text = String::new();
            for line in &self.lines {
                text += &format!("data:{space}{line}\n");
            }
            if self.is_error {
                text += "event: error\n";
            }
            if self.has_comment {
                text += ": ping\n";
            }
            if self.has_id {
                text += "id: 7\n";
            }
            text += "\n";
            if self.has_comment {
                // Two blocks that hold no event.
                text += ":\n\nretry\n\n";
            }
            text.replace('\n', line_end)
        }
    }

    prop_compose! {
        fn event()(
            lines in prop::collection::vec("[a-z:{}é🙂][a-z: é🙂]{0,6}", 1..3),
            [is_error, has_space, has_comment, has_id] in any::<[bool; 4]>(),
        ) -> SpeltEvent {
            SpeltEvent { lines, is_error, has_space, has_comment, has_id }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn every_spelling_gives_the_same_events_at_every_split(
            events in prop::collection::vec(event(), 1..5),
            line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            byte_order_mark in prop::sample::select(vec!["", "\u{feff}"]),
        ) {
            let mut stream = String::from(byte_order_mark);
            let mut wanted = Vec::new();
            for event in &events {
                stream += &event.text(line_end);
                wanted.push((event.lines.join("\n"), event.is_error));
            }
            let bytes = stream.as_bytes();
            for split in 0..=bytes.len() {
                let found = frames(&[&bytes[..split], &bytes[split..]]);
                prop_assert_eq!(&found, &wanted, "split at {}", split);
            }
            prop_assert_eq!(&frames(&bytes.chunks(1).collect::<Vec<_>>()), &wanted);
        }
    }

    #[test]
    fn an_event_without_its_blank_line_is_given_at_the_end() {
        assert_eq!(
            frames(&[b"data: a\n\ndata: b"]),
            [("a".into(), false), ("b".into(), false)]
        );
    }
}
