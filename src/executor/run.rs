//! One run, from the wait for an idle server to the counters after it.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio_util::sync::CancellationToken;

use super::load::{Ending, Ready, Shape};
use super::peers::Peers;
use super::request_source::{RequestSource, Stretch};
use super::watch::{self, Look, Watch};
use super::{Halt, unless};
use crate::analysis::deltas;
use crate::plan::ColdBy;
use crate::results::{Check, Phase, Run, Status, Telemetry};
use crate::telemetry::Sampler;
use crate::wire::clock;

pub struct Stages<'a> {
    pub script: Arc<RequestSource>,
    pub peers: &'a Peers,
    pub samplers: &'a mut [Sampler],
    pub keep_sample: &'a dyn Fn(Telemetry),
    /// Whether this rung still needs its warm-up.
    pub warms_up: bool,
    pub run: &'a mut Run,
}

fn cpu_micros() -> Option<i64> {
    getrusage(UsageWho::RUSAGE_SELF)
        .ok()
        .map(|usage| (usage.user_time() + usage.system_time()).num_microseconds())
}

impl Stages<'_> {
    pub async fn perform(mut self) -> Result<(), Halt> {
        let script = self.script.clone();
        let (line, watch, leads) = (&script.line, Watch(&script.line.target), self.peers.leads());
        line.live.stage("waiting for the server to be idle");
        let mut before = if leads {
            unless(&line.cancel, async { Ok(watch.until_idle().await) }).await?
        } else {
            Look::default()
        };
        self.admit(&before)?;
        self.peers.meet(&line.cancel).await?;
        let (decoders, ready) = self.prepare().await?;
        self.peers.meet(&line.cancel).await?;
        // Some routes generate a token, so they are asked before the counters are read.
        self.snapshot("before").await;
        let is_all_ours = self.peers.is_alone() && line.target.endpoint.snapshots.is_empty();
        let received = line.received.swap(0, Relaxed) as f64;
        if leads && (received > 0.0 || !is_all_ours) {
            before = watch
                .settled(
                    before
                        .output_tokens()
                        .map(|tokens| tokens + received)
                        .filter(|_| is_all_ours),
                )
                .await;
        }
        let applied = self
            .measure(decoders, ready, before.counters.is_some())
            .await;
        line.cancel
            .is_cancelled()
            .then_some(Halt::Interrupted)
            .map_or(applied, Err)?;
        line.live.stage("reading the server's counters");
        self.peers.meet(&line.cancel).await?;
        if leads {
            let expected = before
                .output_tokens()
                .map(|tokens| tokens + line.received.load(Relaxed) as f64)
                .filter(|_| self.peers.is_alone());
            let after = unless(&line.cancel, async { Ok(watch.settled(expected).await) }).await?;
            self.account(before, after).await;
        }
        self.snapshot("after").await;
        Ok(())
    }

    fn admit(&mut self, look: &Look) -> Result<(), Halt> {
        self.run.counters.idle = look.busy.map(|busy| busy == 0.0);
        let Some(busy) = look.busy.filter(|busy| *busy > 0.0) else {
            return Ok(());
        };
        (self.run.status, self.run.checks.idle) = (Status::Invalid, Check::Broken);
        let waited = humantime::format_duration(self.script.line.target.endpoint.timeout.idle.0);
        Err(Halt::failed(format!(
            "the server was still busy with {busy} other requests after {waited}; stop its other clients, or raise `timeout.idle`"
        )))
    }

    /// Sizes the prompts, warms up and primes. Returns any background streams and the measured load, built and ready.
    async fn prepare(&mut self) -> Result<(Option<Ready>, Ready), Halt> {
        let script = self.script.clone();
        let (line, cell) = (&script.line, &script.cell);
        let streams = u64::from(cell.streams());
        // An open loop's cap can be thousands, far more than it will use.
        let wave = if cell.is_open() {
            streams
                .min(cell.rate.map_or(1, |rate| rate.ceil() as u64))
                .min(16)
        } else {
            streams
        };
        let warmup = (
            Phase::Warmup,
            0..wave
                * u64::from(if self.warms_up || cell.hands_over() {
                    cell.bench.warmup()
                } else {
                    0
                }),
        );
        let background = (
            Phase::Background,
            0..cell
                .bench
                .background
                .as_ref()
                .map_or(0, |background| background.streams().into()),
        );
        let prepared = (
            Phase::Measure,
            0..script.mix.requests.or(script.pool()).unwrap_or_default(),
        );
        line.live.stage("sizing prompts");
        for stretch in [
            prepared,
            script.priming(),
            warmup.clone(),
            background.clone(),
        ] {
            unless(&line.cancel, script.prepare(stretch)).await?;
        }
        let mut measured = vec![(Phase::Measure, 0..script.mix.requests.unwrap_or(u64::MAX))];
        match cell.hands_over() {
            true => measured.insert(0, warmup),
            false => self.unmeasured("warming up", warmup, wave).await?,
        }
        if line.target.endpoint.cold_by == Some(ColdBy::Flush) {
            self.peers.meet(&line.cancel).await?;
            let server = &line.target.server;
            if self.peers.leads() {
                Watch(&line.target).until_idle().await;
                server
                    .family()
                    .flush(&server.http)
                    .await
                    .map_err(|fault| Halt::failed(format!("cannot flush the cache: {fault}")))?;
            }
            self.peers.meet(&line.cancel).await?;
        }
        self.unmeasured("priming the cache", script.priming(), wave)
            .await?;
        let decoders = match background.1.end {
            0 => None,
            streams => Some(
                Ready::build(
                    line,
                    Shape::wave(streams as usize),
                    script.source(vec![background]),
                )
                .await?,
            ),
        };
        Ok((
            decoders,
            Ready::build(line, self.shape(), script.source(measured)).await?,
        ))
    }

    async fn unmeasured(
        &self,
        stage: &'static str,
        stretch: Stretch,
        streams: u64,
    ) -> Result<(), Halt> {
        let (script, line) = (&self.script, &self.script.line);
        if stretch.1.is_empty() {
            return Ok(());
        }
        line.live.stage(stage);
        let shape = Shape::wave(script.share.lanes().min(streams as usize));
        let ending = Ready::build(line, shape, script.source(vec![stretch]))
            .await?
            .apply(None)
            .await?;
        match ending.failures {
            _ if line.cancel.is_cancelled() => Err(Halt::Interrupted),
            // The failed requests' own records give the reason.
            1.. if script.cell.bench.max_errors.0 == 0.0 => Err(Halt::failed(format!(
                "a request failed while {stage}, so nothing was measured"
            ))),
            _ => Ok(()),
        }
    }

    fn shape(&self) -> Shape {
        /// The jobs kept built for an open loop hold about this many tokens at most.
        const TOKENS_AHEAD: u64 = 4_000_000;
        let (script, cell) = (&self.script, &self.script.cell);
        let size = if cell.is_trace() {
            16_000
        } else {
            cell.context.max(1)
        };
        let ahead = if cell.is_open() {
            (TOKENS_AHEAD / size).clamp(8, 1024) as usize
        } else {
            script.share.lanes().max(4)
        };
        Shape {
            lanes: script.share.lanes(),
            is_open: cell.is_open(),
            ahead,
            duration: cell
                .duration()
                .filter(|_| !cell.is_open())
                .map(|duration| duration.div_f64(script.speed)),
            tolerance: (script.mix.requests, cell.bench.max_errors.0),
        }
    }

    /// Applies the load while gauges and hosts are sampled.
    async fn measure(
        &mut self,
        decoders: Option<Ready>,
        measured: Ready,
        has_gauges: bool,
    ) -> Result<(), Halt> {
        let (script, keep, id) = (self.script.clone(), self.keep_sample, self.run.id.clone());
        let line = &script.line;
        // The first sample opens each host's connection, which must not happen under load.
        let first = async {
            Ok(join_all(
                self.samplers
                    .iter_mut()
                    .map(|sampler| watch::sample(sampler, &id, line.origin)),
            )
            .await)
        };
        unless(&line.cancel, first)
            .await?
            .into_iter()
            .for_each(keep);
        let start = self.peers.agree_on_start(&line.cancel).await?;
        line.live.stage("measuring");
        let (ended, began, cpu, reasons) = (
            CancellationToken::new(),
            clock::now(),
            cpu_micros(),
            RefCell::new(Vec::new()),
        );
        let load = async {
            let _guard = ended.drop_guard_ref();
            let ending = match decoders {
                Some(decoders) => under_decode(&script, decoders, measured, &reasons).await,
                None => measured.apply(start).await,
            };
            (
                ending,
                cpu_micros()
                    .zip(cpu)
                    .map(|(after, before)| (after - before) as f64 / (clock::now() - began) as f64),
            )
        };
        let sampling = join_all(
            self.samplers
                .iter_mut()
                .map(|sampler| watch::keep_sampling(sampler, &id, line.origin, &ended, keep)),
        );
        let watch = Watch(&line.target);
        let gauges = async {
            if has_gauges {
                ended
                    .run_until_cancelled(watch.peaks(&mut self.run.counters.peaks))
                    .await
            } else {
                None
            }
        };
        let ((ending, cpu), ..) =
            tokio::join!(load, line.cancel.run_until_cancelled(sampling), gauges);
        self.run.client.cpu = cpu.map(|share| (share * 1e3).round() / 1e3);
        self.run.reasons.extend(reasons.into_inner());
        let ending = ending?;
        self.run.reasons.extend(
            ending
                .gave_up
                .then(|| "so many requests failed in a row that the rest were not sent".into()),
        );
        let ran_out = script
            .mix
            .requests
            .map_or(ending.ran_dry && !script.cell.is_trace(), |requests| {
                script.runs_out_within(requests)
            });
        self.run.reasons.extend(ran_out.then(|| {
            "the dataset ran out before the run's end; shorten the run, or add `recycle = true`"
                .into()
        }));
        Ok(())
    }

    async fn snapshot(&mut self, when: &str) {
        let target = &self.script.line.target;
        if self.peers.leads() && !target.endpoint.snapshots.is_empty() {
            self.run
                .snapshots
                .insert(when.into(), target.snapshots().await);
        }
    }

    async fn account(&mut self, before: Look, after: Look) {
        let (target, counters) = (&self.script.line.target, &mut self.run.counters);
        // A server without a page is unverified, which its checks say. A page that the plan needs is worth a warning.
        let is_needed = before.counters.is_some()
            || target.endpoint.metrics_url.is_some()
            || !target.endpoint.series.is_empty();
        self.run.warnings.extend(
            before
                .trouble
                .or(after.trouble)
                .filter(|_| is_needed)
                .map(|why| format!("the server's counters could not be read: {why}")),
        );
        counters.deltas = before
            .counters
            .as_ref()
            .zip(after.counters.as_ref())
            .map(|(before, after)| deltas(before, after))
            .unwrap_or_default();
        counters.idle_after = after.busy.map(|busy| busy == 0.0);
        (counters.before, counters.after) = (before.counters, after.counters);
        counters.truncates_at = target
            .server
            .family()
            .truncates_at(&target.server.http, &target.server.model)
            .await;
    }
}

