//! One invocation: the checks before any load, each bench's runs in turn, and the tidying after.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::cache_isolation::IsolationPolicy;
use super::load::workers::Workers;
use super::peers::Peers;
use super::request::RunContext;
use super::request_source::RequestSource;
use super::run::Stages;
use super::scheduler::{Scheduler, Step, is_settled, modelled_seconds, rehearsal_speed};
use super::servers::Servers;
use super::{Halt, Invocation, Output, ResultsFile, unless};
use crate::analysis::{self, RunAnalysis};
use crate::hash::sha256;
use crate::planner::{Cell, Mix, ShardShare, describe, terms, varying_axes, wording};
use crate::results::{
    self, Record, Request, Results, Run, ServerRecord, Status, Telemetry, Writer,
};
use crate::telemetry::Sampler;
use crate::wire::{ConnectionPool, clock};

pub struct Session<'a> {
    order: Invocation<'a>,
    workers: Workers,
    cancel: CancellationToken,
    servers: Servers<'a>,
    peers: Peers,
    samplers: Vec<Sampler>,
    /// The endpoints that have had a run.
    met: HashSet<String>,
    /// The rungs that have had their warm-up since their server started.
    warmed: HashSet<(usize, String)>,
    /// The axes that tell each bench's cells apart.
    axes: HashMap<&'a str, Vec<String>>,
}

impl<'a> Session<'a> {
    pub fn new(order: Invocation<'a>, workers: Workers, cancel: CancellationToken) -> Self {
        let is_local = |host: &crate::plan::TelemetryHost| {
            host.destination().is_none() && host.metrics_url.is_none()
        };
        let leads = order
            .meeting
            .as_ref()
            .is_none_or(|meeting| meeting.index == 0);
        let hosts = order
            .loaded
            .plan
            .telemetry
            .iter()
            .filter(|(_, host)| leads && (!order.rehearsal || is_local(host)));
        let axes = benches(order.cells).map(|cells| {
            let searched = cells[0]
                .bench
                .search
                .map(|search| search.axis.name().to_owned());
            (
                cells[0].bench_name.as_str(),
                varying_axes(cells.iter().map(|cell| &cell.axes))
                    .into_iter()
                    .chain(searched)
                    .collect(),
            )
        });
        Self {
            samplers: hosts.map(|(name, host)| Sampler::new(name, host)).collect(),
            servers: Servers::new(
                order.loaded,
                order.cells,
                order.rehearsal,
                order.live.clone(),
            ),
            axes: axes.collect(),
            order,
            workers,
            cancel,
            peers: Peers::default(),
            met: HashSet::new(),
            warmed: HashSet::new(),
        }
    }

    pub async fn perform(
        &mut self,
        output: Output,
        ledger: &mut Option<ResultsFile>,
    ) -> Result<(), Halt> {
        let output = match output {
            Output::Resumed(resumed) => ledger.replace(*resumed).and(None),
            Output::New(path, header) => Some((path, header)),
        };
        let shards = self
            .order
            .meeting
            .as_ref()
            .map_or(1, |meeting| meeting.count);
        self.servers.check_descriptors(shards)?;
        if let Some(meeting) = self.order.meeting.clone() {
            self.order.live.stage("waiting for the other shards");
            self.peers = Peers::join(meeting, &self.cancel).await?;
        }
        unless(&self.cancel, self.servers.open()).await?;
        if let Some((path, mut header)) = output {
            (header.servers, header.shard) = (self.servers.facts(), self.peers.shard());
            header.simulated = header.servers.values().any(|facts| facts.simulated);
            let unwritable = |error: results::WriteError| Halt::Refused(error.to_string());
            let mut writer = Writer::create(&path).map_err(unwritable)?;
            writer.write(Record::Header(&header))?;
            *ledger = Some(ResultsFile {
                writer,
                results: Results::new(&path, *header),
            });
        }
        let Some(ledger) = ledger else { return Ok(()) };
        self.plan_progress(&ledger.results);
        for cells in benches(self.order.cells) {
            match self.bench(cells, ledger).await {
                // Exit code 2 promises that no load was sent.
                Err(Halt::Refused(why))
                    if ledger.results.runs.values().any(|run| run.requests > 0) =>
                {
                    return Err(Halt::NoMeasurement(why));
                }
                performed => performed?,
            }
        }
        Ok(())
    }

    /// Stops what was started and runs `finally`, however the plan ended.
    pub async fn close(self, performed: Result<(), Halt>) -> Result<(), Halt> {
        performed
            .as_ref()
            .err()
            .into_iter()
            .for_each(|halt| self.peers.leave(&halt.to_string()));
        let closed = self.servers.close().await;
        if let (Err(_), Err(also)) = (&performed, &closed) {
            self.order.live.note(also.to_string());
        }
        performed.and(closed)
    }

    fn weight(&self, cell: &Cell) -> f64 {
        static MODEL: std::sync::LazyLock<crate::plan::SimSettings> =
            std::sync::LazyLock::new(Default::default);
        modelled_seconds(cell, &MODEL)
    }

