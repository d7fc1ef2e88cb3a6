//! Intervals and verdicts from paired runs, by Student's t. The run is the unit: its requests are not independent.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::metric::Better;
use crate::results::{Change, Verdict};

/// Each tail of a 95% interval.
const TAIL: f64 = 0.025;
const MAX_USEFUL_PAIRS: usize = 200;

/// The t that leaves `tail` above it, for the mean of `n` values.
fn critical(tail: f64, n: usize) -> f64 {
    StudentsT::new(0.0, 1.0, (n - 1) as f64).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - tail))
}

fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (
        mean,
        (values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / (values.len() as f64 - 1.0))
            .sqrt(),
    )
}

fn half_width(deviation: f64, n: usize, tail: f64) -> f64 {
    critical(tail, n) * deviation / (n as f64).sqrt()
}

/// How far either side of their mean the 95% interval of `values` reaches, as a share of that mean.
pub fn precision(values: &[f64]) -> Option<f64> {
    let (mean, deviation) = mean_and_deviation(values);
    (values.len() > 1).then(|| {
        if deviation == 0.0 {
            0.0
        } else {
            half_width(deviation, values.len(), TAIL) / mean.abs()
        }
    })
}

/// The 95% interval of the mean of `values`.
pub fn interval(values: &[f64]) -> Option<[f64; 2]> {
    let mean = mean_and_deviation(values).0;
    precision(values).map(|reach| [mean - reach * mean.abs(), mean + reach * mean.abs()])
}

/// The differences between paired runs, each a baseline's figure and then a new one.
pub struct Paired {
    n: usize,
    base: f64,
    mean: f64,
    deviation: f64,
}

impl Paired {
    pub fn new(pairs: &[(f64, f64)]) -> Option<Self> {
        let (mean, deviation) = mean_and_deviation(
            &pairs
                .iter()
                .map(|(base, new)| new - base)
                .collect::<Vec<_>>(),
        );
        let base = pairs.iter().map(|(base, _)| base).sum::<f64>() / pairs.len() as f64;
        (!pairs.is_empty()).then_some(Self {
            n: pairs.len(),
            base,
            mean,
            deviation,
        })
    }

    pub fn change(&self) -> Change {
        let relative = |difference: f64| {
            Some(if difference == 0.0 {
                0.0
            } else {
                difference / self.base.abs()
            })
            .filter(|share| share.is_finite())
        };
        let reach = (self.n > 1).then(|| half_width(self.deviation, self.n, TAIL));
        let interval = reach.and_then(|reach| {
            Some([
                relative(self.mean - reach)?.max(-1.0),
                relative(self.mean + reach)?,
            ])
        });
        Change {
            pairs: self.n,
            base: self.base,
            new: self.base + self.mean,
            change: relative(self.mean),
            interval,
        }
    }

    /// Judges a loss against `allowed`, a share of the baseline, as one of `family` judgements made together.
    ///
    /// A pass needs the 95% interval to rule out a loss that large. It needs no allowance for the family, since
    /// every member must pass. A failure needs the interval to lie wholly beyond the limit, and the loss to be
    /// real at 5% for the whole family (Bonferroni), so that an unchanged server seldom fails however many cells it has.
    pub fn judge(&self, better: Better, allowed: f64, family: usize) -> (Verdict, Option<String>) {
        if self.n < 2 {
            return (
                Verdict::Inconclusive,
                Some(
                    "one pair of runs gives no interval; both sides need `reps` of 2 or more"
                        .into(),
                ),
            );
        }
        let (loss, limit) = (
            if better == Better::Higher {
                -self.mean
            } else {
                self.mean
            },
            allowed * self.base.abs(),
        );
        let verdict = |n: usize| {
            let reach = half_width(self.deviation, n, TAIL);
            match () {
                () if loss + reach <= limit => Verdict::Pass,
                () if loss - reach > limit
                    && loss > half_width(self.deviation, n, 2.0 * TAIL / family.max(2) as f64) =>
                {
                    Verdict::Fail
                }
                () => Verdict::Inconclusive,
            }
        };
        if verdict(self.n) != Verdict::Inconclusive {
            return (verdict(self.n), None);
        }
        let more: Vec<usize> = (self.n + 1..=MAX_USEFUL_PAIRS).collect();
        let advice = match more.get(more.partition_point(|n| verdict(*n) == Verdict::Inconclusive))
        {
            Some(n) => format!("too noisy to say; about {n} repetitions would decide"),
            None => format!(
                "too near the limit to say; more than {MAX_USEFUL_PAIRS} repetitions would be needed"
            ),
        };
        (Verdict::Inconclusive, Some(advice))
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
        let mut cell_fails = |loss: f64| {
            let pairs: Vec<_> = (0..reps)
                .map(|_| (100.0 + rng.normal(), (100.0 + rng.normal()) * (1.0 - loss)))
                .collect();
            Paired::new(&pairs)
                .unwrap()
                .judge(Better::Higher, allowed, cells)
                .0
                == Verdict::Fail
        };
        let failed = (0..TRIALS)
            .filter(|_| (0..cells).any(|cell| cell_fails(if cell == 0 { loss } else { 0.0 })))
            .count();
        failed as f64 / TRIALS as f64
    }

    #[test]
    fn an_unchanged_server_seldom_fails() {
        for (reps, cells) in [3, 8, 16]
            .into_iter()
            .flat_map(|reps| [1, 5, 40].map(|cells| (reps, cells)))
        {
            let rate = failure_rate(reps, cells, 0.0, 0.02);
            println!(
                "unchanged, {reps} repetitions, {cells} cells: fails {:.1}%",
                rate * 100.0
            );
            assert!(rate <= 0.05);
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
        let change = Paired::new(&[(100.0, 98.0), (100.0, 97.0), (100.0, 96.0)])
            .unwrap()
            .change();
        let [low, high] = change.interval.unwrap();
        assert!(
            (low + 0.054_841).abs() < 1e-5 && (high + 0.005_159).abs() < 1e-5,
            "{low} {high}"
        );
    }
}
