//! The metrics of one request, from its timeline.

use super::{per_second, rounded};
use crate::plan::{Slo, Window};
use crate::results::{Channel, CountSource, Flag, OutputEvent, Request, micros, ms};

/// Events this close, in microseconds, were sent together: no engine takes a step so quickly.
const TOGETHER: u64 = 100;
/// With this many events to a burst, something between the engine and us is holding them back.
const CLUMP: usize = 4;
/// Clumps that span less than this are one buffered reply being unloaded, and time nothing.
const SHORTEST_CLUMPED_SPAN: u64 = 50_000;
const FASTEST_STEP: u64 = 1000;

/// Fills in a request's metrics. A failed request keeps only its send lag and its length.
pub fn measure(request: &mut Request, window: Option<Window>) {
    request.send_lag_ms = request
        .start_ms
        .map(|start| ms(micros(start).saturating_sub(micros(request.scheduled_ms))));
    if !request.ok {
        return;
    }
    let points = request.points();
    request.e2e_tps = request
        .output_tokens
        .zip(request.e2e_ms)
        .and_then(|(tokens, time)| per_second(tokens as f64, micros(time)));
    let Some(first) = points.first() else { return };
    request.ttft_ms = Some(ms(first.at));
    request.first_answer_ms = points
        .iter()
        .find(|point| point.channel.answers())
        .map(|point| ms(point.at));
    request.stall_ms = points
        .windows(2)
        .map(|pair| pair[1].at - pair[0].at)
        .max()
        .map(ms);
    let cached = request
        .cached_tokens
        .or(request.asked.cached_tokens.filter(|&tokens| tokens == 0));
    request.prefill_tps = request
        .prompt_tokens
        .zip(cached)
        .and_then(|(all, cached)| per_second(all.checked_sub(cached)? as f64, first.at));
    let decode = pace(&points);
    request.decode_tps = decode.and_then(rate);
    request.tpot_ms = decode.map(|(tokens, time)| rounded(ms(time) / tokens));
    request.reasoning_tps = pace(within(&points, Channel::reasons)).and_then(rate);
    request.answer_tps = pace(within(&points, Channel::answers)).and_then(rate);
    request.window_tps = window.and_then(|window| {
        let reaching = |token: u64| {
            points
                .iter()
                .position(|point| point.tokens >= token as f64 - 1e-6)
        };
        pace(points.get(reaching(window.from)?..=end_of_burst(&points, reaching(window.to)?))?)
            .and_then(rate)
    });
    // Accepted drafts leave the engine in bursts too.
    request.flags.extend(
        (is_unloaded(&points) || (is_clumped(&points) && request.speculation.is_none()))
            .then_some(Flag::Clumped),
    );
    let events = if request.timeline.tokens.is_some() {
        CountSource::Running
    } else {
        CountSource::Spread
    };
    request.sources.events = first.tokens.is_finite().then_some(events);
    split_tokens(request, &points);
}

fn rate((tokens, time): (f64, u64)) -> Option<f64> {
    per_second(tokens, time)
}

fn end_of_burst(points: &[OutputEvent], from: usize) -> usize {
    from + points[from..]
        .windows(2)
        .take_while(|pair| pair[1].at - pair[0].at < TOGETHER)
        .count()
}

fn bursts(points: &[OutputEvent]) -> usize {
    1 + points
        .windows(2)
        .filter(|pair| pair[1].at - pair[0].at >= TOGETHER)
        .count()
}

fn is_clumped(points: &[OutputEvent]) -> bool {
    points.len() >= CLUMP * bursts(points)
}

/// Whether the events came, faster than engines step, in a moment beside the wait before them: a buffer being emptied.
fn is_unloaded(points: &[OutputEvent]) -> bool {
    let [first, .., last] = points else {
        return false;
    };
    let time = last.at - first.at;
    let is_paced = points.len() >= 2 * CLUMP
        && time < FASTEST_STEP * points.len() as u64
        && time < first.at / 10;
    is_paced || (is_clumped(points) && time < SHORTEST_CLUMPED_SPAN)
}

/// The tokens that came after the first burst of events, and the time from that burst to the last event.
fn pace(points: &[OutputEvent]) -> Option<(f64, u64)> {
    let (last, first) = (points.last()?, &points[end_of_burst(points, 0)]);
    let (tokens, time) = (last.tokens - first.tokens, last.at - first.at);
    (tokens > 0.0 && time > 0 && !is_unloaded(points)).then_some((tokens, time))
}

/// The events from a channel's first to its last.
fn within(points: &[OutputEvent], is_ours: fn(Channel) -> bool) -> &[OutputEvent] {
    let (first, last) = (
        points.iter().position(|point| is_ours(point.channel)),
        points.iter().rposition(|point| is_ours(point.channel)),
    );
    first
        .zip(last)
        .map_or(&[], |(first, last)| &points[first..=last])
}

