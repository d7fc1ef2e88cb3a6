//! Applies load: lanes take jobs from one queue, which is all that a wave, a refilled run and an open loop are.

pub mod in_flight;
pub mod reply;
pub mod reply_content;
pub mod sender;
pub mod workers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

use super::job::Job;
use super::request::{Cue, Performed, RunContext};
use super::{Halt, unless};
use crate::results::Phase;
use crate::wire::clock::{self, Micros};

/// How long before its time an arrival takes a lane, so that any new connection is open by then.
const LEAD: Micros = 200_000;

/// Makes jobs in order, until the callback refuses one.
pub type Source = Box<dyn FnOnce(&mut dyn FnMut(Job) -> bool) -> Result<(), String> + Send>;

/// The concurrency limit and the stop rule. The arrival rule is each job's `due`.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub lanes: usize,
    pub is_open: bool,
    /// How many jobs to keep built ahead.
    pub ahead: usize,
    /// How long a closed loop starts measured requests.
    pub duration: Option<Duration>,
    /// The requests in the run, if they are counted ahead, and the share of them that may fail.
    pub tolerance: (Option<u64>, f64),
}

impl Shape {
    pub fn wave(lanes: usize) -> Self {
        Self {
            lanes,
            ahead: lanes,
            ..Self::default()
        }
    }
}

/// How a load ended.
#[derive(Default)]
pub struct Ending {
    /// So many requests failed in a row that no more were sent.
    pub gave_up: bool,
    /// A lane found no job left.
    pub ran_dry: bool,
    pub failures: u64,
}

/// A load whose first jobs are built.
pub struct Load {
    line: Arc<RunContext>,
    shape: Shape,
    queue: Mutex<mpsc::Receiver<Job>>,
    measuring_since: OnceLock<Micros>,
    /// Requests that have ended, that have failed, and that have failed since the last success.
    counts: Arc<[AtomicU64; 3]>,
    gave_up: AtomicBool,
    ran_dry: AtomicBool,
}

pub struct Ready {
    load: Arc<Load>,
    maker: tokio::task::JoinHandle<Result<(), String>>,
}

impl Ready {
    /// Starts building jobs on a thread of their own, and waits until the queue is full or they are all built.
    pub async fn build(line: &Arc<RunContext>, shape: Shape, source: Source) -> Result<Self, Halt> {
        let ((jobs, queue), (full, is_full)) =
            (mpsc::channel(shape.ahead.max(1)), oneshot::channel::<()>());
        let maker = tokio::task::spawn_blocking(move || {
            let mut full = Some(full);
            source(&mut |job| {
                let sent = jobs.blocking_send(job).is_ok();
                full.take_if(|_| jobs.capacity() == 0);
                sent
            })
        });
        unless(&line.cancel, async { Ok(is_full.await.ok()) }).await?;
        let (measuring_since, counts, gave_up, ran_dry) = Default::default();
        Ok(Self {
            load: Arc::new(Load {
                line: line.clone(),
                shape,
                queue: Mutex::new(queue),
                measuring_since,
                counts,
                gave_up,
                ran_dry,
            }),
            maker,
        })
    }

    /// A way to ask how many of its requests have ended.
    pub fn ended(&self) -> impl Fn() -> u64 + use<> {
        let counts = self.load.counts.clone();
        move || counts[0].load(Relaxed)
    }

    /// Opens connections, and applies the load at once or at the time given.
    pub async fn apply(self, start: Option<Micros>) -> Result<Ending, Halt> {
        let Self { load, maker } = self;
        let (threads, queued) = (&load.line.threads, load.queue.lock().await.len());
        let lanes_on = |thread: usize, lanes: usize| (thread..lanes).step_by(threads.len()).len();
        let filling = threads.iter().enumerate().map(|(number, sender)| {
            let (line, count) = (
                load.line.clone(),
                lanes_on(
                    number,
                    if load.shape.is_open {
                        1
                    } else {
                        load.shape.lanes
                    }
                    .min(queued),
                ),
            );
            sender.worker.runtime.spawn(async move {
                line.cancel
                    .run_until_cancelled(line.threads[number].pool.fill(count))
                    .await
            })
        });
        try_join_all(filling).await.map_err(Halt::failed)?;
        let start = start.unwrap_or(clock::now() + if load.shape.is_open { LEAD } else { 0 });
        let driving = threads.iter().enumerate().map(|(number, sender)| {
            let (load, lanes) = (load.clone(), lanes_on(number, load.shape.lanes));
            sender.worker.runtime.spawn(async move {
                (0..lanes)
                    .map(|_| load.clone().lane(number, start))
                    .collect::<JoinSet<()>>()
                    .join_all()
                    .await
            })
        });
        try_join_all(driving).await.map_err(Halt::failed)?;
        let ending = Ending {
            gave_up: load.gave_up.load(Relaxed),
            ran_dry: load.ran_dry.load(Relaxed),
            failures: load.counts[1].load(Relaxed),
        };
        // This closes the queue, which ends the maker.
        drop(load);
        maker
            .await
            .map_err(Halt::failed)?
            .map_err(Halt::NoMeasurement)?;
        Ok(ending)
    }
}

