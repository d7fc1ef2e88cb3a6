//! Divides a series into stretches that each keep one level.
//!
//! Binary segmentation proposes more splits than there can be, since one large change would hide
//! another if each had to be proved in turn. The weakest split is then removed until all that are
//! left pass a t test between their two sides.

use std::ops::Range;

use itertools::Itertools;

use crate::analysis::stats::{t_quantile, t_tail};

/// One value alone could be a bad night.
const MIN_LEVEL_LEN: usize = 2;
const MAX_SPLITS: usize = 40;
/// A value is odd if it is this many deviations from both of its neighbours.
const ODD_DEVIATIONS: f64 = 6.0;
/// The median step between two independent normal values, in their deviations.
const MEDIAN_STEP: f64 = 0.954;
/// A sum of squares under this is only the error of floating point.
const ROUNDING: f64 = 1e-9;

pub struct LevelTest {
    /// The chance of finding a change where there is none.
    pub false_alarms: f64,
    /// The least deviation that is believed. Values that happen to agree exactly do not make a
    /// tiny change certain.
    pub least_deviation: f64,
}

pub struct Levels {
    /// The positions of the values at each level, in order. Odd values are in none.
    pub members: Vec<Vec<usize>>,
    /// The standard deviation about the levels. None if there are too few values.
    pub deviation: Option<f64>,
    /// Whether the last value has left its level. One value cannot show that it will stay there.
    pub ends_apart: bool,
}

impl LevelTest {
    pub fn levels(&self, values: &[f64]) -> Levels {
        let far = self.far(values);
        let mut kept = without_odd_values(values, far);
        let values_at = |kept: &[usize]| kept.iter().map(|at| values[*at]).collect_vec();
        let ends_apart = self.ends_apart(&values_at(&kept));
        if ends_apart {
            kept.pop();
        }
        let values = values_at(&kept);
        let mut segments = self.segment(&values);
        segments.move_splits_to_onsets(&values, far);
        Levels {
            members: segments
                .ranges()
                .map(|range| kept[range].to_vec())
                .collect(),
            deviation: segments.deviation(),
            ends_apart,
        }
    }

    /// A distance that noise does not explain, judged by the median step so that no change sways it.
    fn far(&self, values: &[f64]) -> f64 {
        // With fewer values, an odd one's own two steps would decide the median.
        if values.len() < 6 {
            return f64::INFINITY;
        }
        let steps = values.windows(2).map(|pair| (pair[1] - pair[0]).abs());
        // A stretch that never moves, as at 0, says nothing of the noise elsewhere.
        let moves = steps.filter(|step| *step > 0.0).collect_vec();
        let deviation = if moves.len() < 5 {
            0.0
        } else {
            median(&moves) / MEDIAN_STEP
        };
        ODD_DEVIATIONS * deviation.max(self.least_deviation)
    }

    fn ends_apart(&self, values: &[f64]) -> bool {
        let Some((last, earlier)) = values.split_last() else {
            return false;
        };
        let segments = self.segment(earlier);
        let Some((level, deviation)) = segments.ranges().last().zip(segments.deviation()) else {
            return false;
        };
        let error = deviation.max(self.least_deviation) * (1.0 + 1.0 / level.len() as f64).sqrt();
        let distance = (last - segments.mean(level)).abs();
        // If the value before it has moved too, the two are a level.
        let is_alone = earlier
            .last()
            .is_some_and(|previous| (last - previous).abs() > distance / 2.0);
        is_alone
            && distance > error * t_quantile(self.false_alarms / 2.0, segments.degrees_of_freedom())
    }

    fn segment(&self, values: &[f64]) -> Segments {
        let mut segments = Segments::new(values);
        let most_splits = (values.len() / 4).min(MAX_SPLITS);
        while segments.splits().len() < most_splits && segments.add_best_split() {}
        loop {
            segments.move_splits_to_best();
            let weakest = segments
                .splits()
                .min_by(|a, b| segments.gain_of(*a).total_cmp(&segments.gain_of(*b)));
            match weakest {
                Some(split) if !self.is_real(&segments, split) => segments.edges.remove(split),
                _ => return segments,
            };
        }
    }

