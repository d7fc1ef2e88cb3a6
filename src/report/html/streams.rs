//! A timeline of each stream in one run, which shows waits and stalls.

use std::fmt::Write;

use super::chart::{tick_text, ticks};
use super::escape;
use crate::analysis::CellRuns;
use crate::planner::{describe, varying_axes};
use crate::results::{Phase, ReadError, Request, Results, Run, ms};

const MAX_STREAMS: usize = 40;
const MAX_STALLS: usize = 200;
const ROW: usize = 10;

/// Of the run with the longest stall, since that is the one to look into.
pub fn of_bench(file: &Results, cells: &[CellRuns]) -> Result<Option<String>, ReadError> {
    let stall = |run: &&Run| {
        run.metrics
            .get("background_stall_ms")
            .or(run.metrics.get("gap_ms.max"))
            .unwrap_or_default()
    };
    let Some(run) = cells
        .iter()
        .flat_map(CellRuns::valid)
        .max_by(|a, b| stall(a).total_cmp(&stall(b)))
    else {
        return Ok(None);
    };
    let mut requests = Vec::new();
    file.each_request_while(run, |request| {
        // Requests are saved as they end, so the first in the file would be only the quickest.
        let is_shown = matches!(request.phase, Phase::Measure | Phase::Background)
            && request.index < MAX_STREAMS as u64;
        requests.extend((is_shown && request.is_opening()).then_some(request));
        requests.len() < MAX_STREAMS
    })?;
    let mut spans: Vec<(u64, u64, &Request)> = requests
        .iter()
        .filter(|request| request.timeline.events > 0)
        .filter_map(|request| request.span().map(|(start, end)| (start, end, request)))
        .collect();
    spans.sort_by_key(|(start, ..)| *start);
    let (Some(&(origin, ..)), Some(last)) =
        (spans.first(), spans.iter().map(|(_, end, _)| *end).max())
    else {
        return Ok(None);
    };
    let marks = ticks(ms(last - origin));
    let (share, height) = (
        |time: u64| ms(time) / marks[marks.len() - 1] * 100.0,
        spans.len() * ROW + 8,
    );
    let mut svg = String::new();
    for (position, mark) in marks.iter().enumerate() {
        let (at, anchor) = (
            mark / marks[marks.len() - 1] * 100.0,
            if position == 0 {
                "start"
            } else if position + 1 == marks.len() {
                "end"
            } else {
                "middle"
            },
        );
        let _ = write!(
            svg,
            r#"<line class="grid" x1="{at:.2}%" x2="{at:.2}%" y1="4" y2="{height}"/><text x="{at:.2}%" y="{}" text-anchor="{anchor}">{} ms</text>"#,
            height + 14,
            tick_text("", *mark)
        );
    }
    for (row, (start, _, request)) in spans.iter().enumerate() {
        for (class, from, to) in stretches(request) {
            let (x, width) = (
                share((start - origin).saturating_add(from)),
                share(to - from).max(0.1),
            );
            let _ = write!(
                svg,
                r#"<rect class="{class}" x="{x:.2}%" width="{width:.2}%" y="{}" height="{}"><title>request {}: {:.1} ms</title></rect>"#,
                row * ROW + 8,
                ROW - 3,
                request.index,
                ms(to - from)
            );
        }
    }
    let place = escape(&format!(
        "{} rep {}",
        describe(&run.cell, &varying_axes(cells.iter().map(|cell| cell.axes))),
        run.rep + 1
    ));
    let kinds = [
        ("wait", "waiting for the first token"),
        ("s0", "decoding"),
        ("s2", "decoding in the background"),
        ("stall", "stall: over five usual gaps"),
    ];
    let legend: String = kinds
        .iter()
        .filter(|(class, _)| svg.contains(&format!("class=\"{class}\"")))
        .map(|(class, words)| format!(r#"<span><i class="{class}"></i>{words}</span>"#))
        .collect();
    let which = if spans.len() == MAX_STREAMS {
        format!("The first {MAX_STREAMS} streams")
    } else {
        "Each stream".into()
    };
    Ok(Some(format!(
        "<figure><figcaption>{which} of the run with the longest stall <span class=\"quiet\">{place}</span></figcaption>\
         <svg height=\"{}\" role=\"img\" aria-label=\"Timeline of each stream\">{svg}</svg><p class=\"legend\">{legend}</p></figure>\n",
        height + 20
    )))
}

/// What to draw for one request, in order from back to front, in microseconds from its start.
fn stretches(request: &Request) -> Vec<(&'static str, u64, u64)> {
    let times: Vec<u64> = request.points().iter().map(|point| point.at).collect();
    let (Some(&first), Some(&last)) = (times.first(), times.last()) else {
        return Vec::new();
    };
    let mut gaps: Vec<u64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let usual = gaps
        .get(gaps.len() / 2)
        .copied()
        .unwrap_or_default()
        .max(1000);
    let stalls = times
        .windows(2)
        .filter(|pair| (pair[1] - pair[0]) / 5 > usual)
        .map(|pair| ("stall", pair[0], pair[1]))
        .take(MAX_STALLS);
    [
        ("wait", 0, first),
        (
            if request.phase == Phase::Background {
                "s2"
            } else {
                "s0"
            },
            first,
            last,
        ),
    ]
    .into_iter()
    .chain(stalls)
    .collect()
}
