//! A recorded trace, read as it is replayed: Mooncake's lengths and block hashes, or requests with
//! timestamps.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::data_file::NumberedLines;
use super::dataset::messages_of;
use super::error::{PromptError, RecordError, RecordPlace};
use super::grammar::FILLER;
use super::messages::user_message;
use crate::plan::{MAX_CONTEXT, Trace};
use crate::random::Rng;
use crate::text_file;

const DEFAULT_BLOCK_TOKENS: u64 = 512;
/// Three thousand years, in milliseconds.
const MAX_TIMESTAMP: f64 = 1e14;

/// `Ids` is `IgnoredAny` while the trace is only being checked, since the hashes are most of each
/// line.
#[derive(Deserialize)]
struct TraceLine<'a, Ids> {
    /// Milliseconds, or an RFC 3339 time.
    timestamp: Value,
    #[serde(default, deserialize_with = "token_count")]
    input_length: Option<u64>,
    #[serde(default, deserialize_with = "token_count", alias = "max_tokens")]
    output_length: Option<u64>,
    hash_ids: Option<Ids>,
    #[serde(borrow, alias = "prompt", alias = "text")]
    messages: Option<&'a RawValue>,
}

/// Data frames write a whole number as `1100.0`.
fn token_count<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let Some(length) = Option::<f64>::deserialize(from)? else {
        return Ok(None);
    };
    if length < 0.0 || length.fract() != 0.0 {
        return Err(serde::de::Error::custom(format!(
            "{length} is not a number of tokens"
        )));
    }
    Ok(Some(length as u64))
}

impl<'a, Ids: Deserialize<'a>> TraceLine<'a, Ids> {
    fn parse(bytes: &'a [u8], number: u64) -> Result<Self, RecordError> {
        Ok(serde_json::from_str(text_file::utf8(bytes, number)?)?)
    }

    fn ms(&self) -> Result<f64, RecordError> {
        let ms = match &self.timestamp {
            Value::String(time) => unix_ms(time),
            number => number.as_f64(),
        };
        ms.filter(|ms| ms.abs() < MAX_TIMESTAMP)
            .ok_or(RecordError::BadTimestamp)
    }

    /// None if the line gives only a length.
    fn recorded_messages(&self) -> Result<Option<Vec<Value>>, RecordError> {
        match (self.messages, self.input_length) {
            (Some(prompt), _) => Ok(Some(messages_of(
                serde_json::from_str(prompt.get())?,
                None,
            )?)),
            (None, Some(1..=MAX_CONTEXT)) => Ok(None),
            (None, _) => Err(RecordError::NoPromptOrLength),
        }
    }
}

fn unix_ms(time: &str) -> Option<f64> {
    let since_1970 = humantime::parse_rfc3339_weak(time)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    Some(since_1970.as_secs_f64() * 1e3)
}

/// The line of a trace that states the most prompt plus output tokens.
#[derive(Clone, Copy, Default)]
pub struct LargestRequest {
    pub tokens: u64,
    pub line: u64,
}

/// A trace that has been read through once and found sound.
pub struct TraceFile {
    path: PathBuf,
    block_tokens: u64,
    speed: f64,
    first_ms: Option<f64>,
    last_ms: f64,
    pub largest: LargestRequest,
}

pub struct TraceRequest {
    /// Seconds from the start of the run.
    pub due: f64,
    pub messages: Vec<Value>,
    pub max_tokens: Option<u64>,
}

impl TraceFile {
    pub fn load(trace: &Trace, folder: &Path) -> Result<Self, PromptError> {
        let mut file = Self {
            path: folder.join(&trace.file),
            block_tokens: trace.block.unwrap_or(DEFAULT_BLOCK_TOKENS),
            speed: trace.speed.unwrap_or(1.0),
            first_ms: None,
            last_ms: f64::MIN,
            largest: LargestRequest::default(),
        };
        let mut lines = file.lines()?;
        while let Some((number, line)) = lines.next().map_err(|cause| file.unreadable(cause))? {
            file.check_line(line, number)
                .map_err(|cause| file.bad_line(number, cause))?;
        }
        if file.first_ms.is_none() {
            return Err(PromptError::EmptyTrace(file.path));
        }
        Ok(file)
    }

