//! The commands that a plan names: `start`, `stop` and `finally`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::plan::Endpoint;
use crate::server::Http;

const GLANCE: Duration = Duration::from_millis(100);
/// How long a server has to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(20);

/// In a group of its own, so that Ctrl-C reaches only us and the server is stopped in good order.
fn spawn(words: &[String], folder: &Path) -> Result<Child, String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let folder = std::path::absolute(Path::new(".").join(folder)).map_err(|error| error.to_string())?;
    let mut command = Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
    // Standard output is for results.
    command.args(arguments).current_dir(&folder).stdin(Stdio::null()).stdout(std::io::stderr()).process_group(0);
    command.spawn().map_err(|error| format!("cannot start `{program}`: {error}"))
}

/// Runs a command to its end.
pub async fn complete(what: &str, words: &[String], folder: &Path, patience: Duration) -> Result<(), String> {
    let mut child = spawn(words, folder)?;
    match timeout(patience, child.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(ended) => Err(format!(
            "`{what}` failed: {}",
            ended.map_or_else(|error| error.to_string(), |status| status.to_string())
        )),
        Err(_) => {
            end(&mut child).await;
            Err(format!("`{what}` did not end within {}", humantime::format_duration(patience)))
        }
    }
}

/// Ends a command that is still running, with all that it started.
async fn end(child: &mut Child) {
    // Once the child has been reaped it has no id, and its number may be someone else's.
    let Some(group) = child.try_wait().ok().and_then(|_| child.id()).map(|id| Pid::from_raw(id as i32)) else { return };
    let _ = killpg(group, Signal::SIGTERM);
    if timeout(GRACE, child.wait()).await.is_err() {
        let _ = killpg(group, Signal::SIGKILL);
        let _ = child.wait().await;
    }
}

/// Whether a server is up and has loaded its model. A route that it lacks or guards is still an answer.
async fn answers(http: &Http) -> bool {
    http.probe("/v1/models").await.map_or_else(|fault| fault.status.is_some_and(|status| status < 500), |_| true)
}

/// A server that the plan has started, and must stop.
pub struct Started {
    pub name: String,
    endpoint: Endpoint,
    http: Http,
    child: Option<Child>,
    /// Whether something answered at its URL before it was started.
    was_taken: bool,
}

impl Started {
    pub async fn launch(name: &str, endpoint: &Endpoint, http: Http, folder: &Path) -> Result<Self, String> {
        let was_taken = answers(&http).await;
        let child = endpoint.start.as_ref().map(|words| spawn(words, folder)).transpose()?;
        Ok(Self { name: name.into(), endpoint: endpoint.clone(), http, child, was_taken })
    }

    /// `start` may be the server itself, or may end once it has launched one.
    pub async fn until_ready(&mut self) -> Result<(), String> {
        let patience = self.endpoint.timeout.ready.0;
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let status = self.child.as_mut().map(Child::try_wait).transpose().map_err(|error| error.to_string())?;
            match status {
                Some(Some(status)) if !status.success() => return Err(format!("`start` failed: {status}")),
                // While the command runs, what answers may be the server that it is replacing.
                Some(None) if self.was_taken => self.was_taken = answers(&self.http).await,
                _ if answers(&self.http).await => return Ok(()),
                _ => {}
            }
            sleep(GLANCE).await;
        }
        let why = if self.was_taken { "another server was already answering at its URL" } else { "it did not answer" };
        Err(format!("it was not ready within {}: {why}", humantime::format_duration(patience)))
    }

    pub async fn stop(&mut self, folder: &Path) -> Result<(), String> {
        let stopped = match &self.endpoint.stop {
            Some(words) => complete("stop", words, folder, self.endpoint.timeout.ready.0).await,
            None => Ok(()),
        };
        if let Some(child) = &mut self.child {
            end(child).await;
        }
        stopped.map_err(|why| format!("endpoint `{}`: {why}", self.name))
    }
}
