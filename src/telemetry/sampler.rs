//! Samples one host, once or at its interval.

use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_util::sync::CancellationToken;

use super::probes::{self, HostReadings};
use super::shell::{Shell, ShellError};
use crate::plan::TelemetryHost;
use crate::prometheus::Series;
use crate::request_error::RequestError;
use crate::results::{TelemetrySample, ms};
use crate::server::{ControlClient, MetricsSource};
use crate::wire::clock::{self, Micros};
use crate::wire::{ConnectorError, ConnectorSettings};

const MAX_READINGS: usize = 512;
const TIMEOUT: Duration = Duration::from_secs(15);
/// The first sample under load comes this early, so that a short run has one.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
enum SampleError {
    #[error(transparent)]
    Shell(#[from] ShellError),
    #[error("no answer within {} seconds", TIMEOUT.as_secs())]
    TimedOut,
    #[error(transparent)]
    Connector(#[from] ConnectorError),
    #[error(transparent)]
    Page(#[from] RequestError),
}

/// Samples over one connection, which is opened again only if it breaks.
pub struct Sampler {
    name: String,
    host: TelemetryHost,
    shell: Option<Shell>,
}

impl Sampler {
    pub fn new(name: &str, host: &TelemetryHost) -> Self {
        Self {
            name: name.into(),
            host: host.clone(),
            shell: None,
        }
    }

    pub async fn read(&mut self) -> HostReadings {
        let mut readings = HostReadings::default();
        if let Err(error) = self.read_host(&mut readings).await {
            readings.errors.push(error.to_string());
        }
        if let Err(error) = self.read_page(&mut readings).await {
            readings.errors.push(error.to_string());
        }
        if readings.values.len() > MAX_READINGS {
            readings.values.truncate(MAX_READINGS);
            readings
                .errors
                .push(format!("only the first {MAX_READINGS} readings are kept"));
        }
        readings
    }

    /// One sample, as a record of the run whose times count from `origin`.
    pub async fn sample(&mut self, run: &str, origin: Micros) -> TelemetrySample {
        let at_ms = ms(clock::now() - origin);
        let readings = self.read().await;
        TelemetrySample {
            run: run.into(),
            host: self.name.clone(),
            at_ms,
            interval_ms: self.host.interval().as_secs_f64() * 1e3,
            values: readings.values,
            errors: readings.errors,
        }
    }

    /// Samples at the host's interval until `ended`, and once more then. A sample is never cut
    /// short, which would cost the connection.
    pub async fn sample_until(
        &mut self,
        ended: &CancellationToken,
        run: &str,
        origin: Micros,
        keep: impl Fn(TelemetrySample),
    ) {
        let period = self.host.interval();
        let mut ticks = interval_at(Instant::now() + period.min(FIRST_SAMPLE), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while ended.run_until_cancelled(ticks.tick()).await.is_some() {
            keep(self.sample(run, origin).await);
        }
        keep(self.sample(run, origin).await);
    }

    async fn read_host(&mut self, readings: &mut HostReadings) -> Result<(), SampleError> {
        if self.host.metrics_url.is_some() && self.host.destination().is_none() {
            return Ok(());
        }
        // The shell is put back only after a whole answer, so one that is cut short cannot confuse
        // the next.
        let mut shell = match self.shell.take() {
            Some(shell) => shell,
            None => Shell::open(self.host.destination())?,
        };
        let script = probes::script(&self.host);
        let output = timeout(TIMEOUT, shell.run(&script))
            .await
            .map_err(|_| SampleError::TimedOut)??;
        self.shell = Some(shell);
        readings.add_probe_output(&self.host, &output);
        Ok(())
    }

    async fn read_page(&self, readings: &mut HostReadings) -> Result<(), SampleError> {
        let Some(url) = &self.host.metrics_url else {
            return Ok(());
        };
        let settings = ConnectorSettings {
            url: url.clone(),
            connect_timeout: TIMEOUT,
            ..ConnectorSettings::default()
        };
        let page = MetricsSource::at_base(ControlClient::new(settings, TIMEOUT)?)
            .read()
            .await?;
        for (name, series) in &self.host.series {
            let value = Series::parse(series).and_then(|series| page.combined(&series));
            if value.is_none() {
                readings
                    .errors
                    .push(format!("the metrics page has no {series}"));
            }
            readings.values.insert(format!("series.{name}"), value);
        }
        Ok(())
    }
}