    fn check_line(&mut self, bytes: &[u8], number: u64) -> Result<(), RecordError> {
        let line = TraceLine::<IgnoredAny>::parse(bytes, number)?;
        line.recorded_messages()?;
        let ms = line.ms()?;
        if ms < self.last_ms {
            return Err(RecordError::OutOfOrder);
        }
        self.first_ms.get_or_insert(ms);
        self.last_ms = ms;
        let tokens = line
            .input_length
            .unwrap_or(0)
            .saturating_add(line.output_length.unwrap_or(0));
        if tokens >= self.largest.tokens {
            self.largest = LargestRequest {
                tokens,
                line: number,
            };
        }
        Ok(())
    }

    fn lines(&self) -> Result<NumberedLines<impl BufRead + use<>>, PromptError> {
        let reader = text_file::open(&self.path).map_err(|cause| self.unreadable(cause))?;
        Ok(NumberedLines::new(reader))
    }

    fn unreadable(&self, cause: io::Error) -> PromptError {
        PromptError::Unreadable {
            path: self.path.clone(),
            cause,
        }
    }

    fn bad_line(&self, number: u64, cause: RecordError) -> PromptError {
        PromptError::BadRecord {
            path: self.path.clone(),
            place: RecordPlace::Line(number),
            cause,
        }
    }

    /// The requests in order. `overhead` is how many of a prompt's tokens are not its text.
    pub fn replay(
        &self,
        seed: u64,
        overhead: u64,
    ) -> Result<impl Iterator<Item = Result<TraceRequest, PromptError>>, PromptError> {
        let mut lines = self.lines()?;
        Ok(std::iter::from_fn(move || {
            let (number, line) = match lines.next() {
                Ok(line) => line?,
                Err(cause) => return Some(Err(self.unreadable(cause))),
            };
            let request = self.request(line, number, seed, overhead);
            Some(request.map_err(|cause| self.bad_line(number, cause)))
        }))
    }

    fn request(
        &self,
        bytes: &[u8],
        number: u64,
        seed: u64,
        overhead: u64,
    ) -> Result<TraceRequest, RecordError> {
        let line = TraceLine::<Vec<Value>>::parse(bytes, number)?;
        let messages = line.recorded_messages()?.unwrap_or_else(|| {
            let tokens = line
                .input_length
                .unwrap_or(0)
                .saturating_sub(overhead)
                .max(1);
            let hashes = line.hash_ids.as_deref().unwrap_or_default();
            vec![user_message(
                self.synthetic_text(seed, number, hashes, tokens),
            )]
        });
        Ok(TraceRequest {
            due: (line.ms()? - self.first_ms.unwrap_or_default()) / 1e3 / self.speed,
            messages,
            max_tokens: line.output_length.map(|tokens| tokens.max(1)),
        })
    }

    /// Words that are one token each in the common tokenizers. Equal block hashes give equal text.
    fn synthetic_text(&self, seed: u64, line: u64, hashes: &[Value], tokens: u64) -> String {
        let word = FILLER.rule("one-token");
        let mut text = String::with_capacity(tokens as usize * 5);
        for (block, start) in (0..tokens).step_by(self.block_tokens as usize).enumerate() {
            let mut rng = match hashes.get(block) {
                Some(hash) => Rng::named(&[&seed, &"block", hash]),
                None => Rng::named(&[&seed, &"line", &line, &block]),
            };
            for _ in start..tokens.min(start + self.block_tokens) {
                FILLER.expand(word, &mut |choices| rng.below(choices), &mut text);
                text.push(' ');
            }
        }
        text.pop();
        text
    }
}
