//! Fits prompts to their sizes by the server's own count, always before a run and never during one.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::Halt;
use super::cache_isolation::{CacheIsolation, NONCE_TOKENS};
use super::job::{Job, RequestSpec};
use super::request::{Cue, RunContext};
use super::target::Target;
use crate::api::GenerationRequest;
use crate::hash::{sha256, sha256_json};
use crate::plan::Api;
use crate::plan::PromptFormat;
use crate::planner::CellWorkload;
use crate::prompt::{Fit, Next, PromptBuilder, PromptKey};
use crate::results::{Phase, Request};
use crate::text::with_commas;
use crate::wire::clock;

/// How far under its size a prompt may be.
const MAX_UNDER: u64 = 16;
/// The same in every calibration, so that the counts, and with them the filler, repeat.
const CALIBRATION_NONCE: &str = "00000000\n";

/// One workload on one endpoint, with what is known of its prompts' sizes.
pub struct SizedWorkload {
    pub target: Arc<Target>,
    pub part: Arc<CellWorkload>,
    pub prompter: Arc<PromptBuilder>,
    /// The tokens of a prompt with next to no text. None if the server cannot tokenize.
    pub opening: Option<u64>,
    /// What the chat template adds to a local tokenizer's count.
    overhead: OnceLock<i64>,
    /// The bytes of filler that fit each prompt.
    fits: Mutex<HashMap<PromptKey, usize>>,
    calibrations: AtomicU64,
}

/// The run in which calibration requests are recorded.
#[derive(Clone, Copy)]
pub struct Calibrator<'a> {
    pub line: &'a RunContext,
    pub run: &'a str,
}

/// A prompt without its nonce.
pub struct Composed {
    pub messages: Vec<Value>,
    /// The shared prefix, which goes before the messages' text.
    pub prefix: String,
}

impl Composed {
    /// The messages as they are sent. A nonce goes after any prefix, so that the prefix alone is shared.
    pub fn led_by(mut self, nonce: &str, every_message: bool) -> Vec<Value> {
        let count = if every_message {
            self.messages.len()
        } else {
            1
        };
        if !(self.prefix.is_empty() && nonce.is_empty()) {
            self.messages
                .iter_mut()
                .take(count)
                .for_each(|message| PromptBuilder::lead_with(message, &[&self.prefix, nonce]));
        }
        self.messages
    }

    pub fn sha256(&self) -> String {
        match &self.messages[..] {
            [only] if only["content"].is_string() && self.prefix.is_empty() => {
                sha256(only["content"].as_str().unwrap_or_default())
            }
            messages => sha256_json(&json!([self.prefix, messages])),
        }
    }
}

impl SizedWorkload {
    pub async fn new(
        target: &Arc<Target>,
        part: &Arc<CellWorkload>,
        prompter: &Arc<PromptBuilder>,
    ) -> Self {
        let roles = part
            .workload
            .system
            .as_ref()
            .map(|_| "system")
            .into_iter()
            .chain(["user"]);
        let ask = target
            .ask(
                &part.workload,
                roles
                    .map(|role| json!({ "role": role, "content": "." }))
                    .collect(),
                None,
            )
            .unwrap_or_default();
        let counted = target
            .server
            .family()
            .tokenize(
                &target.server.http,
                &ask,
                target.endpoint.api.prompt_format(),
                false,
            )
            .await;
        let (overhead, fits, calibrations) = Default::default();
        let opening = counted
            .ok()
            .flatten()
            .map(|tokens| tokens.count)
            .filter(|&count| count > 0);
        Self {
            target: target.clone(),
            part: part.clone(),
            prompter: prompter.clone(),
            opening,
            overhead,
            fits,
            calibrations,
        }
    }

    /// Whether prompts are sized without sending any load.
    pub fn tokenizes(&self) -> bool {
        self.opening.is_some() && self.target.tokenizer.is_none()
    }

    pub fn calibrates(&self) -> bool {
        self.opening.is_none() && self.target.tokenizer.is_none()
    }

    /// The counts to fit to, and the counts that a measured prompt may then have. The first leaves room for a nonce
    /// whether or not one is sent, so that no cache mode changes the filler.
    pub fn windows(&self, size: u64) -> (RangeInclusive<u64>, [u64; 2]) {
        let (under, slack) = (size.saturating_sub(MAX_UNDER), size / 50);
        if self.tokenizes() {
            return (under..=size.saturating_sub(NONCE_TOKENS), [under, size]);
        }
        if !self.calibrates() {
            // A local count can be a token or two off where the text meets the template.
            return (
                size.saturating_sub(MAX_UNDER - 2)..=size.saturating_sub(NONCE_TOKENS + 1),
                [under, size],
            );
        }
        // Calibration counts a nonce, as a calibrated prompt always has one. A real one may differ by a token or two.
        let slack = slack.max(4);
        (
            size.saturating_sub(slack - 2)..=size + slack - 2,
            [size.saturating_sub(slack), size + slack],
        )
    }

