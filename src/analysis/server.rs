//! Metrics from what the server and its hosts report.

use indexmap::IndexMap;

use super::tally::{Extent, Total};
use super::{ratio, rounded};
use crate::metric::SERIES_PREFIX;
use crate::results::Speculation;
use crate::results::{Counters, Figure, Metrics, Telemetry, micros};

type Values = IndexMap<String, f64>;

/// The rise in each counter. One that first appears starts from zero; one that vanished has none.
pub fn deltas(before: &Values, after: &Values) -> Values {
    after
        .iter()
        .map(|(name, value)| (name.clone(), value - before.get(name).unwrap_or(&0.0)))
        .collect()
}

/// Speculation as the measured requests themselves reported it.
#[derive(Default)]
pub struct Drafts {
    drafted: f64,
    accepted: f64,
    rounds: Total,
}

impl Drafts {
    pub fn add(&mut self, speculation: Speculation) {
        self.drafted += speculation.drafted as f64;
        self.accepted += speculation.accepted as f64;
        self.rounds.add(speculation.rounds);
    }
}

pub fn from_counters(counters: &Counters, drafts: &Drafts, metrics: &mut Metrics) {
    let rise = |name: &str| {
        counters
            .deltas
            .get(name)
            .copied()
            .filter(|rise| *rise >= 0.0)
    };
    let (drafted, accepted, rounds) = match rise("drafted")
        .zip(rise("accepted"))
        .filter(|(drafted, _)| *drafted > 0.0)
    {
        Some((drafted, accepted)) => (drafted, accepted, rise("rounds")),
        None => (drafts.drafted, drafts.accepted, drafts.rounds.get()),
    };
    metrics.set("acceptance", ratio(accepted, drafted));
    metrics.set(
        "tokens_per_step",
        rounds
            .filter(|_| drafted > 0.0)
            .and_then(|rounds| ratio(accepted, rounds))
            .map(|each| 1.0 + each),
    );
    let by_position: Vec<f64> = (0..)
        .map_while(|position| ratio(rise(&format!("accepted_at.{position}"))?, rise("rounds")?))
        .collect();
    metrics.0.insert(
        "acceptance_by_position".into(),
        (!by_position.is_empty()).then_some(Figure::List(by_position)),
    );
    if metrics.get("cache_hit_rate").is_none() {
        metrics.set(
            "cache_hit_rate",
            rise("cached_tokens")
                .zip(rise("prompt_tokens"))
                .and_then(|(cached, all)| ratio(cached, all)),
        );
    }
    metrics.set("preemptions", rise("preemptions"));
    metrics.set("peak_queue", counters.peaks.get("queue").copied());
    metrics.set("peak_kv_usage", counters.peaks.get("kv_usage").copied());
    for (name, value) in counters
        .deltas
        .iter()
        .chain(&counters.peaks)
        .filter(|(name, _)| name.starts_with(SERIES_PREFIX))
    {
        metrics.set(name, Some(*value));
    }
}

pub fn from_telemetry(samples: &[Telemetry], load: Extent, metrics: &mut Metrics) {
    /// One sample could have caught the GPU at any moment, and says little about a mean.
    const MIN_SAMPLES: usize = 2;
    if samples.is_empty() {
        return;
    }
    fn readings<'a>(
        sample: &'a Telemetry,
        ending: &'a str,
    ) -> impl Iterator<Item = Option<f64>> + 'a {
        sample
            .values
            .iter()
            .filter(move |(name, _)| name.ends_with(ending))
            .map(|(_, value)| *value)
    }
    let all = |ending| {
        samples
            .iter()
            .flat_map(move |sample| readings(sample, ending))
            .flatten()
    };
    metrics.set("peak_gpu_temp_c", all(".temp_c").reduce(f64::max));
    metrics.set(
        "min_available_mb",
        all("memory.available_mb").reduce(f64::min),
    );
    let mut hosts = IndexMap::<&str, Vec<f64>>::new();
    for sample in samples
        .iter()
        .filter(|sample| readings(sample, ".power_w").next().is_some())
    {
        let is_loaded = load
            .0
            .is_some_and(|(first, last)| (first..=last).contains(&micros(sample.at_ms)));
        hosts.entry(&sample.host).or_default().extend(
            readings(sample, ".power_w")
                .sum::<Option<f64>>()
                .filter(|_| is_loaded),
        );
    }
    let mean = |watts: &Vec<f64>| {
        (watts.len() >= MIN_SAMPLES).then(|| watts.iter().sum::<f64>() / watts.len() as f64)
    };
    let watts = hosts
        .values()
        .map(mean)
        .sum::<Option<f64>>()
        .filter(|_| !hosts.is_empty());
    metrics.set("gpu_power_w", watts.map(rounded));
    metrics.set(
        "joules_per_token",
        watts
            .zip(metrics.get("output_tps"))
            .and_then(|(watts, rate)| ratio(watts, rate))
            .map(rounded),
    );
}
