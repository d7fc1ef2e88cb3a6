//! Intervals and verdicts from paired runs, by Student's t. The run is the unit: its requests are
//! not independent.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::pairing::RunPair;
use crate::metric::{Better, Figure};
use crate::results::{Change, ValueCount, Verdict};

/// Each tail of a 95% interval.
const TAIL: f64 = 0.025;
const MAX_USEFUL_PAIRS: usize = 200;

/// The mean and the standard deviation of `n` values.
#[derive(Clone, Copy)]
struct Moments {
    n: usize,
    mean: f64,
    deviation: f64,
}

impl Moments {
    fn of(values: &[f64]) -> Self {
        let n = values.len();
        let mean = values.iter().sum::<f64>() / n as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self {
            n,
            mean,
            deviation: (squares / (n as f64 - 1.0)).sqrt(),
        }
    }

    fn of_counts(counts: &[ValueCount]) -> Self {
        let n: u64 = counts.iter().map(|entry| entry.count).sum();
        let sum_of = |term: &dyn Fn(f64) -> f64| -> f64 {
            counts
                .iter()
                .map(|entry| term(entry.value) * entry.count as f64)
                .sum()
        };
        let mean = sum_of(&|value| value) / n as f64;
        let squares = sum_of(&|value| (value - mean).powi(2));
        Self {
            n: n as usize,
            mean,
            deviation: (squares / (n as f64 - 1.0)).sqrt(),
        }
    }

    /// How far either side of the mean an interval reaches that leaves `tail` beyond each end.
    fn half_width(self, tail: f64) -> f64 {
        let distribution = StudentsT::new(0.0, 1.0, (self.n - 1) as f64);
        let t = distribution.map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - tail));
        t * self.deviation / (self.n as f64).sqrt()
    }
}

/// How far either side of their mean the 95% interval of `values` reaches, as a share of that mean.
pub fn precision(values: &[f64]) -> Option<f64> {
    if values.len() < 2 {
        return None;
    }
    let moments = Moments::of(values);
    Some(if moments.deviation == 0.0 {
        0.0
    } else {
        moments.half_width(TAIL) / moments.mean.abs()
    })
}

/// The 95% interval of the mean of `values`.
pub fn mean_interval(values: &[f64]) -> Option<[f64; 2]> {
    if values.len() < 2 {
        return None;
    }
    let moments = Moments::of(values);
    let half_width = moments.half_width(TAIL);
    Some([moments.mean - half_width, moments.mean + half_width])
}

/// Whether the mean of some requests' values is below that of others', as one of `family` such
/// questions. Requests are not quite independent, so their whole intervals must lie apart.
pub fn is_surely_lower(lower: &[ValueCount], higher: &[ValueCount], family: usize) -> bool {
    let lower = Moments::of_counts(lower);
    let higher = Moments::of_counts(higher);
    let tail = TAIL / family.max(1) as f64;
    lower.n >= 2
        && higher.n >= 2
        && lower.mean + lower.half_width(tail) < higher.mean - higher.half_width(tail)
}

/// Why paired runs cannot decide a gate.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    #[error("one pair of runs gives no interval; both sides need `reps` of 2 or more")]
    OnePair,
    #[error("too noisy to say; about {0} repetitions would decide")]
    TooNoisy(usize),
    #[error("too near the limit to say; more than {MAX_USEFUL_PAIRS} repetitions would be needed")]
    TooNear,
}

/// The new figure less the baseline's, in each pair of runs.
pub struct PairedDifferences {
    base_mean: f64,
    differences: Moments,
}

impl PairedDifferences {
    /// Each pair is a baseline's figure and then a new one.
    pub fn new(pairs: &[(f64, f64)]) -> Option<Self> {
        if pairs.is_empty() {
            return None;
        }
        let differences: Vec<f64> = pairs.iter().map(|(base, new)| new - base).collect();
        let base_sum: f64 = pairs.iter().map(|(base, _)| base).sum();
        Some(Self {
            base_mean: base_sum / pairs.len() as f64,
            differences: Moments::of(&differences),
        })
    }

    pub fn of_figure(pairs: &[RunPair], figure: &Figure, part: Option<&str>) -> Option<Self> {
        let both = |pair: &RunPair| {
            pair.base
                .figure(figure, part)
                .zip(pair.new.figure(figure, part))
        };
        Self::new(&pairs.iter().filter_map(both).collect::<Vec<_>>())
    }

    /// None if the baseline's mean is 0 and the difference is not.
    fn relative(&self, difference: f64) -> Option<f64> {
        if difference == 0.0 {
            return Some(0.0);
        }
        Some(difference / self.base_mean.abs()).filter(|share| share.is_finite())
    }

