//! Each cell's trend over many sittings, and the sittings at which it changed.

mod collect;
mod levels;
mod series;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

pub use self::collect::HistoryBuilder;
pub use self::series::Series;
use self::series::Step;
use super::server_changes::ServerIdentity;
use crate::json::Object;
use crate::metric::{Better, Figure};
use crate::results::Results;

/// The chance that a history with no change is said to have one, however many series it has.
const FALSE_ALARMS: f64 = 0.01;

#[derive(Serialize)]
pub struct History {
    /// Oldest first.
    pub sittings: Vec<SittingSummary>,
    pub series: Vec<Series>,
    /// Oldest first.
    pub changes: Vec<LevelChange>,
    /// Changes that only a series' latest sitting shows.
    pub unconfirmed: Vec<LevelChange>,
    /// What was passed over or was not whole, and why.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct SittingSummary {
    /// Its label, or else its file's name.
    pub label: String,
    pub time: String,
    pub commit: Option<String>,
    /// The family and version of each endpoint's server.
    pub servers: IndexMap<String, String>,
    pub simulated: bool,
    pub file: String,
    #[serde(skip)]
    identities: IndexMap<String, ServerIdentity>,
}

impl SittingSummary {
    fn of(results: &Results) -> Self {
        let one_run_each = results.runs.values().unique_by(|run| run.axis("endpoint"));
        let identities: IndexMap<String, ServerIdentity> = one_run_each
            .map(|run| {
                (
                    run.axis("endpoint").into(),
                    ServerIdentity::of(results, run),
                )
            })
            .collect();
        Self {
            label: results.name(),
            time: results.header.time.clone(),
            commit: results.header.git_commit.clone(),
            servers: identities
                .iter()
                .map(|(endpoint, server)| (endpoint.clone(), server.version()))
                .collect(),
            simulated: results.is_simulated(),
            file: results.path.display().to_string(),
            identities,
        }
    }

    /// The day on which it began.
    pub fn date(&self) -> &str {
        self.time.split(['T', ' ']).next().unwrap_or_default()
    }

    fn server_of(&self, cell: &Object) -> Option<&ServerIdentity> {
        self.identities.get(cell.get("endpoint")?.as_str()?)
    }
}

/// A series' move from one level to another.
#[derive(Serialize)]
pub struct LevelChange {
    pub cell: Object,
    pub metric: Figure,
    /// As a share of the old level. Null if that is 0.
    pub change: Option<f64>,
    pub from: f64,
    pub to: f64,
    /// Null for a figure that has no better direction.
    pub worse: Option<bool>,
    /// The label of the first sitting at the new level.
    pub first: String,
    /// That sitting's place in the history.
    pub sitting: usize,
    /// How its server differs from that of the sitting before it.
    pub server_changes: Vec<String>,
}

impl LevelChange {
    fn new(series: &Series, step: &Step, sittings: &[SittingSummary]) -> Self {
        let first = &sittings[step.first];
        let servers = sittings[step.before]
            .server_of(&series.cell)
            .zip(first.server_of(&series.cell));
        let better = series.metric.better();
        Self {
            cell: series.cell.clone(),
            metric: series.metric.clone(),
            change: Some((step.to - step.from) / step.from.abs()).filter(|share| share.is_finite()),
            from: step.from,
            to: step.to,
            worse: (better != Better::Neither).then(|| better.loss(step.to - step.from) > 0.0),
            first: first.label.clone(),
            sitting: step.first,
            server_changes: servers
                .map(|(old, new)| old.changes_to(new))
                .unwrap_or_default(),
        }
    }
}

impl History {
    fn new(sittings: Vec<SittingSummary>, mut series: Vec<Series>) -> Self {
        let false_alarms = FALSE_ALARMS / series.len() as f64;
        let mut changes = Vec::new();
        let mut unconfirmed = Vec::new();
        for series in &mut series {
            for step in series.analyse(false_alarms) {
                let list = if step.is_confirmed {
                    &mut changes
                } else {
                    &mut unconfirmed
                };
                list.push(LevelChange::new(series, &step, &sittings));
            }
        }
        changes.sort_by_key(|change| change.sitting);
        unconfirmed.sort_by_key(|change| change.sitting);
        Self {
            sittings,
            series,
            changes,
            unconfirmed,
            notes: Vec::new(),
        }
    }

    /// The confirmed changes of one series.
    pub fn changes_in(&self, series: &Series) -> impl Iterator<Item = &LevelChange> {
        self.changes.iter().filter(move |change| {
            change.metric == series.metric
                && change.cell == series.cell
                && series
                    .points
                    .iter()
                    .any(|point| point.sitting == change.sitting)
        })
    }
}
