//! Turns a run's requests into its record: metrics, validity and warnings.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::server::{self, Drafts};
use super::tally::Tally;
use super::validity::Evidence;
use super::windows::Edges;
use crate::planner::Cell;
use crate::request_error::{RequestError, RequestErrorKind};
use crate::results::{
    ErrorGroup, Flag, Phase, Request, RequestHashes, Run, SloOutcome, Status, Telemetry,
};
use crate::text::counted;

const MAX_HASHES: usize = 64;
const MAX_GROUPS: usize = 20;
const MAX_PARTS: usize = 200;
const DEFAULT_SLO_SHARE: f64 = 0.95;

/// Takes a run's requests in any order, and keeps no timeline.
pub struct RunAnalysis<'a> {
    cell: &'a Cell,
    cache_block: u64,
    tally: Tally,
    parts: BTreeMap<(&'static str, usize, String), Tally>,
    edges: Edges,
    evidence: Evidence,
    drafts: Drafts,
    errors: IndexMap<String, ErrorGroup>,
    unmeasured_failures: u64,
    finishes: IndexMap<String, u64>,
    mismatches: IndexMap<String, u64>,
    flags: IndexMap<Flag, u64>,
    uncounted: u64,
    digest: u128,
    hashes: BTreeMap<u64, RequestHashes>,
}

