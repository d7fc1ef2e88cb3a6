//! Exact percentiles of any number of values, in memory that grows only with how many are
//! different.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::metric::Summary;
use crate::results::{ValueCount, ms};

/// Times below this many microseconds, which most gaps between tokens are, are counted in an array.
const SHORT_TIMES: usize = 1 << 17;
/// The array takes a megabyte, which is not worth it for fewer values than this.
const MIN_VALUES_FOR_ARRAY: u64 = 100_000;

#[derive(Default)]
pub struct Samples {
    /// How often each value came, by its bits.
    counts: FxHashMap<u64, u64>,
    /// More counts, by microseconds. Empty until there are many values.
    short_times: Vec<u64>,
    n: u64,
    sum: f64,
}

/// A value, and how many values are no greater.
struct Rank {
    value: f64,
    at_or_below: u64,
}

impl Samples {
    pub fn add(&mut self, value: f64) {
        *self.counts.entry(value.to_bits()).or_default() += 1;
        self.n += 1;
        self.sum += value;
    }

    pub fn add_many(&mut self, ValueCount { value, count }: ValueCount) {
        if count > 0 {
            *self.counts.entry(value.to_bits()).or_default() += count;
            self.n += count;
            self.sum += value * count as f64;
        }
    }

    pub fn len(&self) -> u64 {
        self.n
    }

    pub fn is_empty(&self) -> bool {
        self.n == 0
    }

    /// Each different value with how often it came, in rising order.
    pub fn counts(&self) -> Vec<ValueCount> {
        let hashed = self.counts.iter().map(|(bits, count)| ValueCount {
            value: f64::from_bits(*bits),
            count: *count,
        });
        let short = (0..)
            .zip(&self.short_times)
            .filter(|(_, count)| **count > 0);
        let short = short.map(|(time, count)| ValueCount {
            value: ms(time),
            count: *count,
        });
        let sorted = hashed
            .chain(short)
            .sorted_unstable_by(|a, b| a.value.total_cmp(&b.value));
        ValueCount::joined(sorted).collect()
    }

    /// Adds times in microseconds, as milliseconds. A file can hold a billion of them, and hashing
    /// each one would take longer than all the rest of its analysis.
    pub fn add_times(&mut self, times: &[u64]) {
        if self.n >= MIN_VALUES_FOR_ARRAY {
            self.short_times.resize(SHORT_TIMES, 0);
        }
        for &time in times {
            match self.short_times.get_mut(time as usize) {
                Some(count) => *count += 1,
                None => *self.counts.entry(ms(time).to_bits()).or_default() += 1,
            }
        }
        self.n += times.len() as u64;
        self.sum = times.iter().fold(self.sum, |sum, &time| sum + ms(time));
    }

    fn ranks(&self) -> Vec<Rank> {
        let mut at_or_below = 0;
        let rank = |ValueCount { value, count }| {
            at_or_below += count;
            Rank { value, at_or_below }
        };
        self.counts().into_iter().map(rank).collect()
    }

    pub fn summary(&self) -> Option<Summary> {
        let ranks = self.ranks();
        let nth = |index: f64| {
            ranks[ranks.partition_point(|rank| rank.at_or_below <= index as u64)].value
        };
        let percentile = |share: f64| {
            let index = share * (self.n - 1) as f64;
            let low = nth(index.floor());
            let high = nth(index.ceil());
            // Two infinite values have no difference.
            if low == high {
                return without_float_noise(low);
            }
            without_float_noise(low + (high - low) * index.fract())
        };
        Some(Summary {
            min: ranks.first()?.value,
            max: ranks.last()?.value,
            n: self.n,
            mean: without_float_noise(self.sum / self.n as f64),
            p10: percentile(0.1),
            p50: percentile(0.5),
            p90: percentile(0.9),
            p95: percentile(0.95),
            p99: percentile(0.99),
        })
    }

    pub fn median(&self) -> Option<f64> {
        Some(self.summary()?.p50)
    }
}

/// Seven decimals drop the noise of floating point, and nothing that was measured.
fn without_float_noise(value: f64) -> f64 {
    (value * 1e7).round() / 1e7
}

impl Extend<f64> for Samples {
    fn extend<I: IntoIterator<Item = f64>>(&mut self, values: I) {
        for value in values {
            self.add(value);
        }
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
        let summary = Samples::from_iter([40.0, 10.0, 20.0, 30.0])
            .summary()
            .unwrap();
        assert_eq!(
            summary,
            Summary {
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
        assert_eq!(Samples::default().summary(), None);
    }

    #[test]
    fn times_give_the_same_summary_however_they_are_counted() {
        let mut rng = Rng::named(&[&"times"]);
        let times: Vec<u64> = (0..3 * MIN_VALUES_FOR_ARRAY)
            .map(|_| rng.below(150_000))
            .collect();
        let mut in_array = Samples::default();
        for reply in times.chunks(1000) {
            in_array.add_times(reply);
        }
        let hashed: Samples = times.iter().copied().map(ms).collect();
        assert_eq!(in_array.summary(), hashed.summary());
    }

    #[test]
    fn repeated_values_give_the_percentiles_of_a_sorted_list() {
        let mut rng = Rng::named(&[&"test"]);
        let mut values: Vec<f64> = (0..50_001).map(|_| rng.below(9000) as f64).collect();
        let summary = Samples::from_iter(values.clone()).summary().unwrap();
        values.sort_by(f64::total_cmp);
        assert_eq!(
            [summary.p10, summary.p50, summary.p99],
            [values[5000], values[25_000], values[49_500]]
        );
    }
}
