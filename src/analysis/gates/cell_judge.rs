//! Judges one gate in one cell.

use std::collections::HashMap;

use super::by_prompt::{Distance, judge_questions};
use super::coverage::PlannedCell;
use super::explain;
use super::limits::{hidden_breach, judge_limits};
use super::regression::Regression;
use super::unproved::{Unproved, all_of, cell_verdict};
use crate::analysis::answers::{PairedQuestions, reply_changes};
use crate::analysis::cause::Stretch;
use crate::analysis::differences::LossLimit;
use crate::analysis::estimate::Estimate;
use crate::analysis::pairing::{PairedCell, Pairing, PairingError};
use crate::metric::{Better, Figure, RequestMetric};
use crate::planner::{GateRule, reaches_its_rate};
use crate::results::{CellVerdict, Change, Results, Run, Verdict};
use crate::text::counted;

type Paired<'a> = Result<PairedCell<'a>, Unproved>;

struct Figured {
    estimate: Estimate,
    /// For a distance from a reference, whether it covers enough of the replies.
    coverage: Result<(), Unproved>,
}

pub struct CellJudge<'a> {
    gate: &'a GateRule,
    /// How many regression judgements the whole plan makes.
    family: usize,
    results: &'a Results,
    pairing: &'a Pairing<'a>,
    /// The cells that the gate holds others against, by the keys that they share with those.
    references: HashMap<String, &'a PlannedCell<'a>>,
}

