//! Which charts a bench gets.

use indexmap::{IndexMap, IndexSet};

use super::chart::{Chart, ChartAxis, ChartLine, ChartPoint};
use crate::analysis::{CellRuns, mean_interval};
use crate::json::to_text;
use crate::metric::{Figure, RequestMetric, RunMetric, Statistic};
use crate::plan::LoadAxis;
use crate::results::{PartKind, Results, varying_axes};

/// One bench's cells in one file.
pub struct BenchInFile<'a> {
    pub file: &'a Results,
    pub cells: &'a [CellRuns<'a>],
}

pub fn bench_charts(sides: &[BenchInFile]) -> Vec<Chart> {
    let cells = || sides.iter().flat_map(|side| side.cells);
    let is_streamed =
        cells().any(|cell| cell.value(&RequestMetric::TtftMs.median(), None).is_some());
    let mut charts = Vec::new();
    for axis in varying_axes(cells().map(|cell| cell.axes)) {
        if cells().any(|cell| cell.number(&axis).is_none()) {
            continue;
        }
        let ladders = Ladders::along(sides, &axis);
        if axis == LoadAxis::Concurrency.name() || axis == LoadAxis::Rate.name() {
            charts.push(ladders.throughput_chart());
        }
        if is_streamed {
            charts.extend(ladders.latency_charts("First token", RequestMetric::TtftMs));
            charts.extend(ladders.latency_charts("Time per token", RequestMetric::TpotMs));
        } else {
            charts.extend(ladders.latency_charts("End to end", RequestMetric::E2eMs));
        }
        charts.push(ladders.chart("Requests within the SLO", &RunMetric::Attainment.into()));
        charts.push(ladders.chart(
            "Decoders' longest stall",
            &RunMetric::BackgroundStallMs.into(),
        ));
    }
    let each_cell = Ladders::along(sides, "");
    charts.push(Chart {
        title: "Needle recall by depth".into(),
        x: ChartAxis::number("depth"),
        y: ChartAxis::figure(&RunMetric::CorrectRate.into()),
        has_rungs: true,
        lines: each_cell.lines(recall_by_depth),
    });
    charts.push(Chart {
        title: "Acceptance by draft position".into(),
        x: ChartAxis::number("position"),
        y: ChartAxis::figure(&RunMetric::Acceptance.into()),
        has_rungs: true,
        lines: each_cell.lines(acceptance_by_position),
    });
    charts
}

fn point(cell: &CellRuns, x: f64, figure: &Figure) -> Option<ChartPoint> {
    Some(ChartPoint {
        x,
        y: cell.value(figure, None)?,
        interval: mean_interval(&cell.values(figure, None)),
        label: None,
    })
}

fn recall_by_depth(cell: &CellRuns) -> Vec<ChartPoint> {
    let parts: IndexSet<&String> = cell.valid().flat_map(|run| run.parts.keys()).collect();
    let mut points = Vec::new();
    for part in parts {
        if let Some((PartKind::Depth, depth)) = PartKind::split(part)
            && let Ok(x) = depth.parse()
            && let Some(y) = cell.value(&RunMetric::CorrectRate.into(), Some(part))
        {
            points.push(ChartPoint {
                x,
                y,
                ..ChartPoint::default()
            });
        }
    }
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    points
}

fn acceptance_by_position(cell: &CellRuns) -> Vec<ChartPoint> {
    (0..)
        .map_while(|position| point(cell, position as f64, &Figure::AcceptanceAt(position)))
        .collect()
}

/// Sets of cells that differ only along one axis, each in order along it.
struct Ladders<'a> {
    axis: &'a str,
    /// By what tells each from the others.
    by_name: IndexMap<String, Vec<&'a CellRuns<'a>>>,
}

impl<'a> Ladders<'a> {
    fn along(sides: &[BenchInFile<'a>], axis: &'a str) -> Self {
        let mut other_axes = varying_axes(
            sides
                .iter()
                .flat_map(|side| side.cells)
                .map(|cell| cell.axes),
        );
        other_axes.retain(|other| other != axis);
        let mut by_name = IndexMap::<String, Vec<&CellRuns>>::new();
        for side in sides {
            for cell in side.cells {
                let mut name = Vec::new();
                if sides.len() > 1 {
                    name.push(side.file.name());
                }
                for other in &other_axes {
                    match cell.axes.get(other) {
                        Some(value) if value.is_string() => name.push(to_text(value)),
                        Some(value) => name.push(format!("{other} {}", to_text(value))),
                        None => {}
                    }
                }
                by_name.entry(name.join(", ")).or_default().push(cell);
            }
        }
        let position = |cell: &CellRuns| cell.number(axis).unwrap_or_default();
        for ladder in by_name.values_mut() {
            ladder.sort_by(|a, b| position(a).total_cmp(&position(b)));
        }
        Self { axis, by_name }
    }

    fn lines<P: IntoIterator<Item = ChartPoint>>(
        &self,
        points_of: impl Fn(&CellRuns) -> P,
    ) -> Vec<ChartLine> {
        let mut lines = Vec::new();
        for (name, cells) in &self.by_name {
            let points: Vec<ChartPoint> = cells.iter().flat_map(|cell| points_of(cell)).collect();
            if !points.is_empty() {
                lines.push(ChartLine {
                    name: name.clone(),
                    points,
                });
            }
        }
        lines
    }

    fn chart(&self, title: &str, figure: &Figure) -> Chart {
        Chart {
            title: format!("{title} by {}", self.axis),
            x: ChartAxis::number(self.axis),
            y: ChartAxis::figure(figure),
            has_rungs: true,
            lines: self.lines(|cell| point(cell, cell.number(self.axis)?, figure)),
        }
    }

    fn throughput_chart(&self) -> Chart {
        let speed = RequestMetric::DecodeTps.median();
        let throughput = RunMetric::OutputTps.into();
        let labelled_point = |cell: &CellRuns| {
            let point = point(cell, cell.value(&speed, None)?, &throughput)?;
            Some(ChartPoint {
                label: cell.axes.get(self.axis).map(to_text),
                ..point
            })
        };
        Chart {
            title: "Throughput against stream speed".into(),
            x: ChartAxis::figure(&speed),
            y: ChartAxis::figure(&throughput),
            has_rungs: false,
            lines: self.lines(labelled_point),
        }
    }

    /// One ladder gets one chart with a line for each percentile. Several get a chart for each
    /// percentile.
    fn latency_charts(&self, title: &str, metric: RequestMetric) -> Vec<Chart> {
        let mut chart = self.chart(title, &metric.median());
        if self.by_name.len() > 1 {
            let mut charts = vec![chart];
            if metric == RequestMetric::TtftMs {
                charts.push(self.chart(title, &metric.at(Statistic::P99)));
            }
            return charts;
        }
        chart.y.name = metric.name().into();
        chart.lines.clear();
        for statistic in [Statistic::P50, Statistic::P90, Statistic::P99] {
            for line in self.chart(title, &metric.at(statistic)).lines {
                chart.lines.push(ChartLine {
                    name: statistic.to_string(),
                    ..line
                });
            }
        }
        vec![chart]
    }
}
