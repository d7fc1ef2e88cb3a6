//! Metrics from samples of the server's hosts.

use indexmap::IndexMap;

use crate::analysis::optional_math::{Extent, ratio, rounded};
use crate::metric::{Metrics, RunMetric};
use crate::results::{Sensor, TelemetrySample, micros};

/// One sample could have caught the GPU at any moment, and says little about a mean.
const MIN_POWER_SAMPLES: usize = 2;

pub fn set(samples: &[TelemetrySample], load: Extent, metrics: &mut Metrics) {
    if samples.is_empty() {
        return;
    }
    let known = |sensor| {
        samples
            .iter()
            .flat_map(move |sample| sample.readings(sensor))
            .filter_map(|(_, value)| value)
    };
    metrics.set(
        RunMetric::PeakGpuTempC,
        known(Sensor::TempC).reduce(f64::max),
    );
    metrics.set(
        RunMetric::MinAvailableMb,
        known(Sensor::AvailableMb).reduce(f64::min),
    );
    let watts = mean_power(samples, load);
    let joules = watts
        .zip(metrics.of_run(RunMetric::OutputTps))
        .and_then(|(watts, tps)| ratio(watts, tps));
    metrics.set(RunMetric::GpuPowerW, watts.map(rounded));
    metrics.set(RunMetric::JoulesPerToken, joules.map(rounded));
}

/// Each host's mean under load, summed. Unknown if any host that has GPUs has too few samples.
fn mean_power(samples: &[TelemetrySample], load: Extent) -> Option<f64> {
    let load = load.0?;
    let mut by_host = IndexMap::<&str, Vec<f64>>::new();
    for sample in samples {
        if sample.readings(Sensor::PowerW).next().is_none() {
            continue;
        }
        let host = by_host.entry(&sample.host).or_default();
        let all_gpus: Option<f64> = sample
            .readings(Sensor::PowerW)
            .map(|(_, watts)| watts)
            .sum();
        if (load.start..=load.end).contains(&micros(sample.at_ms)) {
            host.extend(all_gpus);
        }
    }
    if by_host.is_empty()
        || by_host
            .values()
            .any(|watts| watts.len() < MIN_POWER_SAMPLES)
    {
        return None;
    }
    Some(
        by_host
            .values()
            .map(|watts| watts.iter().sum::<f64>() / watts.len() as f64)
            .sum(),
    )
}
