//! Watches a server around a run: whether it is idle, its counters and its gauges.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::counters::CounterReading;
use super::detect::Server;
use crate::plan::Endpoint;
use crate::request_error::RequestError;
use crate::results::{Counter, CounterValues};

const DEFAULT_POLL: Duration = Duration::from_secs(1);
/// The first reading of the gauges comes this early, so that a short run has one.
const FIRST_POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(25);
/// Counters that stay still for this long have settled.
const SETTLED_AFTER: Duration = Duration::from_millis(250);
/// The longest wait for a server to publish what it has done, or to notice a cancelled request.
const MAX_SETTLING: Duration = Duration::from_secs(5);

pub struct Monitor<'a> {
    pub server: &'a Server,
    pub endpoint: &'a Endpoint,
}

#[derive(Default)]
pub struct ServerState {
    /// Requests running or waiting. None if the server cannot say.
    pub busy: Option<f64>,
    pub counters: Option<CounterValues>,
    /// Why its Prometheus page could not be read.
    pub page_error: Option<RequestError>,
}

impl ServerState {
    /// None if the server cannot say.
    pub fn is_idle(&self) -> Option<bool> {
        self.busy.map(|busy| busy == 0.0)
    }

    /// What the counter of output tokens should read after `more`. One that has not appeared yet is
    /// still at zero.
    pub fn output_tokens_after(&self, more: u64) -> Option<f64> {
        let counters = self.counters.as_ref()?;
        Some(counters.get(Counter::OutputTokens).unwrap_or_default() + more as f64)
    }
}

impl Monitor<'_> {
    /// None if the server is not known to have a Prometheus page.
    pub async fn read_counters(&self) -> Option<Result<CounterReading, RequestError>> {
        let page = self.server.metrics_page().await?;
        Some(page.map(|page| {
            CounterReading::of(&page, self.server.family().series(), &self.endpoint.series)
        }))
    }

    pub async fn state(&self) -> ServerState {
        let busy = self.server.family().busy(&self.server.client);
        let (reading, busy) = tokio::join!(self.read_counters(), busy);
        let mut state = ServerState {
            busy,
            ..ServerState::default()
        };
        match reading {
            Some(Ok(reading)) => {
                state.busy = busy.or(reading.busy);
                state.counters = Some(reading.counters);
            }
            Some(Err(error)) => state.page_error = Some(error),
            None => {}
        }
        state
    }

    /// Waits for the server to be idle, for as long as the endpoint allows. The last state says
    /// whether it was.
    pub async fn wait_until_idle(&self) -> ServerState {
        let deadline = Instant::now() + self.endpoint.timeout.idle.0;
        let mut pause = RETRY;
        loop {
            let state = self.state().await;
            if state.is_idle() != Some(false) || Instant::now() >= deadline {
                return state;
            }
            sleep(pause.min(deadline - Instant::now())).await;
            pause = (pause * 2).min(DEFAULT_POLL);
        }
    }

    /// Waits for the counters to catch up: until the output tokens reach `expected`, or else stay
    /// still.
    pub async fn wait_until_settled(&self, expected: Option<f64>) -> ServerState {
        let began = Instant::now();
        let mut last_count = None;
        let mut last_change = began;
        loop {
            let state = self.state().await;
            let count = state
                .counters
                .as_ref()
                .and_then(|counters| counters.get(Counter::OutputTokens));
            if count != last_count {
                last_count = count;
                last_change = Instant::now();
            }
            let has_caught_up =
                count.is_none_or(|count| expected.is_some_and(|expected| count >= expected));
            let has_settled = has_caught_up || last_change.elapsed() >= SETTLED_AFTER;
            let is_busy = state.is_idle() == Some(false);
            if (has_settled && !is_busy) || began.elapsed() >= MAX_SETTLING {
                return state;
            }
            sleep(RETRY).await;
        }
    }

    /// Keeps the highest reading of each gauge, until it is dropped.
    pub async fn track_peaks(&self, peaks: &mut CounterValues) -> Infallible {
        let period = self.endpoint.poll.map_or(DEFAULT_POLL, |poll| poll.0);
        let mut ticks = interval_at(Instant::now() + period.min(FIRST_POLL), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if let Some(Ok(reading)) = self.read_counters().await {
                peaks.raise_to(reading.gauges);
            }
        }
    }
}
