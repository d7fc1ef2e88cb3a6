//! The change in `correct_rate`, paired by question.
//!
//! The question is the unit. One that is asked again adds no new question, so it counts by the share
//! of its answers that were right.

use indexmap::IndexMap;
use statrs::distribution::{Beta, ContinuousCDF};

use crate::analysis::cells::CellRuns;
use crate::analysis::differences::{LossLimit, Undecided, family_tail};
use crate::analysis::pairing::PairedCell;
use crate::analysis::stats::{TAIL, mean};
use crate::results::{AnswerChanges, Bounds, Change, Grades, PromptPlace, Run, Verdict};

const MAX_USEFUL_QUESTIONS: f64 = 1e6;
const QUESTIONS_GROWTH: f64 = 1.1;
/// With fewer, Newcombe's method would miss too often, so the two intervals are simply subtracted.
const MIN_QUESTIONS_TO_JOIN: f64 = 20.0;

#[derive(Clone, Copy)]
struct Asked {
    place: PromptPlace,
    grades: Grades,
}

impl Asked {
    fn score(&self) -> f64 {
        self.grades.right as f64 / self.grades.total() as f64
    }

    /// The chance that two of its answers differ. None if it has only one.
    fn disagreement(&self) -> Option<f64> {
        let answers = self.grades.total() as f64;
        (answers > 1.0)
            .then(|| 2.0 * self.score() * (1.0 - self.score()) * answers / (answers - 1.0))
    }
}

/// By prompt.
fn asked_in<'a>(
    runs: impl Iterator<Item = &'a Run>,
    part: Option<&str>,
) -> IndexMap<&'a str, Asked> {
    let mut asked = IndexMap::new();
    let questions = runs
        .filter_map(|run| run.evidence_of(part))
        .flat_map(|evidence| &evidence.questions);
    for question in questions.filter(|question| !question.grades.is_empty()) {
        let entry = asked.entry(question.prompt.as_str()).or_insert(Asked {
            place: question.place,
            grades: Grades::default(),
        });
        entry.grades.add(question.grades);
    }
    asked
}

struct QuestionPair {
    base: Asked,
    new: Asked,
}

impl QuestionPair {
    fn loss(&self) -> f64 {
        self.base.score() - self.new.score()
    }
}

/// Clopper and Pearson's exact interval of the share that `count` is of `total`.
fn exact_share(count: f64, total: f64, tail: f64) -> Bounds {
    let rest = total - count;
    Bounds {
        low: Beta::new(count, rest + 1.0).map_or(0.0, |beta| beta.inverse_cdf(tail)),
        high: Beta::new(count + 1.0, rest).map_or(1.0, |beta| beta.inverse_cdf(1.0 - tail)),
    }
}

/// Of some questions, how many turned wrong and how many right.
#[derive(Clone, Copy)]
struct Flips {
    questions: f64,
    lost: f64,
    gained: f64,
}

impl Flips {
    fn loss(self) -> f64 {
        (self.lost - self.gained) / self.questions
    }

    /// The interval of the loss. It joins the exact intervals of the two shares as Newcombe's method
    /// does, so it stays right with few flips or none, where a normal approximation has no width.
    fn interval(self, tail: f64) -> Bounds {
        if self.questions < MIN_QUESTIONS_TO_JOIN {
            let of_lost = exact_share(self.lost, self.questions, tail / 2.0);
            let of_gained = exact_share(self.gained, self.questions, tail / 2.0);
            return Bounds {
                low: of_lost.low - of_gained.high,
                high: of_lost.high - of_gained.low,
            };
        }
        let lost = self.lost / self.questions;
        let gained = self.gained / self.questions;
        let of_lost = exact_share(self.lost, self.questions, tail);
        let of_gained = exact_share(self.gained, self.questions, tail);
        // A question cannot turn both ways, which spreads the two shares further apart.
        let opposition = (lost * gained / ((1.0 - lost) * (1.0 - gained)))
            .sqrt()
            .min(1.0);
        let joined = |a: f64, b: f64| (a * a + b * b + 2.0 * opposition * a * b).sqrt();
        Bounds {
            low: self.loss() - joined(lost - of_lost.low, of_gained.high - gained),
            high: self.loss() + joined(of_lost.high - lost, gained - of_gained.low),
        }
    }

