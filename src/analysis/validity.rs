//! The four rules that a valid run keeps: an idle server, the cache mode, the prompt's size, and the load.

use super::rounded;
use super::samples::Samples;
use super::tally::Total;
use crate::plan::Cache;
use crate::planner::Cell;
use crate::results::{Check, Flag, Phase, Request, Run};
use crate::text::{counted, with_commas};

/// Client lag that could have moved a median by this share is worth a warning.
const NOTICEABLE: f64 = 0.01;
/// By this share, it makes the run invalid.
const INTOLERABLE: f64 = 0.05;
/// Less lag than this, in milliseconds, never spoils a time to the first token.
const HARMLESS_MS: f64 = 5.0;
const STARVED: &str = "give the client a free core, or share the load among machines with --shard";

/// How often a rule was tested and broken, and the first breach.
#[derive(Default)]
struct Trial {
    applies: u64,
    tested: u64,
    broken: u64,
    example: Option<String>,
}

impl Trial {
    /// `breach` is None without evidence, and Some(None) when the rule held.
    fn add(&mut self, breach: Option<Option<String>>) {
        self.applies += 1;
        self.tested += u64::from(breach.is_some());
        if let Some(example) = breach.flatten() {
            self.broken += 1;
            self.example.get_or_insert(example);
        }
    }

    fn check(&self) -> Check {
        match self {
            Self { broken: 1.., .. } => Check::Broken,
            Self { applies: 0, .. } => Check::NotApplicable,
            _ if self.tested == self.applies => Check::Verified,
            _ => Check::Unverified,
        }
    }

    fn reason(&self) -> Option<String> {
        Some(format!(
            "in {} of {}, {}",
            self.broken,
            counted(self.applies, "request"),
            self.example.as_ref()?
        ))
    }
}

#[derive(Default)]
pub struct Evidence {
    /// The most output that the requests between the two readings of the counters account for.
    received: Total,
    is_any_unfinished: bool,
    /// The most cached tokens that those requests account for.
    explained_hits: Total,
    cache: Trial,
    size: Trial,
    largest_prompt: u64,
    /// What the TTFT and the TPOT could have been without the client's lag.
    earliest_ttft: Samples,
    tpot_bounds: [Samples; 2],
    send_lag: Samples,
    shared_reads: u64,
}

impl Evidence {
    pub fn add(&mut self, cell: &Cell, cache_block: u64, request: &Request) {
        if request.is_in_measured_load(cell) || request.phase == Phase::Background {
            // A request that did not end with a count may still have generated all that it was allowed.
            let unseen = if request.flags.contains(&Flag::Resent) {
                request.asked.max_tokens
            } else {
                Some(0)
            };
            let seen = request
                .output_tokens
                .filter(|_| request.ok)
                .or(request.asked.max_tokens);
            self.received.add(
                seen.zip(unseen)
                    .map(|(seen, unseen)| seen.saturating_add(unseen)),
            );
            self.is_any_unfinished |= !request.ok;
            self.explained_hits.add(most_hits(request));
        }
        if request.phase != Phase::Measure || !request.ok {
            return;
        }
        if cell.cache == Cache::Warm && request.is_opening() {
            self.cache.add(
                request
                    .prompt_tokens
                    .zip(request.cached_tokens)
                    .map(|(all, cached)| warm_breach(all.saturating_sub(cached), cache_block)),
            );
        } else if request.asked.cached_tokens.is_some() {
            self.cache.add(
                request
                    .cached_tokens
                    .zip(most_hits(request))
                    .map(|(cached, most)| cold_breach(cached, most)),
            );
        }
        if let Some(window) = request.asked.prompt_tokens {
            self.size.add(
                request
                    .prompt_tokens
                    .map(|tokens| size_breach(tokens, window)),
            );
        }
        self.largest_prompt = self
            .largest_prompt
            .max(request.prompt_tokens.unwrap_or_default());
        // A wave is written one request after another. That is no lag, since each has its own clock.
        let is_first_wave = !cell.is_open() && request.index < u64::from(cell.streams());
        self.send_lag
            .extend((!is_first_wave).then_some(request.lag.send_ms));
        self.add_lag(request);
    }

