//! A timeline of each stream in one run, which shows waits and stalls.

use std::ops::ControlFlow;

use itertools::Itertools;

use super::blocks::escape;
use super::scale::{Scale, tick_text};
use crate::analysis::CellRuns;
use crate::metric::{RequestMetric, RunMetric, Statistic, Unit};
use crate::results::{
    Phase, ReadError, Request, Results, Run, RunRequests, Span, describe_cell, ms, varying_axes,
};

const MAX_STREAMS: usize = 40;
const MAX_STALLS: usize = 200;
const ROW_HEIGHT: usize = 10;
/// A gap this many times the usual one is a stall.
const STALL_RATIO: u64 = 5;
const MIN_USUAL_GAP: u64 = 1000;

/// The variants are in the legend's order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    Waiting,
    Decoding,
    DecodingInBackground,
    Stalled,
}

impl Activity {
    fn class(self) -> &'static str {
        match self {
            Self::Waiting => "wait",
            Self::Decoding => "s0",
            Self::DecodingInBackground => "s2",
            Self::Stalled => "stall",
        }
    }

    fn legend(self) -> String {
        let text = match self {
            Self::Waiting => "waiting for the first token",
            Self::Decoding => "decoding",
            Self::DecodingInBackground => "decoding in the background",
            Self::Stalled => "stall: over five usual gaps",
        };
        format!(r#"<span><i class="{}"></i>{text}</span>"#, self.class())
    }
}

struct Bar {
    activity: Activity,
    span: Span,
}

struct StreamRow {
    index: u64,
    span: Span,
    /// From back to front.
    bars: Vec<Bar>,
}

impl StreamRow {
    /// None for a request with no output.
    fn of(request: &Request) -> Option<Self> {
        let span = request.span()?;
        let times = request
            .timeline
            .decode()
            .iter()
            .map(|event| span.start.saturating_add(event.at))
            .collect_vec();
        let output = Span {
            start: *times.first()?,
            end: *times.last()?,
        };
        let decoding = if request.phase == Phase::Background {
            Activity::DecodingInBackground
        } else {
            Activity::Decoding
        };
        let mut bars = vec![
            Bar {
                activity: Activity::Waiting,
                span: Span {
                    start: span.start,
                    end: output.start,
                },
            },
            Bar {
                activity: decoding,
                span: output,
            },
        ];
        let gaps = times
            .iter()
            .tuple_windows()
            .map(|(&start, &end)| Span { start, end })
            .collect_vec();
        let median_gap = gaps
            .iter()
            .map(|gap| gap.length())
            .sorted()
            .nth(gaps.len() / 2);
        let usual_gap = median_gap.unwrap_or_default().max(MIN_USUAL_GAP);
        for &gap in gaps
            .iter()
            .filter(|gap| gap.length() / STALL_RATIO > usual_gap)
            .take(MAX_STALLS)
        {
            bars.push(Bar {
                activity: Activity::Stalled,
                span: gap,
            });
        }
        Some(Self {
            index: request.index,
            span,
            bars,
        })
    }
}

fn longest_stall(run: &Run) -> f64 {
    let in_background = run.metrics.of_run(RunMetric::BackgroundStallMs);
    in_background
        .or(run.metrics.get(&RequestMetric::GapMs.at(Statistic::Max)))
        .unwrap_or_default()
}

/// Of the run with the longest stall, since that is the one to look into.
pub fn render(file: &Results, cells: &[CellRuns]) -> Result<Option<String>, ReadError> {
    let runs = cells.iter().flat_map(CellRuns::valid);
    let Some(run) = runs.max_by(|a, b| longest_stall(a).total_cmp(&longest_stall(b))) else {
        return Ok(None);
    };
    let rows = first_streams(file, run)?;
    if rows.is_empty() {
        return Ok(None);
    }
    let axes = varying_axes(cells.iter().map(|cell| cell.axes));
    let place = escape(&format!(
        "{} rep {}",
        describe_cell(&run.cell, &axes),
        run.rep + 1
    ));
    let which = if rows.len() == MAX_STREAMS {
        format!("The first {MAX_STREAMS} streams")
    } else {
        "Each stream".into()
    };
    let activities = rows
        .iter()
        .flat_map(|row| &row.bars)
        .map(|bar| bar.activity);
    let legend: String = activities.sorted().dedup().map(Activity::legend).collect();
    Ok(Some(format!(
        "<figure><figcaption>{which} of the run with the longest stall <span \
         class=\"quiet\">{place}</span></figcaption>{}<p class=\"legend\">{legend}</p></figure>\n",
        draw(&rows)
    )))
}

/// In the order that they started.
fn first_streams(file: &Results, run: &Run) -> Result<Vec<StreamRow>, ReadError> {
    let mut requests = Vec::new();
    file.requests_of(&run.id).visit(
        |_| true,
        |_, request| {
            // Requests are saved as they end, so the first in the file would be only the quickest.
            let is_shown = matches!(request.phase, Phase::Measure | Phase::Background)
                && request.index < MAX_STREAMS as u64;
            if is_shown && request.is_first_turn() {
                requests.push(request);
            }
            if requests.len() < MAX_STREAMS {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        },
    )?;
    Ok(requests
        .iter()
        .filter_map(StreamRow::of)
        .sorted_by_key(|row| row.span.start)
        .collect())
}

fn draw(rows: &[StreamRow]) -> String {
    let origin = rows[0].span.start;
    let end = rows.iter().map(|row| row.span.end).max().unwrap_or(origin);
    let scale = Scale::from_zero(ms(end - origin));
    let percent = |micros: u64| scale.share(ms(micros)) * 100.0;
    let height = rows.len() * ROW_HEIGHT + 8;
    let mut svg = String::new();
    for (position, &tick) in scale.ticks.iter().enumerate() {
        let x = scale.share(tick) * 100.0;
        let anchor = match position {
            0 => "start",
            _ if position + 1 == scale.ticks.len() => "end",
            _ => "middle",
        };
        let text = tick_text(Unit::Milliseconds, tick);
        svg += &format!(r#"<line class="grid" x1="{x:.2}%" x2="{x:.2}%" y1="4" y2="{height}"/>"#);
        svg += &format!(
            r#"<text x="{x:.2}%" y="{}" text-anchor="{anchor}">{text} ms</text>"#,
            height + 14
        );
    }
    for (position, row) in rows.iter().enumerate() {
        let y = position * ROW_HEIGHT + 8;
        for Bar { activity, span } in &row.bars {
            let x = percent(span.start - origin);
            let width = percent(span.length()).max(0.1);
            let tip = format!(
                "<title>request {}: {:.1} ms</title>",
                row.index,
                ms(span.length())
            );
            svg += &format!(
                r#"<rect class="{}" x="{x:.2}%" width="{width:.2}%" y="{y}" height="{}">{tip}</rect>"#,
                activity.class(),
                ROW_HEIGHT - 3
            );
        }
    }
    format!(
        r#"<svg height="{}" role="img" aria-label="Timeline of each stream">{svg}</svg>"#,
        height + 20
    )
}
