//! How shards meet, through files in a shared directory.
//!
//! Each shard announces itself with a random token. Shard 0 publishes the tokens that it sees, under a job id of its
//! own, and a shard joins only a job that lists its token. So nothing left by an earlier job can be mistaken for
//! this one. All later files go in the job's own folder.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Halt, unless};
use crate::results::Shard;
use crate::wire::clock::{self, Micros};

const GLANCE: Duration = Duration::from_millis(20);
/// Time enough for every shard to see the last one arrive, and to open its connections.
const START_DELAY: Micros = 1_000_000;

/// Where and how the shards of a job meet.
#[derive(Clone)]
pub struct Rendezvous {
    pub index: u32,
    pub count: u32,
    pub folder: PathBuf,
    /// How long a shard may be absent or silent.
    pub patience: Duration,
    /// A hash of all that the shards must have in common.
    pub work: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Hello {
    token: String,
    count: u32,
    work: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Call {
    job: String,
    shards: Vec<Option<Hello>>,
}

/// The other shards, if there are any.
#[derive(Default)]
pub struct Peers {
    joined: Option<(Rendezvous, String)>,
    meetings: Cell<u64>,
}

/// Renaming means that no reader sees half a file.
fn publish(path: &Path, value: &impl Serialize) -> Result<(), Halt> {
    let draft = path.with_extension(format!("{}.draft", uuid::Uuid::new_v4()));
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        std::fs::write(&draft, serde_json::to_vec(value)?)?;
        std::fs::rename(&draft, path)
    };
    write().map_err(|error| Halt::failed(format!("cannot write {}: {error}", path.display())))
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

impl Rendezvous {
    fn file(&self, job: &str, name: &str, shard: u32) -> PathBuf {
        self.folder.join(job).join(format!("{name}-{shard}"))
    }

    /// Returns the job's id once every shard has joined it.
    async fn gather(&self) -> Result<String, Halt> {
        let hello = Hello {
            token: uuid::Uuid::new_v4().to_string(),
            count: self.count,
            work: self.work.clone(),
        };
        let (call_file, deadline) = (self.folder.join("call"), Instant::now() + self.patience);
        publish(&self.file("", "hello", self.index), &hello)?;
        let mut missing: Vec<u32> = (0..self.count)
            .filter(|shard| *shard != self.index)
            .collect();
        while Instant::now() < deadline {
            if self.index == 0 {
                let call = Call {
                    job: hello.token.clone(),
                    shards: (0..self.count)
                        .map(|shard| read(&self.file("", "hello", shard)))
                        .collect(),
                };
                read(&call_file)
                    .is_none_or(|old: Call| old != call)
                    .then(|| publish(&call_file, &call))
                    .transpose()?;
            }
            if let Some(call) = read::<Call>(&call_file)
                .filter(|call| call.shards.iter().flatten().any(|listed| *listed == hello))
            {
                let joined = |shard: u32| read::<Hello>(&self.file(&call.job, "joined", shard));
                joined(self.index)
                    .is_none_or(|old| old != hello)
                    .then(|| publish(&self.file(&call.job, "joined", self.index), &hello))
                    .transpose()?;
                if let Some(other) = (0..self.count).find(|shard| {
                    joined(*shard).is_some_and(|theirs| {
                        (theirs.count, &theirs.work) != (self.count, &self.work)
                    })
                }) {
                    return Err(Halt::Refused(format!(
                        "shard {other} has another plan, other inputs or another number of shards"
                    )));
                }
                missing = (0..self.count)
                    .filter(|shard| joined(*shard).is_none())
                    .collect();
                if missing.is_empty() {
                    return Ok(call.job);
                }
            }
            sleep(GLANCE).await;
        }
        Err(Halt::failed(format!(
            "shards {missing:?} did not come to {} within {}",
            self.folder.display(),
            humantime::format_duration(self.patience)
        )))
    }
}

impl Peers {
    pub async fn join(meeting: Rendezvous, cancel: &CancellationToken) -> Result<Self, Halt> {
        let job = unless(cancel, meeting.gather()).await?;
        let (pulse, period) = (
            meeting.file(&job, "pulse", meeting.index),
            (meeting.patience / 10).min(Duration::from_secs(2)),
        );
        // A run can be far longer than the patience, so a shard shows that it lives. The thread ends with the process.
        std::thread::spawn(move || {
            for beat in 0u64.. {
                let _ = publish(&pulse, &beat);
                std::thread::sleep(period);
            }
        });
        Ok(Self {
            joined: Some((meeting, job)),
            meetings: Cell::new(0),
        })
    }

    pub fn shard(&self) -> Option<Shard> {
        self.joined.as_ref().map(|(meeting, job)| Shard {
            index: meeting.index,
            count: meeting.count,
            job: job.clone(),
        })
    }

    pub fn is_alone(&self) -> bool {
        self.joined.is_none()
    }

    /// Whether this process does the server-wide checks.
    pub fn leads(&self) -> bool {
        self.joined
            .as_ref()
            .is_none_or(|(meeting, _)| meeting.index == 0)
    }

    /// Waits until every shard has come this far, and returns when the last did, in microseconds since 1970.
    pub async fn meet(&self, cancel: &CancellationToken) -> Result<u64, Halt> {
        let Some((meeting, job)) = &self.joined else {
            return Ok(0);
        };
        let name = format!("met{}", self.meetings.replace(self.meetings.get() + 1));
        publish(
            &meeting.file(job, &name, meeting.index),
            &clock::to_unix(clock::now()),
        )?;
        let mut latest = 0;
        for shard in 0..meeting.count {
            let mut pulse = (Instant::now(), None::<u64>);
            latest = latest.max(loop {
                let left = read::<String>(&meeting.file(job, "left", shard));
                if let Some(arrived) = read(&meeting.file(job, &name, shard)) {
                    break arrived;
                }
                let beat = read(&meeting.file(job, "pulse", shard));
                pulse = if beat == pulse.1 {
                    pulse
                } else {
                    (Instant::now(), beat)
                };
                let silent = (pulse.0.elapsed() > meeting.patience).then(|| {
                    format!(
                        "it has been silent for {}",
                        humantime::format_duration(meeting.patience)
                    )
                });
                if let Some(why) = left.or(silent) {
                    return Err(Halt::failed(format!("shard {shard} has stopped: {why}")));
                }
                cancel
                    .run_until_cancelled(sleep(GLANCE))
                    .await
                    .ok_or(Halt::Interrupted)?;
            });
        }
        Ok(latest)
    }

    /// The moment at which every shard starts its load. Their wall clocks must agree, as they do under NTP.
    pub async fn agree_on_start(&self, cancel: &CancellationToken) -> Result<Option<Micros>, Halt> {
        let latest = self.meet(cancel).await?;
        let now = clock::now();
        Ok((!self.is_alone())
            .then(|| clock::from_unix(latest + START_DELAY).clamp(now, now + START_DELAY)))
    }

    /// Tells the others not to wait.
    pub fn leave(&self, why: &str) {
        if let Some((meeting, job)) = &self.joined {
            let _ = publish(&meeting.file(job, "left", meeting.index), &why);
        }
    }
}
