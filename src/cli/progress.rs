//! Live progress on standard error: one line that redraws on a terminal, and plain lines elsewhere.

use std::io::{IsTerminal, stderr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::say;
use crate::executor::{LiveStatus, Standing};
use crate::metric::show;
use crate::results::{Run, Status};
use crate::text::{elapsed, printable, with_commas};

const REDRAW: Duration = Duration::from_millis(250);
/// How often a log shows a sign of life.
const SIGN_OF_LIFE: Duration = Duration::from_secs(10);

pub struct Progress {
    screen: Arc<Screen>,
    ticker: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Screen {
    live: Arc<LiveStatus>,
    bar: Option<ProgressBar>,
    began: Instant,
    /// When the last line was logged, and when the current run began.
    logged: Mutex<[Instant; 2]>,
}

impl Progress {
    pub fn start(live: Arc<LiveStatus>) -> Self {
        let style =
            || ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        let (bar, now) = (
            stderr()
                .is_terminal()
                .then(|| ProgressBar::new_spinner().with_style(style())),
            Instant::now(),
        );
        let screen = Arc::new(Screen {
            live,
            bar,
            began: now,
            logged: Mutex::new([now; 2]),
        });
        let ((stop, stopped), shown) = (mpsc::channel(), screen.clone());
        let ticker = std::thread::spawn(move || {
            let (mut counted, mut rate) = ((Instant::now(), 0), 0.0);
            while stopped.recv_timeout(if shown.bar.is_some() {
                REDRAW
            } else {
                4 * REDRAW
            }) == Err(RecvTimeoutError::Timeout)
            {
                if let seconds @ 1.0.. = counted.0.elapsed().as_secs_f64() {
                    let tokens = shown.live.traffic.tokens.load(Relaxed);
                    (rate, counted) = (
                        (tokens - counted.1) as f64 / seconds,
                        (Instant::now(), tokens),
                    );
                }
                shown.tick(rate);
            }
        });
        Self {
            screen,
            ticker: Some((stop, ticker)),
        }
    }

    pub fn ended(&self, run: &Run) {
        let standing = self.screen.standing();
        *self.screen.times() = [Instant::now(); 2];
        let figure = |name| Some(format!("{name} {}", show(name, run.metrics.get(name)?)));
        let figures: Vec<String> = ["ttft_ms.p50", "output_tps"]
            .into_iter()
            .filter_map(figure)
            .collect();
        let outcome = if run.status == Status::Ok {
            figures.join(", ")
        } else {
            run.status.name()
        };
        // On a terminal the table will soon say how a good run went.
        if self.screen.bar.is_none() || !run.status.is_settled() {
            self.screen.print(&format!(
                "run {} of {}: {}: {outcome}",
                standing.run, standing.runs, standing.cell
            ));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, ticker)) = self.ticker.take() {
            drop(stop);
            let _ = ticker.join();
        }
        self.screen.standing();
        self.screen
            .bar
            .iter()
            .for_each(ProgressBar::finish_and_clear);
    }
}

impl Screen {
    fn times(&self) -> std::sync::MutexGuard<'_, [Instant; 2]> {
        self.logged.lock().expect("no holder panics")
    }

    fn print(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    /// Where things stand, after printing any notes.
    fn standing(&self) -> Standing {
        let notes = std::mem::take(&mut self.live.standing().notes);
        notes
            .iter()
            .for_each(|note| self.print(&format!("note: {note}")));
        self.live.standing().clone()
    }

    fn tick(&self, rate: f64) {
        let (standing, [logged, run_began]) = (self.standing(), *self.times());
        let (open, silent) = (
            self.live.traffic.open.load(Relaxed),
            self.live.traffic.silent.load(Relaxed),
        );
        let doing = match open {
            0 => standing.stage.to_owned(),
            _ if silent == open => format!("{}, {open} open, no output yet", standing.stage),
            _ => format!(
                "{}, {open} open, {} tokens/s",
                standing.stage,
                with_commas(rate as u64)
            ),
        };
        let ([done, current, later], this_run) = (standing.work, run_began.elapsed().as_secs_f64());
        let pace = run_began.duration_since(self.began).as_secs_f64() / done;
        let left = Some((current * pace - this_run).max(0.0) + later * pace)
            .filter(|left| (1.0..1e9).contains(left));
        let left = left
            .map(|left| format!(", about {} left", elapsed(left)))
            .unwrap_or_default();
        let line = match standing.run {
            0 => format!("{doing} ({})", elapsed(this_run)),
            run => format!(
                "run {run} of {}: {doing} ({}){left}: {}",
                standing.runs,
                elapsed(this_run),
                standing.cell
            ),
        };
        if let Some(bar) = &self.bar {
            bar.set_message(printable(&line));
            bar.tick();
        } else if logged.elapsed() >= SIGN_OF_LIFE {
            self.times()[0] = Instant::now();
            say(&line);
        }
    }
}
