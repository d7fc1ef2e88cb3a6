//! A history's page, with a chart for each series.

use itertools::Itertools;

use super::blocks::{escape, render_document};
use super::chart::{BOTTOM, HEIGHT, LEFT, RIGHT, TOP, WIDTH, y_axis, y_position};
use super::scale::Scale;
use super::{chart_grid, whole_page};
use crate::analysis::{History, Series};
use crate::report::document::Document;
use crate::report::sections::{add_history_changes, add_history_tables, history_axes};
use crate::results::describe_cell;

/// With more sittings than this, only those that began a change are marked.
const MAX_MARKERS: usize = 60;

pub fn render_history(history: &History) -> String {
    let mut changes = Document::default();
    add_history_changes(history, &mut changes);
    changes.heading("Trends");
    let mut tables = Document::default();
    add_history_tables(history, &mut tables);

    let axes = history_axes(history);
    let changed_first = history
        .series
        .iter()
        .sorted_by_key(|series| history.changes_in(series).next().is_none());
    let charts =
        chart_grid(changed_first.map(|series| TrendChart::new(history, series).render(&axes)));
    whole_page(
        "History",
        &(render_document(&changes) + &charts + &render_document(&tables)),
    )
}

/// Every chart spans all the sittings, so that a change falls at one place in each.
struct TrendChart<'a> {
    history: &'a History,
    series: &'a Series,
    y_scale: Scale,
}

impl<'a> TrendChart<'a> {
    fn new(history: &'a History, series: &'a Series) -> Self {
        let values = series.points.iter().map(|point| point.value);
        let (min, max) = values.minmax().into_option().unwrap_or_default();
        Self {
            history,
            series,
            y_scale: Scale::around(min, max),
        }
    }

    fn x(&self, sitting: usize) -> f64 {
        let gaps = self.history.sittings.len().max(2) - 1;
        LEFT + sitting as f64 / gaps as f64 * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        y_position(&self.y_scale, value)
    }

    fn render(&self, axes: &[String]) -> String {
        let title = escape(&describe_cell(&self.series.cell, axes));
        let metric = escape(&self.series.metric.to_string());
        let parts = [
            y_axis(&self.y_scale, self.series.metric.unit()),
            self.dates(),
            self.levels(),
            self.values(),
        ];
        format!(
            r#"<figure><figcaption>{title} <span class="quiet">{metric}</span></figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}, {metric}">{}</svg></figure>"#,
            parts.concat()
        ) + "\n"
    }

    fn dates(&self) -> String {
        let sittings = &self.history.sittings;
        let mut svg = String::new();
        for (sitting, x, anchor) in [
            (sittings.first(), LEFT, "start"),
            (sittings.last(), RIGHT, "end"),
        ] {
            let date = escape(sitting.map_or("", |sitting| sitting.date()));
            svg += &format!(
                r#"<text x="{x}" y="{}" text-anchor="{anchor}">{date}</text>"#,
                BOTTOM + 16.0
            );
        }
        svg
    }

    /// A line at each level, and a rule where each change began.
    fn levels(&self) -> String {
        let mut svg = String::new();
        let levelled = self
            .series
            .points
            .iter()
            .filter_map(|point| Some((point.sitting, point.level?)))
            .collect_vec();
        for level in levelled.chunk_by(|a, b| a.1 == b.1) {
            let (first, value) = level[0];
            let (last, _) = level[level.len() - 1];
            let y = self.y(value);
            svg += &format!(
                r#"<line class="level" x1="{:.1}" x2="{:.1}" y1="{y:.1}" y2="{y:.1}"/>"#,
                self.x(first),
                self.x(last)
            );
        }
        for change in self.history.changes_in(self.series) {
            let x = self.x(change.sitting);
            let tone = if change.worse == Some(true) {
                "worse"
            } else {
                "better"
            };
            svg += &format!(
                r#"<line class="change {tone}" x1="{x:.1}" x2="{x:.1}" y1="{TOP}" y2="{BOTTOM}"/>"#
            );
        }
        svg
    }

    fn values(&self) -> String {
        let points = &self.series.points;
        let path = points
            .iter()
            .map(|point| format!("{:.1},{:.1}", self.x(point.sitting), self.y(point.value)))
            .join(" ");
        let mut svg = format!(r#"<g class="series s0 thin"><polyline points="{path}"/>"#);
        let changed = self
            .history
            .changes_in(self.series)
            .map(|change| change.sitting)
            .collect_vec();
        for point in points
            .iter()
            .filter(|point| points.len() <= MAX_MARKERS || changed.contains(&point.sitting))
        {
            let sitting = &self.history.sittings[point.sitting];
            let tip = format!(
                "{}, {}: {}",
                sitting.label,
                sitting.date(),
                self.series.metric.format(point.value)
            );
            svg += &format!(
                r#"<circle cx="{:.1}" cy="{:.1}" r="2.2"><title>{}</title></circle>"#,
                self.x(point.sitting),
                self.y(point.value),
                escape(&tip)
            );
        }
        svg + "</g>"
    }
}