    /// The split could have been at any value, and either way, so the chance is shared among those.
    fn is_real(&self, segments: &Segments, split: usize) -> bool {
        let Some(deviation) = segments.deviation() else {
            return false;
        };
        let t = segments.gain_of(split).sqrt() / deviation.max(self.least_deviation);
        t_tail(t, segments.degrees_of_freedom()) < self.false_alarms / 2.0 / segments.len() as f64
    }
}

fn median(values: &[f64]) -> f64 {
    let sorted = values.iter().sorted_by(|a, b| a.total_cmp(b)).collect_vec();
    *sorted[sorted.len() / 2]
}

/// A single odd value would swell the deviation, and so hide a real change. A value is odd if it is
/// `far` from two neighbours that agree with each other.
fn without_odd_values(values: &[f64], far: f64) -> Vec<usize> {
    let is_odd = |at: usize| {
        let neighbours = if at == 0 { [1, 2] } else { [at - 1, at + 1] };
        let [Some(a), Some(b)] = neighbours.map(|at| values.get(at)) else {
            return false;
        };
        (a - b).abs() < far && (values[at] - a).abs() > far && (values[at] - b).abs() > far
    };
    (0..values.len()).filter(|at| !is_odd(*at)).collect()
}

/// Some values, and the places at which they are split.
struct Segments {
    /// The sum of the values before each place, taken from the first value to keep their precision.
    sums: Vec<f64>,
    first: f64,
    /// The same for their squares.
    squares: Vec<f64>,
    /// 0, each split, and the number of values.
    edges: Vec<usize>,
}

impl Segments {
    fn new(values: &[f64]) -> Self {
        let first = values.first().copied().unwrap_or_default();
        let mut sums = vec![0.0];
        let mut squares = vec![0.0];
        for value in values {
            sums.push(sums[sums.len() - 1] + (value - first));
            squares.push(squares[squares.len() - 1] + (value - first).powi(2));
        }
        Self {
            sums,
            first,
            squares,
            edges: [0, values.len()].into_iter().dedup().collect(),
        }
    }

    fn len(&self) -> usize {
        self.sums.len() - 1
    }