impl Load {
    async fn lane(self: Arc<Self>, thread: usize, start: Micros) {
        let mut free_since = start;
        while let Some(job) = self
            .line
            .cancel
            .run_until_cancelled(self.next_job(start, free_since))
            .await
            .flatten()
        {
            let cue = Cue {
                scheduled: job.due.map_or(free_since, |due| start + due),
                free_since,
                thread,
            };
            // Boxed, so that the idle lanes of an open loop stay small.
            free_since = Box::pin(self.converse(job, cue)).await;
        }
    }

    async fn next_job(&self, start: Micros, free_since: Micros) -> Option<Job> {
        // Holding the lock while waiting keeps arrivals in order, and the other lanes asleep.
        let mut queue = self.queue.lock().await;
        let deadline = self
            .measuring_since
            .get()
            .zip(self.shape.duration)
            .map(|(since, duration)| since + clock::micros(duration));
        if self.gave_up.load(Relaxed) || deadline.is_some_and(|deadline| free_since >= deadline) {
            return None;
        }
        let Some(job) = queue.recv().await else {
            self.ran_dry.store(true, Relaxed);
            return None;
        };
        if job.record.phase == Phase::Measure {
            self.measuring_since.get_or_init(|| free_since);
        }
        if let Some(soon) = job
            .due
            .map(|due| (start + due).saturating_sub(LEAD))
            .filter(|soon| *soon > clock::now())
        {
            tokio::time::sleep_until(clock::instant(soon)).await;
        }
        Some(job)
    }

    /// Sends a job and the rest of its conversation, and returns when the lane became free.
    async fn converse(&self, mut job: Job, mut cue: Cue) -> Micros {
        let line = &self.line;
        loop {
            let Performed {
                record,
                said,
                rest,
                ended,
            } = line.perform(job, cue).await;
            self.count(record.ok);
            let pause = rest
                .as_ref()
                .map_or(0, |rest| clock::micros(rest.think_time));
            let (next, skipped) = match rest {
                Some(rest) if record.ok => (rest.next(&line.target, &record, said), Vec::new()),
                rest => (
                    None,
                    rest.map(|rest| rest.abandon(&record)).unwrap_or_default(),
                ),
            };
            // The recorder outlives every lane.
            [record]
                .into_iter()
                .chain(skipped.into_iter().map(Box::new))
                .for_each(|record| drop(line.records.send(record)));
            let Some(next) = next else { return ended };
            (job, cue) = (
                next,
                Cue {
                    scheduled: ended + pause,
                    free_since: ended,
                    ..cue
                },
            );
            if pause > LEAD {
                line.cancel
                    .run_until_cancelled(tokio::time::sleep_until(clock::instant(
                        cue.scheduled - LEAD,
                    )))
                    .await;
            }
        }
    }

    /// A dead server refuses at once, so without this a long run would fill the disk with failures.
    fn count(&self, ok: bool) {
        let [ended, failed, in_a_row] = &*self.counts;
        let ended = ended.fetch_add(1, Relaxed) + 1;
        if ok {
            return in_a_row.store(0, Relaxed);
        }
        let (failed, in_a_row) = (
            failed.fetch_add(1, Relaxed) + 1,
            in_a_row.fetch_add(1, Relaxed) + 1,
        );
        let (requests, share) = self.shape.tolerance;
        let is_lost = failed as f64 > share * requests.unwrap_or(ended) as f64;
        if is_lost
            && in_a_row
                >= 100
                    + if self.shape.is_open {
                        0
                    } else {
                        self.shape.lanes as u64
                    }
        {
            self.gave_up.store(true, Relaxed);
        }
    }
}
