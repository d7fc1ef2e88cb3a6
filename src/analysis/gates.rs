//! Judges a plan's gates, and gives the exit code. A gate with no data never passes.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;

use super::agreement::Agreement;
use super::capacity::{capacities, ladder_of};
use super::cells::{CellRuns, by_cell};
use super::pairing::{Pairing, PairingError, RunPair};
use super::stats::{PairedDifferences, Undecided};
use crate::json::Object;
use crate::metric::{Figure, RequestMetric, Statistic};
use crate::planner::{Cell, CheckedPlan, GateRule, Purpose, WorkIdentity};
use crate::results::{CellVerdict, Exit, GateVerdict, Results, Status, Verdict, cell_key};

/// Why a gate is inconclusive in a cell.
#[derive(Debug, thiserror::Error)]
enum Inconclusive {
    #[error("no data: the cell was not run")]
    NotRun,
    #[error("no data: the cell has no valid run")]
    NoValidRun,
    #[error("no data: the metric is unknown in every run; it needs {}", .0.definition().needs)]
    Unknown(Figure),
    #[error("no data: outputs are compared only at temperature = 0")]
    NotGreedy,
    #[error("no data: the baseline lacks this metric")]
    UnknownInBaseline,
    #[error(transparent)]
    Unpaired(#[from] PairingError),
    #[error(transparent)]
    Undecided(#[from] Undecided),
    #[error(
        "replies are at least {:.0}% shorter than the baseline's; set `ignore_eos`, or gate a rate of tokens",
        .0 * 100.0
    )]
    ShorterReplies(f64),
}

/// `planned` holds the cells that should have been run. One that was not has no data.
pub fn judge(
    gates: &[GateRule],
    planned: &[Cell],
    results: &Results,
    baseline: Option<&Results>,
) -> Vec<GateVerdict> {
    let cells = run_or_planned(planned, results);
    let selected = |gate: &GateRule| {
        cells
            .iter()
            .filter(|cell| gate.judges(cell.axes))
            .collect_vec()
    };
    let regression_gates = gates.iter().filter(|gate| gate.max_regression.is_some());
    let family = regression_gates.map(|gate| selected(gate).len()).sum();

    let mut verdicts = Vec::new();
    for gate in gates {
        let pairing = match &gate.against {
            Some(endpoint) => Some(Pairing::with_endpoint(results, endpoint)),
            None => baseline.map(|baseline| Pairing::with_file(baseline, results)),
        };
        let judge = CellJudge {
            gate,
            pairing,
            family,
        };
        let cells = match gate.figure {
            Figure::Capacity => judge_capacity(gate, &selected(gate), results),
            _ => selected(gate)
                .into_iter()
                .map(|cell| judge.verdict(cell))
                .collect(),
        };
        verdicts.push(GateVerdict {
            name: gate.name.clone(),
            metric: gate.figure.to_string(),
            rule: gate.to_string(),
            status: worst(&cells),
            cells,
        });
    }
    verdicts
}

fn worst(cells: &[CellVerdict]) -> Verdict {
    cells
        .iter()
        .map(|cell| cell.status)
        .max()
        .unwrap_or(Verdict::Skipped)
}

/// The cells of the file, and then those of the plan that it lacks. A search stands for all the
/// cells that it tried.
fn run_or_planned<'a>(planned: &'a [Cell], results: &'a Results) -> Vec<CellRuns<'a>> {
    let run = by_cell(results);
    let was_run = |cell: &Cell| match cell.bench.search {
        Some(_) => run.values().any(|tried| cell.covers(tried.axes)),
        None => run.contains_key(cell.key().as_str()),
    };
    let missing = planned
        .iter()
        .filter(|cell| !was_run(cell))
        .map(|cell| CellRuns {
            axes: &cell.axes,
            runs: Vec::new(),
        })
        .collect_vec();
    run.into_values().chain(missing).collect()
}

/// The verdict of `min` and `max` alone.
fn judge_bounds(gate: &GateRule, axes: &Object, value: Result<f64, Inconclusive>) -> CellVerdict {
    let mut verdict = CellVerdict {
        cell: axes.clone(),
        status: Verdict::Inconclusive,
        value: None,
        change: None,
        note: None,
    };
    match value {
        Ok(value) => {
            let is_outside =
                gate.min.is_some_and(|min| value < min) || gate.max.is_some_and(|max| value > max);
            verdict.status = if is_outside {
                Verdict::Fail
            } else {
                Verdict::Pass
            };
            verdict.value = Some(value);
        }
        Err(why) => verdict.note = Some(why.to_string()),
    }
    verdict
}

struct CellJudge<'a> {
    gate: &'a GateRule,
    pairing: Option<Pairing<'a>>,
    /// How many regression judgements the whole plan makes.
    family: usize,
}

impl<'a> CellJudge<'a> {
    fn verdict(&self, cell: &CellRuns<'a>) -> CellVerdict {
        let gate = self.gate;
        let mut verdict = judge_bounds(gate, cell.axes, self.value(cell));
        if let Some(allowed) = gate.max_regression
            && verdict.value.is_some()
        {
            match self.judge_regression(cell, allowed, &mut verdict) {
                Ok(status) => verdict.status = verdict.status.max(status),
                Err(why) => {
                    verdict.status = verdict.status.max(Verdict::Inconclusive);
                    verdict.note = Some(why.to_string());
                }
            }
        }
        if verdict.note.is_none() && cell.is_thin(&gate.figure, gate.part.as_deref()) {
            verdict.note =
                Some("this percentile rests on too few samples in a run; raise `requests`".into());
        }
        verdict
    }