impl<'a> RunAnalysis<'a> {
    pub fn new(cell: &'a Cell, cache_block: u64) -> Self {
        Self {
            cell,
            cache_block,
            tally: Tally::default(),
            parts: BTreeMap::new(),
            edges: Edges::default(),
            evidence: Evidence::default(),
            drafts: Drafts::default(),
            errors: IndexMap::new(),
            unmeasured_failures: 0,
            finishes: IndexMap::new(),
            mismatches: IndexMap::new(),
            flags: IndexMap::new(),
            uncounted: 0,
            digest: 0,
            hashes: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, request: &Request) {
        self.evidence.add(self.cell, self.cache_block, request);
        request.error.iter().for_each(|fault| self.add_error(fault));
        if request.phase != Phase::Measure {
            // Errors that a bench allows in measurement are allowed in its warm-up too.
            let is_allowed = request.phase == Phase::Warmup && self.cell.bench.max_errors.0 > 0.0;
            return self.unmeasured_failures += u64::from(!request.ok && !is_allowed);
        }
        let points = request.points();
        self.tally.add(self.cell, request, &points);
        self.edges.add(self.cell, request, &points);
        let workload =
            (self.cell.parts.len() > 1).then(|| ("workload", 0, request.workload.clone()));
        let turn = request
            .turn
            .map(|turn| ("turn", turn as usize, turn.to_string()));
        for part in [
            workload,
            turn,
            request.depth.map(|depth| ("depth", 0, depth.to_string())),
        ]
        .into_iter()
        .flatten()
        {
            if self.parts.len() < MAX_PARTS || self.parts.contains_key(&part) {
                self.parts
                    .entry(part)
                    .or_default()
                    .add(self.cell, request, &points);
            }
        }
        request
            .speculation
            .into_iter()
            .filter(|_| request.ok)
            .for_each(|speculation| self.drafts.add(speculation));
        count(&mut self.finishes, request.finish.as_deref());
        count(&mut self.mismatches, request.mismatch.as_deref());
        request
            .flags
            .iter()
            .for_each(|flag| *self.flags.entry(*flag).or_default() += 1);
        self.uncounted +=
            u64::from(request.ok && request.output_tokens.is_none() && !points.is_empty());
        self.add_hashes(request);
    }

    fn add_error(&mut self, fault: &RequestError) {
        let shape = fault
            .message
            .split_whitespace()
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
        let key = format!(
            "{:?} {:?} {}",
            fault.kind,
            fault.status,
            shape.collect::<Vec<_>>().join(" ")
        );
        let key = if self.errors.len() < MAX_GROUPS || self.errors.contains_key(&key) {
            key
        } else {
            format!("{:?}", fault.kind)
        };
        self.errors
            .entry(key)
            .or_insert_with(|| ErrorGroup {
                count: 0,
                error: fault.clone(),
            })
            .count += 1;
    }

    fn add_hashes(&mut self, request: &Request) {
        let hash = Sha256::new()
            .chain_update(request.index.to_le_bytes())
            .chain_update(&request.prompt_sha256)
            .finalize();
        self.digest = self.digest.wrapping_add(
            hash[..16]
                .iter()
                .fold(0, |sum, byte| sum << 8 | u128::from(*byte)),
        );
        if request.is_opening() && request.index < MAX_HASHES as u64 {
            let short = |hash: &String| hash.chars().take(16).collect();
            let output = request
                .output_sha256
                .as_ref()
                .filter(|_| request.ok)
                .map(short);
            self.hashes.insert(
                request.index,
                RequestHashes {
                    index: request.index,
                    prompt: short(&request.prompt_sha256),
                    output,
                },
            );
        }
    }

    /// Completes `run`, which has its counters and any reason that the executor found.
    /// One shard's part of a run is not `is_whole`, and its validity is left to the merge.
    /// `again` gives the same requests once more, for the metrics that need two passes.
    pub fn finish<E>(
        mut self,
        run: &mut Run,
        telemetry: &[Telemetry],
        is_whole: bool,
        again: impl FnOnce(&mut dyn FnMut(&Request)) -> Result<(), E>,
    ) -> Result<(), E> {
        let (cell, extent) = (self.cell, self.tally.extent);
        run.requests = self.tally.requests;
        run.metrics = self.tally.metrics(cell, extent);
        run.parts = self
            .parts
            .iter_mut()
            .map(|((by, _, name), tally)| (format!("{by}={name}"), tally.metrics(cell, extent)))
            .collect();
        let mut windows =
            std::mem::take(&mut self.edges).finish(cell, &self.tally, &mut run.metrics);
        if windows.needs_requests() {
            again(&mut |request| windows.add(request))?;
        }
        run.warnings.extend(windows.finish(&mut run.metrics));
        server::from_counters(&run.counters, &self.drafts, &mut run.metrics);
        server::from_telemetry(telemetry, extent, &mut run.metrics);
        run.slo = cell
            .bench
            .slo
            .zip(run.metrics.get("attainment"))
            .map(|(slo, attainment)| SloOutcome {
                met: attainment >= slo.share.map_or(DEFAULT_SLO_SHARE, |share| share.0) - 1e-12,
                missed: self.tally.slo_misses.clone(),
            });
        run.warnings
            .extend(self.warnings(run).into_iter().filter(|_| is_whole));
        let failure = self.failure();
        if run.status != Status::Interrupted {
            is_whole.then(|| self.evidence.judge(cell, run));
            run.status = match () {
                () if failure.is_some() || run.status == Status::Failed => Status::Failed,
                () if run.reasons.is_empty() => Status::Ok,
                () => Status::Invalid,
            };
            run.reasons.splice(0..0, failure);
        }
        self.errors.sort_by(|_, a, _, b| b.count.cmp(&a.count));
        run.errors = self.errors.into_values().collect();
        (run.finishes, run.mismatches) = (self.finishes, self.mismatches);
        (run.prompts_digest, run.hashes) = (
            format!("{:032x}", self.digest),
            self.hashes.into_values().collect(),
        );
        Ok(())
    }

    fn failure(&self) -> Option<String> {
        let Tally {
            requests, failed, ..
        } = self.tally;
        let commonest = self
            .errors
            .values()
            .filter(|group| group.error.kind != RequestErrorKind::Skipped)
            .max_by_key(|group| group.count);
        let words = &commonest?.error.message;
        // With an SLO, total failure through overload is a finding: the load is beyond the server.
        let is_overload = |fault: &RequestError| {
            matches!(
                fault.kind,
                RequestErrorKind::Timeout | RequestErrorKind::Skipped
            ) || matches!(fault.status, Some(429 | 503 | 529))
        };
        let is_finding = self.cell.bench.slo.is_some()
            && self.errors.values().all(|group| is_overload(&group.error));
        let measured_nothing = failed > 0 && failed == requests && !is_finding;
        match self.unmeasured_failures {
            _ if failed as f64 > self.cell.bench.max_errors.0 * requests as f64 + 1e-9
                || measured_nothing =>
            {
                Some(format!(
                    "{failed} of {} failed: {words}",
                    counted(requests, "request")
                ))
            }
            0 => None,
            failures => Some(format!(
                "{} failed outside measurement: {words}",
                counted(failures, "request")
            )),
        }
    }

    fn warnings(&self, run: &Run) -> Vec<String> {
        let flagged = self.flags.iter().filter_map(|(flag, count)| {
            let what = match flag {
                Flag::Short => "ended before `max_tokens` although `ignore_eos` was set, so runs may do different work",
                Flag::UnwantedReasoning => "reasoned although thinking was turned off; this model's template may have no switch",
                Flag::ForeignCode => "held another request's code word; the server may be mixing up its streams",
                Flag::Clumped => "arrived in clumps, as from a buffering proxy (in nginx, set `proxy_buffering off`). TTFT and gaps include the wait, and decode is timed from clump to clump or not at all",
                Flag::Resent => "went out again on a new connection, because the server had just closed a kept-alive one",
                Flag::Recycled => "used a prompt that this run had already used",
                Flag::StampedAtRead => return None,
            };
            Some((*count, what))
        });
        let uncounted = (self.uncounted > 0).then_some((
            self.uncounted,
            "came with no token count, so their rates are unknown",
        ));
        let outside = self.tally.requests
            - self.tally.failed
            - run.metrics.get("window_tps.n").unwrap_or_default() as u64;
        let outside = (self.cell.bench.window.is_some() && outside > 0).then_some((
            outside,
            "did not span the `window`, so `window_tps` leaves them out",
        ));
        let mut warnings: Vec<String> = flagged
            .chain(uncounted)
            .chain(outside)
            .map(|(count, what)| format!("{count} of {} {what}", counted(run.requests, "request")))
            .collect();
        if let Some((expected, found)) = run
            .metrics
            .get("expected_hit_rate")
            .zip(run.metrics.get("cache_hit_rate"))
        {
            let rounding = (self.cache_block + 16) as f64
                / run
                    .metrics
                    .get("prompt_tokens.mean")
                    .unwrap_or(f64::INFINITY);
            let words = format!(
                "shared prefixes should give {:.0}% cache hits, and the server reports {:.0}%; it may have evicted them",
                expected * 100.0,
                found * 100.0
            );
            warnings.extend((found < expected - rounding - 0.02).then_some(words));
        }
        warnings
    }
}

fn count(counts: &mut IndexMap<String, u64>, name: Option<&str>) {
    let Some(name) = name else { return };
    let is_full = counts.len() >= MAX_GROUPS;
    match counts.get_mut(name) {
        Some(count) => *count += 1,
        None => {
            *counts
                .entry(if is_full { "other" } else { name }.into())
                .or_default() += 1
        }
    }
}