    fn add_lag(&mut self, request: &Request) {
        let lag = request.lag;
        self.shared_reads += lag.shared_reads;
        self.earliest_ttft.extend(
            request
                .ttft_ms
                .map(|ttft| ((ttft - lag.first_ms) * 1e3).round() / 1e3),
        );
        if let Some((tpot, tokens)) = request.tpot_ms.zip(request.output_tokens) {
            let steps = (tokens.max(2) - 1) as f64;
            self.tpot_bounds[0].add(rounded(tpot - lag.last_ms / steps));
            self.tpot_bounds[1].add(rounded(tpot + lag.first_ms / steps));
        }
    }

    /// Sets the run's checks, and adds a reason for each rule that it broke.
    pub fn judge(mut self, cell: &Cell, run: &mut Run) {
        run.checks.idle = self.idle(run);
        run.checks.cache = match self.cache.check() {
            Check::Unverified => self.cache_by_counters(cell, run),
            check => check,
        };
        run.checks.size = self.size.check();
        run.reasons
            .extend(self.cache.reason().into_iter().chain(self.size.reason()));
        if let Some(limit) = run
            .counters
            .truncates_at
            .filter(|limit| self.largest_prompt >= *limit && self.size.broken == 0)
        {
            run.checks.size = Check::Broken;
            run.reasons.push(format!(
                "the server cut a prompt to its context of {} tokens; raise that, or send shorter prompts",
                with_commas(limit)
            ));
        }
        run.checks.load = self.load(cell, run);
    }

    fn idle(&self, run: &mut Run) -> Check {
        let counters = &run.counters;
        let fell = |(name, before): &(&String, &f64)| {
            counters
                .after
                .as_ref()
                .is_some_and(|after| after.get(*name).is_none_or(|after| after < before))
        };
        let counted = counters
            .deltas
            .get("output_tokens")
            .copied()
            .zip(self.received.get());
        let reason = match (counters.before.iter().flatten().find(fell), counted) {
            (Some((name, _)), _) => format!(
                "the server's `{name}` counter fell or vanished: it restarted, or several servers share this URL; benchmark one, or set server = \"generic\""
            ),
            (_, Some((counted, received))) if counted > received => {
                format!(
                    "the server generated {counted} tokens and ours account for {received}, so something else was using it; stop its other clients"
                )
            }
            _ if counters.idle_after == Some(false) && !self.is_any_unfinished => {
                "the server was still busy after our last request had ended, so something else was using it; stop its other clients".into()
            }
            _ => {
                let is_accounted = counted.is_some() || !counters.deltas.contains_key("output_tokens");
                let was_idle = (counters.idle, counters.idle_after) == (Some(true), Some(true));
                return if was_idle && is_accounted { Check::Verified } else { Check::Unverified };
            }
        };
        run.reasons.push(reason);
        Check::Broken
    }

    /// For servers that count cache hits but do not report them with each request.
    fn cache_by_counters(&self, cell: &Cell, run: &mut Run) -> Check {
        let rise = |name: &str| run.counters.deltas.get(name).map(|rise| *rise as u64);
        let breach = match (cell.cache, rise("cached_tokens")) {
            (Cache::Cold, Some(cached)) => self
                .explained_hits
                .get()
                .map(|most| cold_breach(cached, most as u64)),
            (Cache::Warm, Some(cached)) => {
                let prompts = run
                    .metrics
                    .get("prompt_tokens.mean")
                    .map(|mean| (mean * self.cache.applies as f64) as u64);
                prompts.map(|all| {
                    warm_breach(
                        all.saturating_sub(cached) / self.cache.applies,
                        run.counters.cache_block,
                    )
                })
            }
            (_, None) => None,
        };
        let check = breach.as_ref().map_or(Check::Unverified, |breach| {
            if breach.is_some() {
                Check::Broken
            } else {
                Check::Verified
            }
        });
        run.reasons.extend(
            breach
                .flatten()
                .map(|breach| format!("by the server's counters, {breach}")),
        );
        check
    }

