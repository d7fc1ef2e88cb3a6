//! The commands that a plan names: `start`, `stop` and `finally`.

use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use humantime::format_duration;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::command_output::OutputRelay;
use super::control_client::ControlClient;
use crate::plan::Endpoint;
use crate::secret::has_secrets;

const READY_POLL: Duration = Duration::from_millis(100);
const EXIT_POLL: Duration = Duration::from_millis(10);
/// How long a server has to end after SIGTERM.
const TERM_GRACE: Duration = Duration::from_secs(20);
const KILL_GRACE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("the command is empty")]
    Empty,
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("`{key}` failed: {status}")]
    Failed {
        key: &'static str,
        status: ExitStatus,
    },
    #[error("`{key}` failed: {cause}")]
    Wait { key: &'static str, cause: io::Error },
    #[error("`{key}` did not end within {}", format_duration(*limit))]
    TimedOut { key: &'static str, limit: Duration },
    #[error(
        "the server that was already at its URL never stopped answering; give that one a `stop` \
         that ends it"
    )]
    UrlTaken,
    #[error("`{0}` was interrupted")]
    Interrupted(&'static str),
    #[error("it did not answer within {}", format_duration(*.0))]
    NotReady(Duration),
}

/// A command, and whatever it starts.
struct ProcessGroup {
    leader: Child,
    /// None once the group is empty.
    id: Option<Pid>,
    _relay: Option<OutputRelay>,
}

impl ProcessGroup {
    /// In a group of its own, so that Ctrl-C reaches only us and the server is stopped in good
    /// order.
    fn spawn(words: &[String], folder: &Path) -> Result<Self, ProcessError> {
        let (program, arguments) = words.split_first().ok_or(ProcessError::Empty)?;
        let failed = |cause| ProcessError::Spawn {
            program: program.clone(),
            cause,
        };
        let folder = std::path::absolute(Path::new(".").join(folder)).map_err(failed)?;
        let path = if program.contains('/') {
            folder.join(program)
        } else {
            program.into()
        };
        let mut command = Command::new(path);
        command
            .args(arguments)
            .current_dir(&folder)
            .stdin(Stdio::null())
            // Standard output is for results.
            .stdout(io::stderr())
            .process_group(0);
        let mut relay = None;
        if has_secrets() {
            let (started, file) = OutputRelay::start().map_err(failed)?;
            command
                .stdout(file.try_clone().map_err(failed)?)
                .stderr(file);
            relay = Some(started);
        }
        let leader = command.spawn().map_err(failed)?;
        Ok(Self {
            id: leader.id().map(|id| Pid::from_raw(id as i32)),
            leader,
            _relay: relay,
        })
    }

    /// How the command ended, if it has. An empty group is forgotten at once, since its number may
    /// be reused.
    fn poll(&mut self) -> Option<ExitStatus> {
        let status = self.leader.try_wait().ok().flatten();
        if self.id.is_some_and(|id| killpg(id, None).is_err()) {
            self.id = None;
        }
        status
    }

    async fn end(&mut self) {
        self.signal_and_wait(Signal::SIGTERM, TERM_GRACE).await;
        self.signal_and_wait(Signal::SIGKILL, KILL_GRACE).await;
    }

    async fn signal_and_wait(&mut self, signal: Signal, grace: Duration) {
        self.poll();
        if let Some(id) = self.id {
            let _ = killpg(id, signal);
        }
        let deadline = Instant::now() + grace;
        while self.id.is_some() && Instant::now() < deadline {
            sleep(EXIT_POLL).await;
            self.poll();
        }
    }
}

/// Runs the command that the plan gives as `key`. It is ended if it outlasts `limit`, or by
/// `cancel`.
pub async fn run_to_completion(
    key: &'static str,
    words: &[String],
    folder: &Path,
    limit: Duration,
    cancel: &CancellationToken,
) -> Result<(), ProcessError> {
    let mut group = ProcessGroup::spawn(words, folder)?;
    let waited = cancel
        .run_until_cancelled(timeout(limit, group.leader.wait()))
        .await;
    let error = match waited {
        Some(Ok(Ok(status))) if status.success() => return Ok(()),
        Some(Ok(Ok(status))) => return Err(ProcessError::Failed { key, status }),
        Some(Ok(Err(cause))) => return Err(ProcessError::Wait { key, cause }),
        Some(Err(_)) => ProcessError::TimedOut { key, limit },
        None => ProcessError::Interrupted(key),
    };
    group.end().await;
    Err(error)
}

/// Whether a server is up and has loaded its model. A route that it lacks or guards is still an
/// answer.
async fn answers(client: &ControlClient) -> bool {
    match client.probe("/v1/models").await {
        Ok(_) => true,
        Err(error) => error.status.is_some_and(|status| status < 500),
    }
}

/// A server that the plan has started, and must stop.
pub struct ManagedServer {
    pub name: String,
    endpoint: Endpoint,
    client: ControlClient,
    process: Option<ProcessGroup>,
    /// Whether something answered at its URL before it was started, and has not stopped answering
    /// since.
    is_url_taken: bool,
}

impl ManagedServer {
    pub async fn launch(
        name: &str,
        endpoint: &Endpoint,
        client: ControlClient,
        folder: &Path,
    ) -> Result<Self, ProcessError> {
        let is_url_taken = answers(&client).await;
        let process = match &endpoint.start {
            Some(words) => Some(ProcessGroup::spawn(words, folder)?),
            None => None,
        };
        Ok(Self {
            name: name.into(),
            endpoint: endpoint.clone(),
            client,
            process,
            is_url_taken,
        })
    }

    /// `start` may be the server itself, or may end once it has launched one.
    ///
    /// If the URL already answered, what answers may be the server that `start` is replacing. So
    /// this waits for it to fall silent while `start` is running. When it `follows_another` of the
    /// plan's servers it waits after that too, since a URL that never stops answering is still that
    /// other server.
    pub async fn wait_until_ready(&mut self, follows_another: bool) -> Result<(), ProcessError> {
        let limit = self.endpoint.timeout.ready.0;
        let began = Instant::now();
        while began.elapsed() < limit {
            let mut may_be_old_server = false;
            if let Some(process) = &mut self.process {
                let status = process.poll();
                if let Some(status) = status
                    && !status.success()
                {
                    return Err(ProcessError::Failed {
                        key: "start",
                        status,
                    });
                }
                may_be_old_server = self.is_url_taken && (status.is_none() || follows_another);
                if may_be_old_server && status.is_some() && began.elapsed() > TERM_GRACE {
                    break;
                }
            }
            let is_answering = answers(&self.client).await;
            if may_be_old_server {
                self.is_url_taken = is_answering;
            } else if is_answering {
                return Ok(());
            }
            sleep(READY_POLL).await;
        }
        Err(if self.is_url_taken {
            ProcessError::UrlTaken
        } else {
            ProcessError::NotReady(limit)
        })
    }

    pub async fn stop(
        &mut self,
        folder: &Path,
        cancel: &CancellationToken,
    ) -> Result<(), ProcessError> {
        let stopped = match &self.endpoint.stop {
            Some(words) => {
                run_to_completion("stop", words, folder, self.endpoint.timeout.ready.0, cancel)
                    .await
            }
            None => Ok(()),
        };
        if let Some(process) = &mut self.process {
            process.end().await;
        }
        stopped
    }
}