/// Starts the background streams, and sends the measured requests once all have been emitting for the delay.
async fn under_decode(
    script: &RequestSource,

    decoders: Ready,
    measured: Ready,
    reasons: &RefCell<Vec<String>>,
) -> Result<Ending, Halt> {
    const GLANCE: Duration = Duration::from_millis(1);
    let (line, Some(background)) = (&script.line, &script.cell.bench.background) else {
        return measured.apply(None).await;
    };
    let (streams, ended) = (u64::from(background.streams()), decoders.ended());
    let prefill = async {
        while line.live.traffic.emitting() < streams && ended() == 0 && !line.cancel.is_cancelled()
        {
            tokio::time::sleep(GLANCE).await;
        }
        let (all_emitted, delay) = (
            ended() == 0,
            background
                .delay
                .map_or(Duration::from_secs(1), |delay| delay.0),
        );
        line.cancel
            .run_until_cancelled(tokio::time::sleep(if all_emitted {
                delay.div_f64(script.speed)
            } else {
                Duration::ZERO
            }))
            .await;
        if ended() == 0 {
            return measured.apply(None).await;
        }
        reasons.borrow_mut().push(match all_emitted {
            true => "a background stream ended before the prompt was due, so it was not sent; raise their `max_tokens`, set `ignore_eos`, or shorten `delay`".into(),
            false => "the background streams were never all emitting at once, so the prompt was not sent; the server needs a slot for each".into(),
        });
        Ok(Ending::default())
    };
    let (decoded, ending) = tokio::join!(decoders.apply(None), prefill);
    decoded.and(ending)
}
