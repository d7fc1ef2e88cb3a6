//! Applies load: slots take requests from one queue. A wave, a refilled run and an open loop differ
//! only in the number of slots, the requests' due times and when the queue ends.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinError, JoinHandle, JoinSet};

use super::client::{CompletedRequest, LoadClient};
use super::conversation::{next_turn, unsent_turns};
use super::prepared_request::PreparedRequest;
use super::sender::StartTimes;
use crate::prompt::PromptError;
use crate::results::Phase;
use crate::wire::clock::{self, Micros};

/// A dead server refuses at once. After this many failures in a row no more is sent, or the disk
/// would fill.
const MAX_FAILURES_IN_A_ROW: u64 = 100;
const FIRST_HOLD: Micros = 10_000;
const MAX_HOLD: Micros = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Prompt(#[from] PromptError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

/// Makes requests in order, until the callback breaks.
pub type RequestProducer = Box<
    dyn FnOnce(&mut dyn FnMut(PreparedRequest) -> ControlFlow<()>) -> Result<(), PromptError>
        + Send,
>;

/// The concurrency limit and the stop rule. The arrival rule is each request's `due`.
#[derive(Clone, Copy, Default)]
pub struct LoadShape {
    pub slots: usize,
    pub is_open_loop: bool,
    /// How many requests to keep built.
    pub queue_len: usize,
    /// How long a closed loop starts measured requests.
    pub duration: Option<Duration>,
    /// The requests in the run, if they are counted ahead.
    pub planned_requests: Option<u64>,
    /// The share of them that may fail.
    pub max_errors: f64,
}

impl LoadShape {
    pub fn wave(slots: usize) -> Self {
        Self {
            slots,
            queue_len: slots,
            ..Self::default()
        }
    }
}

pub struct LoadOutcome {
    /// So many requests failed in a row that no more were sent.
    pub gave_up: bool,
    /// A slot found no request left.
    pub ran_out: bool,
    pub failures: u64,
}

#[derive(Default)]
pub struct RequestCounts {
    ended: AtomicU64,
    failed: AtomicU64,
    failed_in_a_row: AtomicU64,
    last_success_took: AtomicU64,
}

impl RequestCounts {
    pub fn ended(&self) -> u64 {
        self.ended.load(Relaxed)
    }
}

/// How a request and the rest of its conversation ended.
struct Ending {
    at: Micros,
    is_ok: bool,
}

struct NextTurn {
    prepared: PreparedRequest,
    think_time: Duration,
}

/// What the slots of one load share.
struct Slots {
    client: Arc<LoadClient>,
    shape: LoadShape,
    queue: Mutex<mpsc::Receiver<PreparedRequest>>,
    measuring_since: OnceLock<Micros>,
    counts: Arc<RequestCounts>,
    gave_up: AtomicBool,
    ran_out: AtomicBool,
}

/// A load whose first requests are built.
pub struct PreparedLoad {
    slots: Arc<Slots>,
    builder: JoinHandle<Result<(), PromptError>>,
}

impl PreparedLoad {
    /// Starts building requests on a thread of their own, and waits until the queue is full or they
    /// are all built.
    pub async fn build(client: Arc<LoadClient>, shape: LoadShape, source: RequestProducer) -> Self {
        let (enqueue, queue) = mpsc::channel(shape.queue_len.max(1));
        // Nothing is sent on this channel. Dropping its sender is the signal.
        let (filling, filled) = oneshot::channel::<()>();
        let builder = tokio::task::spawn_blocking(move || {
            let mut filling = Some(filling);
            source(&mut |prepared| {
                if enqueue.blocking_send(prepared).is_err() {
                    return ControlFlow::Break(());
                }
                if enqueue.capacity() == 0 {
                    drop(filling.take());
                }
                ControlFlow::Continue(())
            })
        });
        let _ = filled.await;
        let slots = Slots {
            client,
            shape,
            queue: Mutex::new(queue),
            measuring_since: OnceLock::new(),
            counts: Arc::default(),
            gave_up: AtomicBool::new(false),
            ran_out: AtomicBool::new(false),
        };
        Self {
            slots: Arc::new(slots),
            builder,
        }
    }

    pub fn counts(&self) -> Arc<RequestCounts> {
        self.slots.counts.clone()
    }

    /// Opens connections, and applies the load at once or at the time given.
    pub async fn apply(self, start: Option<Micros>) -> Result<LoadOutcome, LoadError> {
        let Self { slots, builder } = self;
        let shape = slots.shape;
        let queued = slots.queue.lock().await.len();
        let first_requests = if shape.is_open_loop { 1 } else { shape.slots };
        slots
            .on_each_worker(first_requests.min(queued), Slots::open_connections)
            .await?;

        let lead_time = if shape.is_open_loop {
            slots.client.lead_time()
        } else {
            0
        };
        let start = start.unwrap_or(clock::now() + lead_time);
        slots
            .on_each_worker(shape.slots, |slots, worker, count| {
                slots.run(worker, count, start)
            })
            .await?;

        let outcome = LoadOutcome {
            gave_up: slots.gave_up.load(Relaxed),
            ran_out: slots.ran_out.load(Relaxed),
            failures: slots.counts.failed.load(Relaxed),
        };
        // This closes the queue, which ends the builder.
        drop(slots);
        builder.await??;
        Ok(outcome)
    }
}

impl Slots {
    /// Deals `total` out to the workers, and runs `task` on each with its index and its share.
    async fn on_each_worker<F>(
        self: &Arc<Self>,
        total: usize,
        task: impl Fn(Arc<Self>, usize, usize) -> F,
    ) -> Result<(), JoinError>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let senders = &self.client.senders;
        let mut tasks = Vec::new();
        for (worker, sender) in senders.iter().enumerate() {
            let share = (worker..total).step_by(senders.len()).len();
            tasks.push(
                sender
                    .worker
                    .runtime
                    .spawn(task(self.clone(), worker, share)),
            );
        }
        try_join_all(tasks).await?;
        Ok(())
    }

    async fn open_connections(self: Arc<Self>, worker: usize, count: usize) {
        let pool = &self.client.senders[worker].pool;
        self.client
            .cancel
            .run_until_cancelled(pool.fill(count))
            .await;
    }

    async fn run(self: Arc<Self>, worker: usize, count: usize, start: Micros) {
        let slots: JoinSet<()> = (0..count)
            .map(|_| self.clone().run_slot(worker, start))
            .collect();
        slots.join_all().await;
    }

    async fn run_slot(self: Arc<Self>, worker: usize, start: Micros) {
        let cancel = &self.client.cancel;
        let mut slot_free = start;
        let mut failures_in_a_row = 0;
        while let Some(Some((prepared, times))) = cancel
            .run_until_cancelled(self.next_request(start, slot_free))
            .await
        {
            // Boxed, so that the idle slots of an open loop stay small.
            let ending = Box::pin(self.converse(prepared, times, worker)).await;
            slot_free = ending.at;
            failures_in_a_row = if ending.is_ok {
                0
            } else {
                failures_in_a_row + 1
            };
            let held_until = times.scheduled + self.hold_after(failures_in_a_row);
            if held_until > slot_free {
                cancel
                    .run_until_cancelled(clock::sleep_until(held_until))
                    .await;
                slot_free = held_until;
            }
        }
        self.client.senders[worker].pool.close_one();
    }

    /// The least time for which a failed request holds its slot.
    ///
    /// A slot that is refused at once would otherwise send as fast as it can until the `duration`
    /// is over, and fill the disk. It is never held for longer than a good reply takes, so a stream
    /// that is refused still counts for at least as many requests as one that is served.
    fn hold_after(&self, failures_in_a_row: u32) -> Micros {
        if failures_in_a_row == 0 || self.shape.duration.is_none() || self.is_run_lost() {
            return 0;
        }
        let longest = match self.counts.last_success_took.load(Relaxed) {
            0 => MAX_HOLD,
            took => took.min(MAX_HOLD),
        };
        FIRST_HOLD
            .saturating_mul(2u64.saturating_pow(failures_in_a_row - 1))
            .min(longest)
    }

    /// Waits until it is time to connect for a request.
    async fn sleep_until_lead_time(&self, scheduled: Micros, slot_free: Micros) -> StartTimes {
        let wake = scheduled.saturating_sub(self.client.lead_time());
        if wake > clock::now() {
            tokio::time::sleep_until(clock::instant(wake)).await;
        }
        StartTimes {
            scheduled,
            connect_from: slot_free.max(wake),
        }
    }

    async fn next_request(
        &self,
        start: Micros,
        slot_free: Micros,
    ) -> Option<(PreparedRequest, StartTimes)> {
        // Holding the lock while waiting keeps arrivals in order, and the other slots asleep.
        let mut queue = self.queue.lock().await;
        if self.gave_up.load(Relaxed) || self.is_over(slot_free) {
            return None;
        }
        let Some(prepared) = queue.recv().await else {
            self.ran_out.store(true, Relaxed);
            return None;
        };
        if prepared.record.phase == Phase::Measure {
            self.measuring_since.get_or_init(|| slot_free);
        }
        let scheduled = prepared.due.map_or(slot_free, |due| start + due);
        // Before an open loop starts, its slots are already free.
        let free_since = if slot_free == start && self.shape.is_open_loop {
            0
        } else {
            slot_free
        };
        Some((
            prepared,
            self.sleep_until_lead_time(scheduled, free_since).await,
        ))
    }

    fn is_over(&self, time: Micros) -> bool {
        match (self.measuring_since.get(), self.shape.duration) {
            (Some(since), Some(duration)) => time >= since + clock::micros(duration),
            _ => false,
        }
    }

    /// Sends a request and the rest of its conversation.
    async fn converse(
        &self,
        mut prepared: PreparedRequest,
        mut times: StartTimes,
        worker: usize,
    ) -> Ending {
        let client = &self.client;
        loop {
            let completed = client.complete(prepared, times, worker).await;
            let ended = completed.ended;
            let is_ok = completed.record.ok;
            self.count(is_ok, ended.saturating_sub(times.scheduled));
            let Some(next) = self.save_and_prepare_next(completed) else {
                return Ending { at: ended, is_ok };
            };
            let scheduled = ended + clock::micros(next.think_time);
            prepared = next.prepared;
            let waiting = self.sleep_until_lead_time(scheduled, ended);
            // A turn that is cancelled is still recorded.
            times = client
                .cancel
                .run_until_cancelled(waiting)
                .await
                .unwrap_or(times);
        }
    }

    /// This stands apart from `converse`, whose future would otherwise keep room for a whole
    /// `RequestSpec` in every stream.
    fn save_and_prepare_next(&self, completed: CompletedRequest) -> Option<NextTurn> {
        let CompletedRequest {
            record,
            text,
            conversation,
            ..
        } = completed;
        let mut next = None;
        let mut unsent = Vec::new();
        match conversation {
            Some(spec) if record.ok => next = next_turn(*spec, &record, text),
            Some(spec) => unsent = unsent_turns(&spec, &record),
            None => {}
        }
        self.client.save(record);
        for record in unsent {
            self.client.save(Box::new(record));
        }
        next.map(|spec| NextTurn {
            think_time: spec.think_time,
            prepared: PreparedRequest::new(&self.client.target, spec),
        })
    }

    fn is_run_lost(&self) -> bool {
        // In this order, `ended` includes every request that `failed` does.
        let failed = self.counts.failed.load(Relaxed);
        let requests = self.shape.planned_requests.unwrap_or(self.counts.ended());
        failed as f64 > self.shape.max_errors * requests as f64
    }

    fn count(&self, is_ok: bool, took: Micros) {
        let counts = &self.counts;
        counts.ended.fetch_add(1, Relaxed);
        if is_ok {
            counts.failed_in_a_row.store(0, Relaxed);
            counts.last_success_took.store(took, Relaxed);
            return;
        }
        counts.failed.fetch_add(1, Relaxed);
        let in_a_row = counts.failed_in_a_row.fetch_add(1, Relaxed) + 1;
        // One bad moment can fail every stream of a closed loop at once.
        let at_once = if self.shape.is_open_loop {
            0
        } else {
            self.shape.slots as u64
        };
        if self.is_run_lost() && in_a_row >= MAX_FAILURES_IN_A_ROW + at_once {
            self.gave_up.store(true, Relaxed);
        }
    }
}
