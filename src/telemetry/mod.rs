//! Samples of a host's memory, GPUs, processes and network, taken locally or over the system's `ssh`.

mod probes;
mod shell;

use std::time::Duration;

use indexmap::IndexMap;

use self::shell::Shell;
use crate::http_url::parse_url;
use crate::plan::TelemetryHost;
type Host = TelemetryHost;
use crate::server::{Http, Series};
use crate::wire::{Connector, ConnectorSettings};

const MAX_VALUES: usize = 512;
const PATIENCE: Duration = Duration::from_secs(15);

impl TelemetryHost {
    /// What is wrong, each with its key.
    pub fn problems(&self) -> Vec<(&'static str, String)> {
        let is_plain = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-@:/[]".contains(c))
        };
        let is_destination = |text: &str| {
            is_plain(text) && !text.split(['@', '/']).any(|part| part.starts_with('-'))
        };
        let rules = [
            (
                self.destination().is_none_or(is_destination),
                "ssh",
                "give a host such as `user@gpu1`; options belong in ~/.ssh/config",
            ),
            (
                self.interval() >= Duration::from_millis(100),
                "interval",
                "`interval` must be at least \"100ms\"",
            ),
            (
                self.metrics_url.is_some() != self.series.is_empty(),
                "series",
                "`metrics_url` and `series` go together",
            ),
            (
                self.series
                    .values()
                    .all(|series| Series::parse(series).is_some()),
                "series",
                "a series is a name, then any labels in braces",
            ),
        ];
        let url = self
            .metrics_url
            .as_deref()
            .and_then(|url| parse_url(url).err())
            .map(|why| ("metrics_url", why.to_string()));
        rules
            .into_iter()
            .filter(|(holds, ..)| !holds)
            .map(|(_, key, why)| (key, why.to_owned()))
            .chain(url)
            .collect()
    }
}

#[derive(Default)]
pub struct Sample {
    pub values: IndexMap<String, Option<f64>>,
    pub errors: Vec<String>,
}

/// Samples one host over one connection, which is opened again only if it breaks.
pub struct Sampler {
    pub name: String,
    pub host: Host,
    shell: Option<Shell>,
}

impl Sampler {
    pub fn new(name: &str, host: &Host) -> Self {
        Self {
            name: name.into(),
            host: host.clone(),
            shell: None,
        }
    }

    pub async fn sample(&mut self) -> Sample {
        let mut sample = Sample::default();
        if self.host.metrics_url.is_none() || self.host.destination().is_some() {
            match tokio::time::timeout(PATIENCE, self.run_probes()).await {
                Ok(Ok(output)) => probes::parse(&self.host, &output, &mut sample),
                Ok(Err(why)) => sample.errors.push(why),
                Err(_) => sample
                    .errors
                    .push(format!("no answer within {} seconds", PATIENCE.as_secs())),
            }
        }
        if let Err(why) = self.read_page(&mut sample).await {
            sample.errors.push(why);
        }
        if sample.values.len() > MAX_VALUES {
            sample.values.truncate(MAX_VALUES);
            sample
                .errors
                .push(format!("only the first {MAX_VALUES} readings are kept"));
        }
        sample
    }

    /// The shell is put back only after a whole answer, so one that is cut short cannot confuse the next.
    async fn run_probes(&mut self) -> Result<String, String> {
        let mut shell = self
            .shell
            .take()
            .map_or_else(|| Shell::open(self.host.destination()), Ok)?;
        let output = shell.run(&probes::script(&self.host)).await?;
        self.shell = Some(shell);
        Ok(output)
    }

    async fn read_page(&self, sample: &mut Sample) -> Result<(), String> {
        let Some(url) = &self.host.metrics_url else {
            return Ok(());
        };
        let http = Http::new(
            Connector::new(ConnectorSettings {
                url: url.clone(),
                connect_timeout: PATIENCE,
                ..ConnectorSettings::default()
            })
            .map_err(|error| error.to_string())?,
        )?
        .within(PATIENCE);
        let page = http
            .page(&http.link.base)
            .await
            .map_err(|fault| fault.message)?;
        for (name, series) in &self.host.series {
            let value = Series::parse(series).and_then(|series| page.sum(&series));
            sample.errors.extend(
                value
                    .is_none()
                    .then(|| format!("the metrics page has no {series}")),
            );
            sample.values.insert(format!("series.{name}"), value);
        }
        Ok(())
    }
}
