//! A line chart as inline SVG.

use std::fmt::Write;

use super::escape;
use crate::metric::{Unit, show, unit_of};

const SIZE: (f64, f64) = (340.0, 230.0);
/// Left, right, top and bottom.
const MARGIN: [f64; 4] = [54.0, 22.0, 14.0, 38.0];
const COLOURS: usize = 8;

#[derive(Default)]
pub struct Chart {
    pub title: String,
    /// The figure or axis along each side, which also decides how its numbers are shown.
    pub x: String,
    pub y: String,
    /// Whether the x values are the rungs of a ladder, to be marked as they are.
    pub has_rungs: bool,
    pub series: Vec<Series>,
}

pub struct Series {
    pub name: String,
    pub points: Vec<Dot>,
}

#[derive(Default)]
pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub interval: Option<[f64; 2]>,
    pub label: Option<String>,
}

/// Round numbers from 0 up to or past `most`.
pub fn ticks(most: f64) -> Vec<f64> {
    let most = if most.is_normal() && most > 0.0 {
        most.min(1e300)
    } else {
        1.0
    };
    let unit = 10f64.powf((most / 5.0).log10().floor());
    let step = [1.0, 2.0, 2.5, 5.0, 10.0]
        .map(|factor| factor * unit)
        .into_iter()
        .find(|step| most / step <= 5.0)
        .unwrap_or(most);
    (0..=(most / step - 1e-9).ceil() as u32)
        .map(|count| f64::from(count) * step)
        .collect()
}

/// A tick's number, without the trailing zeros that a measurement would have.
pub fn tick_text(figure: &str, value: f64) -> String {
    let text = show(figure, value);
    if text.contains('.') && !text.ends_with('%') {
        text.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        text
    }
}

impl Chart {
    fn dots(&self) -> impl Iterator<Item = &Dot> {
        self.series
            .iter()
            .take(COLOURS)
            .flat_map(|series| &series.points)
    }

    /// The x ticks, and each x's share of the width. Rungs that span a wide range go on a logarithmic scale.
    fn across(&self) -> (Vec<f64>, impl Fn(f64) -> f64) {
        let mut rungs: Vec<f64> = self.dots().map(|dot| dot.x).collect();
        rungs.sort_by(f64::total_cmp);
        rungs.dedup();
        let marks = if self.has_rungs {
            rungs
        } else {
            ticks(rungs[rungs.len() - 1])
        };
        let (least, most) = (marks[0], marks[marks.len() - 1]);
        let warp = move |x: f64| {
            if least > 0.0 && most / least >= 8.0 {
                x.ln()
            } else {
                x
            }
        };
        (marks, move |x: f64| {
            if most > least {
                (warp(x) - warp(least)) / (warp(most) - warp(least))
            } else {
                0.5
            }
        })
    }

