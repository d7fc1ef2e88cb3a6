//! Which charts a bench and a file's telemetry get.

use indexmap::{IndexMap, IndexSet};

use super::chart::{Chart, Dot, Series};
use crate::analysis::{CellRuns, interval};
use crate::json::to_text;
use crate::planner::varying_axes;
use crate::results::Results;

/// One bench's cells in one file.
pub type Side<'a> = (&'a Results, &'a [CellRuns<'a>]);
type Lines<'a> = IndexMap<String, Vec<&'a CellRuns<'a>>>;

/// Cells that differ only along `axis`, by what tells them from the others, each in order along it.
fn lines<'a>(sides: &[Side<'a>], axis: &str) -> Lines<'a> {
    let mut others = varying_axes(
        sides
            .iter()
            .flat_map(|(_, cells)| cells.iter().map(|cell| cell.axes)),
    );
    others.retain(|other| other != axis);
    let mut lines = Lines::new();
    for (file, cell) in sides
        .iter()
        .flat_map(|(file, cells)| cells.iter().map(move |cell| (file, cell)))
    {
        let value = |other: &String| {
            cell.axes.get(other).map(|value| {
                if value.is_string() {
                    to_text(value)
                } else {
                    format!("{other} {}", to_text(value))
                }
            })
        };
        let name: Vec<String> = (sides.len() > 1)
            .then(|| file.name())
            .into_iter()
            .chain(others.iter().filter_map(value))
            .collect();
        lines.entry(name.join(", ")).or_default().push(cell);
    }
    lines.values_mut().for_each(|line| {
        line.sort_by(|a, b| {
            a.load(axis)
                .unwrap_or_default()
                .total_cmp(&b.load(axis).unwrap_or_default())
        })
    });
    lines
}

fn dot(cell: &CellRuns, x: Option<f64>, figure: &str) -> Option<Dot> {
    Some(Dot {
        x: x?,
        y: cell.value(figure, None)?,
        interval: interval(&cell.values(figure, None)),
        label: None,
    })
}

fn series(lines: &Lines, dots: impl Fn(&CellRuns) -> Vec<Dot>) -> Vec<Series> {
    let series = lines.iter().map(|(name, cells)| Series {
        name: name.clone(),
        points: cells.iter().flat_map(|cell| dots(cell)).collect(),
    });
    series.filter(|series| !series.points.is_empty()).collect()
}

