//! One figure of one cell, from sitting to sitting.

use std::f64::consts::SQRT_2;

use itertools::Itertools;
use serde::Serialize;

use super::levels::LevelTest;
use crate::analysis::drift::{DriftEstimate, MIN_SITTINGS_TO_MEASURE};
use crate::analysis::stats::{Moments, TAIL, mean};
use crate::json::Object;
use crate::metric::Figure;
use crate::results::DriftSource;

/// The least drift that is believed, as a share of the figure.
const LEAST_DRIFT: f64 = 0.002;
/// An unchanged server may miss the tightest gate this often.
const UNDECIDED_SHARE: f64 = 0.05;

/// One figure of one cell, over the sittings that did the same work.
#[derive(Serialize)]
pub struct Series {
    pub cell: Object,
    pub metric: Figure,
    /// How its work differs from that of the cell's series before it.
    pub new_work: Option<String>,
    /// Oldest first, and never empty.
    pub points: Vec<Point>,
    /// The standard deviation between sittings at one level, as a share of the latest level.
    pub noise: Option<f64>,
    /// The least `max_regression` that an unchanged server would pass 19 times in 20, against the
    /// sittings at the latest level.
    pub tightest_gate: Option<f64>,
}

#[derive(Serialize)]
pub struct Point {
    /// Its place among the history's sittings.
    pub sitting: usize,
    /// The mean over the sitting's valid runs, of the repetitions that the other sittings have too.
    pub value: f64,
    /// The mean of the sittings at its level. Null if it lies apart from those around it.
    pub level: Option<f64>,
    #[serde(skip)]
    runs: Vec<RunValue>,
    /// For a capacity, the lowest load that missed.
    #[serde(skip)]
    pub(super) missed_at: Option<f64>,
}

pub struct RunValue {
    pub rep: u32,
    pub value: f64,
}

impl Point {
    /// None if there are no runs.
    pub fn new(sitting: usize, runs: Vec<RunValue>) -> Option<Self> {
        let value = mean(runs.iter().map(|run| run.value))?;
        Some(Self {
            sitting,
            value,
            level: None,
            runs,
            missed_at: None,
        })
    }

    /// The deviation of a run, from how this sitting's differ from another's with the same prompts.
    fn run_deviation(&self, other: &Self) -> Option<f64> {
        let difference = |run: &RunValue| {
            Some(run.value - other.runs.iter().find(|other| other.rep == run.rep)?.value)
        };
        let differences = self.runs.iter().filter_map(difference).collect_vec();
        (differences.len() >= 2).then(|| Moments::of(&differences).deviation / SQRT_2)
    }
}

/// A move from one level to another.
pub struct Step {
    /// The last sitting at the old level.
    pub before: usize,
    /// The first at the new one.
    pub first: usize,
    pub from: f64,
    pub to: f64,
    /// False if only the latest sitting shows it.
    pub is_confirmed: bool,
}

impl Series {
    /// Sets its levels, noise and tightest gate, and returns the steps between its levels.
    pub(super) fn analyse(&mut self, false_alarms: f64) -> Vec<Step> {
        self.keep_shared_repetitions();
        let values = self.points.iter().map(|point| point.value).collect_vec();
        // Drift is a share of the figure, so it is the same at every level only in logarithms.
        let is_positive = values.iter().all(|value| *value > 0.0);
        let largest = values
            .iter()
            .fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest));
        let scaled = values.iter().map(|value| {
            if is_positive {
                value.ln()
            } else {
                value / largest
            }
        });
        let test = LevelTest {
            false_alarms,
            least_deviation: LEAST_DRIFT,
        };
        let levels = test.levels(&scaled.collect_vec());

        for members in &levels.members {
            let level = mean(members.iter().map(|at| values[*at]));
            for at in members {
                self.points[*at].level = level;
            }
        }
        let latest = levels.members.last().map_or(&[][..], Vec::as_slice);
        if is_positive && let Some(noise) = levels.deviation {
            self.noise = Some(noise);
            self.tightest_gate = self.tightest_gate(noise, latest.len());
        }

        let mut steps = Vec::new();
        for (old, new) in levels.members.iter().tuple_windows() {
            steps.extend(old.last().and_then(|before| self.step(*before, new[0])));
        }
        if levels.ends_apart {
            steps.extend(
                latest
                    .last()
                    .and_then(|before| self.step(*before, values.len() - 1)),
            );
        }
        steps
    }

    /// Each repetition has its own prompts, so more repetitions would move the mean. One sitting that
    /// ended early does not cut all the others short.
    fn keep_shared_repetitions(&mut self) {
        let last_reps = self
            .points
            .iter()
            .filter_map(|point| point.runs.iter().map(|run| run.rep).max());
        let Some(last) = last_reps.sorted().nth(1) else {
            return;
        };
        for point in &mut self.points {
            let shared = point.runs.iter().filter(|run| run.rep <= last);
            if let Some(value) = mean(shared.map(|run| run.value)) {
                point.value = value;
            }
        }
    }

    fn step(&self, before: usize, first: usize) -> Option<Step> {
        let before = &self.points[before];
        let first = &self.points[first];
        // Other rungs give another capacity, so it has changed only if a load was carried on one side
        // and missed on the other.
        let missed_what_other_carried =
            |a: &Point, b: &Point| a.missed_at.is_none_or(|miss| miss <= b.value);
        if !missed_what_other_carried(before, first) && !missed_what_other_carried(first, before) {
            return None;
        }
        Some(Step {
            before: before.sitting,
            first: first.sitting,
            from: before.level?,
            to: first.level.unwrap_or(first.value),
            is_confirmed: first.level.is_some(),
        })
    }

    /// The half width that a gate's interval would have, plus how far a new sitting may stray. None
    /// if a sitting has too few runs for an interval.
    fn tightest_gate(&self, noise: f64, sittings: usize) -> Option<f64> {
        let source = if sittings >= MIN_SITTINGS_TO_MEASURE {
            DriftSource::Measured
        } else {
            DriftSource::Given
        };
        let drift = DriftEstimate {
            deviation: noise,
            source,
            sittings,
        };
        let variances = self
            .points
            .iter()
            .tuple_windows()
            .filter_map(|(old, new)| Some((new.run_deviation(old)? / new.value).powi(2)));
        let differences = Moments {
            n: self.points.last()?.runs.len(),
            mean: 0.0,
            deviation: (mean(variances)? * (1.0 + 1.0 / sittings as f64)).sqrt(),
        };
        let of_runs = differences.half_width(TAIL);
        let straying = drift.half_width(UNDECIDED_SHARE);
        Some(of_runs.hypot(drift.half_width(TAIL)) + straying).filter(|limit| limit.is_finite())
    }
}
