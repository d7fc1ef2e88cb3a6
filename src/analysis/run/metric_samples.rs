//! The values of one request metric in a run, with what is in doubt about them.

use itertools::{EitherOrBoth, Itertools};

use crate::analysis::doubt::{Doubt, Missing};
use crate::analysis::percentiles::Samples;
use crate::metric::{RequestMetric, Summary};
use crate::results::{Distribution, ValueCount, ValueCounts, micros};

#[derive(Default)]
pub struct MetricSamples {
    pub measured: Samples,
    lowered: Replacements,
    raised: Replacements,
    untimed: Samples,
    unknown: u64,
}

/// Some of the measured values, and what each could have been. Few are in doubt, so this costs less
/// than a second set of them all.
#[derive(Default)]
struct Replacements {
    old: Samples,
    new: Samples,
}

impl Replacements {
    fn add(&mut self, doubt: &Doubt, new: f64) {
        if doubt.value == new {
            return;
        }
        match doubt.metric {
            RequestMetric::GapMs => self.old.add_times(&[micros(doubt.value)]),
            _ => self.old.add(doubt.value),
        }
        self.new.add(new);
    }

    /// None if nothing is replaced.
    fn applied_to(&self, measured: &[ValueCount]) -> Option<ValueCounts> {
        if self.old.is_empty() {
            return None;
        }
        let by_value = |a: &ValueCount, b: &ValueCount| a.value.total_cmp(&b.value);
        let pairs = measured
            .iter()
            .copied()
            .merge_join_by(self.old.counts(), by_value);
        let kept = pairs.filter_map(|pair| match pair {
            EitherOrBoth::Left(all) => Some(all),
            EitherOrBoth::Both(all, old) if all.count > old.count => Some(ValueCount {
                count: all.count - old.count,
                ..all
            }),
            EitherOrBoth::Both(..) | EitherOrBoth::Right(_) => None,
        });
        let replaced = kept.merge_by(self.new.counts(), |a, b| a.value <= b.value);
        Some(ValueCounts::new(&replaced.collect_vec()))
    }
}

impl MetricSamples {
    /// For a value that is among `measured`.
    pub fn add_doubt(&mut self, doubt: &Doubt) {
        self.lowered.add(doubt, doubt.bounds.low);
        self.raised.add(doubt, doubt.bounds.high);
    }

    pub fn add_missing(&mut self, missing: Missing) {
        match missing {
            Missing::NotApplicable => {}
            Missing::NoWorseThan(worst) => self.untimed.add(worst),
            Missing::Unknown => self.unknown += 1,
        }
    }

    pub fn summary(&self) -> Option<Summary> {
        self.measured.summary()
    }

    /// None if no request bears on the metric.
    pub fn distribution(&self) -> Option<Distribution> {
        if self.measured.is_empty() && self.untimed.is_empty() && self.unknown == 0 {
            return None;
        }
        let measured = self.measured.counts();
        Some(Distribution {
            values: ValueCounts::new(&measured),
            lowest: self.lowered.applied_to(&measured),
            highest: self.raised.applied_to(&measured),
            untimed: (!self.untimed.is_empty()).then(|| ValueCounts::new(&self.untimed.counts())),
            unknown: (self.unknown > 0).then_some(self.unknown),
        })
    }
}