pub fn of_bench(sides: &[Side]) -> Vec<Chart> {
    let cells = || sides.iter().flat_map(|(_, cells)| cells.iter());
    let varying = varying_axes(cells().map(|cell| cell.axes));
    let mut charts = Vec::new();
    for axis in varying
        .iter()
        .filter(|axis| cells().all(|cell| cell.load(axis).is_some()))
    {
        let lines = lines(sides, axis);
        let along = |title: &str, figure: &str| {
            let series = series(&lines, |cell| {
                dot(cell, cell.load(axis), figure).into_iter().collect()
            });
            Chart {
                title: format!("{title} by {axis}"),
                x: axis.clone(),
                y: figure.into(),
                has_rungs: true,
                series,
            }
        };
        if ["concurrency", "rate"].contains(&axis.as_str()) {
            let rung = |cell: &CellRuns| {
                Some(Dot {
                    label: cell.axes.get(axis).map(to_text),
                    ..dot(cell, cell.value("decode_tps.p50", None), "output_tps")?
                })
            };
            let series = series(&lines, |cell| rung(cell).into_iter().collect());
            charts.push(Chart {
                title: "Throughput against stream speed".into(),
                x: "decode_tps.p50".into(),
                y: "output_tps".into(),
                has_rungs: false,
                series,
            });
        }
        let is_streamed = cells().any(|cell| cell.value("ttft_ms.p50", None).is_some());
        let latencies = if is_streamed {
            &[("First token", "ttft_ms"), ("Time per token", "tpot_ms")][..]
        } else {
            &[("End to end", "e2e_ms")]
        };
        for (title, metric) in latencies {
            let percentiles = ["p50", "p90", "p99"]
                .map(|statistic| (statistic, along(title, &format!("{metric}.{statistic}"))));
            if lines.len() > 1 {
                charts.extend(
                    percentiles
                        .into_iter()
                        .filter(|(statistic, _)| {
                            *statistic == "p50" || (*statistic, *metric) == ("p99", "ttft_ms")
                        })
                        .map(|(_, chart)| chart),
                );
                continue;
            }
            let renamed = percentiles.into_iter().flat_map(|(statistic, chart)| {
                chart.series.into_iter().map(move |series| Series {
                    name: statistic.into(),
                    ..series
                })
            });
            charts.push(Chart {
                y: metric.to_string(),
                series: renamed.collect(),
                ..along(title, "")
            });
        }
        charts.push(along("Requests within the SLO", "attainment"));
        charts.push(along("Decoders' longest stall", "background_stall_ms"));
    }
    let each_cell = lines(sides, "");
    let depths = |cell: &CellRuns| {
        let parts: IndexSet<&String> = cell.valid().flat_map(|run| run.parts.keys()).collect();
        let recall = |part: &String| {
            Some(Dot {
                x: part.strip_prefix("depth=")?.parse().ok()?,
                y: cell.value("correct_rate", Some(part))?,
                ..Dot::default()
            })
        };
        let mut dots: Vec<Dot> = parts.into_iter().filter_map(recall).collect();
        dots.sort_by(|a, b| a.x.total_cmp(&b.x));
        dots
    };
    charts.push(Chart {
        title: "Needle recall by depth".into(),
        x: "depth".into(),
        y: "correct_rate".into(),
        has_rungs: true,
        series: series(&each_cell, depths),
    });
    let positions = |cell: &CellRuns| {
        (0..)
            .map_while(|at| {
                dot(
                    cell,
                    Some(f64::from(at)),
                    &format!("acceptance_by_position.{at}"),
                )
            })
            .collect()
    };
    charts.push(Chart {
        title: "Acceptance by draft position".into(),
        x: "position".into(),
        y: "acceptance".into(),
        has_rungs: true,
        series: series(&each_cell, positions),
    });
    charts
}

pub fn of_telemetry(file: &Results) -> Vec<Chart> {
    const MAX_POINTS: usize = 600;
    let origins: IndexMap<&str, f64> = file
        .runs
        .values()
        .map(|run| (run.id.as_str(), run.origin_unix_us as f64 / 1e6))
        .collect();
    let first = origins.values().copied().fold(f64::INFINITY, f64::min);
    let chart = |(title, reading): (&str, &str)| {
        let mut lines = IndexMap::<String, Vec<Dot>>::new();
        for (sample, origin) in file
            .telemetry
            .iter()
            .filter_map(|sample| Some((sample, origins.get(sample.run.as_str())?)))
        {
            for (source, y) in sample
                .values
                .iter()
                .filter_map(|(name, value)| Some((name.strip_suffix(reading)?, (*value)?)))
            {
                let name = format!("{} {}", sample.host, source.trim_end_matches('.'));
                lines.entry(name).or_default().push(Dot {
                    x: origin - first + sample.at_ms / 1e3,
                    y,
                    ..Dot::default()
                });
            }
        }
        let thinned = |(name, dots): (String, Vec<Dot>)| {
            let step = dots.len().div_ceil(MAX_POINTS);
            Series {
                name,
                points: dots.into_iter().step_by(step).collect(),
            }
        };
        Chart {
            title: title.into(),
            x: "seconds".into(),
            y: reading.into(),
            has_rungs: false,
            series: lines.into_iter().map(thinned).collect(),
        }
    };
    let readings = [
        ("GPU power", "power_w"),
        ("GPU temperature", "temp_c"),
        ("GPU clock", "clock_mhz"),
        ("GPU use", "utilization_percent"),
        ("Memory", "available_mb"),
    ];
    readings
        .into_iter()
        .map(chart)
        .filter(|chart| !chart.series.is_empty())
        .collect()
}
