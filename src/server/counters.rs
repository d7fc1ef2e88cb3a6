//! One reading of a server's counters and gauges, under names that every family shares.

use indexmap::IndexMap;

use crate::prometheus::{MetricsPage, Series};
use crate::results::{Counter, CounterValues};

/// A family's names for its series. Names match exactly: a prefix would catch `_created` and
/// `_per_pos` too.
pub struct SeriesNames {
    pub running: &'static str,
    pub waiting: &'static str,
    pub kv_usage: Option<&'static str>,
    pub counters: &'static [(Counter<'static>, &'static str)],
    pub accepted_by_position: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct CounterReading {
    /// Requests running or waiting.
    pub busy: Option<f64>,
    pub counters: CounterValues,
    pub gauges: CounterValues,
}

impl CounterReading {
    /// `plan_series` are those that the endpoint names for itself.
    pub fn of(
        page: &MetricsPage,
        names: Option<&SeriesNames>,
        plan_series: &IndexMap<String, String>,
    ) -> Self {
        let mut reading = names
            .map(|names| Self::standard(page, names))
            .unwrap_or_default();
        for (name, series) in plan_series {
            let Some(series) = Series::parse(series) else {
                continue;
            };
            let values = if page.is_counter(&series.name) {
                &mut reading.counters
            } else {
                &mut reading.gauges
            };
            values.set(Counter::Series(name), page.combined(&series));
        }
        reading
    }

    fn standard(page: &MetricsPage, names: &SeriesNames) -> Self {
        let sum = |series: &str| page.sum(&Series::parse(series)?);
        let waiting = sum(names.waiting);
        let busy = sum(names.running).map(|running| running + waiting.unwrap_or_default());

        let mut gauges = CounterValues::default();
        gauges.set(Counter::Queue, waiting);
        if let Some(name) = names.kv_usage {
            // Each engine has its own cache, so the fullest is the one that preempts.
            gauges.set(
                Counter::KvUsage,
                page.values(&Series::named(name))
                    .into_iter()
                    .reduce(f64::max),
            );
        }

        let mut counters = CounterValues::default();
        for &(counter, name) in names.counters {
            counters.set(counter, sum(name));
        }
        for sample in names
            .accepted_by_position
            .into_iter()
            .flat_map(|name| page.named(name))
        {
            if let Some(position) = sample
                .series
                .label("position")
                .and_then(|label| label.parse().ok())
            {
                let counter = Counter::AcceptedAt(position);
                let other_engines = counters.get(counter).unwrap_or_default();
                counters.set(counter, Some(other_engines + sample.value));
            }
        }
        Self {
            busy,
            counters,
            gauges,
        }
    }
}
