//! Compares replies prompt by prompt: their grades, their log-probabilities and their text.

mod divergence;
mod logprobs;
mod questions;

use std::collections::HashMap;

use itertools::Itertools;

pub use self::logprobs::LogprobDistance;
pub use self::questions::PairedQuestions;
use super::cells::CellRuns;
use super::pairing::{PairedCell, Sides};
use super::stats::mean;
use crate::metric::RunMetric;
use crate::results::{GateVerdict, PartKind, ReplyChanges, Results, Run};

/// None if the two sides have nothing to compare in this way.
pub fn reply_changes(
    paired: &PairedCell,
    results: &Results,
    cell: &CellRuns,
    part: Option<&str>,
) -> Option<ReplyChanges> {
    let answers = PairedQuestions::of(paired, cell, part).map(|questions| questions.changes());
    let turned_wrong = answers
        .as_ref()
        .map_or(&[][..], |answers| &answers.turned_wrong);
    let mut divergences = divergence::divergences(paired.latest(), results, cell);
    divergences.sort_by_key(|divergence| {
        (
            turned_wrong.binary_search(&divergence.place).is_err(),
            divergence.place,
        )
    });
    let logprobs = LogprobDistance::between(paired, cell).changes(paired);
    (answers.is_some() || logprobs.is_some() || !divergences.is_empty()).then_some(ReplyChanges {
        answers,
        logprobs,
        divergences,
    })
}

/// The mean change in the tokens of the same prompts, if every one moved the same way. A nonce moves
/// some counts a little, in either direction.
pub fn prompt_token_change(paired: &PairedCell) -> Option<f64> {
    // Such cells may send other tools or template arguments on purpose.
    if paired.sides == Sides::Cells {
        return None;
    }
    let mut changes = Vec::new();
    for pair in &paired.latest().pairs {
        let counts = pair
            .base
            .hashes
            .iter()
            .filter_map(|request| Some((&request.prompt, request.prompt_tokens?)));
        let counts: HashMap<&String, u64> = counts.collect();
        let shared = pair
            .new
            .hashes
            .iter()
            .filter_map(|request| Some((counts.get(&request.prompt)?, request.prompt_tokens?)));
        changes.extend(shared.map(|(base, new)| new as f64 - *base as f64));
    }
    let is_one_way =
        changes.iter().all(|change| *change > 0.0) || changes.iter().all(|change| *change < 0.0);
    mean(changes).filter(|_| is_one_way)
}

/// How many of a run's replies missed their `expect` with no gate on `correct_rate` to judge them.
/// Each of those fails the plan.
pub fn ungraded_mismatches(results: &Results, run: &Run) -> u64 {
    let mismatches: u64 = run.mismatches.values().sum();
    if mismatches == 0 {
        return 0;
    }
    let covers = |gate: &&GateVerdict| {
        let mut cells = gate
            .cells
            .iter()
            .map(|verdict| &verdict.cell)
            .chain(&gate.references);
        gate.figure() == Some(RunMetric::CorrectRate.into()) && cells.contains(&run.cell)
    };
    let parts = results
        .gates
        .iter()
        .filter(covers)
        .map(|gate| gate.part.as_deref())
        .unique();
    // Parts of one kind have no request in common, and those of two kinds may.
    let by_kind = parts.into_group_map_by(|part| Some(PartKind::split((*part)?)?.0));
    let missed_in = |part: &Option<&str>| {
        run.evidence_of(*part)
            .map_or(0, |evidence| evidence.grades.missed())
    };
    let graded = by_kind
        .values()
        .map(|parts| parts.iter().map(missed_in).sum())
        .max();
    mismatches.saturating_sub(graded.unwrap_or_default())
}
