//! Checks that a plan could run, without generating or tokenizing anything.

use indexmap::IndexSet;

use super::Halt;
use super::sources::Sources;
use super::target::Target;
use super::watch::Watch;
use crate::metric::SERIES_PREFIX;
use crate::plan::LoadedPlan;
use crate::planner::Cell;
use crate::results::Exit;
use crate::telemetry::Sampler;
use crate::text::{counted, with_commas};

pub struct Finding {
    pub subject: String,
    pub words: String,
    /// None for something to know that is not a fault.
    pub exit: Option<Exit>,
}

pub async fn examine(loaded: &LoadedPlan, cells: &[Cell]) -> Result<Vec<Finding>, Halt> {
    let sources = Sources::load(loaded, cells).map_err(|problems| loaded.refuse(&problems))?;
    let mut findings = Vec::new();
    for name in cells
        .iter()
        .map(|cell| &cell.endpoint)
        .collect::<IndexSet<_>>()
    {
        let found = match Target::open(name, loaded, false).await {
            Ok(target) => endpoint(&target, loaded, cells, &sources).await,
            Err(Halt::NoMeasurement(_)) if loaded.plan.endpoint[name].start.is_some() => {
                vec![(None, "not running; the plan starts it".into())]
            }
            Err(halt) => vec![(Some(halt.exit()), halt.to_string())],
        };
        findings.extend(found.into_iter().map(|(exit, words)| Finding {
            subject: format!("endpoint {name}"),
            words,
            exit,
        }));
    }
    for (name, host) in &loaded.plan.telemetry {
        let sample = Sampler::new(name, host).sample().await;
        let gpus = sample
            .values
            .keys()
            .filter(|key| key.ends_with(".power_w"))
            .count();
        let read = (!sample.values.is_empty()).then(|| {
            (
                Exit::Passed,
                format!(
                    "{}, from {}",
                    counted(sample.values.len(), "reading"),
                    counted(gpus, "GPU")
                ),
            )
        });
        let found = read.into_iter().chain(
            sample
                .errors
                .into_iter()
                .map(|why| (Exit::NoMeasurement, why)),
        );
        findings.extend(found.map(|(exit, words)| Finding {
            subject: format!("telemetry {name}"),
            words,
            exit: Some(exit),
        }));
    }
    Ok(findings)
}

async fn endpoint(
    target: &Target,
    loaded: &LoadedPlan,
    cells: &[Cell],
    sources: &Sources,
) -> Vec<(Option<Exit>, String)> {
    let (facts, watch, fine, broken) = (
        &target.server.facts,
        Watch(target),
        Some(Exit::Passed),
        Some(Exit::NoMeasurement),
    );
    let mut found = vec![(fine, facts.summary())];
    if !target.server.models.contains(&target.server.model)
        && target.server.serves(&target.server.model)
    {
        found.push((
            None,
            format!(
                "the server does not list `{}`, and may still serve it",
                facts.model
            ),
        ));
    }
    found.push(
        match (
            &target.problems(cells, sources)[..],
            facts.max_context.or(target.endpoint.max_context),
        ) {
            ([], Some(limit)) => (
                fine,
                format!("every cell fits the limit of {} tokens", with_commas(limit)),
            ),
            ([], None) => (
                None,
                "the server states no context limit; set `max_context` to have cells checked"
                    .into(),
            ),
            (problems, _) => (Some(Exit::WrongInput), loaded.refuse(problems).to_string()),
        },
    );
    let look = watch.look().await;
    found.push(match look.busy {
        Some(0.0) => (fine, "idle".into()),
        Some(busy) => (broken, format!("busy with {busy} requests")),
        None => (
            None,
            "it cannot say whether it is idle, so runs will record that as unverified".into(),
        ),
    });
    let is_needed = target.endpoint.metrics_url.is_some() || !target.endpoint.series.is_empty();
    match watch.read().await {
        Some(Ok(reading)) => {
            let names: Vec<&String> = reading
                .counters
                .keys()
                .chain(reading.gauges.keys())
                .filter(|name| !name.starts_with("accepted_at"))
                .collect();
            found.push((
                fine,
                format!(
                    "counters: {}",
                    names
                        .iter()
                        .map(|name| name.as_str())
                        .collect::<Vec<_>>()
                        .join(", ")
                ),
            ));
            let absent = target
                .endpoint
                .series
                .iter()
                .filter(|(name, _)| !names.contains(&&format!("{SERIES_PREFIX}{name}")));
            found.extend(
                absent.map(|(_, series)| (broken, format!("the metrics page has no {series}"))),
            );
        }
        Some(Err(why)) => found.push((broken.filter(|_| is_needed), format!("no counters: {why}"))),
        None => found.push((
            None,
            "no counters, so other traffic cannot be detected".into(),
        )),
    }
    found.push(match facts.shows_cache_hits {
        true => (fine, "cache hits can be observed".into()),
        false => (
            None,
            "cache hits may not be reported, so cold prompts begin with a nonce".into(),
        ),
    });
    found
}
