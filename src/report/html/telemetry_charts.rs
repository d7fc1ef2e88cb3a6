//! Charts of a file's host samples over time.

use indexmap::IndexMap;

use super::chart::{Chart, ChartAxis, ChartLine, ChartPoint};
use crate::results::{Results, Sensor};

const MAX_POINTS: usize = 600;
const CHARTS: [(&str, Sensor); 5] = [
    ("GPU power", Sensor::PowerW),
    ("GPU temperature", Sensor::TempC),
    ("GPU clock", Sensor::ClockMhz),
    ("GPU use", Sensor::UtilizationPercent),
    ("Memory", Sensor::AvailableMb),
];

pub fn telemetry_charts(file: &Results) -> Vec<Chart> {
    let mut charts = Vec::new();
    for (title, sensor) in CHARTS {
        let lines = lines_of(file, sensor);
        if !lines.is_empty() {
            charts.push(Chart {
                title: title.into(),
                x: ChartAxis::number("seconds"),
                y: ChartAxis::number(sensor),
                has_rungs: false,
                lines,
            });
        }
    }
    charts
}

/// A line for each GPU or host that has the sensor.
fn lines_of(file: &Results, sensor: Sensor) -> Vec<ChartLine> {
    let mut runs = Vec::from_iter(file.runs.values());
    runs.sort_by_key(|run| run.origin_unix_us);
    let began = runs
        .iter()
        .map(|run| run.origin_unix_us)
        .find(|origin| *origin > 0)
        .unwrap_or_default();
    let mut by_source = IndexMap::<String, Vec<ChartPoint>>::new();
    for run in runs {
        for sample in file.samples_of(&run.id) {
            let x = run.origin_unix_us.saturating_sub(began) as f64 / 1e6 + sample.at_ms / 1e3;
            for (source, value) in sample.readings(sensor) {
                if let Some(y) = value {
                    let points = by_source
                        .entry(format!("{} {source}", sample.host))
                        .or_default();
                    points.push(ChartPoint {
                        x,
                        y,
                        ..ChartPoint::default()
                    });
                }
            }
        }
    }
    let thinned = |(name, points): (String, Vec<ChartPoint>)| {
        let step = points.len().div_ceil(MAX_POINTS);
        ChartLine {
            name,
            points: points.into_iter().step_by(step).collect(),
        }
    };
    by_source.into_iter().map(thinned).collect()
}
