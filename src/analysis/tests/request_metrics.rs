use strum::IntoEnumIterator;

use super::records::{answered, request_with_events};
use crate::analysis::measure;
use crate::metric::RequestMetric;
use crate::metric::RequestValue::{One, Times};
use crate::results::Channel::{Answer, Reasoning};
use crate::results::{CountSource, Flag, Request, RunSpec, TimelineBuilder, TokenWindow};

fn reasoned_reply() -> Request {
    let events = [
        (100.0, 1, Reasoning),
        (110.0, 3, Reasoning),
        (130.0, 5, Reasoning),
        (170.0, 6, Answer),
        (180.0, 8, Answer),
        (200.0, 11, Answer),
    ];
    Request {
        scheduled_ms: 1.0,
        start_ms: Some(3.5),
        e2e_ms: Some(220.0),
        prompt_tokens: Some(1000),
        cached_tokens: Some(200),
        ..request_with_events(&events)
    }
}

fn with_window(window: TokenWindow) -> RunSpec {
    RunSpec {
        window: Some(window),
        ..RunSpec::default()
    }
}

fn value_of(metric: RequestMetric, request: Request) -> Option<f64> {
    measure(request, &RunSpec::default()).metrics.get(metric)
}

#[test]
fn every_request_metric_has_its_exact_value() {
    let measured = measure(
        reasoned_reply(),
        &with_window(TokenWindow { from: 3, to: 8 }),
    );
    for metric in RequestMetric::iter() {
        let expected = match metric {
            RequestMetric::TtftMs => One(100.0),
            RequestMetric::FirstAnswerMs => One(170.0),
            RequestMetric::E2eMs => One(220.0),
            RequestMetric::E2eTps => One(50.0),
            // 10 tokens after the first, in 100 ms.
            RequestMetric::DecodeTps => One(100.0),
            RequestMetric::TpotMs => One(10.0),
            // 4 tokens in 30 ms.
            RequestMetric::ReasoningTps => One(133.33),
            // 5 tokens in 30 ms.
            RequestMetric::AnswerTps => One(166.67),
            // 5 tokens in 70 ms.
            RequestMetric::WindowTps => One(71.429),
            // 800 uncached tokens in 100 ms.
            RequestMetric::PrefillTps => One(8000.0),
            RequestMetric::StallMs => One(40.0),
            RequestMetric::SendLagMs => One(2.5),
            RequestMetric::PromptTokens => One(1000.0),
            RequestMetric::OutputTokens => One(11.0),
            RequestMetric::ReasoningTokens => One(5.0),
            RequestMetric::GapMs => Times(vec![10_000, 20_000, 40_000, 10_000, 20_000]),
        };
        assert_eq!(*measured.metrics.value(metric), expected, "{metric:?}");
    }
    assert_eq!(measured.request.answer_tokens, Some(6));
}

#[test]
fn prefill_needs_the_cache_hits_unless_the_prompt_was_cold() {
    let mut request = Request {
        cached_tokens: None,
        ..reasoned_reply()
    };
    assert_eq!(value_of(RequestMetric::PrefillTps, request.clone()), None);
    request.asked.cached_tokens = Some(0);
    assert_eq!(value_of(RequestMetric::PrefillTps, request), Some(10_000.0));
}

#[test]
fn a_failed_request_has_no_rate_and_no_first_token() {
    let request = Request {
        ok: false,
        ..reasoned_reply()
    };
    for metric in [
        RequestMetric::TtftMs,
        RequestMetric::DecodeTps,
        RequestMetric::E2eTps,
    ] {
        assert_eq!(value_of(metric, request.clone()), None, "{metric:?}");
    }
}

#[test]
fn the_tokens_of_the_first_burst_are_not_decode() {
    let first_event_of_four =
        request_with_events(&[(100.0, 4, Answer), (150.0, 6, Answer), (200.0, 8, Answer)]);
    assert_eq!(
        value_of(RequestMetric::DecodeTps, first_event_of_four),
        Some(40.0)
    );
    let two_events_together = answered(0, 0.0, &[100.0, 100.0, 150.0, 200.0]);
    assert_eq!(
        value_of(RequestMetric::DecodeTps, two_events_together),
        Some(20.0)
    );
}

#[test]
fn a_reply_that_came_at_once_has_no_decode_rate() {
    assert_eq!(
        value_of(RequestMetric::DecodeTps, answered(0, 0.0, &[100.0])),
        None
    );
    let times: Vec<f64> = (0..16)
        .map(|event| 900.0 + f64::from(event) / 4.0)
        .collect();
    let flushed = measure(answered(0, 0.0, &times), &RunSpec::default());
    assert_eq!(flushed.metrics.get(RequestMetric::DecodeTps), None);
    assert_eq!(flushed.request.flags, [Flag::Clumped]);
}

#[test]
fn a_final_count_is_spread_over_the_events_and_no_count_gives_no_rate() {
    let with_count = |output_tokens| {
        let mut timeline = TimelineBuilder::default();
        for at in [100_000, 150_000, 200_000] {
            timeline.push(at, None, 4, Answer);
        }
        let request = Request {
            output_tokens,
            timeline: timeline.finish(output_tokens),
            ..reasoned_reply()
        };
        measure(request, &RunSpec::default())
    };
    let spread = with_count(Some(9));
    assert_eq!(spread.request.sources.events, Some(CountSource::Spread));
    assert_eq!(spread.metrics.get(RequestMetric::DecodeTps), Some(60.0));
    let uncounted = with_count(None);
    assert_eq!(uncounted.metrics.get(RequestMetric::DecodeTps), None);
    assert_eq!(uncounted.metrics.get(RequestMetric::TtftMs), Some(100.0));
}

#[test]
fn a_reply_that_ends_inside_the_window_has_no_window_rate() {
    let measured = measure(
        reasoned_reply(),
        &with_window(TokenWindow { from: 3, to: 12 }),
    );
    assert_eq!(measured.metrics.get(RequestMetric::WindowTps), None);
}