/// Counts reasoning and answer apart where the server's usage did not.
fn split_tokens(request: &mut Request, points: &[OutputEvent]) {
    let Some(output) = request.output_tokens else {
        return;
    };
    let last_thought = points.iter().rfind(|point| point.channel.reasons());
    // A server without a reasoning parser reports 0 whatever it sent.
    if request
        .reasoning_tokens
        .is_none_or(|tokens| tokens == 0 && last_thought.is_some())
    {
        (request.reasoning_tokens, request.sources.reasoning) = match last_thought {
            None => (Some(0), Some(CountSource::Difference)),
            Some(_) if !points.iter().any(|point| point.channel.answers()) => {
                (Some(output), Some(CountSource::Difference))
            }
            Some(point) => (Some(point.tokens.round() as u64), request.sources.events),
        };
    }
    request.answer_tokens = request
        .reasoning_tokens
        .and_then(|reasoning| output.checked_sub(reasoning));
}

/// The first limit of `slo` that a request missed. A limit that it cannot be shown to have kept is missed.
pub fn slo_miss(request: &Request, slo: &Slo, is_open: bool) -> Option<&'static str> {
    if !request.ok {
        return Some("failed");
    }
    let waited = if is_open || request.flags.contains(&Flag::Resent) {
        request.send_lag_ms.unwrap_or_default()
    } else {
        0.0
    };
    // One token and the end token, which has no text, make one event.
    let has_no_gaps = request
        .output_tokens
        .is_some_and(|tokens| tokens <= 2 && request.timeline.events <= 1)
        .then_some(0.0);
    let limits = [
        (
            "ttft",
            slo.ttft,
            request.ttft_ms.or(request.e2e_ms).map(|time| time + waited),
        ),
        ("tpot", slo.tpot, request.tpot_ms.or(has_no_gaps)),
        (
            "stall",
            slo.stall,
            request
                .stall_ms
                .or((request.timeline.events == 1).then_some(0.0))
                .or(has_no_gaps),
        ),
        ("e2e", slo.e2e, request.e2e_ms.map(|time| time + waited)),
    ];
    limits
        .into_iter()
        .find(|(_, limit, time)| {
            limit.is_some_and(|limit| time.is_none_or(|time| time > limit.ms()))
        })
        .map(|(name, ..)| name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::TimelineBuilder;

    /// Events as milliseconds and a running count, where 0 is none.
    fn measured(events: &[(u64, u64)], output: Option<u64>, window: Option<Window>) -> Request {
        let mut timeline = TimelineBuilder::default();
        events.iter().for_each(|&(at, count)| {
            timeline.push(
                at * 1000,
                Some(count).filter(|&count| count > 0),
                Channel::Answer,
            )
        });
        let mut request = Request {
            ok: true,
            output_tokens: output,
            timeline: timeline.finish(output),
            ..Request::default()
        };
        measure(&mut request, window);
        request
    }

    #[test]
    fn tokens_in_the_first_event_are_not_decode() {
        let request = measured(&[(100, 20), (120, 21), (140, 22)], Some(23), None);
        assert_eq!(
            (request.ttft_ms, request.decode_tps, request.tpot_ms),
            (Some(100.0), Some(50.0), Some(20.0))
        );
        assert_eq!(request.sources.events, Some(CountSource::Running));
    }

    #[test]
    fn a_final_count_is_spread_and_no_count_gives_no_rate() {
        let events = [(100, 0), (150, 0), (200, 0)];
        let spread = measured(&events, Some(6), None);
        assert_eq!(
            (spread.decode_tps, spread.sources.events),
            (Some(40.0), Some(CountSource::Spread))
        );
        assert_eq!(measured(&events, None, None).decode_tps, None);
    }

    #[test]
    fn a_window_uses_the_counts_at_its_edges() {
        let events = [(0, 10), (100, 20), (200, 30), (250, 40), (900, 50)];
        assert_eq!(
            measured(&events, Some(50), Some(Window { from: 11, to: 35 })).window_tps,
            Some(133.33)
        );
        assert_eq!(
            measured(&events, Some(50), Some(Window { from: 11, to: 51 })).window_tps,
            None
        );
    }

    #[test]
    fn clumps_never_look_like_a_fast_decode() {
        let clumps = |times: &[u64]| {
            times
                .iter()
                .flat_map(|&at| [(at, 0); 10])
                .collect::<Vec<_>>()
        };
        let flushed = measured(&clumps(&[200, 400, 600]), Some(30), None);
        assert_eq!(
            (flushed.decode_tps, &flushed.flags[..]),
            (Some(50.0), &[Flag::Clumped][..])
        );
        assert_eq!(
            measured(&clumps(&[600, 601, 603]), Some(30), None).decode_tps,
            None
        );
        let trickled: Vec<_> = (0..90).map(|event| (2000 + event * 2 / 3, 0)).collect();
        assert_eq!(measured(&trickled, Some(90), None).decode_tps, None);
    }
}
