//! Decides every request of one run: its workload, prompt, cover and time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt};

use super::Halt;
use super::cache_isolation::{IsolationPolicy, NONCE_TOKENS, Sharing};
use super::job::{Job, RequestSpec};
use super::load::Source;
use super::request::RunContext;
use super::sizing::{Calibrator, Composed, SizedWorkload};
use crate::plan::Api;
use crate::plan::Cache;
use crate::plan::PromptFormat;
use crate::plan::ValueOrTable;
use crate::planner::{Arrivals, Cell, Mix, ShardShare};
use crate::prompt::{PromptKey, PromptSpec};
use crate::results::{Flag, Phase, Request, Requested};

const WARMUP_TOKENS: u64 = 16;

/// Requests of one phase, by their indexes.
pub type Stretch = (Phase, Range<u64>);

pub struct RequestSource {
    pub run: String,
    pub cell: Cell,
    pub rep: u32,
    pub seed: u64,
    pub mix: Mix,
    /// One for each part of the cell, and then one for its background.
    pub voices: Vec<Arc<SizedWorkload>>,
    pub covers: IsolationPolicy,
    pub share: ShardShare,
    /// Divides the plan's waits, in a rehearsal.
    pub speed: f64,
    pub line: Arc<RunContext>,
    pub token_ids: Mutex<HashMap<(Phase, u64), Vec<u32>>>,
}

/// Which prompt a request sends.
struct Choice<'a> {
    voice: &'a SizedWorkload,
    key: PromptKey,
    /// Its index, less any whole rounds of the prepared prompts.
    prepared: u64,
    is_recycled: bool,
}

impl RequestSource {
    /// How many prompts are prepared for a run that may send any number. None if prompts need no preparation.
    pub fn pool(&self) -> Option<u64> {
        /// About this many tokens are fitted, so that preparation takes seconds.
        const TOKENS: u64 = 2_000_000;
        /// Enough sizes to stand for their distribution.
        const ENOUGH_DRAWS: u64 = 64;
        let (streams, voices) = (
            u64::from(self.cell.streams()),
            &self.voices[..self.cell.parts.len()],
        );
        let size = |voice: &Arc<SizedWorkload>| {
            voice
                .part
                .workload
                .input_tokens
                .as_ref()
                .map_or(self.cell.context, |length| length.typical())
        };
        let largest = voices.iter().map(size).max().unwrap_or_default();
        let is_drawn = voices.iter().any(|voice| {
            matches!(
                voice.part.workload.input_tokens,
                Some(ValueOrTable::Table(_))
            )
        });
        let least = streams.max(if is_drawn { ENOUGH_DRAWS } else { 0 });
        let pool = match () {
            () if self.mix.requests.is_some() || self.cell.is_trace() => return None,
            () if self.cell.cache == Cache::Warm => least,
            () if largest == 0 && !self.line.target.needs_token_ids() => return None,
            () if voices.iter().any(|voice| voice.calibrates()) => least.max(2 * streams),
            () => (TOKENS / largest.max(1))
                .min(1024)
                .max(least)
                .max(2 * streams),
        };
        Some(pool.next_multiple_of(self.mix.round))
    }

    /// The requests that put prompts, or shared prefixes, in the cache.
    pub fn priming(&self) -> Stretch {
        let groups = self
            .cell
            .parts
            .iter()
            .filter_map(|part| part.workload.prefix.as_ref())
            .map(|prefix| prefix.groups);
        (
            Phase::Prime,
            0..if self.cell.cache == Cache::Warm {
                self.mix.requests.or(self.pool()).unwrap_or_default()
            } else {
                groups.sum()
            },
        )
    }