    /// None if there is nothing to see.
    pub fn render(&self) -> Option<String> {
        self.dots().nth(1)?;
        let ([left, right, top, bottom], (marks, share)) = (MARGIN, self.across());
        // A wide interval is cut off at the top, or it would flatten the lines.
        let highest = self
            .dots()
            .map(|dot| {
                dot.interval
                    .map_or(dot.y, |[_, high]| high.min(dot.y * 1.25))
            })
            .fold(0.0, f64::max);
        let levels = ticks(if unit_of(&self.y) == Unit::Fraction {
            1.0
        } else {
            highest
        });
        let x = |value: f64| left + share(value) * (SIZE.0 - left - right);
        let y = |value: f64| {
            top + (1.0 - value / levels[levels.len() - 1]).clamp(0.0, 1.0) * (SIZE.1 - top - bottom)
        };
        let mut svg = String::new();
        for level in &levels {
            let (at, text) = (y(*level), tick_text(&self.y, *level));
            let _ = write!(
                svg,
                r#"<line class="grid" x1="{left}" x2="{}" y1="{at:.1}" y2="{at:.1}"/><text x="{}" y="{:.1}" text-anchor="end">{text}</text>"#,
                SIZE.0 - right,
                left - 6.0,
                at + 4.0
            );
        }
        let mut free_from = 0.0;
        for (at, text) in marks
            .iter()
            .map(|mark| (x(*mark), tick_text(&self.x, *mark)))
        {
            let half = 3.6 * text.len() as f64 + 3.0;
            if at - half >= free_from {
                let _ = write!(
                    svg,
                    r#"<text x="{at:.1}" y="{}" text-anchor="middle">{text}</text>"#,
                    SIZE.1 - bottom + 16.0
                );
                free_from = at + half;
            }
        }
        let _ = write!(
            svg,
            r#"<text x="{}" y="{}" text-anchor="middle">{}</text>"#,
            (left + SIZE.0 - right) / 2.0,
            SIZE.1 - 4.0,
            escape(&self.x)
        );
        let (mut legend, mut labelled) = (String::new(), Vec::new());
        for (colour, series) in self.series.iter().take(COLOURS).enumerate() {
            let _ = write!(
                svg,
                r#"<g class="series s{colour}">{}</g>"#,
                self.draw(series, &x, &y, &mut labelled)
            );
            legend.extend((self.series.len() > 1).then(|| {
                format!(
                    r#"<span><i class="s{colour}"></i>{}</span>"#,
                    escape(&series.name)
                )
            }));
        }
        legend.extend((self.series.len() > COLOURS).then(|| {
            format!(
                "<span>{} more are only in the table</span>",
                self.series.len() - COLOURS
            )
        }));
        legend.extend(
            self.dots()
                .any(|dot| dot.interval.is_some())
                .then_some("<span>Bars: 95% interval over runs</span>"),
        );
        let title = escape(&self.title);
        Some(format!(
            "<figure><figcaption>{title} <span class=\"quiet\">{}</span></figcaption><svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"{title}\">{svg}</svg><p class=\"legend\">{legend}</p></figure>\n",
            escape(&self.y),
            SIZE.0,
            SIZE.1
        ))
    }

    fn draw(
        &self,
        series: &Series,
        x: &impl Fn(f64) -> f64,
        y: &impl Fn(f64) -> f64,
        labelled: &mut Vec<(f64, f64)>,
    ) -> String {
        const MAX_MARKERS: usize = 40;
        let path: Vec<String> = series
            .points
            .iter()
            .map(|dot| format!("{:.1},{:.1}", x(dot.x), y(dot.y)))
            .collect();
        let mut svg = format!(r#"<polyline points="{}"/>"#, path.join(" "));
        for dot in series
            .points
            .iter()
            .filter(|_| series.points.len() <= MAX_MARKERS)
        {
            let (cx, cy) = (x(dot.x), y(dot.y));
            if let Some([low, high]) = &dot.interval {
                let _ = write!(
                    svg,
                    r#"<line x1="{cx:.1}" x2="{cx:.1}" y1="{:.1}" y2="{:.1}"/>"#,
                    y(*low),
                    y(*high)
                );
            }
            let tip = escape(&format!(
                "{} {} {}, {} {}",
                series.name,
                self.x,
                show(&self.x, dot.x),
                self.y,
                show(&self.y, dot.y)
            ));
            let _ = write!(
                svg,
                r#"<circle cx="{cx:.1}" cy="{cy:.1}" r="2.6"><title>{tip}</title></circle>"#
            );
            if let Some(label) = dot.label.as_ref().filter(|_| {
                self.series.len() <= 3
                    && labelled
                        .iter()
                        .all(|at| (cx - at.0).hypot(cy - at.1) > 13.0)
            }) {
                let _ = write!(
                    svg,
                    r#"<text x="{:.1}" y="{:.1}">{}</text>"#,
                    cx + 6.0,
                    cy - 3.0,
                    escape(label)
                );
                labelled.push((cx, cy));
            }
        }
        svg
    }
}