    fn pairs(&self, cell: &CellRuns<'a>) -> Result<Vec<RunPair<'a>>, PairingError> {
        self.pairing
            .as_ref()
            .ok_or(PairingError::NoBaseline)?
            .pairs(cell)
    }

    fn value(&self, cell: &CellRuns<'a>) -> Result<f64, Inconclusive> {
        let figure = &self.gate.figure;
        if cell.runs.is_empty() {
            return Err(Inconclusive::NotRun);
        }
        if cell.valid().next().is_none() {
            return Err(Inconclusive::NoValidRun);
        }
        if *figure == Figure::OutputMatch {
            let mut agreement = Agreement::default();
            agreement.add_pairs(&self.pairs(cell)?);
            return agreement.share().ok_or(Inconclusive::NotGreedy);
        }
        cell.value(figure, self.gate.part.as_deref())
            .ok_or_else(|| Inconclusive::Unknown(figure.clone()))
    }

    /// Also puts the change into `verdict`, which has the status that the bounds gave.
    fn judge_regression(
        &self,
        cell: &CellRuns<'a>,
        allowed: f64,
        verdict: &mut CellVerdict,
    ) -> Result<Verdict, Inconclusive> {
        let figure = &self.gate.figure;
        let part = self.gate.part.as_deref();
        let pairs = self.pairs(cell)?;
        let differences = PairedDifferences::of_figure(&pairs, figure, part)
            .ok_or(Inconclusive::UnknownInBaseline)?;
        verdict.change = Some(differences.change());
        let status = differences.judge(figure.better(), allowed, self.family)?;
        // Shorter replies end sooner, which says nothing good about the server.
        let would_pass = status.max(verdict.status) == Verdict::Pass;
        if would_pass
            && figure.definition().depends_on_reply_length
            && let Some(share) = shortening(&pairs, part)
        {
            return Err(Inconclusive::ShorterReplies(share));
        }
        Ok(status)
    }
}

/// The least share by which replies got shorter, if they did beyond doubt.
fn shortening(pairs: &[RunPair], part: Option<&str>) -> Option<f64> {
    let lengths = PairedDifferences::of_figure(
        pairs,
        &RequestMetric::OutputTokens.at(Statistic::Mean),
        part,
    )?;
    let [_, high] = lengths.change().interval?;
    (high < 0.0).then_some(-high)
}

fn judge_capacity(gate: &GateRule, selected: &[&CellRuns], results: &Results) -> Vec<CellVerdict> {
    let found: HashMap<String, f64> = capacities(results)
        .iter()
        .map(|found| (cell_key(&found.cell), found.capacity))
        .collect();
    let ladders: IndexMap<String, Object> = selected
        .iter()
        .map(|cell| ladder_of(cell.axes))
        .map(|axes| (cell_key(&axes), axes))
        .collect();
    ladders
        .iter()
        .map(|(key, axes)| {
            judge_bounds(
                gate,
                axes,
                found.get(key).copied().ok_or(Inconclusive::NoValidRun),
            )
        })
        .collect()
}

/// Takes back every pass in a cell whose runs did other work than `plan` now asks for.
pub fn distrust_stale(gates: &mut [GateVerdict], plan: &CheckedPlan, results: &Results) {
    let run = by_cell(results);
    for planned in &plan.cells {
        let found = match planned.bench.search {
            Some(_) => run.values().find(|tried| planned.covers(tried.axes)),
            None => run.get(planned.key().as_str()),
        };
        let Some(found) = found else { continue };
        let cell = match found.number(planned.load_axis().name()) {
            Some(load) => planned.at_load(load),
            None => planned.clone(),
        };
        let wanted = WorkIdentity::as_recorded(&plan.loaded.recorded, &cell);
        let differences =
            WorkIdentity::of_run(found.runs[0]).differences(&wanted, Purpose::MatchesPlan);
        if differences.is_empty() {
            continue;
        }
        let note = format!(
            "the plan has changed since these results ({})",
            differences.iter().join(", ")
        );
        for verdict in gates.iter_mut().flat_map(|gate| &mut gate.cells) {
            if verdict.status == Verdict::Pass && planned.covers(&verdict.cell) {
                verdict.status = Verdict::Inconclusive;
                verdict.note = Some(note.clone());
            }
        }
    }
    for gate in gates {
        gate.status = worst(&gate.cells);
    }
}

/// The exit code that a file and its verdicts call for.
pub fn exit_of(results: &Results) -> Exit {
    let mut exit = if results.is_finished() && !results.runs.is_empty() {
        Exit::Passed
    } else {
        Exit::NoMeasurement
    };
    for run in results.runs.values() {
        exit = exit.max(match run.status {
            Status::Failed | Status::Invalid | Status::Interrupted => Exit::NoMeasurement,
            Status::Ok if !run.mismatches.is_empty() => Exit::Failed,
            Status::Ok | Status::Skipped => Exit::Passed,
        });
    }
    for gate in &results.gates {
        exit = exit.max(match gate.status {
            Verdict::Fail => Exit::Failed,
            Verdict::Inconclusive => Exit::Inconclusive,
            Verdict::Pass | Verdict::Skipped => Exit::Passed,
        });
    }
    exit
}