    fn load(&mut self, cell: &Cell, run: &mut Run) -> Check {
        let (ttft, tpot, e2e) = (
            run.metrics.get("ttft_ms.p50"),
            run.metrics.get("tpot_ms.p50"),
            run.metrics.get("e2e_ms.p50"),
        );
        let distance = |bound: &mut Samples, median: Option<f64>| {
            Some(rounded((bound.median()? - median?).abs()))
        };
        let client = &mut run.client;
        client.shared_reads = self.shared_reads;
        client.send_lag_ms = self.send_lag.median();
        client.ttft_doubt_ms = distance(&mut self.earliest_ttft, ttft);
        client.tpot_doubt_ms = self
            .tpot_bounds
            .iter_mut()
            .filter_map(|bound| distance(bound, tpot))
            .reduce(f64::max);
        let doubts = [
            (
                "could have moved the median TTFT by",
                client.ttft_doubt_ms,
                ttft,
                HARMLESS_MS,
            ),
            (
                "could have moved the median TPOT by",
                client.tpot_doubt_ms,
                tpot,
                0.0,
            ),
            (
                "held the median request back by",
                client.send_lag_ms,
                ttft.filter(|_| cell.is_open()).or(e2e),
                HARMLESS_MS,
            ),
        ];
        let mut check = if e2e.is_some() {
            Check::Verified
        } else {
            Check::Unverified
        };
        for (effect, doubt, median, harmless) in doubts {
            let Some((doubt, share)) = doubt
                .zip(median)
                .map(|(doubt, median)| (doubt, doubt / median))
            else {
                continue;
            };
            let words = format!(
                "the client's own lag {effect} {doubt:.2} ms ({:.1}%)",
                share * 100.0
            );
            // A rehearsal is hurried on purpose, and its figures are not a measurement to protect.
            if run.rehearsal_speed.is_some_and(|speed| speed > 1.0) {
                check = Check::Unverified;
            } else if share > INTOLERABLE && doubt > harmless {
                check = Check::Broken;
                run.reasons.push(format!("{words}; {STARVED}"));
            } else if share > NOTICEABLE && doubt > harmless / 5.0 {
                run.warnings.push(words);
            }
        }
        check
    }
}

fn most_hits(request: &Request) -> Option<u64> {
    Some(
        request
            .asked
            .cached_tokens?
            .saturating_add(request.asked.template_tokens?),
    )
}

fn cold_breach(cached: u64, most: u64) -> Option<String> {
    (cached > most).then(|| {
        format!("the prefix cache served {} tokens where at most {most} were expected; set cold_by = \"nonce\" on the endpoint", with_commas(cached))
    })
}

fn warm_breach(uncached: u64, block: u64) -> Option<String> {
    (uncached > block).then(|| {
        format!("a warm prompt had {} tokens uncached; turn prefix caching on, use fewer or shorter prompts, or raise `cache_block` from {block}", with_commas(uncached))
    })
}

fn size_breach(tokens: u64, [least, most]: [u64; 2]) -> Option<String> {
    let advice = match tokens < least - least / 50 {
        true => "the server truncated it; raise its context length",
        false => {
            "the server counts a request differently from its tokenizer; check what `body` adds"
        }
    };
    let (tokens, is_wrong) = (with_commas(tokens), !(least..=most).contains(&tokens));
    is_wrong.then(|| {
        format!(
            "a prompt meant to have {} to {} tokens had {tokens}: {advice}",
            with_commas(least),
            with_commas(most)
        )
    })
}
