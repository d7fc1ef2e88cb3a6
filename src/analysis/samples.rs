//! Exact percentiles of any number of values, in memory that grows only with how many are different.

use crate::results::Spread;

#[derive(Default)]
pub struct Samples {
    /// The different values in order, and how often each came.
    values: Vec<f64>,
    counts: Vec<u32>,
    pending: Vec<f64>,
    n: u64,
    sum: f64,
}

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.pending.push(value);
        self.n += 1;
        self.sum += value;
        if self.pending.len() > 4096 + self.values.len() / 4 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        self.pending.sort_unstable_by(f64::total_cmp);
        let mut old = std::mem::take(&mut self.values)
            .into_iter()
            .zip(std::mem::take(&mut self.counts))
            .peekable();
        let mut keep = |value: f64, count: u32| match self
            .counts
            .last_mut()
            .filter(|last| **last < u32::MAX - count)
        {
            Some(last) if self.values.last() == Some(&value) => *last += count,
            _ => {
                self.values.push(value);
                self.counts.push(count);
            }
        };
        for new in self.pending.drain(..) {
            while let Some((value, count)) = old.next_if(|(value, _)| *value <= new) {
                keep(value, count);
            }
            keep(new, 1);
        }
        old.for_each(|(value, count)| keep(value, count));
    }

    pub fn spread(&mut self) -> Option<Spread> {
        self.compact();
        let (min, max) = (*self.values.first()?, *self.values.last()?);
        let ranked = |rank: u64| {
            let mut seen = 0;
            self.counts
                .iter()
                .position(|count| {
                    seen += u64::from(*count);
                    seen > rank
                })
                .map_or(max, |at| self.values[at])
        };
        // Seven decimals drop the noise of floating point, and nothing that was measured.
        let tidy = |value: f64| (value * 1e7).round() / 1e7;
        let [p10, p50, p90, p95, p99] = [0.1, 0.5, 0.9, 0.95, 0.99].map(|share| {
            let rank = share * (self.n - 1) as f64;
            let (low, high) = (ranked(rank.floor() as u64), ranked(rank.ceil() as u64));
            tidy(low + (high - low) * rank.fract())
        });
        Some(Spread {
            n: self.n,
            mean: tidy(self.sum / self.n as f64),
            min,
            p10,
            p50,
            p90,
            p95,
            p99,
            max,
        })
    }

    pub fn median(&mut self) -> Option<f64> {
        self.spread().map(|spread| spread.p50)
    }
}

impl Extend<f64> for Samples {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        values.into_iter().for_each(|value| self.add(value));
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut samples = Self::default();
        samples.extend(values);
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Rng;

    #[test]
    fn percentiles_interpolate_linearly() {
        let spread = Samples::from_iter([40.0, 10.0, 20.0, 30.0])
            .spread()
            .unwrap();
        assert_eq!(
            spread,
            Spread {
                n: 4,
                mean: 25.0,
                min: 10.0,
                p10: 13.0,
                p50: 25.0,
                p90: 37.0,
                p95: 38.5,
                p99: 39.7,
                max: 40.0
            }
        );
        assert_eq!(Samples::default().spread(), None);
    }

    #[test]
    fn compaction_changes_no_percentile() {
        let mut rng = Rng::named(&[&"test"]);
        let mut values: Vec<f64> = (0..50_001).map(|_| rng.below(9000) as f64).collect();
        let spread = Samples::from_iter(values.clone()).spread().unwrap();
        values.sort_by(f64::total_cmp);
        assert_eq!(
            [spread.p10, spread.p50, spread.p99],
            [values[5000], values[25_000], values[49_500]]
        );
    }
}
