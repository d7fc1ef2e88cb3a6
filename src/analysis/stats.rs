//! Means, deviations and intervals.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::results::ValueCount;

/// Each tail of a 95% interval.
pub const TAIL: f64 = 0.025;
/// The precision of the prior in `anytime_half_width`. This one is narrowest at five to ten values.
const PRIOR_PRECISION: f64 = 0.1;

/// The value of Student's t that leaves `tail` beyond it.
pub fn t_quantile(tail: f64, degrees_of_freedom: usize) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom as f64);
    distribution.map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - tail))
}

/// The chance that Student's t is beyond `t`.
pub fn t_tail(t: f64, degrees_of_freedom: usize) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom as f64);
    distribution.map_or(1.0, |distribution| distribution.sf(t))
}

pub fn normal_quantile(tail: f64) -> f64 {
    Normal::standard().inverse_cdf(1.0 - tail)
}

/// None if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values: Vec<f64> = values.into_iter().collect();
    (!values.is_empty()).then(|| Moments::of(&values).mean)
}

/// The mean and the standard deviation of `n` values.
#[derive(Clone, Copy)]
pub struct Moments {
    pub n: usize,
    pub mean: f64,
    pub deviation: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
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
    pub fn half_width(self, tail: f64) -> f64 {
        t_quantile(tail, self.n - 1) * self.deviation / (self.n as f64).sqrt()
    }

    /// The same for an interval that holds at every `n` at once, so that it may be looked at after
    /// each value. This is the Gaussian mixture confidence sequence of Wang and Ramdas,
    /// "Anytime-valid t-tests and confidence sequences for Gaussian means with unknown variance".
    pub fn anytime_half_width(self, tail: f64) -> f64 {
        let n = self.n as f64;
        let weight = n + PRIOR_PRECISION;
        let q = ((2.0 * tail).powi(2) * PRIOR_PRECISION / weight).powf(1.0 / n);
        let divisor = weight * q - PRIOR_PRECISION;
        if divisor <= 0.0 {
            return f64::INFINITY;
        }
        let variance = self.deviation.powi(2) * (n - 1.0) / n;
        (variance * weight * (1.0 - q) / divisor).sqrt()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_that_may_be_looked_at_often_is_wider() {
        // The variance is 2, or 2.5 with the sample's divisor, and t is 2.7764.
        let moments = Moments::of(&[1.0, 2.0, 3.0, 4.0, 5.0]);
        assert!((moments.half_width(TAIL) - 1.963_24).abs() < 1e-5);
        // q is 0.137_43, and the square of the radius is 2 * 5.1 * (1 - q) / (5.1 * q - 0.1).
        assert!((moments.anytime_half_width(TAIL) - 3.826_4).abs() < 1e-3);
        assert_eq!(
            Moments::of(&[1.0, 2.0]).anytime_half_width(TAIL),
            f64::INFINITY
        );
    }
}
