//! Makes records by hand.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::analysis::analyse_run;
use crate::request_error::RequestErrorKind;
use crate::results::{
    Channel, Counters, Request, Run, RunObservations, RunSpec, TimelineBuilder, micros,
};

pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// A successful request that ends with its last event. An event is its time from the write in
/// milliseconds, the server's running count, and its channel.
pub fn request_with_events(events: &[(f64, u64, Channel)]) -> Request {
    let mut timeline = TimelineBuilder::default();
    for &(at_ms, count, channel) in events {
        timeline.push(micros(at_ms), Some(count), 4, channel);
    }
    let &(last_ms, tokens, _) = events.last().unwrap();
    Request {
        ok: true,
        start_ms: Some(0.0),
        e2e_ms: Some(last_ms),
        prompt_tokens: Some(100),
        output_tokens: Some(tokens),
        timeline: timeline.finish(Some(tokens)),
        ..Request::default()
    }
}

/// A request that was written on time, and got one token at each of `times_ms` after that.
pub fn answered(index: u64, start_ms: f64, times_ms: &[f64]) -> Request {
    let events: Vec<_> = (1..)
        .zip(times_ms)
        .map(|(count, &at_ms)| (at_ms, count, Channel::Answer))
        .collect();
    Request {
        index,
        scheduled_ms: start_ms,
        start_ms: Some(start_ms),
        ..request_with_events(&events)
    }
}

/// Five tokens, a tenth of a second apart.
pub fn regular(index: u64, start_ms: f64) -> Request {
    answered(index, start_ms, &[100.0, 200.0, 300.0, 400.0, 500.0])
}

/// A request that failed after a tenth of a second.
pub fn failed(index: u64, start_ms: f64, kind: RequestErrorKind) -> Request {
    Request {
        index,
        scheduled_ms: start_ms,
        start_ms: Some(start_ms),
        e2e_ms: Some(100.0),
        error: Some(kind.with_message("it broke")),
        ..Request::default()
    }
}

pub fn closed_loop(streams: u32) -> RunSpec {
    RunSpec {
        streams,
        ..RunSpec::default()
    }
}

pub fn analyse(spec: RunSpec, requests: &[Request]) -> Run {
    analyse_with(spec, Counters::default(), requests)
}

pub fn analyse_with(spec: RunSpec, counters: Counters, requests: &[Request]) -> Run {
    let observed = RunObservations {
        spec,
        counters,
        ..RunObservations::default()
    };
    analyse_run(observed, requests, &[]).unwrap()
}
