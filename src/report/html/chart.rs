//! A line chart as inline SVG.

use itertools::Itertools;

use super::blocks::escape;
use super::scale::{Scale, tick_text};
use crate::metric::{Figure, Unit};

pub const WIDTH: f64 = 340.0;
pub const HEIGHT: f64 = 230.0;
pub const LEFT: f64 = 54.0;
pub const RIGHT: f64 = WIDTH - 22.0;
pub const TOP: f64 = 14.0;
pub const BOTTOM: f64 = HEIGHT - 38.0;
const COLOURS: usize = 8;
const MAX_MARKERS: usize = 40;
const MAX_LABELLED_LINES: usize = 3;
const MIN_LABEL_DISTANCE: f64 = 13.0;

pub struct Chart {
    pub title: String,
    pub x: ChartAxis,
    pub y: ChartAxis,
    /// Whether the x values are the rungs of a ladder, to be marked as they are.
    pub has_rungs: bool,
    pub lines: Vec<ChartLine>,
}

pub struct ChartAxis {
    pub name: String,
    pub unit: Unit,
}

impl ChartAxis {
    pub fn number(name: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            unit: Unit::Number,
        }
    }

    pub fn figure(figure: &Figure) -> Self {
        Self {
            name: figure.to_string(),
            unit: figure.unit(),
        }
    }
}

pub struct ChartLine {
    pub name: String,
    pub points: Vec<ChartPoint>,
}

#[derive(Default)]
pub struct ChartPoint {
    pub x: f64,
    pub y: f64,
    pub interval: Option<[f64; 2]>,
    pub label: Option<String>,
}

impl Chart {
    fn shown_lines(&self) -> &[ChartLine] {
        &self.lines[..self.lines.len().min(COLOURS)]
    }

    fn points(&self) -> impl Iterator<Item = &ChartPoint> {
        self.shown_lines().iter().flat_map(|line| &line.points)
    }

    fn x_scale(&self) -> Scale {
        let values = self.points().map(|point| point.x);
        if self.has_rungs {
            Scale::at_values(values.collect())
        } else {
            Scale::from_zero(values.fold(0.0, f64::max))
        }
    }

    fn y_scale(&self) -> Scale {
        if self.y.unit == Unit::Fraction {
            return Scale::from_zero(1.0);
        }
        // A wide interval is cut off at the top, or it would flatten the lines.
        let top = |point: &ChartPoint| {
            point
                .interval
                .map_or(point.y, |[_, high]| high.min(point.y * 1.25))
        };
        Scale::from_zero(self.points().map(top).fold(0.0, f64::max))
    }

    /// None if there is nothing to see.
    pub fn render(&self) -> Option<String> {
        if self.points().count() < 2 {
            return None;
        }
        let mut plot = Plot {
            chart: self,
            x_scale: self.x_scale(),
            y_scale: self.y_scale(),
            svg: String::new(),
            labelled: Vec::new(),
        };
        plot.svg += &y_axis(&plot.y_scale, self.y.unit);
        plot.draw_x_axis();
        for (colour, line) in self.shown_lines().iter().enumerate() {
            plot.draw_line(line, colour);
        }
        let title = escape(&self.title);
        let caption = format!(
            r#"<figcaption>{title} <span class="quiet">{}</span></figcaption>"#,
            escape(&self.y.name)
        );
        let svg = format!(
            r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">{}</svg>"#,
            plot.svg
        );
        Some(format!(
            "<figure>{caption}{svg}<p class=\"legend\">{}</p></figure>\n",
            self.legend()
        ))
    }

    fn legend(&self) -> String {
        let mut legend = String::new();
        if self.lines.len() > 1 {
            for (colour, line) in self.shown_lines().iter().enumerate() {
                legend += &format!(
                    r#"<span><i class="s{colour}"></i>{}</span>"#,
                    escape(&line.name)
                );
            }
        }
        if self.lines.len() > COLOURS {
            legend += &format!(
                "<span>{} more are only in the table</span>",
                self.lines.len() - COLOURS
            );
        }
        if self.points().any(|point| point.interval.is_some()) {
            legend += "<span>Bars: 95% interval over runs</span>";
        }
        legend
    }
}

