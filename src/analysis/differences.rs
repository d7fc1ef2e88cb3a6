//! Intervals and verdicts from paired runs. The run is the unit: its requests are not independent.

use std::collections::BTreeMap;
use std::f64::consts::SQRT_2;

use super::drift::{DriftEstimate, DriftPrior, drift_remedy};
use super::pairing::{PairedCell, RunPair, Sides};
use super::stats::{Moments, TAIL};
use crate::metric::{Better, Figure};
use crate::results::{Change, DriftSource, Verdict};

const MAX_USEFUL_PAIRS: usize = 200;

/// Why paired runs cannot decide a gate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    #[error("one pair of runs gives no interval; both sides need `reps` of 2 or more")]
    OnePair,
    #[error("too noisy to say; about {0} repetitions would decide")]
    TooNoisy(usize),
    #[error("too near the limit to say; more than {MAX_USEFUL_PAIRS} repetitions would be needed")]
    TooNear,
    #[error("drift between sittings could explain it, and more repetitions would not help; {}", drift_remedy(*.0))]
    WithinDrift(DriftSource),
    #[error("too few questions to say; about {0} would decide")]
    FewQuestions(u64),
    #[error("the loss is too near the limit for any number of questions to say")]
    AtTheLimit,
}

/// The most that a figure may lose.
#[derive(Clone, Copy)]
pub struct LossLimit {
    pub better: Better,
    /// As a share of the baseline.
    pub allowed: f64,
    /// How many such judgements are made together.
    pub family: usize,
}

/// One figure in a pair of runs.
#[derive(Clone, Copy)]
pub struct PairedValues {
    pub base: f64,
    pub new: f64,
}

impl PairedValues {
    pub fn of(pair: &RunPair, figure: &Figure, part: Option<&str>) -> Option<Self> {
        Some(Self {
            base: pair.base.figure(figure, part)?,
            new: pair.new.figure(figure, part)?,
        })
    }

    fn mean(pairs: &[Self]) -> Self {
        let count = pairs.len() as f64;
        Self {
            base: pairs.iter().map(|pair| pair.base).sum::<f64>() / count,
            new: pairs.iter().map(|pair| pair.new).sum::<f64>() / count,
        }
    }

    fn difference(&self) -> f64 {
        self.new - self.base
    }
}

/// Each new run's figure, less the mean of its partners' in the baseline's sittings.
#[derive(Clone, Copy)]
pub struct PairedDifferences {
    means: PairedValues,
    differences: Moments,
    /// Whether the runs went on until a gate was decided, and so were looked at again and again.
    is_sequential: bool,
    drift: Option<DriftEstimate>,
    left_out: usize,
}

impl PairedDifferences {
    /// With no `prior`, drift is not allowed for. None if no pair has its `values`.
    pub fn new(
        paired: &PairedCell,
        prior: Option<DriftPrior>,
        values: impl Fn(&RunPair) -> Option<PairedValues>,
    ) -> Option<Self> {
        let mut by_rep = BTreeMap::<u32, Vec<PairedValues>>::new();
        let mut by_sitting = Vec::new();
        for sitting in &paired.sittings {
            let mut in_sitting = Vec::new();
            for pair in &sitting.pairs {
                if let Some(values) = values(pair) {
                    by_rep.entry(pair.new.rep).or_default().push(values);
                    in_sitting.push(values);
                }
            }
            if !in_sitting.is_empty() {
                by_sitting.push(in_sitting);
            }
        }
        if by_rep.is_empty() {
            return None;
        }
        let reps: Vec<PairedValues> = by_rep
            .values()
            .map(|pairs| PairedValues::mean(pairs))
            .collect();
        let means = PairedValues::mean(&reps);
        let is_one_sitting = paired.sides != Sides::Sittings;
        let prior = prior.filter(|_| !is_one_sitting);
        Some(Self {
            means,
            differences: moments_of_differences(&reps),
            is_sequential: is_one_sitting && paired.pairs().any(|pair| pair.new.until_decided),
            drift: prior.map(|prior| estimate_drift(prior, means.base, &by_sitting)),
            left_out: paired.left_out,
        })
    }

    pub fn of_figure(
        paired: &PairedCell,
        figure: &Figure,
        part: Option<&str>,
        given_drift: Option<f64>,
    ) -> Option<Self> {
        let prior = DriftPrior::new(figure, given_drift);
        Self::new(paired, Some(prior), |pair| {
            PairedValues::of(pair, figure, part)
        })
    }

    /// None if the baseline's mean is 0 and the difference is not.
    fn relative(&self, difference: f64) -> Option<f64> {
        if difference == 0.0 {
            return Some(0.0);
        }
        Some(difference / self.means.base.abs()).filter(|share| share.is_finite())
    }

