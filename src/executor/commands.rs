//! The commands that a plan names: `start`, `stop` and `finally`.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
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
    let folder =
        std::path::absolute(Path::new(".").join(folder)).map_err(|error| error.to_string())?;
    let mut command = Command::new(if program.contains('/') {
        folder.join(program)
    } else {
        program.into()
    });
    // Standard output is for results.
    command
        .args(arguments)
        .current_dir(&folder)
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .process_group(0);
    command
        .spawn()
        .map_err(|error| format!("cannot start `{program}`: {error}"))
}

/// A command, and whatever it starts.
struct Group {
    leader: Child,
    id: Option<Pid>,
}

impl Group {
    fn new(leader: Child) -> Self {
        Self {
            id: leader.id().map(|id| Pid::from_raw(id as i32)),
            leader,
        }
    }

    /// How the command ended, if it has. An empty group is forgotten at once, since its number may be reused.
    fn status(&mut self) -> Option<ExitStatus> {
        let status = self.leader.try_wait().ok().flatten();
        self.id.take_if(|id| killpg(*id, None).is_err());
        status
    }

    async fn end(&mut self) {
        for (signal, patience) in [(Signal::SIGTERM, GRACE), (Signal::SIGKILL, GLANCE)] {
            self.status();
            let (_, deadline) = (
                self.id.map(|id| killpg(id, signal)),
                Instant::now() + patience,
            );
            while self.id.is_some() && Instant::now() < deadline {
                sleep(GLANCE / 10).await;
                self.status();
            }
        }
    }
}

/// Runs a command to its end.
pub async fn complete(
    what: &str,
    words: &[String],
    folder: &Path,
    patience: Duration,
) -> Result<(), String> {
    let mut group = Group::new(spawn(words, folder)?);
    match timeout(patience, group.leader.wait()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(ended) => Err(format!(
            "`{what}` failed: {}",
            ended.map_or_else(|error| error.to_string(), |status| status.to_string())
        )),
        Err(_) => {
            group.end().await;
            Err(format!(
                "`{what}` did not end within {}",
                humantime::format_duration(patience)
            ))
        }
    }
}

/// Whether a server is up and has loaded its model. A route that it lacks or guards is still an answer.
async fn answers(http: &Http) -> bool {
    http.probe("/v1/models").await.map_or_else(
        |fault| fault.status.is_some_and(|status| status < 500),
        |_| true,
    )
}

/// A server that the plan has started, and must stop.
pub struct Started {
    pub name: String,
    endpoint: Endpoint,
    http: Http,
    child: Option<Group>,
    /// Whether something answered at its URL before it was started.
    was_taken: bool,
}

impl Started {
    pub async fn launch(
        name: &str,
        endpoint: &Endpoint,
        http: Http,
        folder: &Path,
    ) -> Result<Self, String> {
        let was_taken = answers(&http).await;
        let child = endpoint
            .start
            .as_ref()
            .map(|words| spawn(words, folder).map(Group::new))
            .transpose()?;
        Ok(Self {
            name: name.into(),
            endpoint: endpoint.clone(),
            http,
            child,
            was_taken,
        })
    }

    /// `start` may be the server itself, or may end once it has launched one.
    /// When it `follows_another`, a URL that never stops answering is still that other server.
    pub async fn until_ready(&mut self, follows_another: bool) -> Result<(), String> {
        let (patience, began) = (self.endpoint.timeout.ready.0, Instant::now());
        while began.elapsed() < patience {
            match self.child.as_mut().map(Group::status) {
                Some(Some(status)) if !status.success() => {
                    return Err(format!("`start` failed: {status}"));
                }
                Some(Some(_)) if self.was_taken && follows_another && began.elapsed() > GRACE => {
                    break;
                }
                // What answers may be the server that the command is replacing.
                Some(status) if self.was_taken && (status.is_none() || follows_another) => {
                    self.was_taken = answers(&self.http).await
                }
                _ if answers(&self.http).await => return Ok(()),
                _ => {}
            }
            sleep(GLANCE).await;
        }
        Err(match self.was_taken {
            true => {
                "the server that was already at its URL never stopped answering; give that one a `stop` that ends it"
                    .into()
            }
            false => format!("it did not answer within {}", humantime::format_duration(patience)),
        })
    }

    pub async fn stop(&mut self, folder: &Path) -> Result<(), String> {
        let stopped = match &self.endpoint.stop {
            Some(words) => complete("stop", words, folder, self.endpoint.timeout.ready.0).await,
            None => Ok(()),
        };
        if let Some(child) = &mut self.child {
            child.end().await;
        }
        stopped.map_err(|why| format!("endpoint `{}`: {why}", self.name))
    }
}
