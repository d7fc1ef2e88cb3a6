//! One reading of a server's counters and gauges, under names that every family shares.

use indexmap::IndexMap;

use crate::metric::SERIES_PREFIX;
use crate::prometheus::{MetricsPage, Series};

/// A family's names for its series. Names match exactly: a prefix would catch `_created` and `_per_pos` too.
pub struct SeriesNames {
    pub running: &'static str,
    pub waiting: &'static str,
    pub kv_usage: Option<&'static str>,
    /// Our name for each counter, then theirs.
    pub counters: &'static [(&'static str, &'static str)],
    pub accepted_by_position: Option<&'static str>,
}

#[derive(Clone, Debug, Default)]
pub struct CounterReading {
    /// Requests running or waiting.
    pub busy: Option<f64>,
    pub counters: IndexMap<String, f64>,
    pub gauges: IndexMap<String, f64>,
}

impl CounterReading {
    /// `named` holds the plan's own series.
    pub fn of(
        page: &MetricsPage,
        names: Option<&SeriesNames>,
        named: &IndexMap<String, String>,
    ) -> Self {
        let mut reading = names
            .map(|names| Self::standard(page, names))
            .unwrap_or_default();
        for (name, series) in named
            .iter()
            .filter_map(|(name, series)| Some((name, Series::parse(series)?)))
        {
            let kind = if page.is_counter(&series.name) {
                &mut reading.counters
            } else {
                &mut reading.gauges
            };
            kind.extend(
                page.sum(&series)
                    .map(|value| (format!("{SERIES_PREFIX}{name}"), value)),
            );
        }
        reading
    }

    fn standard(page: &MetricsPage, names: &SeriesNames) -> Self {
        let sum = |name: &str| page.sum(&Series::named(name));
        let waiting = sum(names.waiting);
        // Each engine has its own cache, so the fullest is the one that preempts.
        let kv_usage = names.kv_usage.and_then(|name| {
            page.values(&Series::named(name))
                .into_iter()
                .reduce(f64::max)
        });
        let gauges = [("queue", waiting), ("kv_usage", kv_usage)]
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)));
        let mut counters: IndexMap<String, f64> = names
            .counters
            .iter()
            .filter_map(|(ours, theirs)| Some((ours.to_string(), sum(theirs)?)))
            .collect();
        for crate::prometheus::SeriesValue { series, value } in names
            .accepted_by_position
            .into_iter()
            .flat_map(|name| page.named(name))
        {
            *counters
                .entry(format!(
                    "accepted_at.{}",
                    series.label("position").unwrap_or_default()
                ))
                .or_default() += value;
        }
        Self {
            busy: sum(names.running).map(|running| running + waiting.unwrap_or_default()),
            counters,
            gauges: gauges.collect(),
        }
    }
}