    /// By their positions in `edges`.
    fn splits(&self) -> Range<usize> {
        1..self.edges.len().max(2) - 1
    }

    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.edges.windows(2).map(|pair| pair[0]..pair[1])
    }

    fn mean(&self, range: Range<usize>) -> f64 {
        self.first + (self.sums[range.end] - self.sums[range.start]) / range.len() as f64
    }

    /// How much of the sum of squares the mean of `range` accounts for.
    fn explained(&self, range: Range<usize>) -> f64 {
        (self.sums[range.end] - self.sums[range.start]).powi(2) / range.len() as f64
    }

    /// How much more two means account for than one does.
    fn gain(&self, range: &Range<usize>, at: usize) -> f64 {
        let apart = self.explained(range.start..at) + self.explained(at..range.end);
        (apart - self.explained(range.clone())).max(0.0)
    }

    fn around(&self, split: usize) -> Range<usize> {
        self.edges[split - 1]..self.edges[split + 1]
    }

    fn gain_of(&self, split: usize) -> f64 {
        self.gain(&self.around(split), self.edges[split])
    }

    fn best_place(&self, range: &Range<usize>) -> Option<usize> {
        let places = range.start + MIN_LEVEL_LEN..=range.end.checked_sub(MIN_LEVEL_LEN)?;
        places.max_by(|a, b| self.gain(range, *a).total_cmp(&self.gain(range, *b)))
    }

    /// False if no segment is long enough.
    fn add_best_split(&mut self) -> bool {
        let candidates = self.ranges().filter_map(|range| {
            let at = self.best_place(&range)?;
            Some((at, self.gain(&range, at)))
        });
        let Some((at, _)) = candidates.max_by(|(_, a), (_, b)| a.total_cmp(b)) else {
            return false;
        };
        self.edges
            .insert(self.edges.partition_point(|edge| *edge < at), at);
        true
    }

    fn move_splits_to_best(&mut self) {
        for split in self.splits() {
            if let Some(at) = self.best_place(&self.around(split)) {
                self.edges[split] = at;
            }
        }
    }

    fn degrees_of_freedom(&self) -> usize {
        self.len() - self.ranges().count()
    }

    /// A segment that never moves is left out, unless none does.
    fn deviation(&self) -> Option<f64> {
        let mut squares = 0.0;
        let mut freedom = 0;
        for range in self.ranges() {
            let about_mean =
                self.squares[range.end] - self.squares[range.start] - self.explained(range.clone());
            if about_mean > ROUNDING {
                squares += about_mean;
                freedom += range.len() - 1;
            }
        }
        (self.degrees_of_freedom() >= 2).then(|| (squares / freedom.max(1) as f64).sqrt())
    }

    /// A change that builds up begins at the first value that is `far` from the old level, even if
    /// that value is still nearer to it than to the new one.
    fn move_splits_to_onsets(&mut self, values: &[f64], far: f64) {
        for split in self.splits() {
            let start = self.edges[split - 1];
            let level = median(&values[start..self.edges[split]]);
            while self.edges[split] > start + MIN_LEVEL_LEN
                && (values[self.edges[split] - 1] - level).abs() > far
            {
                self.edges[split] -= 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs of a level and a length, with each value 0.1 above or below its level in turn.
    fn levels_of(runs: &[(f64, usize)]) -> Levels {
        let levels = runs
            .iter()
            .flat_map(|(level, len)| std::iter::repeat_n(*level, *len));
        let values = levels
            .zip([0.1, -0.1].into_iter().cycle())
            .map(|(level, noise)| level + noise);
        let test = LevelTest {
            false_alarms: 0.001,
            least_deviation: 0.02,
        };
        test.levels(&values.collect_vec())
    }

    fn starts(runs: &[(f64, usize)]) -> Vec<usize> {
        levels_of(runs)
            .members
            .iter()
            .map(|members| members[0])
            .collect()
    }

    #[test]
    fn each_change_is_found_where_it_began_even_beside_a_larger_one() {
        assert_eq!(starts(&[(10.0, 30)]), [0]);
        assert_eq!(starts(&[(10.0, 28), (9.0, 2)]), [0, 28]);
        assert_eq!(starts(&[(10.0, 10), (50.0, 10), (49.0, 10)]), [0, 10, 20]);
        assert_eq!(starts(&[(10.0, 12), (9.0, 4), (10.0, 14)]), [0, 12, 16]);
    }

    #[test]
    fn one_odd_value_is_no_change_and_hides_none() {
        assert_eq!(
            starts(&[(10.0, 10), (2.0, 1), (10.0, 15), (9.0, 4)]),
            [0, 26]
        );
        assert_eq!(starts(&[(2.0, 1), (10.0, 15)]), [1]);

        let last_is_odd = levels_of(&[(10.0, 20), (2.0, 1)]);
        assert!(last_is_odd.ends_apart);
        assert_eq!(last_is_odd.members.len(), 1);
    }

    #[test]
    fn a_change_to_an_unsteady_level_is_dated_at_its_first_value() {
        let unsteady = [6.0, 7.5, 5.0, 7.0, 5.5, 8.0, 5.2, 7.2].map(|value| (value, 1));
        assert_eq!(starts(&[&[(10.0, 15)], &unsteady[..]].concat()), [0, 15]);
        assert_eq!(
            starts(&[(10.0, 15), (8.0, 1), (6.0, 1), (4.0, 1), (2.0, 1)])[1],
            15
        );
    }

    #[test]
    fn the_deviation_is_about_the_levels() {
        // Twenty squares of 0.1, with 18 degrees of freedom.
        let deviation = levels_of(&[(10.0, 10), (20.0, 10)]).deviation.unwrap();
        assert!((deviation - (0.2f64 / 18.0).sqrt()).abs() < 1e-9);
        for len in 0..3 {
            assert_eq!(levels_of(&[(10.0, len)]).deviation, None);
        }
    }
}
