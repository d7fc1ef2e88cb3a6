//! Continuous batching: a queue, a limit on slots, chunked prefill, and steps that slow as the batch grows.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::Settings;
use super::cache::Cache;
use super::language::Reply;

const PREFILL_CHUNK: usize = 2048;
/// However fast the engine runs, a reply comes in at least this many events, so that it has a decode rate.
const MIN_EVENTS: usize = 6;
/// The resolution of tokio's timers.
const TICK: Duration = Duration::from_millis(1);

/// How far a request has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub cached: usize,
    pub generated: usize,
}

struct Sequence {
    reply: Arc<Reply>,
    prompt: usize,
    blocks: Vec<u64>,
    unread: usize,
    progress: Progress,
    announced: usize,
    listener: mpsc::UnboundedSender<Progress>,
}

#[derive(Default)]
pub struct Counters {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
    pub rounds: usize,
    pub drafted: usize,
    pub accepted_at: Vec<usize>,
}

#[derive(Default)]
pub struct State {
    pub speed: f64,
    pub counters: Counters,
    pub cache: Cache,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
}

pub struct Engine {
    pub settings: Settings,
    state: Mutex<State>,
    arrival: Notify,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        let counters = Counters {
            accepted_at: vec![0; settings.speculation],
            ..Counters::default()
        };
        Self {
            state: Mutex::new(State {
                speed: settings.speed.unwrap_or(1.0),
                counters,
                ..State::default()
            }),
            settings,
            arrival: Notify::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Dropping the receiver aborts the request.
    pub fn submit(
        &self,
        prompt: usize,
        blocks: Vec<u64>,
        reply: Arc<Reply>,
    ) -> mpsc::UnboundedReceiver<Progress> {
        let (listener, progress) = mpsc::unbounded_channel();
        self.state().waiting.push_back(Sequence {
            reply,
            prompt,
            blocks,
            unread: 0,
            progress: Progress::default(),
            announced: 0,
            listener,
        });
        self.arrival.notify_one();
        progress
    }

    /// Steps end at absolute times, so a timer that fires late does not slow the engine.
    pub async fn run(&self) {
        let (mut due, mut must_announce) = (Instant::now(), false);
        loop {
            let Some(length) = self.state().begin_step(&self.settings) else {
                self.state().announce();
                self.arrival.notified().await;
                due = Instant::now();
                continue;
            };
            due += length;
            let now = Instant::now();
            if due > now || must_announce {
                self.state().announce();
                tokio::time::sleep_until(due.max(now)).await;
                // An engine that cannot keep up is simply slower, and owes nothing.
                due = due.max(now - 2 * TICK);
            }
            must_announce = self.state().end_step();
        }
    }
}

impl State {
    /// Admits what fits, and returns how long the step takes. None if there is nothing to do.
    fn begin_step(&mut self, settings: &Settings) -> Option<Duration> {
        self.running.retain(|sequence| {
            !sequence.listener.is_closed() && sequence.announced < sequence.reply.len
        });
        let mut busy = self
            .running
            .iter()
            .filter(|sequence| !sequence.is_finished())
            .count();
        while busy < settings.slots
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            sequence.progress.cached = self.cache.hit(&sequence.blocks);
            sequence.unread = (sequence.prompt - sequence.progress.cached).max(1);
            self.counters.prompt += sequence.prompt;
            self.counters.cached += sequence.progress.cached;
            self.running.push(sequence);
            busy += 1;
        }
        let decoding = self
            .running
            .iter()
            .filter(|sequence| sequence.unread == 0 && !sequence.is_finished())
            .count();
        let prefill = self
            .running
            .iter()
            .map(|sequence| sequence.unread)
            .sum::<usize>()
            .min(PREFILL_CHUNK);
        let seconds = settings.step.0.as_secs_f64()
            + settings.step_per_stream.0.as_secs_f64() * decoding as f64
            + prefill as f64 / settings.prefill_tps;
        (busy > 0).then(|| Duration::from_secs_f64((seconds / self.speed).min(1e8)))
    }

    /// Does the step's work. True if some stream has so much to say that it must not wait for the next tick.
    fn end_step(&mut self) -> bool {
        let (mut budget, mut must_announce, counters) = (PREFILL_CHUNK, false, &mut self.counters);
        for sequence in self
            .running
            .iter_mut()
            .filter(|sequence| !sequence.is_finished())
        {
            let (before, mut made) = (sequence.progress.generated, 1);
            if sequence.unread > 0 {
                let read = sequence.unread.min(budget);
                (sequence.unread, budget) = (sequence.unread - read, budget - read);
                if sequence.unread > 0 {
                    continue;
                }
                self.cache.keep(&std::mem::take(&mut sequence.blocks));
            } else if let drafted @ 1.. = counters
                .accepted_at
                .len()
                .min(sequence.reply.len - before - 1)
            {
                let accepted = (0..drafted)
                    .take_while(|position| sequence.reply.accepts(before + position))
                    .count();
                counters.accepted_at[..accepted]
                    .iter_mut()
                    .for_each(|count| *count += 1);
                (counters.rounds, counters.drafted, made) = (
                    counters.rounds + 1,
                    counters.drafted + drafted,
                    1 + accepted,
                );
            }
            sequence.progress.generated += made;
            counters.generated += made;
            must_announce |= before == 0
                || (before + made - sequence.announced) * MIN_EVENTS >= sequence.reply.len;
        }
        must_announce
    }

    fn announce(&mut self) {
        for sequence in self
            .running
            .iter_mut()
            .filter(|sequence| sequence.announced < sequence.progress.generated)
        {
            sequence.announced = sequence.progress.generated;
            let _ = sequence.listener.send(sequence.progress);
        }
    }

    /// Requests running and waiting, and the tokens that the running ones hold.
    pub fn load(&self) -> (usize, usize, usize) {
        let running = self
            .running
            .iter()
            .filter(|sequence| !sequence.is_finished());
        (
            running.clone().count(),
            self.waiting.len(),
            running
                .map(|sequence| sequence.prompt + sequence.progress.generated)
                .sum(),
        )
    }
}

impl Sequence {
    fn is_finished(&self) -> bool {
        self.progress.generated >= self.reply.len
    }
}