    fn verdict(self, limit: LossLimit) -> Option<Verdict> {
        let loss = self.interval(TAIL);
        if loss.high <= limit.allowed {
            return Some(Verdict::Pass);
        }
        (loss.low > limit.allowed && self.interval(family_tail(limit.family)).low > 0.0)
            .then_some(Verdict::Fail)
    }

    fn judge(self, limit: LossLimit) -> Result<Verdict, Undecided> {
        if let Some(verdict) = self.verdict(limit) {
            return Ok(verdict);
        }
        let scaled = |flips: &Self| {
            Some(Self {
                questions: flips.questions * QUESTIONS_GROWTH,
                lost: flips.lost * QUESTIONS_GROWTH,
                gained: flips.gained * QUESTIONS_GROWTH,
            })
        };
        let mut more = std::iter::successors(Some(self), scaled)
            .take_while(|flips| flips.questions < MAX_USEFUL_QUESTIONS);
        match more.find(|flips| flips.verdict(limit).is_some()) {
            Some(enough) => Err(Undecided::FewQuestions(enough.questions.ceil() as u64)),
            None => Err(Undecided::AtTheLimit),
        }
    }
}

pub struct PairedQuestions {
    /// Never empty.
    pairs: Vec<QuestionPair>,
    /// The scores of the new side's questions that the reference was not asked.
    unpaired: Vec<f64>,
}

impl PairedQuestions {
    /// None if the two sides have no graded question in common.
    pub fn of(paired: &PairedCell, cell: &CellRuns, part: Option<&str>) -> Option<Self> {
        let base = asked_in(paired.base_runs(), part);
        let mut questions = Self {
            pairs: Vec::new(),
            unpaired: Vec::new(),
        };
        for (prompt, new) in asked_in(cell.valid(), part) {
            // A request that failed in the reference was not a wrong answer, to be won back.
            let answered = base.get(prompt).map(|base| Asked {
                grades: Grades {
                    failed: 0,
                    ..base.grades
                },
                ..*base
            });
            match answered.filter(|base| !base.grades.is_empty()) {
                Some(base) => questions.pairs.push(QuestionPair { base, new }),
                None => questions.unpaired.push(new.score()),
            }
        }
        (!questions.pairs.is_empty()).then_some(questions)
    }

    pub fn shared(&self) -> u64 {
        self.pairs.len() as u64
    }

    pub fn asked(&self) -> u64 {
        self.shared() + self.unpaired.len() as u64
    }

    fn flips(&self) -> Flips {
        Flips {
            questions: self.pairs.len() as f64,
            lost: self.pairs.iter().map(|pair| pair.loss().max(0.0)).sum(),
            gained: self.pairs.iter().map(|pair| (-pair.loss()).max(0.0)).sum(),
        }
    }

    fn mean_score(&self, side: fn(&QuestionPair) -> &Asked) -> f64 {
        mean(self.pairs.iter().map(|pair| side(pair).score())).unwrap_or_default()
    }

    pub fn judge(&self, limit: LossLimit) -> Result<Verdict, Undecided> {
        self.flips().judge(limit)
    }

    /// Whether the questions with no partner were answered surely worse than the limit allows. They
    /// may be harder ones, so the reference's share is taken at its lowest.
    pub fn are_unpaired_worse(&self, allowed: f64) -> bool {
        if self.unpaired.is_empty() {
            return false;
        }
        let right_in_base = self.pairs.iter().map(|pair| pair.base.score()).sum();
        let base = exact_share(right_in_base, self.pairs.len() as f64, TAIL);
        let right_unpaired = self.unpaired.iter().sum();
        let unpaired = exact_share(right_unpaired, self.unpaired.len() as f64, TAIL);
        unpaired.high < base.low - allowed
    }

