//! A recorded trace, read as it is replayed: Mooncake's lengths and block hashes, or requests with timestamps.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::dataset::messages_of;
use super::grammar::FILLER;
use super::records::{Lines, parse};
use crate::plan::{MAX_CONTEXT, Trace};
use crate::random::Rng;
use crate::text_file;

#[derive(Deserialize)]
struct Line<'a, Ids> {
    /// Milliseconds, or an RFC 3339 time.
    timestamp: Value,
    #[serde(default, deserialize_with = "length")]
    input_length: Option<u64>,
    #[serde(default, deserialize_with = "length", alias = "max_tokens")]
    output_length: Option<u64>,
    hash_ids: Option<Ids>,
    #[serde(borrow, alias = "prompt", alias = "text")]
    messages: Option<&'a RawValue>,
}

/// Data frames write a whole number as `1100.0`.
fn length<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    match Option::<f64>::deserialize(from)? {
        Some(length) if length < 0.0 || length.fract() != 0.0 => Err(serde::de::Error::custom(
            format!("{length} is not a number of tokens"),
        )),
        length => Ok(length.map(|length| length as u64)),
    }
}

impl<Ids> Line<'_, Ids> {
    fn ms(&self) -> Result<f64, String> {
        let clock = |time: &str| {
            humantime::parse_rfc3339_weak(time)
                .ok()?
                .duration_since(UNIX_EPOCH)
                .ok()
        };
        let ms = self
            .timestamp
            .as_f64()
            .or_else(|| Some(clock(self.timestamp.as_str()?)?.as_secs_f64() * 1e3));
        ms.filter(|ms| ms.abs() < 1e14)
            .ok_or_else(|| "its `timestamp` is neither milliseconds nor a UTC time such as 2027-01-31T09:30:00Z".into())
    }

    fn recorded_messages(&self) -> Result<Option<Vec<Value>>, String> {
        match (self.messages, self.input_length) {
            (Some(prompt), _) => messages_of(parse(prompt.get())?, None).map(Some),
            (None, Some(1..=MAX_CONTEXT)) => Ok(None),
            (None, _) => Err(
                "it needs a `prompt`, `messages`, or an `input_length` from 1 to 16,000,000".into(),
            ),
        }
    }
}

/// A trace that has been read through once and found sound.
pub struct TraceFile {
    path: PathBuf,
    block: u64,
    speed: f64,
    first_ms: f64,
    pub requests: u64,
    /// The most prompt plus output tokens that any line states, and that line.
    pub largest: (u64, u64),
}

pub struct TraceRequest {
    /// Seconds from the start of the run.
    pub due: f64,
    pub messages: Vec<Value>,
    pub max_tokens: Option<u64>,
}

impl TraceFile {
    pub fn load(trace: &Trace, folder: &Path) -> Result<Self, String> {
        let (path, block, speed) = (
            folder.join(&trace.file),
            trace.block.unwrap_or(512),
            trace.speed.unwrap_or(1.0),
        );
        let mut file = Self {
            path,
            block,
            speed,
            first_ms: 0.0,
            requests: 0,
            largest: (0, 0),
        };
        let (mut lines, mut latest) = (file.lines()?, f64::MIN);
        while let Some((number, line)) = lines.next().map_err(|error| file.wrong(None, error))? {
            let check = || {
                let line: Line<IgnoredAny> =
                    parse(text_file::utf8(line, number).map_err(|error| error.to_string())?)?;
                line.recorded_messages()?;
                let ms = Some(line.ms()?)
                    .filter(|ms| *ms >= latest)
                    .ok_or("it is earlier than the line before; sort the trace by time")?;
                Ok::<_, String>((
                    ms,
                    line.input_length
                        .unwrap_or_default()
                        .saturating_add(line.output_length.unwrap_or_default()),
                ))
            };
            let (ms, tokens) = check().map_err(|why| file.wrong(Some(number), why))?;
            file.first_ms = if file.requests == 0 {
                ms
            } else {
                file.first_ms
            };
            (latest, file.requests, file.largest) =
                (ms, file.requests + 1, file.largest.max((tokens, number)));
        }
        if file.requests == 0 {
            Err(file.wrong(None, "it has no requests"))
        } else {
            Ok(file)
        }
    }

    fn lines(&self) -> Result<Lines<impl BufRead + use<>>, String> {
        text_file::open(&self.path)
            .map(Lines::new)
            .map_err(|error| self.wrong(None, error))
    }

    fn wrong(&self, line: Option<u64>, why: impl std::fmt::Display) -> String {
        format!(
            "{}{}: {why}",
            self.path.display(),
            line.map(|number| format!(", line {number}"))
                .unwrap_or_default()
        )
    }

    /// The requests in order. `overhead` is how many of a prompt's tokens are not its text.
    pub fn replay(
        &self,
        seed: u64,
        overhead: u64,
    ) -> Result<impl Iterator<Item = Result<TraceRequest, String>>, String> {
        let mut lines = self.lines()?;
        let request = move |number: u64, line: &[u8]| {
            let line: Line<Vec<Value>> =
                parse(text_file::utf8(line, number).map_err(|error| error.to_string())?)?;
            let made_up = || {
                let tokens = line
                    .input_length
                    .unwrap_or_default()
                    .saturating_sub(overhead)
                    .max(1);
                vec![
                    json!({ "role": "user", "content": self.text(seed, number, line.hash_ids.as_deref().unwrap_or_default(), tokens) }),
                ]
            };
            let due = (line.ms()? - self.first_ms) / 1e3 / self.speed;
            Ok::<_, String>(TraceRequest {
                due,
                messages: line.recorded_messages()?.unwrap_or_else(made_up),
                max_tokens: line.output_length.map(|tokens| tokens.max(1)),
            })
        };
        Ok(std::iter::from_fn(move || match lines.next() {
            Ok(line) => line.map(|(number, line)| {
                request(number, line).map_err(|why| self.wrong(Some(number), why))
            }),
            Err(error) => Some(Err(self.wrong(None, error))),
        }))
    }

    /// Words that are one token each in the common tokenizers. Equal block hashes give equal text.
    fn text(&self, seed: u64, line: u64, hashes: &[Value], tokens: u64) -> String {
        let (word, mut text) = (
            FILLER.rule("one-token"),
            String::with_capacity(tokens as usize * 5),
        );
        for (block, start) in (0..tokens).step_by(self.block as usize).enumerate() {
            let mut rng = match hashes.get(block) {
                Some(hash) => Rng::named(&[&seed, &"block", hash]),
                None => Rng::named(&[&seed, &"line", &line, &block]),
            };
            for _ in start..tokens.min(start + self.block) {
                FILLER.expand(word, &mut |choices| rng.below(choices), &mut text);
                text.push(' ');
            }
        }
        text.pop();
        text
    }
}
