//! Checks that a plan could run, without generating or tokenizing anything.

use indexmap::IndexSet;
use itertools::Itertools;

use super::endpoints::{open_target, problems_on};
use super::error::ExecutorError;
use super::requests::PromptSources;
use super::target::Target;
use crate::planner::CheckedPlan;
use crate::results::{Counter, Exit, Sensor};
use crate::telemetry::{HostReadings, Sampler};
use crate::text::{counted, with_commas};

#[derive(Clone, Copy)]
pub enum Health {
    Good,
    /// Something to know that is not a fault.
    Note,
    Bad(Exit),
}

const UNUSABLE: Health = Health::Bad(Exit::NoMeasurement);

/// What was found about one endpoint or host.
pub struct Checkup {
    pub subject: String,
    pub lines: Vec<(Health, String)>,
}

impl Checkup {
    fn new(kind: &str, name: &str) -> Self {
        Self {
            subject: format!("{kind} {name}"),
            lines: Vec::new(),
        }
    }

    fn add(&mut self, health: Health, text: impl ToString) {
        self.lines.push((health, text.to_string()));
    }
}

pub fn examine(plan: &CheckedPlan) -> Result<Vec<Checkup>, ExecutorError> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let sources = PromptSources::load(&plan.loaded, &plan.cells)?;
    let mut checkups = Vec::new();
    let names: IndexSet<&String> = plan.cells.iter().map(|cell| &cell.endpoint).collect();
    for name in names {
        checkups.push(runtime.block_on(examine_endpoint(name, plan, &sources)));
    }
    for (name, host) in &plan.loaded.plan.telemetry {
        let readings = runtime.block_on(async { Sampler::new(name, host).read().await });
        checkups.push(examine_host(name, readings));
    }
    Ok(checkups)
}

async fn examine_endpoint(name: &str, plan: &CheckedPlan, sources: &PromptSources) -> Checkup {
    let mut checkup = Checkup::new("endpoint", name);
    let target = match open_target(name, &plan.loaded, false).await {
        Ok(target) => target,
        Err(ExecutorError::Unreachable { .. })
            if plan.loaded.plan.endpoint[name].start.is_some() =>
        {
            checkup.add(Health::Note, "not running; the plan starts it");
            return checkup;
        }
        Err(error) => {
            checkup.add(Health::Bad(error.exit()), error);
            return checkup;
        }
    };
    let server = &target.server;
    checkup.add(Health::Good, server.info.summary());
    if !server.models.contains(&server.model) && server.serves(&server.model) {
        checkup.add(
            Health::Note,
            format!(
                "the server does not list `{}`, and may still serve it",
                server.info.model
            ),
        );
    }
    match (
        plan.loaded
            .refuse_any(&problems_on(&target, &plan.cells, sources)),
        target.max_context(),
    ) {
        (Err(error), _) => checkup.add(Health::Bad(Exit::WrongInput), error),
        (Ok(()), Some(limit)) => checkup.add(
            Health::Good,
            format!("every cell fits the limit of {} tokens", with_commas(limit)),
        ),
        (Ok(()), None) => checkup.add(
            Health::Note,
            "the server states no context limit; set `max_context` to have cells checked",
        ),
    }
    match target.monitor().state().await.busy {
        Some(0.0) => checkup.add(Health::Good, "idle"),
        Some(busy) => checkup.add(UNUSABLE, format!("busy with {busy} requests")),
        None => checkup.add(
            Health::Note,
            "it cannot say whether it is idle, so runs will record that as unverified",
        ),
    }
    examine_counters(&target, &mut checkup).await;
    if server.info.shows_cache_hits {
        checkup.add(Health::Good, "cache hits can be observed");
    } else {
        checkup.add(
            Health::Note,
            "cache hits may not be reported, so cold prompts begin with a nonce",
        );
    }
    checkup
}

async fn examine_counters(target: &Target, checkup: &mut Checkup) {
    match target.monitor().read_counters().await {
        Some(Ok(reading)) => {
            checkup.add(
                Health::Good,
                format!(
                    "counters: {}",
                    reading
                        .counters
                        .names()
                        .chain(reading.gauges.names())
                        .join(", ")
                ),
            );
            for (name, series) in &target.endpoint.series {
                let counter = Counter::Series(name);
                if reading
                    .counters
                    .get(counter)
                    .or(reading.gauges.get(counter))
                    .is_none()
                {
                    checkup.add(UNUSABLE, format!("the metrics page has no {series}"));
                }
            }
        }
        Some(Err(error)) => {
            let health = if target.endpoint.needs_metrics_page() {
                UNUSABLE
            } else {
                Health::Note
            };
            checkup.add(health, format!("no counters: {error}"));
        }
        None => checkup.add(
            Health::Note,
            "no counters, so other traffic cannot be detected",
        ),
    }
}

fn examine_host(name: &str, readings: HostReadings) -> Checkup {
    let mut checkup = Checkup::new("telemetry", name);
    if !readings.values.is_empty() {
        let gpus = readings
            .values
            .keys()
            .filter_map(|name| Sensor::PowerW.source_in(name))
            .count();
        checkup.add(
            Health::Good,
            format!(
                "{}, from {}",
                counted(readings.values.len(), "reading"),
                counted(gpus, "GPU")
            ),
        );
    }
    for error in readings.errors {
        checkup.add(UNUSABLE, error);
    }
    checkup
}
