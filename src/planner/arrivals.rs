//! When each request of an open loop is due: a pure function of the seed, so lateness never shifts
//! the schedule.

use std::time::Duration;

use super::cell::Cell;
use crate::plan::{Arrival, Ramp};
use crate::random::Rng;

/// Seconds from the start of a run to each arrival.
pub struct Arrivals {
    rate: f64,
    ramp: Option<Ramp>,
    /// The gamma shape of the gaps. None for constant ones.
    shape: Option<f64>,
    rng: Rng,
    /// The next arrival's time, in a process with one arrival a second.
    count: f64,
}

impl Arrivals {
    pub fn new(cell: &Cell, seed: u64, rep: u32) -> Option<Self> {
        let shape = match cell.bench.arrival.unwrap_or(Arrival::Poisson) {
            Arrival::Poisson => Some(1.0),
            Arrival::Gamma => Some(cell.bench.burstiness.unwrap_or(1.0)),
            Arrival::Constant => None,
        };
        Some(Self {
            rate: cell.rate?,
            ramp: cell.bench.ramp,
            shape,
            rng: Rng::named(&[&seed, &"arrivals", &rep]),
            count: 0.0,
        })
    }

    /// How many arrivals fall within `duration`, on average.
    pub fn expected(cell: &Cell, duration: Duration) -> Option<f64> {
        let rate = cell.rate?;
        let seconds = duration.as_secs_f64();
        let Some(Ramp { from, over }) = cell.bench.ramp else {
            return Some(rate * seconds);
        };
        let over = over.0.as_secs_f64();
        let rising = seconds.min(over);
        let during_ramp = from * rising + (rate - from) * rising * rising / (2.0 * over);
        Some(during_ramp + rate * (seconds - rising))
    }

    /// The time by which `count` arrivals are expected: the inverse of `expected`.
    fn time_of(&self, count: f64) -> f64 {
        let Some(Ramp { from, over }) = self.ramp else {
            return count / self.rate;
        };
        let over = over.0.as_secs_f64();
        let during_ramp = (from + self.rate) / 2.0 * over;
        if count == 0.0 {
            return 0.0;
        }
        if count >= during_ramp {
            return over + (count - during_ramp) / self.rate;
        }
        // The root of the quadratic, in the form that holds even when the ramp is flat.
        let rate_then = (from * from + 2.0 * (self.rate - from) / over * count).sqrt();
        2.0 * count / (from + rate_then)
    }
}

impl Iterator for Arrivals {
    type Item = f64;

    fn next(&mut self) -> Option<f64> {
        let time = self.time_of(self.count);
        self.count += self
            .shape
            .map_or(1.0, |shape| self.rng.gamma(shape) / shape);
        Some(time)
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{ContinuousCDF, Gamma};

    use super::*;
    use crate::plan::HumanDuration;

    fn arrivals(shape: Option<f64>, ramp: Option<Ramp>) -> Arrivals {
        Arrivals {
            rate: 50.0,
            ramp,
            shape,
            rng: Rng::named(&[&"test"]),
            count: 0.0,
        }
    }

    #[test]
    fn gaps_pass_a_kolmogorov_smirnov_test() {
        for shape in [0.25, 1.0, 4.0] {
            let times: Vec<f64> = arrivals(Some(shape), None).take(20_001).collect();
            let mut gaps: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
            gaps.sort_by(f64::total_cmp);
            let wanted = Gamma::new(shape, shape * 50.0).unwrap();
            let n = gaps.len() as f64;
            let distance = (0..)
                .zip(&gaps)
                .map(|(rank, gap)| (wanted.cdf(*gap) - (f64::from(rank) + 0.5) / n).abs())
                .fold(0.0, f64::max);
            // 1.63 / sqrt(n) is the test's critical value at 1%.
            assert!(
                distance < 1.63 / n.sqrt(),
                "shape {shape}: distance {distance}"
            );
        }
    }

    #[test]
    fn a_ramp_rises_to_the_rate_and_holds_it() {
        let times: Vec<f64> = arrivals(
            None,
            Some(Ramp {
                from: 10.0,
                over: HumanDuration::seconds(10),
            }),
        )
        .take(400)
        .collect();
        let by = |seconds: f64| times.iter().filter(|time| **time < seconds - 1e-9).count();
        assert_eq!([by(5.0), by(10.0), by(12.0)], [100, 300, 400]);
    }
}
