//! The plan's servers over one invocation: checking them before any load, and starting and stopping those it manages.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Halt;
use super::commands::{self, Started};
use super::live::LiveStatus;
use super::sizing::SizedWorkload;
use super::sources::{Sources, variant, voices};
use super::target::{Target, http_for};
use crate::plan::{LoadedPlan, Problem, Timeouts};
use crate::planner::Cell;
use crate::prompt::PromptKey;
use crate::server::ServerInfo;
use crate::text::with_commas;

pub struct Servers<'a> {
    loaded: &'a LoadedPlan,
    cells: &'a [Cell],
    rehearsal: bool,
    live: Arc<LiveStatus>,
    sources: Sources,
    targets: IndexMap<String, Arc<Target>>,
    voices: HashMap<(String, String), Arc<SizedWorkload>>,
    /// Managed endpoints may share a machine, so only one runs at a time.
    started: Option<Started>,
    starts: usize,
}

impl<'a> Servers<'a> {
    pub fn new(
        loaded: &'a LoadedPlan,
        cells: &'a [Cell],
        rehearsal: bool,
        live: Arc<LiveStatus>,
    ) -> Self {
        let (sources, targets, voices) = Default::default();
        Self {
            loaded,
            cells,
            rehearsal,
            live,
            sources,
            targets,
            voices,
            started: None,
            starts: 0,
        }
    }

    pub fn is_managed(&self, name: &str) -> bool {
        let endpoint = &self.loaded.plan.endpoint[name];
        !self.rehearsal
            && !endpoint.is_simulated()
            && (endpoint.start.is_some() || endpoint.stop.is_some())
    }

    /// How many times a server has been started.
    pub fn starts(&self) -> usize {
        self.starts
    }

    pub fn facts(&self) -> IndexMap<String, ServerInfo> {
        self.targets
            .iter()
            .map(|(name, target)| (name.clone(), target.server.facts.clone()))
            .collect()
    }

    /// Raises the limit on open files, and refuses a plan that would still pass it.
    pub fn check_descriptors(&self, shards: u32) -> Result<(), Halt> {
        const SPARE: u64 = 64;
        let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
        let needed = |cell: &Cell| {
            let streams = cell.heaviest().streams().div_ceil(shards)
                + cell
                    .bench
                    .background
                    .as_ref()
                    .map_or(0, |background| background.streams());
            let is_simulated =
                self.rehearsal || self.loaded.plan.endpoint[&cell.endpoint].is_simulated();
            u64::from(streams) * if is_simulated { 2 } else { 1 } + SPARE
        };
        let Some(cell) = self
            .cells
            .iter()
            .max_by_key(|cell| needed(cell))
            .filter(|cell| needed(cell) > limit)
        else {
            return Ok(());
        };
        let why = format!(
            "{} streams need {} open files, and the limit is {}",
            with_commas(cell.heaviest().streams().into()),
            with_commas(needed(cell)),
            with_commas(limit)
        );
        Err(self
            .loaded
            .refuse(&[
                Problem::at(&["bench", &cell.bench_name, "concurrency"], why)
                    .help("raise it with `ulimit -n`, or lower `concurrency`"),
            ])
            .into())
    }

    /// Reads every input, and checks every server that is already up.
    pub async fn open(&mut self) -> Result<(), Halt> {
        self.live.stage("reading the plan's inputs");
        self.sources = Sources::load(self.loaded, self.cells)
            .map_err(|problems| self.loaded.refuse(&problems))?;
        let names: IndexSet<&String> = self
            .cells
            .iter()
            .map(|cell| &cell.endpoint)
            .filter(|name| !self.is_managed(name))
            .collect();
        for name in names {
            self.check(name).await?;
        }
        Ok(())
    }

    async fn check(&mut self, name: &str) -> Result<(), Halt> {
        self.live.stage("checking the server");
        let mut target = Target::open(name, self.loaded, self.rehearsal).await?;
        let problems = target.problems(self.cells, &self.sources);
        if !problems.is_empty() {
            return Err(self.loaded.refuse(&problems).into());
        }
        target.greet().await?;
        self.targets.insert(name.into(), Arc::new(target));
        // One prompt of each size shows an instruction that is too long, or a corpus that is too short.
        for cell in self.cells.iter().filter(|cell| cell.endpoint == name) {
            let (_, cast) = self.cast(cell).await;
            for (voice, (_, context)) in cast
                .iter()
                .zip(voices(cell))
                .filter(|(voice, _)| voice.tokenizes())
            {
                let key = PromptKey {
                    context,
                    rep: 0,
                    index: 0,
                    purpose: "",
                };
                for key in voice
                    .prefix_of(key)
                    .map(|(prefix, _)| prefix)
                    .into_iter()
                    .chain([key])
                {
                    voice.fit(key, None).await?;
                }
            }
        }
        Ok(())
    }

    /// An endpoint's server, started first if the plan manages it.
    pub async fn target(&mut self, name: &str) -> Result<Arc<Target>, Halt> {
        if self
            .started
            .as_ref()
            .is_some_and(|started| started.name != name)
        {
            self.stop().await?;
        }
        if self.is_managed(name) && self.started.is_none() {
            self.live.stage("starting the server");
            let (endpoint, failed) = (&self.loaded.plan.endpoint[name], |why| {
                Halt::failed(format!("endpoint `{name}`: {why}"))
            });
            let http = http_for(
                name,
                endpoint,
                endpoint.url.as_deref().unwrap_or_default(),
                self.loaded,
            )?;
            let started = Started::launch(name, endpoint, http, self.loaded.folder())
                .await
                .map_err(failed)?;
            self.starts += 1;
            self.started
                .insert(started)
                .until_ready(self.starts > 1)
                .await
                .map_err(failed)?;
            if !self.targets.contains_key(name) {
                self.check(name).await?;
            }
        }
        Ok(self.targets[name].clone())
    }

    /// A cell's server, which must be up, and a voice for each of its workloads.
    pub async fn cast(&mut self, cell: &Cell) -> (Arc<Target>, Vec<Arc<SizedWorkload>>) {
        let (target, mut cast) = (self.targets[&cell.endpoint].clone(), Vec::new());
        for (part, _) in voices(cell) {
            let key = (cell.endpoint.clone(), variant(part));
            if !self.voices.contains_key(&key) {
                self.voices.insert(
                    key.clone(),
                    Arc::new(SizedWorkload::new(&target, part, self.sources.get(part)).await),
                );
            }
            cast.push(self.voices[&key].clone());
        }
        (target, cast)
    }

    /// The server stays in `started` until it has stopped, so that an interruption here does not lose it.
    async fn stop(&mut self) -> Result<(), Halt> {
        let Some(started) = &mut self.started else {
            return Ok(());
        };
        self.live.stage("stopping the server");
        let stopped = started.stop(self.loaded.folder()).await;
        self.started = None;
        stopped.map_err(Halt::NoMeasurement)
    }

    pub async fn close(mut self) -> Result<(), Halt> {
        let stopped = self
            .stop()
            .await
            .map_err(|halt| Halt::Untidy(halt.to_string()));
        let Some(words) = self
            .loaded
            .plan
            .finally
            .as_ref()
            .filter(|_| !self.rehearsal)
        else {
            return stopped;
        };
        self.live.stage("running `finally`");
        let patience = self
            .loaded
            .plan
            .endpoint
            .values()
            .map(|endpoint| endpoint.timeout.ready.0)
            .max()
            .unwrap_or(Timeouts::default().ready.0);
        commands::complete("finally", words, self.loaded.folder(), patience)
            .await
            .map_err(Halt::Untidy)
            .and(stopped)
    }
}