    /// `allowed` is a gate's limit, or 0 in a comparison.
    pub fn change(&self, allowed: f64) -> Change {
        let flips = self.flips();
        let loss = flips.interval(TAIL);
        Change {
            pairs: self.pairs.len(),
            base: self.mean_score(|pair| &pair.base),
            new: self.mean_score(|pair| &pair.new),
            change: Some((flips.gained - flips.lost) / flips.questions),
            interval: Some([-loss.high, -loss.low]),
            in_points: true,
            detectable: Some(allowed + flips.loss() - loss.low),
            drift: None,
        }
    }

    pub fn changes(&self) -> AnswerChanges {
        let losing = || self.pairs.iter().filter(|pair| pair.loss() > 0.0);
        let gaining = self.pairs.iter().filter(|pair| pair.loss() < 0.0);
        let mut changes = AnswerChanges {
            questions: self.pairs.len(),
            turned_wrong: losing().map(|pair| pair.new.place).collect(),
            cut: losing().filter(|pair| pair.new.grades.cut > 0).count(),
            turned_right: gaining.map(|pair| pair.new.place).collect(),
            reference_flips: mean(
                self.pairs
                    .iter()
                    .filter_map(|pair| pair.base.disagreement()),
            ),
        };
        changes.turned_wrong.sort();
        changes.turned_right.sort();
        changes
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Binomial, Discrete};

    use super::*;

    fn flips(questions: u64, lost: u64, gained: u64) -> Flips {
        Flips {
            questions: questions as f64,
            lost: lost as f64,
            gained: gained as f64,
        }
    }

    #[test]
    fn no_flip_still_leaves_an_interval() {
        // With a chance of 0.025 that none of 100 flips.
        let bound = 1.0 - 0.025f64.powf(0.01);
        let Bounds { low, high } = flips(100, 0, 0).interval(TAIL);
        assert!(
            (high - bound).abs() < 1e-6 && (low + bound).abs() < 1e-6,
            "{low} {high}"
        );
    }

    #[test]
    fn many_flips_give_nearly_the_normal_interval() {
        // 1.96 * sqrt(1500 - 500^2 / 10000) / 10000 is 0.00753.
        let Bounds { low, high } = flips(10_000, 1000, 500).interval(TAIL);
        assert!(
            (high - 0.05 - 0.00753).abs() < 2e-4 && (0.05 - low - 0.00753).abs() < 2e-4,
            "{low} {high}"
        );
    }

    /// Every outcome is weighed by its chance, so this is exact.
    #[test]
    fn the_interval_misses_each_way_at_most_one_time_in_forty() {
        for questions in [5, 20, 60] {
            let outcomes = (0..=questions)
                .flat_map(|lost| (0..=questions - lost).map(move |gained| (lost, gained)));
            let intervals: Vec<_> = outcomes
                .map(|(lost, gained)| (lost, gained, flips(questions, lost, gained).interval(TAIL)))
                .collect();
            for (losing, gaining) in
                itertools::iproduct!([0.01, 0.05, 0.1, 0.3, 0.45], [0.0, 0.01, 0.1, 0.3, 0.5])
            {
                let chance = |lost, gained| {
                    let of_gains =
                        Binomial::new(gaining / (1.0 - losing), questions - lost).unwrap();
                    Binomial::new(losing, questions).unwrap().pmf(lost) * of_gains.pmf(gained)
                };
                let missed = |misses: &dyn Fn(Bounds) -> bool| -> f64 {
                    intervals
                        .iter()
                        .filter(|(_, _, loss)| misses(*loss))
                        .map(|(lost, gained, _)| chance(*lost, *gained))
                        .sum()
                };
                let worst = missed(&|loss| loss.high < losing - gaining)
                    .max(missed(&|loss| loss.low > losing - gaining));
                assert!(worst <= TAIL, "{questions} {losing} {gaining}: {worst}");
            }
        }
    }
}