pub fn y_position(scale: &Scale, value: f64) -> f64 {
    TOP + (1.0 - scale.share(value)).clamp(0.0, 1.0) * (BOTTOM - TOP)
}

/// A rule and a number at each tick.
pub fn y_axis(scale: &Scale, unit: Unit) -> String {
    let mut svg = String::new();
    for &tick in &scale.ticks {
        let y = y_position(scale, tick);
        let text = tick_text(unit, tick);
        svg += &format!(r#"<line class="grid" x1="{LEFT}" x2="{RIGHT}" y1="{y:.1}" y2="{y:.1}"/>"#);
        svg += &format!(
            r#"<text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#,
            LEFT - 6.0,
            y + 4.0
        );
    }
    svg
}

/// A chart that is being drawn.
struct Plot<'a> {
    chart: &'a Chart,
    x_scale: Scale,
    y_scale: Scale,
    svg: String,
    /// Where points have been labelled.
    labelled: Vec<(f64, f64)>,
}

impl Plot<'_> {
    fn x(&self, value: f64) -> f64 {
        LEFT + self.x_scale.share(value) * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        y_position(&self.y_scale, value)
    }

    fn draw_x_axis(&mut self) {
        // A tick whose text would overlap the one before is left out.
        let mut free_from = 0.0;
        for &tick in &self.x_scale.ticks {
            let x = self.x(tick);
            let text = tick_text(self.chart.x.unit, tick);
            let half_width = 3.6 * text.len() as f64 + 3.0;
            if x - half_width >= free_from {
                self.svg += &format!(
                    r#"<text x="{x:.1}" y="{}" text-anchor="middle">{text}</text>"#,
                    BOTTOM + 16.0
                );
                free_from = x + half_width;
            }
        }
        let name = escape(&self.chart.x.name);
        self.svg += &format!(
            r#"<text x="{}" y="{}" text-anchor="middle">{name}</text>"#,
            LEFT.midpoint(RIGHT),
            HEIGHT - 4.0
        );
    }

    fn draw_line(&mut self, line: &ChartLine, colour: usize) {
        let path = line
            .points
            .iter()
            .map(|point| format!("{:.1},{:.1}", self.x(point.x), self.y(point.y)))
            .join(" ");
        self.svg += &format!(r#"<g class="series s{colour}"><polyline points="{path}"/>"#);
        if line.points.len() <= MAX_MARKERS {
            for point in &line.points {
                self.draw_point(line, point);
            }
        }
        self.svg += "</g>";
    }

    fn draw_point(&mut self, line: &ChartLine, point: &ChartPoint) {
        let chart = self.chart;
        let x = self.x(point.x);
        let y = self.y(point.y);
        if let Some([low, high]) = point.interval {
            self.svg += &format!(
                r#"<line x1="{x:.1}" x2="{x:.1}" y1="{:.1}" y2="{:.1}"/>"#,
                self.y(low),
                self.y(high)
            );
        }
        let reading =
            |axis: &ChartAxis, value| format!("{} {}", axis.name, axis.unit.format(value));
        let tip = escape(&format!(
            "{} {}, {}",
            line.name,
            reading(&chart.x, point.x),
            reading(&chart.y, point.y)
        ));
        self.svg +=
            &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.6"><title>{tip}</title></circle>"#);

        let has_room = self
            .labelled
            .iter()
            .all(|(other_x, other_y)| (x - other_x).hypot(y - other_y) > MIN_LABEL_DISTANCE);
        if let Some(label) = &point.label
            && has_room
            && chart.lines.len() <= MAX_LABELLED_LINES
        {
            self.svg += &format!(
                r#"<text x="{:.1}" y="{:.1}">{}</text>"#,
                x + 6.0,
                y - 3.0,
                escape(label)
            );
            self.labelled.push((x, y));
        }
    }
}