    /// How far either side of the mean an interval reaches that leaves `tail` beyond each end.
    fn half_width(&self, tail: f64) -> f64 {
        if self.differences.n < 2 {
            return f64::INFINITY;
        }
        if self.is_sequential {
            return self.differences.anytime_half_width(tail);
        }
        let of_drift = self.drift.map_or(0.0, |drift| drift.half_width(tail));
        self.differences.half_width(tail).hypot(of_drift)
    }

    fn interval(&self) -> Option<[f64; 2]> {
        let half_width = self.half_width(TAIL);
        let low = self.relative(self.differences.mean - half_width)?;
        let high = self.relative(self.differences.mean + half_width)?;
        // No metric can lose more than all of itself.
        Some([low.max(-1.0), high])
    }

    /// The mean difference, if it is beyond doubt as one of `family` that are looked at once.
    pub fn sure_change(&self, family: usize) -> Option<f64> {
        let Moments { n, mean, .. } = self.differences;
        (n >= 2 && mean.abs() > self.differences.half_width(family_tail(family))).then_some(mean)
    }

    /// How much worse the figure is, as a share of the baseline.
    pub fn loss(&self, better: Better) -> f64 {
        better.loss(
            self.relative(self.differences.mean)
                .unwrap_or(self.differences.mean * f64::INFINITY),
        )
    }

    pub fn change(&self) -> Change {
        Change {
            pairs: self.differences.n,
            base: self.means.base,
            new: self.means.base + self.differences.mean,
            change: self.relative(self.differences.mean),
            interval: self.interval(),
            in_points: false,
            detectable: self.relative(self.half_width(TAIL)),
            drift: self
                .drift
                .map(|drift| drift.to_record(self.means.base, self.left_out)),
        }
    }

    pub fn change_under(&self, limit: LossLimit) -> Change {
        Change {
            detectable: self.relative(self.failing_loss(limit)),
            ..self.change()
        }
    }

    /// A failure needs the interval to lie wholly beyond the limit. The loss must also be real at 5%
    /// for the whole family (Bonferroni), so that an unchanged server seldom fails however many
    /// cells it has.
    fn failing_loss(&self, limit: LossLimit) -> f64 {
        let beyond_limit = limit.allowed * self.means.base.abs() + self.half_width(TAIL);
        beyond_limit.max(self.half_width(family_tail(limit.family)))
    }

    /// A pass needs the interval to rule out a loss beyond the limit. It needs no allowance for the
    /// family, since every member must pass.
    fn verdict(&self, limit: LossLimit) -> Option<Verdict> {
        let loss = limit.better.loss(self.differences.mean);
        if loss + self.half_width(TAIL) <= limit.allowed * self.means.base.abs() {
            return Some(Verdict::Pass);
        }
        (loss > self.failing_loss(limit)).then_some(Verdict::Fail)
    }

    /// How many pairs would decide, if the mean and the noise stayed as they are.
    fn pairs_to_decide(&self, limit: LossLimit) -> Option<usize> {
        let is_undecided = |n: &usize| {
            let differences = Moments {
                n: *n,
                ..self.differences
            };
            Self {
                differences,
                ..*self
            }
            .verdict(limit)
            .is_none()
        };
        let more: Vec<usize> = (self.differences.n + 1..=MAX_USEFUL_PAIRS).collect();
        more.get(more.partition_point(is_undecided)).copied()
    }

    pub fn judge(&self, limit: LossLimit) -> Result<Verdict, Undecided> {
        if self.differences.n < 2 {
            return Err(Undecided::OnePair);
        }
        if let Some(verdict) = self.verdict(limit) {
            return Ok(verdict);
        }
        if let Some(enough) = self.pairs_to_decide(limit) {
            return Err(Undecided::TooNoisy(enough));
        }
        let without_drift = Self {
            drift: None,
            ..*self
        };
        match self.drift {
            Some(drift) if without_drift.pairs_to_decide(limit).is_some() => {
                Err(Undecided::WithinDrift(drift.source))
            }
            _ => Err(Undecided::TooNear),
        }
    }
}

pub fn family_tail(family: usize) -> f64 {
    TAIL / family.max(1) as f64
}

fn moments_of_differences(pairs: &[PairedValues]) -> Moments {
    Moments::of(
        &pairs
            .iter()
            .map(PairedValues::difference)
            .collect::<Vec<_>>(),
    )
}

/// Sittings are compared by their differences from the new runs. That cancels what each repetition's
/// prompts cost, even if a sitting lacks some repetitions.
fn estimate_drift(prior: DriftPrior, base: f64, by_sitting: &[Vec<PairedValues>]) -> DriftEstimate {
    let sitting_means: Vec<f64> = by_sitting
        .iter()
        .map(|pairs| PairedValues::mean(pairs).difference())
        .collect();
    let all = moments_of_differences(&by_sitting.concat());
    // A difference has the noise of two runs.
    let run_deviation = if all.n < 2 {
        0.0
    } else {
        all.deviation / SQRT_2
    };
    prior.estimate(base, &sitting_means, run_deviation)
}
