//! Rates of replies whose events carry no running count.

use super::records::{analyse, closed_loop};
use crate::analysis::measure;
use crate::metric::{RequestMetric, RunMetric};
use crate::results::Channel::{self, Answer, Reasoning, ToolCall};
use crate::results::{CountSource, Flag, Request, RunSpec, TimelineBuilder};

/// Events of these sizes in bytes, 100 ms apart, and a final count.
fn reply(events: &[(usize, Channel)], tokens: u64) -> Request {
    let mut timeline = TimelineBuilder::default();
    for (step, &(bytes, channel)) in (1..).zip(events) {
        timeline.push(step * 100_000, None, bytes, channel);
    }
    Request {
        ok: true,
        start_ms: Some(0.0),
        e2e_ms: Some(events.len() as f64 * 100.0),
        finish: Some("length".into()),
        output_tokens: Some(tokens),
        output_bytes: Some(events.iter().map(|(bytes, _)| *bytes as u64).sum()),
        timeline: timeline.finish(Some(tokens)),
        ..Request::default()
    }
}

fn with_reasoning(mut request: Request, tokens: u64) -> Request {
    request.reasoning_tokens = Some(tokens);
    request.sources.reasoning = Some(CountSource::Usage);
    request
}

#[track_caller]
fn assert_decodes(request: Request, rate: Option<f64>, flags: &[Flag]) {
    let measured = measure(request, &RunSpec::default());
    assert_eq!(measured.metrics.get(RequestMetric::DecodeTps), rate);
    assert_eq!(measured.request.flags, flags);
}

#[test]
fn batched_events_share_the_count_by_their_bytes() {
    // One token, and then 50 in each of two events.
    let batched = reply(&[(4, Answer), (200, Answer), (200, Answer)], 101);
    assert_decodes(batched, Some(500.0), &[]);
}

#[test]
fn single_tokens_count_alike_whatever_their_length_and_the_end_token_is_left_out() {
    let events = [(12, Answer), (1, Answer), (2, Answer)];
    assert_decodes(reply(&events, 3), Some(10.0), &[]);
    let stopped = Request {
        finish: Some("stop".into()),
        ..reply(&events, 4)
    };
    assert_decodes(stopped, Some(10.0), &[]);
}

#[test]
fn hidden_reasoning_is_in_no_rate_of_the_stream() {
    let request = with_reasoning(reply(&[(4, Answer); 11], 411), 400);
    assert_decodes(request.clone(), Some(10.0), &[Flag::HiddenReasoning]);
    let run = analyse(closed_loop(1), &[request]);
    assert_eq!(run.metrics.of_run(RunMetric::OutputTps), Some(373.64));
    assert_eq!(run.metrics.of_run(RunMetric::SpanTps), None);
}

#[test]
fn reasoning_that_is_streamed_as_the_answer_is_not_hidden() {
    assert_decodes(
        with_reasoning(reply(&[(4, Answer); 11], 11), 8),
        Some(10.0),
        &[],
    );
    assert_decodes(
        with_reasoning(reply(&[(16, Answer); 20], 80), 40),
        Some(40.0),
        &[],
    );
}

#[test]
fn reasoning_that_cannot_be_placed_gives_no_decode_rate() {
    // The text could be the answer's 60 tokens, or all 80.
    assert_decodes(
        with_reasoning(reply(&[(15, Answer); 20], 80), 20),
        None,
        &[Flag::CountExceedsText],
    );

    // A line end, a silence as long as the reasoning, and then the answer.
    let mut timeline = TimelineBuilder::default();
    for step in [1].into_iter().chain(61..70) {
        timeline.push(step * 100_000, None, 4, Answer);
    }
    let early = Request {
        timeline: timeline.finish(Some(70)),
        ..reply(&[(4, Answer); 10], 70)
    };
    assert_decodes(with_reasoning(early, 60), None, &[Flag::CountExceedsText]);
}

#[test]
fn a_few_tokens_without_text_do_not_make_events_into_batches() {
    let events = [[(12, Reasoning); 30], [(1, Answer); 30]].concat();
    let measured = measure(reply(&events, 63), &RunSpec::default());
    assert_eq!(measured.metrics.get(RequestMetric::AnswerTps), Some(10.5));
}

#[test]
fn each_channel_shares_its_own_count() {
    let events = [(40, Reasoning), (40, Reasoning), (4, Answer), (4, Answer)];
    let measured = measure(with_reasoning(reply(&events, 22), 20), &RunSpec::default());
    assert_eq!(
        measured.metrics.get(RequestMetric::ReasoningTps),
        Some(100.0)
    );
    assert_eq!(measured.metrics.get(RequestMetric::AnswerTps), Some(10.0));
}

#[test]
fn tokens_that_were_held_back_or_summarised_give_no_decode_rate() {
    let mut call = reply(&[(1, ToolCall); 10], 40);
    call.tool_calls = vec!["f".into()];
    assert_decodes(call.clone(), None, &[Flag::CountExceedsText]);
    // They were still generated.
    let run = analyse(closed_loop(1), &[call]);
    assert_eq!(run.metrics.of_run(RunMetric::OutputTps), Some(40.0));

    let mut wrapped = reply(&[(4, ToolCall); 15], 40);
    wrapped.tool_calls = vec!["f".into()];
    assert_decodes(wrapped, None, &[Flag::CountExceedsText]);

    let long_summary = [[(20, Reasoning); 20], [(4, Answer); 20]].concat();
    assert_decodes(
        with_reasoning(reply(&long_summary, 100), 80),
        None,
        &[Flag::CountExceedsText],
    );
    let summarised = reply(&[(20, Reasoning), (4, Answer), (4, Answer)], 502);
    assert_decodes(
        with_reasoning(summarised, 500),
        None,
        &[Flag::CountExceedsText],
    );
}

#[test]
fn a_count_that_cannot_be_right_gives_no_rate_at_all() {
    let mut over_cap = reply(&[(4, Answer); 80], 80);
    over_cap.asked.max_tokens = Some(8);
    let uncounted_reasoning = [[(4, Reasoning); 10], [(4, Answer); 10]].concat();
    for (request, flag) in [
        (over_cap, Flag::OverCap),
        (reply(&[(4, Answer); 4], 100_000), Flag::CountExceedsText),
        (reply(&uncounted_reasoning, 10), Flag::CountOmitsReasoning),
    ] {
        assert_decodes(request.clone(), None, &[flag]);
        let run = analyse(closed_loop(1), &[request]);
        assert_eq!(run.metrics.of_run(RunMetric::OutputTps), None);
        assert!(
            run.warnings[0].contains("rates are unknown"),
            "{:?}",
            run.warnings
        );
    }
}