impl<'a> CellJudge<'a> {
    pub fn new(
        gate: &'a GateRule,
        family: usize,
        cells: &'a [PlannedCell<'a>],
        results: &'a Results,
        pairing: &'a Pairing<'a>,
    ) -> Self {
        let mut references = HashMap::new();
        if let Some(against) = &gate.against {
            let cells = cells
                .iter()
                .filter(|cell| against.is_reference(cell.runs.axes));
            references.extend(cells.map(|cell| (against.key(cell.runs.axes), cell)));
        }
        Self {
            gate,
            family,
            results,
            pairing,
            references,
        }
    }

    fn part(&self) -> Option<&str> {
        self.gate.part.as_deref()
    }

    pub fn verdict(&self, cell: &'a PlannedCell<'a>) -> CellVerdict {
        let axes = cell.runs.axes;
        let paired = self.pair(cell);
        let Figured { estimate, coverage } = match self.figure(cell, &paired) {
            Ok(figured) => figured,
            Err(why) => return cell_verdict(axes, Err(cell.objection.clone().unwrap_or(why))),
        };
        let of_limits = judge_limits(self.gate, &estimate);
        let has_broken_limit = matches!(of_limits, Ok(Verdict::Fail));
        let mut outcomes = vec![
            self.prove(cell, &estimate),
            coverage.map(|()| Verdict::Pass),
            of_limits,
        ];
        let mut change = None;
        if let Some(allowed) = self.gate.max_regression {
            let paired = paired.as_ref().map_err(Unproved::clone);
            outcomes.push(
                paired.and_then(|paired| self.judge_regression(cell, paired, allowed, &mut change)),
            );
        }
        let mut verdict = CellVerdict {
            value: Some(estimate.value).filter(|value| value.is_finite()),
            change,
            ..cell_verdict(axes, all_of(outcomes))
        };
        if let Ok(paired) = &paired {
            explain(
                &mut verdict,
                self.gate,
                paired,
                Stretch::of(&self.gate.figure),
                self.results,
            );
            if self.gate.pairs_by_prompt() {
                verdict.replies = reply_changes(paired, self.results, &cell.runs, self.part());
            }
        }
        // A change is between the means of runs, so it does not show the figure that broke the limit.
        if has_broken_limit && verdict.change.is_some() {
            verdict.note = Some(format!(
                "it is {} over all its runs",
                self.gate.figure.format(estimate.value)
            ));
        }
        if verdict.status == Verdict::Fail && estimate.unanswered > 0 {
            let requests = counted(estimate.unanswered, "request");
            verdict.note = Some(format!(
                "it counts {requests} with no answer as slower than any limit"
            ));
        }
        verdict
    }

    /// Sets the `change`, whatever the verdict is.
    fn judge_regression(
        &self,
        cell: &PlannedCell,
        paired: &PairedCell,
        allowed: f64,
        change: &mut Option<Change>,
    ) -> Result<Verdict, Unproved> {
        if self.gate.pairs_by_prompt() {
            let questions = PairedQuestions::of(paired, &cell.runs, self.part())
                .ok_or(Unproved::NoSharedQuestions)?;
            *change = Some(questions.change(allowed));
            return judge_questions(
                &questions,
                LossLimit {
                    better: Better::Higher,
                    allowed,
                    family: self.family,
                },
            );
        }
        let regression = Regression::new(self.gate, allowed, self.family, cell, paired)?;
        *change = Some(regression.change());
        regression.judge()
    }

    fn figure(&self, cell: &PlannedCell<'a>, paired: &Paired) -> Result<Figured, Unproved> {
        if !self.gate.figure.needs_reference() {
            return Ok(Figured {
                estimate: self.estimate(cell)?,
                coverage: Ok(()),
            });
        }
        let paired = paired.as_ref().map_err(Unproved::clone)?;
        let Distance { value, coverage } = Distance::of(&self.gate.figure, cell, paired)?;
        Ok(Figured {
            estimate: Estimate::exactly(value),
            coverage,
        })
    }

    fn estimate(&self, cell: &PlannedCell<'a>) -> Result<Estimate, Unproved> {
        let figure = &self.gate.figure;
        if let Some(part) = self.part()
            && !cell.runs.valid().any(|run| run.parts.contains_key(part))
        {
            return Err(Unproved::NoSuchPart(part.into()));
        }
        if let Some(value) = hidden_breach(self.gate, &cell.runs) {
            return Ok(Estimate::exactly(value));
        }
        let estimate = cell.runs.estimate(figure, self.part());
        estimate.ok_or_else(|| Unproved::Unknown(figure.clone()))
    }

    fn pair(&self, cell: &PlannedCell<'a>) -> Paired<'a> {
        // Pairing takes time, and most gates have no use for it.
        if !self.gate.compares() {
            return Err(PairingError::NoBaseline.into());
        }
        Ok(self.pairing.pair_to_judge(&cell.runs, &self.gate.figure)?)
    }

    /// All that a pass needs besides a figure that is within its limits.
    fn prove(&self, cell: &PlannedCell, estimate: &Estimate) -> Result<Verdict, Unproved> {
        let figure = &self.gate.figure;
        cell.check_answers_plan()?;
        if let Some(value) = &self.gate.unmatched {
            return Err(Unproved::UnmatchedValue(value.clone()));
        }
        if let Some(against) = &self.gate.against
            && let Some(reference) = self.references.get(&against.key(cell.runs.axes))
        {
            reference
                .check_answers_plan()
                .map_err(|why| Unproved::InReference(Box::new(why)))?;
        }
        if let Some(run) = cell.runs.valid().find(|run| self.lacks_figure(run)) {
            return Err(Unproved::UnknownInRun {
                rep: run.rep,
                figure: figure.clone(),
            });
        }
        if self.part().is_none() {
            cell.check_mix()?;
        }
        if estimate.is_thin(figure) {
            return Err(Unproved::FewSamples {
                samples: estimate.samples.unwrap_or_default(),
                needed: figure.min_samples(),
            });
        }
        if !reaches_its_rate(cell.cell) {
            return Err(Unproved::RateNotReached);
        }
        cell.check_overlapped()?;
        if figure.definition().is_latency
            && cell
                .runs
                .valid()
                .any(|run| run.is_sustained() == Some(false))
        {
            return Err(Unproved::NotSustained);
        }
        Ok(Verdict::Pass)
    }

    /// Whether a run would be left out of the cell's figure. One whose requests all failed, or
    /// could not be timed, is not: a request metric counts them.
    fn lacks_figure(&self, run: &Run) -> bool {
        let figure = &self.gate.figure;
        // A needle's depths are shared among the runs, so a run need not have every part.
        let Some(metrics) = run.metrics_of(self.part()) else {
            return false;
        };
        if figure.needs_reference() || metrics.get(figure).is_some() {
            return false;
        }
        let Figure::Request(metric, _) = figure else {
            return true;
        };
        let Some(evidence) = run.evidence_of(self.part()) else {
            return true;
        };
        let was_unanswered = metrics.summary(RequestMetric::E2eMs).is_none();
        let is_counted = was_unanswered || evidence.distribution(*metric).is_some();
        !(figure.definition().is_latency && is_counted)
    }
}