    /// The key of the prefix that a request shares, and the prefix's size.
    pub fn prefix_of(&self, key: PromptKey) -> Option<(PromptKey, u64)> {
        let (prefix, workload) = (self.part.workload.prefix.as_ref()?, &self.part.workload);
        let smallest = workload
            .input_tokens
            .as_ref()
            .map_or(key.context, crate::plan::Length::min);
        Some((
            PromptKey {
                index: key.index % prefix.groups,
                purpose: "prefix",
                ..key
            },
            (smallest as f64 * prefix.share.0) as u64,
        ))
    }

    /// Repetitions that have the same text share one fit.
    fn fit_key(&self, key: PromptKey) -> PromptKey {
        PromptKey {
            rep: self.prompter.text_rep(key.rep),
            ..key
        }
    }

    fn fitted(&self, key: PromptKey) -> Option<usize> {
        self.fits
            .lock()
            .expect("no holder panics")
            .get(&self.fit_key(key))
            .copied()
    }

    fn filler(&self, key: PromptKey) -> Result<String, String> {
        self.fitted(key).map_or(Ok(String::new()), |len| {
            self.prompter.filler(key)?.take(len).map(String::from)
        })
    }

    /// The prompt with as much filler as `fit` found for it, or with none if it was not fitted.
    pub fn compose(
        &self,
        key: PromptKey,
        draft: &crate::prompt::PromptSpec,
        with_prefix: bool,
    ) -> Result<Composed, String> {
        let prefix = self
            .prefix_of(key)
            .filter(|_| with_prefix)
            .map(|(key, _)| self.filler(key))
            .transpose()?;
        Ok(Composed {
            messages: self.prompter.messages(draft, &self.filler(key)?)?,
            prefix: prefix.map(|text| text + "\n\n").unwrap_or_default(),
        })
    }

    /// Finds and remembers the filler for one prompt, or for one shared prefix.
    pub async fn fit(
        &self,
        key: PromptKey,
        calibrator: Option<Calibrator<'_>>,
    ) -> Result<(), Halt> {
        if self.fitted(key).is_some() {
            return Ok(());
        }
        let refused = |why: String| Halt::Refused(format!("workload `{}`: {why}", self.part.name));
        let (draft, is_prefix) = (
            self.prompter.draft(key).map_err(refused)?,
            key.purpose == "prefix",
        );
        let Some(size) = self
            .prefix_of(key)
            .filter(|_| is_prefix)
            .map(|(_, size)| size + MAX_UNDER)
            .or(draft.size)
        else {
            return Ok(());
        };
        let bare = self.compose(key, &draft, !is_prefix).map_err(refused)?;
        let around = |filler: &str| match is_prefix {
            true => Ok(Composed {
                messages: vec![json!({ "role": "user", "content": filler })],
                prefix: String::new(),
            }),
            false => Ok(Composed {
                messages: self.prompter.messages(&draft, filler)?,
                prefix: bare.prefix.clone(),
            }),
        };
        let fixed = if is_prefix {
            0
        } else {
            bare.prefix.len()
                + bare
                    .messages
                    .iter()
                    .map(|message| crate::api::text_of(&message["content"]).len())
                    .sum::<usize>()
        };
        let (mut fit, mut filler) = (
            Fit::new(self.windows(size).0, fixed),
            self.prompter.filler(key).map_err(refused)?,
        );
        // A calibration is a real prefill, so its first guess is cheap, and cannot overshoot the server's limit.
        let mut next = fit.first(if self.calibrates() { 1.0 } else { 4.3 });
        let len = loop {
            let sized = |what: &str, tokens| {
                refused(format!(
                    "{what} {} tokens, and the prompt should have {}",
                    with_commas(tokens),
                    with_commas(size)
                ))
            };
            next = match next {
                Next::Count(len) => {
                    let composed = filler.take(len).and_then(&around).map_err(refused)?;
                    fit.counted(len, self.count(composed, calibrator).await?, filler.limit())
                }
                // The run goes ahead, and its own token counts then show the truncation.
                Next::Done(len) | Next::Truncated(len) => break len,
                Next::TooLong(_) if is_prefix => break 0,
                Next::TooLong(tokens) => {
                    return Err(sized(
                        "with no filler, and with room for a nonce, it already has",
                        tokens + NONCE_TOKENS,
                    ));
                }
                Next::TooShort(tokens) => {
                    return Err(sized("the corpus is too short: all of it gives", tokens));
                }
                Next::Stuck => {
                    return Err(refused(format!(
                        "no length of filler gives a prompt of {} tokens; is `filler` used in the prompt?",
                        with_commas(size)
                    )));
                }
            };
        };
        self.fits
            .lock()
            .expect("no holder panics")
            .insert(self.fit_key(key), len);
        Ok(())
    }