    fn plan_progress(&self, results: &Results) {
        let planned = self
            .order
            .cells
            .iter()
            .flat_map(|cell| (0..cell.bench.reps().min).map(move |rep| (cell, rep)));
        let left: Vec<f64> = planned
            .filter(|(cell, rep)| !is_settled(results, cell, *rep))
            .map(|(cell, _)| self.weight(cell))
            .collect();
        let mut standing = self.order.live.standing();
        (standing.runs, standing.work) = (left.len(), [0.0, 0.0, left.iter().sum()]);
    }

    async fn bench(&mut self, cells: &[Cell], ledger: &mut ResultsFile) -> Result<(), Halt> {
        let plan = &self.order.loaded.plan;
        let restarts = cells
            .iter()
            .any(|cell| self.servers.is_managed(&cell.endpoint));
        let speed = self
            .order
            .rehearsal
            .then(|| rehearsal_speed(cells, &plan.endpoint[&cells[0].endpoint].sim_settings()));
        let mut scheduler = Scheduler::new(cells, restarts);
        while let Some(step) = scheduler.next(&ledger.results) {
            let (Step::Run(cell, rep) | Step::Skip(cell, rep, _)) = &step;
            let mut run = self.begin(cell, *rep, speed);
            let performed = match &step {
                Step::Skip(.., why) => {
                    (run.status, run.reasons) = (Status::Skipped, vec![why.clone()]);
                    Ok(())
                }
                Step::Run(..) => {
                    self.meet_server(cell, ledger).await?;
                    self.run(cell, &mut run, ledger).await
                }
            };
            ledger
                .writer
                .write(Record::Run(&run))
                .and_then(|()| ledger.writer.sync())?;
            (self.order.on_run)(&run);
            let failure =
                (run.status == Status::Failed).then(|| Halt::failed(run.reasons.join("; ")));
            ledger.results.add_run(run);
            match performed {
                Err(halt @ (Halt::Interrupted | Halt::Refused(_))) => return Err(halt),
                performed => failure.map_or(performed, Err)?,
            }
        }
        Ok(())
    }

    fn begin(&self, cell: &Cell, rep: u32, rehearsal_speed: Option<f64>) -> Run {
        let mut standing = self.order.live.standing();
        let (weight, [done, current, left]) = (self.weight(cell), standing.work);
        standing.run += 1;
        standing.runs = standing.runs.max(standing.run);
        standing.work = [done + current, weight, (left - weight).max(0.0)];
        standing.cell = format!(
            "{} rep {}",
            describe(&cell.axes, &self.axes[cell.bench_name.as_str()]),
            rep + 1
        );
        // Shards must agree on a run's id, from which its salts and nonces come.
        let seed = self.peers.shard().map_or_else(
            || uuid::Uuid::new_v4().to_string(),
            |shard| format!("{} {} {rep}", shard.job, cell.key()),
        );
        let terms = terms(&self.order.loaded.recorded, cell, true);
        Run {
            id: sha256(seed)[..16].into(),
            cell: cell.axes.clone(),
            rep,
            status: Status::Ok,
            rehearsal_speed,
            terms,
            wording: wording(&self.order.loaded.recorded, cell),
            ..Run::default()
        }
    }

    /// Makes sure that a cell's server is up, and records what it is if that is news.
    async fn meet_server(&mut self, cell: &Cell, ledger: &mut ResultsFile) -> Result<(), Halt> {
        let target = unless(&self.cancel, self.servers.target(&cell.endpoint)).await?;
        let server = &target.server.facts;
        let earlier = self
            .order
            .earlier
            .and_then(|earlier| earlier.servers.get(&cell.endpoint));
        if self.met.insert(cell.endpoint.clone()) {
            let changes = earlier
                .or(ledger.results.servers.get(&cell.endpoint))
                .map(|earlier| earlier.differences(server))
                .unwrap_or_default();
            changes.into_iter().for_each(|change| {
                self.order.live.note(format!(
                    "the server at endpoint `{}` has changed: {change}",
                    cell.endpoint
                ))
            });
        }
        if ledger
            .results
            .servers
            .get(&cell.endpoint)
            .is_none_or(|known| !known.differences(server).is_empty())
        {
            ledger.writer.write(Record::Server(&ServerRecord {
                endpoint: cell.endpoint.clone(),
                server: server.clone(),
            }))?;
            ledger
                .results
                .servers
                .insert(cell.endpoint.clone(), server.clone());
        }
        Ok(())
    }

