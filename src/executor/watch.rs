//! Watches the server and its hosts around a run: idleness, counters, gauges and telemetry.

use std::convert::Infallible;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::target::Target;
use crate::results::{Telemetry, ms};
use crate::server::CounterReading;
use crate::telemetry::Sampler;
use crate::wire::clock::{self, Micros};

const DEFAULT_POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(25);
/// Counters that stay still for this long have settled.
const STILL: Duration = Duration::from_millis(250);
/// The longest wait for a server to publish what it has done, or to notice a cancelled request.
const MAX_SETTLING: Duration = Duration::from_secs(5);

pub struct Watch<'a>(pub &'a Target);

/// One look at a server.
#[derive(Default)]
pub struct Look {
    /// Requests running or waiting. None if the server cannot say.
    pub busy: Option<f64>,
    pub counters: Option<IndexMap<String, f64>>,
    /// Why its Prometheus page could not be read.
    pub trouble: Option<String>,
}

impl Look {
    /// A counter that has not appeared yet is still at zero.
    pub fn output_tokens(&self) -> Option<f64> {
        self.counters
            .as_ref()
            .map(|counters| counters.get("output_tokens").copied().unwrap_or_default())
    }
}

impl Watch<'_> {
    pub async fn read(&self) -> Option<Result<CounterReading, String>> {
        let Target {
            server, endpoint, ..
        } = self.0;
        let page = server.page().await?.map_err(|fault| fault.message);
        Some(page.map(|page| CounterReading::of(&page, server.family().series(), &endpoint.series)))
    }

    pub async fn look(&self) -> Look {
        let server = &self.0.server;
        let (reading, busy) = tokio::join!(self.read(), server.family().busy(&server.http));
        match reading {
            Some(Ok(reading)) => Look {
                busy: busy.or(reading.busy),
                counters: Some(reading.counters),
                trouble: None,
            },
            other => Look {
                busy,
                counters: None,
                trouble: other.and_then(Result::err),
            },
        }
    }

    /// Waits for the server to be idle, for as long as the endpoint allows. The last look says whether it was.
    pub async fn until_idle(&self) -> Look {
        let (deadline, mut pause) = (Instant::now() + self.0.endpoint.timeout.idle.0, RETRY);
        loop {
            let look = self.look().await;
            if look.busy.is_none_or(|busy| busy == 0.0) || Instant::now() >= deadline {
                return look;
            }
            sleep(pause.min(deadline - Instant::now())).await;
            pause = (pause * 2).min(DEFAULT_POLL);
        }
    }

    /// Waits for the counters to catch up: until the output tokens reach `expected`, or else stay still.
    pub async fn settled(&self, expected: Option<f64>) -> Look {
        let (began, mut last) = (Instant::now(), (Instant::now(), None));
        loop {
            let look = self.look().await;
            let counted = look
                .counters
                .as_ref()
                .and_then(|counters| counters.get("output_tokens").copied());
            if counted != last.1 {
                last = (Instant::now(), counted);
            }
            let has_caught_up = counted.is_none()
                || counted
                    .zip(expected)
                    .is_some_and(|(counted, expected)| counted >= expected);
            let is_idle = look.busy.is_none_or(|busy| busy == 0.0);
            if (is_idle && (has_caught_up || last.0.elapsed() >= STILL))
                || began.elapsed() >= MAX_SETTLING
            {
                return look;
            }
            sleep(RETRY).await;
        }
    }

    /// Keeps the highest reading of each gauge, until it is dropped.
    pub async fn peaks(&self, peaks: &mut IndexMap<String, f64>) -> Infallible {
        let period = self.0.endpoint.poll.map_or(DEFAULT_POLL, |poll| poll.0);
        let mut ticks = interval_at(Instant::now() + period.min(STILL), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            for (name, value) in self
                .read()
                .await
                .and_then(Result::ok)
                .into_iter()
                .flat_map(|reading| reading.gauges)
            {
                peaks
                    .entry(name)
                    .and_modify(|peak| *peak = peak.max(value))
                    .or_insert(value);
            }
        }
    }
}

pub async fn sample(sampler: &mut Sampler, run: &str, origin: Micros) -> Telemetry {
    let (at, sample) = (clock::now(), sampler.sample().await);
    let interval_ms = sampler.host.interval().as_secs_f64() * 1e3;
    Telemetry {
        run: run.into(),
        host: sampler.name.clone(),
        at_ms: ms(at - origin),
        interval_ms,
        values: sample.values,
        errors: sample.errors,
    }
}

/// Samples a host at its interval until `ended`, and once more then. A sample is never cut short, which would
/// cost the connection.
pub async fn keep_sampling(
    sampler: &mut Sampler,
    run: &str,
    origin: Micros,
    ended: &CancellationToken,
    keep: impl Fn(Telemetry),
) {
    let period = sampler.host.interval();
    let mut ticks = interval_at(Instant::now() + period.min(DEFAULT_POLL), period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let is_last = ended.run_until_cancelled(ticks.tick()).await.is_none();
        keep(sample(sampler, run, origin).await);
        if is_last {
            return;
        }
    }
}