    fn interval(&self) -> Option<[f64; 2]> {
        if self.differences.n < 2 {
            return None;
        }
        let half_width = self.differences.half_width(TAIL);
        let low = self.relative(self.differences.mean - half_width)?;
        let high = self.relative(self.differences.mean + half_width)?;
        // No metric can lose more than all of itself.
        Some([low.max(-1.0), high])
    }

    /// The mean difference, if it is beyond doubt as one of `family` that are looked at.
    pub fn sure_change(&self, family: usize) -> Option<f64> {
        let Moments { n, mean, .. } = self.differences;
        (n >= 2 && mean.abs() > self.differences.half_width(TAIL / family.max(1) as f64))
            .then_some(mean)
    }

    pub fn change(&self) -> Change {
        Change {
            pairs: self.differences.n,
            base: self.base_mean,
            new: self.base_mean + self.differences.mean,
            change: self.relative(self.differences.mean),
            interval: self.interval(),
        }
    }

    /// Judges a loss against `allowed`, a share of the baseline, as one of `family` judgements made
    /// together.
    ///
    /// A pass needs the 95% interval to rule out a loss that large. It needs no allowance for the
    /// family, since every member must pass. A failure needs the interval to lie wholly beyond the
    /// limit, and the loss to be real at 5% for the whole family (Bonferroni), so that an unchanged
    /// server seldom fails however many cells it has.
    pub fn judge(&self, better: Better, allowed: f64, family: usize) -> Result<Verdict, Undecided> {
        let Moments { n, mean, .. } = self.differences;
        if n < 2 {
            return Err(Undecided::OnePair);
        }
        let loss = if better == Better::Higher {
            -mean
        } else {
            mean
        };
        let limit = allowed * self.base_mean.abs();
        let family_tail = 2.0 * TAIL / family.max(2) as f64;
        let verdict_with = |pairs: usize| {
            let differences = Moments {
                n: pairs,
                ..self.differences
            };
            let half_width = differences.half_width(TAIL);
            if loss + half_width <= limit {
                Some(Verdict::Pass)
            } else if loss - half_width > limit && loss > differences.half_width(family_tail) {
                Some(Verdict::Fail)
            } else {
                None
            }
        };
        if let Some(verdict) = verdict_with(n) {
            return Ok(verdict);
        }
        let more: Vec<usize> = (n + 1..=MAX_USEFUL_PAIRS).collect();
        match more.get(more.partition_point(|pairs| verdict_with(*pairs).is_none())) {
            Some(enough) => Err(Undecided::TooNoisy(*enough)),
            None => Err(Undecided::TooNear),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Rng;

    const TRIALS: usize = 400;

    /// How often a plan fails when its first cell has lost `loss`, and every run has 1% noise.
    fn failure_rate(reps: usize, cells: usize, loss: f64, allowed: f64) -> f64 {
        let mut rng = Rng::named(&[&reps, &cells, &loss, &allowed]);
        let mut cell_fails = |cell: usize| {
            let kept = if cell == 0 { 1.0 - loss } else { 1.0 };
            let pairs: Vec<_> = (0..reps)
                .map(|_| (100.0 + rng.normal(), (100.0 + rng.normal()) * kept))
                .collect();
            PairedDifferences::new(&pairs)
                .unwrap()
                .judge(Better::Higher, allowed, cells)
                == Ok(Verdict::Fail)
        };
        let failed = (0..TRIALS)
            .filter(|_| (0..cells).any(&mut cell_fails))
            .count();
        failed as f64 / TRIALS as f64
    }

    #[test]
    fn an_unchanged_server_seldom_fails() {
        for reps in [3, 8, 16] {
            for cells in [1, 5, 40] {
                let rate = failure_rate(reps, cells, 0.0, 0.02);
                println!(
                    "unchanged, {reps} repetitions, {cells} cells: fails {:.1}%",
                    rate * 100.0
                );
                assert!(rate <= 0.05);
            }
        }
    }

    #[test]
    fn a_real_loss_in_one_cell_fails() {
        for cells in [1, 5, 40] {
            let rate = failure_rate(8, cells, 0.05, 0.02);
            println!(
                "5% loss, 8 repetitions, {cells} cells: fails {:.1}%",
                rate * 100.0
            );
            assert!(rate >= 0.95);
        }
    }

    #[test]
    fn the_interval_is_students() {
        // The differences have mean -3 and deviation 1, and t for two degrees of freedom is 4.3027.
        let differences =
            PairedDifferences::new(&[(100.0, 98.0), (100.0, 97.0), (100.0, 96.0)]).unwrap();
        let [low, high] = differences.change().interval.unwrap();
        assert!(
            (low + 0.054_841).abs() < 1e-5 && (high + 0.005_159).abs() < 1e-5,
            "{low} {high}"
        );
    }
}