    /// Performs a run and completes its record, whatever happens.
    async fn run(
        &mut self,
        cell: &Cell,
        run: &mut Run,
        ledger: &mut ResultsFile,
    ) -> Result<(), Halt> {
        let (records, arriving) = mpsc::unbounded_channel();
        let script = self.script(cell, run, records).await;
        let (origin, cancel, offset) = (
            script.line.origin,
            script.line.cancel.clone(),
            ledger.writer.offset(),
        );
        let rung = format!(
            "{} {} {} {:?}",
            cell.endpoint,
            cell.bench_name,
            cell.axes["workload"],
            cell.load()
        );
        let warms_up = self.warmed.insert((self.servers.starts(), rung));
        let (writer, samples, mut conclusion) = (
            RefCell::new(&mut ledger.writer),
            RefCell::new(Vec::new()),
            RunAnalysis::new(cell, run.counters.cache_block),
        );
        let keep_sample = |sample: Telemetry| {
            writer.borrow_mut().queue(Record::Telemetry(&sample));
            samples.borrow_mut().push(sample);
        };
        let stages = Stages {
            script,

            peers: &self.peers,
            samplers: &mut self.samplers,
            keep_sample: &keep_sample,
            warms_up,
            run,
        };
        let recording = async {
            record(arriving, cell, &writer, &mut conclusion)
                .await
                .inspect_err(|_| cancel.cancel())
        };
        let (performed, recorded) = tokio::join!(stages.perform(), recording);
        let performed = recorded
            .and(performed)
            .inspect_err(|halt| note_halt(run, halt));
        let (samples, id) = (samples.into_inner(), run.id.clone());
        let again = |each: &mut dyn FnMut(&Request)| {
            results::each_request(
                ledger.writer.path(),
                offset..ledger.writer.offset(),
                &id,
                |request| {
                    each(&request);
                    true
                },
            )
        };
        conclusion.finish(run, &samples, self.peers.is_alone(), again)?;
        run.wall_s = results::ms(clock::now() - origin).round() / 1e3;
        run.warnings.extend(
            self.order
                .earlier
                .and_then(|earlier| changed_prompts(earlier, cell, run)),
        );
        ledger.results.telemetry.extend(samples);
        performed
    }

    async fn script(
        &mut self,
        cell: &Cell,
        run: &mut Run,
        records: mpsc::UnboundedSender<Box<Request>>,
    ) -> Arc<RequestSource> {
        let (target, voices) = self.servers.cast(cell).await;
        let (origin, seed, speed) = (
            clock::now(),
            self.order.loaded.plan.seed,
            run.rehearsal_speed,
        );
        target
            .sim
            .iter()
            .zip(speed)
            .for_each(|(sim, speed)| sim.set_speed(speed));
        (run.origin_unix_us, run.simulated, run.counters.cache_block) = (
            clock::to_unix(origin),
            target.server.facts.simulated,
            target.cache_block(),
        );
        let (shard, shards) = self
            .peers
            .shard()
            .map_or((0, 1), |shard| (shard.index, shard.count));
        let cancel = self.cancel.child_token();
        let sender = |worker: &super::load::workers::Worker| super::load::sender::Sender {
            worker: worker.clone(),
            pool: ConnectionPool::new(target.link().clone()),
            url: target.link().url(target.protocol().route()),
            origin,
            traffic: self.order.live.traffic.clone(),
            cancel: cancel.clone(),
        };
        let line = RunContext {
            threads: self.workers.for_cell(cell).iter().map(sender).collect(),
            origin,
            live: self.order.live.clone(),
            cancel,
            records,
            has_private_text: self.order.loaded.dependencies.has_private_text,
            codes: Default::default(),
            received: 0.into(),
            target: target.clone(),
        };
        Arc::new(RequestSource {
            run: run.id.clone(),
            cell: cell.clone(),
            rep: run.rep,
            seed,
            mix: Mix::new(cell, seed, run.rep),
            voices,
            covers: IsolationPolicy::new(&target, &run.id),
            share: ShardShare {
                shard,
                shards,
                streams: cell.streams(),
            },
            speed: speed.unwrap_or(1.0),
            line: Arc::new(line),
            token_ids: Default::default(),
        })
    }
}

fn benches(cells: &[Cell]) -> impl Iterator<Item = &[Cell]> {
    cells.chunk_by(|a, b| a.bench_name == b.bench_name)
}

fn note_halt(run: &mut Run, halt: &Halt) {
    run.reasons.push(halt.to_string());
    run.status = match (halt, run.status) {
        (Halt::Interrupted, _) => Status::Interrupted,
        (_, Status::Ok) => Status::Failed,
        (_, status) => status,
    };
}

/// Measures and saves each request as it ends, until the last sender has gone.
async fn record(
    mut arriving: mpsc::UnboundedReceiver<Box<Request>>,
    cell: &Cell,
    writer: &RefCell<&mut Writer>,
    conclusion: &mut RunAnalysis<'_>,
) -> Result<(), Halt> {
    let mut batch = Vec::new();
    while arriving.recv_many(&mut batch, 256).await > 0 {
        for mut request in batch.drain(..) {
            analysis::measure(&mut request, cell.bench.window);
            conclusion.add(&request);
            writer.borrow_mut().queue(Record::Request(&request));
        }
        writer.borrow_mut().flush()?;
    }
    Ok(writer.borrow_mut().flush()?)
}

fn changed_prompts(earlier: &Results, cell: &Cell, run: &Run) -> Option<String> {
    let before = earlier
        .runs
        .get(&(cell.key(), run.rep))
        .filter(|before| before.status == Status::Ok && run.status == Status::Ok)?;
    (!before.has_same_prompts(run)).then(|| {
        format!(
            "its prompts differ from those in {}; the server's tokenizer or chat template may have changed",
            earlier.path.display()
        )
    })
}