    async fn count(
        &self,
        composed: Composed,
        calibrator: Option<Calibrator<'_>>,
    ) -> Result<u64, Halt> {
        let target = &self.target;
        let lead = if self.calibrates() {
            CALIBRATION_NONCE
        } else {
            ""
        };
        let ask = target
            .ask(&self.part.workload, composed.led_by(lead, false), Some(1))
            .map_err(Halt::Refused)?;
        if let Some(tokenizer) = &target.tokenizer {
            let local = |ask: &GenerationRequest| {
                let encoded = tokenizer
                    .encode(
                        ask.texts().collect::<Vec<_>>().join("\n").as_str(),
                        &Default::default(),
                    )
                    .wait();
                Ok::<_, Halt>(
                    encoded
                        .map_err(Halt::failed)?
                        .first()
                        .map_or(0, |tokens| tokens.ids().len() as i64),
                )
            };
            if self.overhead.get().is_none() {
                let roles = ask
                    .messages
                    .iter()
                    .map(|message| json!({ "role": message["role"], "content": "Hello." }));
                let short = target
                    .ask(&self.part.workload, roles.collect(), Some(1))
                    .map_err(Halt::Refused)?;
                let _ = self
                    .overhead
                    .set(-local(&short)? + self.calibrate(short, calibrator).await? as i64);
            }
            return Ok((local(&ask)? + self.overhead.get().unwrap_or(&0)).max(0) as u64);
        }
        if self.calibrates() {
            return self.calibrate(ask, calibrator).await;
        }
        let counted = target
            .server
            .family()
            .tokenize(
                &target.server.http,
                &ask,
                target.endpoint.api.prompt_format(),
                false,
            )
            .await;
        let counted = counted.map_err(|fault| {
            Halt::failed(format!(
                "endpoint `{}` cannot tokenize: {fault}",
                target.name
            ))
        })?;
        counted.map(|tokens| tokens.count).ok_or_else(|| {
            Halt::failed(format!("endpoint `{}` has stopped tokenizing", target.name))
        })
    }

    /// Sends a prompt for one token, to learn its size from the usage.
    async fn calibrate(
        &self,
        mut ask: GenerationRequest,
        calibrator: Option<Calibrator<'_>>,
    ) -> Result<u64, Halt> {
        let Calibrator { line, run } =
            calibrator.ok_or_else(|| Halt::failed("prompts cannot be calibrated outside a run"))?;
        if self.target.endpoint.api == Api::Rerank {
            ask.messages
                .insert(0, json!({ "role": "user", "content": "." }));
        }
        ask.ignore_eos
            .take_if(|_| self.target.endpoint.api.prompt_format() != PromptFormat::Batch);
        let record = Request {
            run: run.into(),
            index: self.calibrations.fetch_add(1, Relaxed),
            phase: Phase::Calibrate,
            workload: self.part.name.clone(),
            prompt_sha256: Composed {
                messages: ask.messages.clone(),
                prefix: String::new(),
            }
            .sha256(),
            ..Request::default()
        };
        let now = clock::now();
        let record = line
            .perform(
                Job::new(
                    &self.target,
                    RequestSpec::to_text(record, ask, CacheIsolation::default()),
                ),
                Cue {
                    scheduled: now,
                    free_since: now,
                    thread: 0,
                },
            )
            .await
            .record;
        let counted = match (&record.error, record.prompt_tokens) {
            (Some(fault), _) => Err(Halt::failed(format!("a request to calibrate the prompt's size failed: {fault}"))),
            (None, tokens) => tokens.ok_or_else(|| {
                Halt::failed("the server neither tokenizes nor reports usage, so prompts cannot be given a size")
            }),
        };
        let _ = line.records.send(record);
        counted
    }
}
