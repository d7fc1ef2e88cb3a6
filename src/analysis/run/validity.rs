//! Three of the four rules of a valid run: an idle server, the cache mode, and the prompt's size.

use super::finding::{Breach, Finding, Portion};
use crate::analysis::optional_math::Total;
use crate::metric::{Metrics, RequestMetric};
use crate::results::{Check, Counter, Counters, Flag, Phase, Request, RunSpec};

/// What one piece of evidence says of a rule.
enum Observation {
    NoEvidence,
    Held,
    Broken(Breach),
}

/// How often a rule applied, was tested and was broken, and the first breach.
#[derive(Default)]
struct RuleCounts {
    applied: u64,
    tested: u64,
    broken: u64,
    first_breach: Option<Breach>,
}

impl RuleCounts {
    fn add(&mut self, observation: Observation) {
        self.applied += 1;
        match observation {
            Observation::NoEvidence => {}
            Observation::Held => self.tested += 1,
            Observation::Broken(breach) => {
                self.tested += 1;
                self.broken += 1;
                self.first_breach.get_or_insert(breach);
            }
        }
    }

    fn check(&self, findings: &mut Vec<Finding>) -> Check {
        if let Some(breach) = self.first_breach {
            findings.push(Finding::BreachInRequests(
                Portion {
                    count: self.broken,
                    of: self.applied,
                },
                breach,
            ));
            Check::Broken
        } else if self.applied == 0 {
            Check::NotApplicable
        } else if self.tested == self.applied {
            Check::Verified
        } else {
            Check::Unverified
        }
    }
}

#[derive(Default)]
pub struct ValidityEvidence {
    /// The most output that the requests between the two readings of the counters account for.
    explained_output: Total,
    /// The most cached tokens that those requests account for.
    explained_hits: Total,
    has_unfinished_request: bool,
    cache: RuleCounts,
    size: RuleCounts,
    largest_prompt: u64,
}

impl ValidityEvidence {
    pub fn add(&mut self, spec: &RunSpec, cache_block: u64, request: &Request) {
        if request.is_in_measured_load(spec) || request.phase == Phase::Background {
            self.explained_output.add(max_generated(request));
            self.explained_hits.add(max_hits(request));
            self.has_unfinished_request |= !request.ok;
        }
        if request.phase != Phase::Measure || !request.ok {
            return;
        }
        if spec.warm_cache && request.is_first_turn() {
            let uncached = request
                .prompt_tokens
                .zip(request.cached_tokens)
                .map(|(all, cached)| all.saturating_sub(cached));
            self.cache.add(observe_warm(uncached, cache_block));
        } else if request.asked.cached_tokens.is_some() {
            self.cache
                .add(observe_cold(request.cached_tokens, max_hits(request)));
        }
        if let Some([min, max]) = request.asked.prompt_tokens {
            self.size.add(match request.prompt_tokens {
                None => Observation::NoEvidence,
                Some(tokens) if (min..=max).contains(&tokens) => Observation::Held,
                Some(tokens) => Observation::Broken(Breach::WrongSize { tokens, min, max }),
            });
        }
        self.largest_prompt = self
            .largest_prompt
            .max(request.prompt_tokens.unwrap_or_default());
    }

    pub fn check_idle(&self, counters: &Counters, findings: &mut Vec<Finding>) -> Check {
        if let Some(finding) = self.other_traffic(counters) {
            findings.push(finding);
            return Check::Broken;
        }
        let has_counter = counters.deltas.get(Counter::OutputTokens).is_some();
        let is_accounted_for = !has_counter || self.explained_output.get().is_some();
        match (counters.idle, counters.idle_after) {
            // The run was not sent, and its incident says so.
            (Some(false), _) => Check::Broken,
            (Some(true), Some(true)) if is_accounted_for => Check::Verified,
            _ => Check::Unverified,
        }
    }

    fn other_traffic(&self, counters: &Counters) -> Option<Finding> {
        if let (Some(before), Some(after)) = (&counters.before, &counters.after)
            && let Some(name) = before.first_fallen(after)
        {
            return Some(Finding::CounterFell(name.into()));
        }
        if let Some(generated) = counters.deltas.get(Counter::OutputTokens)
            && let Some(explained) = self.explained_output.get()
            && generated > explained
        {
            return Some(Finding::UnexplainedOutput {
                generated,
                explained,
            });
        }
        (counters.idle_after == Some(false) && !self.has_unfinished_request)
            .then_some(Finding::BusyAfterRun)
    }

    pub fn check_cache(
        &self,
        spec: &RunSpec,
        counters: &Counters,
        metrics: &Metrics,
        findings: &mut Vec<Finding>,
    ) -> Check {
        let by_replies = self.cache.check(findings);
        if by_replies != Check::Unverified {
            return by_replies;
        }
        // Some servers count cache hits, but do not report them with each request.
        let cached = counters
            .deltas
            .get(Counter::CachedTokens)
            .map(|rise| rise as u64);
        let observation = if spec.warm_cache {
            let requests = self.cache.applied;
            let prompts = metrics
                .summary(RequestMetric::PromptTokens)
                .map(|tokens| (tokens.mean * requests as f64) as u64);
            let mean_uncached = prompts
                .zip(cached)
                .map(|(all, cached)| all.saturating_sub(cached) / requests);
            observe_warm(mean_uncached, counters.cache_block)
        } else {
            observe_cold(cached, self.explained_hits.get().map(|hits| hits as u64))
        };
        match observation {
            Observation::NoEvidence => Check::Unverified,
            Observation::Held => Check::Verified,
            Observation::Broken(breach) => {
                findings.push(Finding::BreachInCounters(breach));
                Check::Broken
            }
        }
    }

    pub fn check_size(&self, counters: &Counters, findings: &mut Vec<Finding>) -> Check {
        let check = self.size.check(findings);
        if check != Check::Broken
            && let Some(limit) = counters.truncates_at
            && self.largest_prompt >= limit
        {
            findings.push(Finding::PromptTruncated { limit });
            return Check::Broken;
        }
        check
    }
}

/// A request that did not end with a count may still have generated all that it was allowed, and so
/// may the first copy of one that was sent again.
fn max_generated(request: &Request) -> Option<u64> {
    let cap = request.asked.max_tokens;
    let tokens = if request.ok {
        request.output_tokens.or(cap)?
    } else {
        cap?
    };
    if request.flags.contains(&Flag::Resent) {
        Some(tokens.saturating_add(cap?))
    } else {
        Some(tokens)
    }
}

fn max_hits(request: &Request) -> Option<u64> {
    Some(
        request
            .asked
            .cached_tokens?
            .saturating_add(request.asked.template_tokens?),
    )
}

fn observe_cold(cached: Option<u64>, max_cached: Option<u64>) -> Observation {
    match cached.zip(max_cached) {
        None => Observation::NoEvidence,
        Some((cached, max)) if cached > max => Observation::Broken(Breach::NotCold { cached, max }),
        Some(_) => Observation::Held,
    }
}

fn observe_warm(uncached: Option<u64>, block: u64) -> Observation {
    match uncached {
        None => Observation::NoEvidence,
        Some(uncached) if uncached > block => {
            Observation::Broken(Breach::NotWarm { uncached, block })
        }
        Some(_) => Observation::Held,
    }
}
