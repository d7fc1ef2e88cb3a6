//! Performs a plan's runs: one request path, composed with an arrival rule, a concurrency limit and a stop rule.
//!
//! Measured requests run on threads of their own. Preparation, counters, telemetry and the results file stay on the
//! calling thread, where they cannot delay a measurement.

mod cache_isolation;
mod commands;
mod doctor;
mod job;
mod live;
mod load;
mod peers;
mod request;
mod request_source;
mod run;
mod scheduler;
mod servers;
mod session;
mod sizing;
mod sources;
mod target;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use doctor::{Finding, examine};
pub use live::{LiveStatus, Standing};
pub use peers::Rendezvous;

use self::load::workers::Workers;
use self::session::Session;
use crate::plan::{LoadedPlan, PlanError};
use crate::planner::Cell;
use crate::results::{Exit, Header, ReadError, Results, Run, WriteError, Writer};

/// Why a plan stopped before its end.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    /// The plan or the command is wrong, or cannot fit the server.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NoMeasurement(String),
    /// The runs are done, and `stop` or `finally` failed.
    #[error("{0}")]
    Untidy(String),
    #[error("interrupted")]
    Interrupted,
}

impl Halt {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Refused(_) => Exit::WrongInput,
            Self::NoMeasurement(_) | Self::Untidy(_) => Exit::NoMeasurement,
            Self::Interrupted => Exit::Interrupted,
        }
    }

    fn failed(why: impl std::fmt::Display) -> Self {
        Self::NoMeasurement(why.to_string())
    }
}

impl From<PlanError> for Halt {
    fn from(error: PlanError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<WriteError> for Halt {
    fn from(error: WriteError) -> Self {
        Self::failed(error)
    }
}

impl From<ReadError> for Halt {
    fn from(error: ReadError) -> Self {
        Self::failed(error)
    }
}

/// What to perform.
pub struct Invocation<'a> {
    pub loaded: &'a LoadedPlan,
    pub cells: &'a [Cell],
    /// Whether the simulator stands in for every endpoint.
    pub rehearsal: bool,
    pub meeting: Option<Rendezvous>,
    /// An earlier file of the same plan, to say how the servers and the prompts differ from.
    pub earlier: Option<&'a Results>,
    pub live: Arc<LiveStatus>,
    pub on_run: &'a dyn Fn(&Run),
}

pub enum Output {
    /// A file that is created once the servers have passed their checks.
    New(PathBuf, Box<Header>),
    Resumed(Box<ResultsFile>),
}

/// A results file, and what it holds so far.
pub struct ResultsFile {
    pub writer: Writer,
    pub results: Results,
}

/// The file, if one was begun, and why the plan stopped, if it did not finish.
pub fn execute(order: Invocation, output: Output) -> (Option<ResultsFile>, Result<(), Halt>) {
    let control = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let (control, workers) =
        match control.and_then(|control| Ok((control, Workers::start(order.cells)?))) {
            Ok(started) => started,
            Err(error) => return (None, Err(Halt::failed(format!("cannot start: {error}")))),
        };
    let mut ledger = None;
    let outcome = control.block_on(async {
        let mut session = Session::new(order, workers, cancel_on_signal());
        let performed = session.perform(output, &mut ledger).await;
        session.close(performed).await
    });
    control.shutdown_background();
    (ledger, outcome)
}

/// Whether `nohup` has asked that hang-ups be ignored.
#[allow(unsafe_code)]
fn ignores_hangups() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}

/// A scheduler's SIGTERM and a dropped login deserve the same tidy stop as Ctrl-C.
fn cancel_on_signal() -> CancellationToken {
    let (cancel, hangup) = (
        CancellationToken::new(),
        (!ignores_hangups()).then(SignalKind::hangup),
    );
    for mut signal in [SignalKind::interrupt(), SignalKind::terminate()]
        .into_iter()
        .chain(hangup)
        .filter_map(|kind| signal(kind).ok())
    {
        let cancel = cancel.clone();
        tokio::spawn(async move { signal.recv().await.map(|()| cancel.cancel()) });
    }
    cancel
}

/// Gives up on `work` when the run is cancelled.
async fn unless<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Halt>>,
) -> Result<T, Halt> {
    cancel
        .run_until_cancelled(work)
        .await
        .unwrap_or(Err(Halt::Interrupted))
}