    fn choose(&self, phase: Phase, index: u64) -> Choice<'_> {
        let prepared = self
            .pool()
            .filter(|_| phase == Phase::Measure)
            .map_or(index, |pool| index % pool);
        let (mut part, mut ordinal) = self.mix.part_of(prepared);
        let (mut context, mut purpose) = (self.cell.context, "");
        match phase {
            Phase::Warmup => (context, purpose) = (0, "warmup"),
            Phase::Background => {
                context = self
                    .cell
                    .bench
                    .background
                    .as_ref()
                    .map_or(0, |background| background.context);
                (part, ordinal, purpose) = (self.cell.parts.len(), index, "background");
            }
            Phase::Prime if self.cell.cache == Cache::Cold => {
                let groups = self.cell.parts.iter().enumerate().flat_map(|(part, of)| {
                    (0..of
                        .workload
                        .prefix
                        .as_ref()
                        .map_or(0, |prefix| prefix.groups))
                        .map(move |group| (part, group))
                });
                ((part, ordinal), purpose) = (
                    groups.into_iter().nth(index as usize).unwrap_or_default(),
                    "prime",
                );
            }
            _ => {}
        }
        let voice = &self.voices[part];
        let is_spent = voice
            .prompter
            .supply()
            .is_some_and(|(supply, _)| (ordinal + 1) * self.texts(voice) > supply);
        Choice {
            voice,
            key: PromptKey {
                context,
                rep: self.rep,
                index: ordinal,
                purpose,
            },
            prepared,
            is_recycled: prepared != index || is_spent,
        }
    }

    fn texts(&self, voice: &SizedWorkload) -> u64 {
        voice.part.workload.batch.map_or(1, u64::from)
    }

    /// The key of each text in a request: one, unless it is a batch.
    fn keys(&self, choice: &Choice) -> impl Iterator<Item = PromptKey> + use<> {
        let (key, texts) = (choice.key, self.texts(choice.voice));
        (0..texts).map(move |text| PromptKey {
            index: key.index * texts + text,
            ..key
        })
    }

    /// Fits the prompts of a stretch, and has the server apply its chat template where the API will not.
    pub async fn prepare(&self, (phase, indexes): Stretch) -> Result<(), Halt> {
        let calibrator = Some(Calibrator {
            line: &self.line,
            run: &self.run,
        });
        let is_sized = |voice: &Arc<SizedWorkload>| {
            voice.part.workload.input_tokens.is_some()
                || self.cell.context > 0
                || phase == Phase::Background
        };
        let ours = || indexes.clone().filter(|index| self.share.has(*index));
        // Requests that calibrate are load, so they go one at a time.
        let at_once = if self.voices.iter().all(|voice| voice.tokenizes()) {
            4
        } else {
            1
        };
        if phase != Phase::Warmup && self.voices.iter().any(is_sized) {
            let choices = || ours().map(|index| self.choose(phase, index));
            for (voice, prefix) in choices()
                .filter_map(|choice| Some((choice.voice, choice.voice.prefix_of(choice.key)?.0)))
            {
                voice.fit(prefix, calibrator).await?;
            }
            let keys = choices()
                .filter(|choice| choice.key.purpose != "prime")
                .flat_map(|choice| self.keys(&choice).map(move |key| (choice.voice, key)));
            futures::stream::iter(keys)
                .map(|(voice, key)| voice.fit(key, calibrator))
                .buffer_unordered(at_once)
                .try_collect::<()>()
                .await?;
        }
        let target = &self.line.target;
        for index in ours().take_while(|_| target.needs_token_ids()) {
            let ask = self.recipe(phase, index).map_err(Halt::Refused)?.ask;
            let tokens = target
                .server
                .family()
                .tokenize(&target.server.http, &ask, PromptFormat::Messages, true)
                .await
                .map_err(Halt::failed)?;
            let no_route = || {
                Halt::Refused(format!(
                    "endpoint `{}` cannot apply its chat template; give it a `chat_template`",
                    target.name
                ))
            };
            self.token_ids.lock().expect("no holder panics").insert(
                (phase, index),
                tokens.and_then(|tokens| tokens.ids).ok_or_else(no_route)?,
            );
        }
        Ok(())
    }

    fn compose(&self, choice: &Choice, phase: Phase) -> Result<(PromptSpec, Composed), String> {
        let (voice, mut keys) = (choice.voice, self.keys(choice));
        let one = |key| {
            voice
                .prompter
                .draft(key)
                .and_then(|draft| Ok((voice.compose(key, &draft, phase != Phase::Warmup)?, draft)))
        };
        let (mut composed, draft) = one(keys.next().unwrap_or(choice.key))?;
        if self.line.target.endpoint.api.prompt_format() == PromptFormat::Batch {
            let query = (self.line.target.endpoint.api == Api::Rerank).then_some(PromptKey {
                purpose: "query",
                ..choice.key
            });
            let (query, rest) = (
                query.map(one).transpose()?,
                keys.map(one).collect::<Result<Vec<_>, _>>()?,
            );
            let texts = query
                .into_iter()
                .map(|(text, _)| text)
                .chain([composed])
                .chain(rest.into_iter().map(|(text, _)| text));
            composed = Composed {
                messages: texts.filter_map(|mut text| text.messages.pop()).collect(),
                prefix: String::new(),
            };
        }
        Ok((draft, composed))
    }

    fn recipe(&self, phase: Phase, index: u64) -> Result<RequestSpec, String> {
        let choice = self.choose(phase, index);
        let (voice, (draft, composed)) = (choice.voice, self.compose(&choice, phase)?);
        let sharing = match phase {
            Phase::Warmup | Phase::Background => Sharing::Aside,
            _ if self.cell.cache == Cache::Warm => Sharing::Warm,
            _ if voice.part.workload.prefix.is_some() => Sharing::Prefix,
            _ => Sharing::Cold,
        };
        let max_tokens = match phase {
            Phase::Warmup => Some(
                draft
                    .max_tokens
                    .map_or(WARMUP_TOKENS, |cap| cap.min(WARMUP_TOKENS)),
            ),
            Phase::Prime => Some(1),
            _ => draft.max_tokens,
        };
        // Each phase has its own run of numbers, but a warm prompt keeps the one that it was primed under.
        let number = if sharing == Sharing::Warm {
            choice.prepared
        } else {
            index * 5 + phase as u64
        };
        let mut recipe = self.begin(
            voice,
            (phase, index),
            composed,
            max_tokens,
            (sharing, number),
        )?;
        if let Some(ids) = self
            .token_ids
            .lock()
            .expect("no holder panics")
            .get(&(phase, choice.prepared))
        {
            recipe.ask.templated = Some(ids.as_slice().into());
        }
        if phase == Phase::Measure {
            self.add_terms(&choice, draft, &mut recipe)?;
        }
        Ok(recipe)
    }

    fn begin(
        &self,
        voice: &SizedWorkload,
        (phase, index): (Phase, u64),
        composed: Composed,
        max_tokens: Option<u64>,
        (sharing, number): (Sharing, u64),
    ) -> Result<RequestSpec, String> {
        let is_calibrated = voice.calibrates()
            && (self.cell.context > 0 || voice.part.workload.input_tokens.is_some());
        let (target, cache_isolation) = (
            &self.line.target,
            self.covers.cache_isolation(sharing, number, is_calibrated),
        );
        let is_batch = target.endpoint.api.prompt_format() == PromptFormat::Batch;
        // A nonce's first digits can match another's, and a prefix is fitted only to within a few tokens.
        let leeway = u64::from(cache_isolation.nonce.is_some()) * NONCE_TOKENS
            + u64::from(sharing == Sharing::Prefix) * 16;
        let is_checked =
            matches!(sharing, Sharing::Cold | Sharing::Aside | Sharing::Prefix) && !is_batch;
        let asked = Requested {
            cached_tokens: is_checked.then_some(0),
            template_tokens: voice
                .opening
                .filter(|_| is_checked)
                .map(|opening| opening + leeway),
            ..Requested::default()
        };
        let record = Request {
            run: self.run.clone(),
            index,
            phase,
            workload: voice.part.name.clone(),
            prompt_sha256: composed.sha256(),
            asked,
            ..Request::default()
        };
        let nonce = cache_isolation
            .nonce
            .as_ref()
            .map(|nonce| format!("{nonce}\n"))
            .unwrap_or_default();
        let ask = target.ask(
            &voice.part.workload,
            composed.led_by(&nonce, is_batch),
            max_tokens.filter(|_| !is_batch),
        )?;
        Ok(RequestSpec {
            keep_text: voice.part.workload.keep_text && phase == Phase::Measure,
            ..RequestSpec::to_text(record, ask, cache_isolation)
        })
    }

    /// What only a measured request has: its size, its later turns, and what its reply must be.
    fn add_terms(
        &self,
        choice: &Choice,
        draft: PromptSpec,
        recipe: &mut RequestSpec,
    ) -> Result<(), String> {
        let (voice, record) = (choice.voice, &mut recipe.record);
        let is_single = self.texts(voice) == 1 && self.line.target.endpoint.api != Api::Rerank;
        record.asked.prompt_tokens = draft
            .size
            .filter(|_| is_single)
            .map(|size| voice.windows(size).1);
        if let Some((cached, (_, size))) = record
            .asked
            .cached_tokens
            .as_mut()
            .zip(voice.prefix_of(choice.key))
        {
            *cached = size;
        }
        record.depth = draft.depth;
        record
            .flags
            .extend(choice.is_recycled.then_some(Flag::Recycled));
        if !draft.follow_ups.is_empty() {
            (record.turn, record.turns) = (Some(1), Some(1 + draft.follow_ups.len() as u32));
        }
        self.line
            .codes
            .lock()
            .expect("no holder panics")
            .extend(draft.code.clone());
        recipe.think_time = voice
            .part
            .workload
            .think_time
            .map(|time| time.0.div_f64(self.speed))
            .unwrap_or_default();
        (recipe.expect, recipe.code, recipe.turns) = (
            voice.prompter.expectation(&draft)?,
            draft.code,
            draft.follow_ups.into(),
        );
        Ok(())
    }

    /// Whether a dataset that must not be recycled has run out by this request.
    fn is_exhausted_at(&self, index: u64) -> bool {
        let Choice { voice, key, .. } = self.choose(Phase::Measure, index);
        let may_not_recycle = voice
            .part
            .workload
            .dataset()
            .is_some_and(|source| !source.recycle);
        may_not_recycle
            && voice
                .prompter
                .supply()
                .is_some_and(|(supply, _)| (key.index + 1) * self.texts(voice) > supply)
    }

    pub fn runs_out_within(&self, requests: u64) -> bool {
        self.cell
            .parts
            .iter()
            .any(|part| part.workload.dataset().is_some())
            && (0..requests).any(|index| self.is_exhausted_at(index))
    }

    /// Makes this shard's jobs for some stretches, in order.
    pub fn source(self: &Arc<Self>, stretches: Vec<Stretch>) -> Source {
        let script = self.clone();
        Box::new(move |send| {
            for (phase, indexes) in stretches {
                if phase == Phase::Measure && script.cell.is_trace() {
                    return script.replay(send);
                }
                let mut arrivals = Arrivals::new(&script.cell, script.seed, script.rep)
                    .filter(|_| phase == Phase::Measure);
                for index in indexes.take_while(|index| {
                    script.share.lanes() > 0
                        && !(phase == Phase::Measure && script.is_exhausted_at(*index))
                }) {
                    let due = arrivals.as_mut().and_then(Iterator::next);
                    if script.share.has(index)
                        && !send(script.job(script.recipe(phase, index)?, due))
                    {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    fn job(&self, recipe: RequestSpec, due: Option<f64>) -> Job {
        Job {
            due: due.map(|seconds| (seconds / self.speed * 1e6) as u64),
            ..Job::new(&self.line.target, recipe)
        }
    }

    fn replay(&self, send: &mut dyn FnMut(Job) -> bool) -> Result<(), String> {
        let voice = &self.voices[0];
        let Some(trace) = &voice.prompter.trace else {
            return Ok(());
        };
        let requests = trace.replay(self.seed, voice.opening.unwrap_or_default() + NONCE_TOKENS)?;
        for (index, request) in (0..self.cell.bench.requests.unwrap_or(u64::MAX)).zip(requests) {
            let request = request?;
            if self
                .cell
                .duration()
                .is_some_and(|duration| request.due >= duration.as_secs_f64())
            {
                break;
            }
            let max_tokens = request.max_tokens.or(voice
                .part
                .workload
                .max_tokens
                .as_ref()
                .map(|length| length.max()));
            let recipe = || {
                self.begin(
                    voice,
                    (Phase::Measure, index),
                    Composed {
                        messages: request.messages,
                        prefix: String::new(),
                    },
                    max_tokens,
                    (Sharing::Run, 0),
                )
            };
            if self.share.has(index) && !send(self.job(recipe()?, Some(request.due))) {
                break;
            }
        }
        Ok(())
    }
}
