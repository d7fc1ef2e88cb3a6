//! Live progress on standard error: one line that redraws on a terminal, and plain lines elsewhere.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use parking_lot::Mutex;

use super::output::say;
use crate::executor::{LiveStatus, PlanProgress};
use crate::metric::{Figure, RequestMetric, RunMetric};
use crate::results::{Run, Status};
use crate::text::{elapsed, printable, with_commas};

const REDRAW_PERIOD: Duration = Duration::from_millis(250);
const RATE_PERIOD: Duration = Duration::from_secs(1);
/// How often a log shows a sign of life.
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub struct ProgressDisplay {
    screen: Arc<Screen>,
    stop: Sender<()>,
    ticker: Option<JoinHandle<()>>,
}

struct Screen {
    live: Arc<LiveStatus>,
    /// Only on a terminal.
    bar: Option<ProgressBar>,
    began: Instant,
    run_began: Mutex<Instant>,
    last_logged: Mutex<Instant>,
}

impl ProgressDisplay {
    pub fn start(live: Arc<LiveStatus>) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        let bar = stderr()
            .is_terminal()
            .then(|| ProgressBar::new_spinner().with_style(style));
        let now = Instant::now();
        let screen = Arc::new(Screen {
            live,
            bar,
            began: now,
            run_began: Mutex::new(now),
            last_logged: Mutex::new(now),
        });
        let (stop, stopped) = mpsc::channel();
        let ticking = screen.clone();
        let ticker = std::thread::spawn(move || ticking.tick_until(&stopped));
        Self {
            screen,
            stop,
            ticker: Some(ticker),
        }
    }

    pub fn show_ended(&self, run: &Run) {
        let screen = &self.screen;
        screen.print_notes();
        *screen.run_began.lock() = Instant::now();
        *screen.last_logged.lock() = Instant::now();
        // On a terminal the table will soon say how a good run went.
        if screen.bar.is_some() && run.status.is_settled() {
            return;
        }
        let PlanProgress {
            run: number,
            runs,
            cell,
            ..
        } = screen.live.progress();
        screen.print(&format!(
            "run {number} of {runs}: {cell}: {}",
            describe_outcome(run)
        ));
    }
}

fn describe_outcome(run: &Run) -> String {
    if run.status != Status::Ok {
        return run.status.to_string();
    }
    let describe = |figure: Figure| {
        Some(format!(
            "{figure} {}",
            figure.format(run.metrics.get(&figure)?)
        ))
    };
    [RequestMetric::TtftMs.median(), RunMetric::OutputTps.into()]
        .into_iter()
        .filter_map(describe)
        .join(", ")
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(ticker) = self.ticker.take() {
            let _ = ticker.join();
        }
        self.screen.print_notes();
        if let Some(bar) = &self.screen.bar {
            bar.finish_and_clear();
        }
    }
}

impl Screen {
    fn print(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    fn print_notes(&self) {
        for note in self.live.take_notes() {
            self.print(&format!("note: {note}"));
        }
    }

    fn tick_until(&self, stopped: &Receiver<()>) {
        let period = if self.bar.is_some() {
            REDRAW_PERIOD
        } else {
            RATE_PERIOD
        };
        let mut counted_at = Instant::now();
        let mut counted_tokens = 0;
        let mut tokens_per_second = 0.0;
        while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            if counted_at.elapsed() >= RATE_PERIOD {
                let tokens = self.live.traffic.tokens.load(Relaxed);
                tokens_per_second =
                    (tokens - counted_tokens) as f64 / counted_at.elapsed().as_secs_f64();
                counted_tokens = tokens;
                counted_at = Instant::now();
            }
            self.print_notes();
            let line = self.status_line(tokens_per_second);
            if let Some(bar) = &self.bar {
                bar.set_message(printable(&line));
                bar.tick();
            } else if self.last_logged.lock().elapsed() >= LOG_PERIOD {
                *self.last_logged.lock() = Instant::now();
                say(&line);
            }
        }
    }

    fn status_line(&self, tokens_per_second: f64) -> String {
        let progress = self.live.progress();
        let traffic = &self.live.traffic;
        let stage = progress.stage;
        let doing = match traffic.open.load(Relaxed) {
            0 => stage.to_string(),
            open if traffic.emitting() == 0 => format!("{stage}, {open} open, no output yet"),
            open => format!(
                "{stage}, {open} open, {} tokens/s",
                with_commas(tokens_per_second as u64)
            ),
        };
        let so_far = elapsed(self.run_began.lock().elapsed().as_secs_f64());
        if progress.run == 0 {
            return format!("{doing} ({so_far})");
        }
        let left = self
            .seconds_left(&progress)
            .map(|seconds| format!(", about {} left", elapsed(seconds)));
        format!(
            "run {} of {}: {doing} ({so_far}){}: {}",
            progress.run,
            progress.runs,
            left.unwrap_or_default(),
            progress.cell
        )
    }

    /// Scales the modelled cost of what is left by how long the finished runs really took. None
    /// before the first.
    fn seconds_left(&self, progress: &PlanProgress) -> Option<f64> {
        let run_began = *self.run_began.lock();
        let seconds_per_work = (run_began - self.began).as_secs_f64() / progress.work_done;
        let in_this_run =
            progress.work_under_way * seconds_per_work - run_began.elapsed().as_secs_f64();
        let seconds = in_this_run.max(0.0) + progress.work_left * seconds_per_work;
        (1.0..1e9).contains(&seconds).then_some(seconds)
    }
}
