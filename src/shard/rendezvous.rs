//! How shards meet, through files in a shared directory.
//!
//! Each shard announces itself with a random token. Shard 0 publishes the tokens that it sees,
//! under a job id of its own, and a shard joins only a job that lists its token. So nothing left by
//! an earlier job can be mistaken for this one. All later files go in the job's own folder.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use humantime::format_duration;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::index::ShardIndex;
use crate::hash::sha256_json;
use crate::results::{Header, Shard};
use crate::wire::clock::{self, Micros};

const POLL: Duration = Duration::from_millis(20);
const MAX_HEARTBEAT_PERIOD: Duration = Duration::from_secs(2);
/// Time enough for every shard to see the last one arrive, and to open its connections.
const START_DELAY: Micros = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum RendezvousError {
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("shard {0} has another plan, other inputs or another number of shards")]
    OtherJob(u32),
    #[error("shards {missing:?} did not come to {} within {}", folder.display(), format_duration(*timeout))]
    Absent {
        missing: Vec<u32>,
        folder: PathBuf,
        timeout: Duration,
    },
    #[error("shard {shard} has stopped: {why}")]
    Left { shard: u32, why: String },
    #[error("shard {shard} has stopped: it has been silent for {}", format_duration(*timeout))]
    Silent { shard: u32, timeout: Duration },
}

/// Where and how the shards of a job meet.
#[derive(Clone)]
pub struct Rendezvous {
    pub shard: ShardIndex,
    folder: PathBuf,
    /// How long a shard may be absent or silent.
    timeout: Duration,
    /// A hash of all that the shards must have in common.
    work: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Hello {
    token: String,
    count: u32,
    work: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Invitation {
    job: String,
    shards: Vec<Option<Hello>>,
}

/// Renaming means that no reader sees half a file.
fn publish(path: &Path, value: &impl Serialize) -> Result<(), RendezvousError> {
    let draft = path.with_extension(format!("{}.draft", uuid::Uuid::new_v4()));
    let write = || {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        std::fs::write(&draft, serde_json::to_vec(value)?)?;
        std::fs::rename(&draft, path)
    };
    write().map_err(|cause| RendezvousError::Unwritable {
        path: path.into(),
        cause,
    })
}

fn publish_if_changed<T: Serialize + DeserializeOwned + PartialEq>(
    path: &Path,
    value: &T,
) -> Result<(), RendezvousError> {
    if read::<T>(path).as_ref() == Some(value) {
        return Ok(());
    }
    publish(path, value)
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

impl Rendezvous {
    pub fn new(shard: ShardIndex, folder: PathBuf, timeout: Duration, header: &Header) -> Self {
        let common = serde_json::json!([
            header.plan_sha256,
            header.inputs,
            header.selection,
            header.tool_version
        ]);
        Self {
            shard,
            folder,
            timeout,
            work: sha256_json(&common),
        }
    }

    fn file(&self, job: &str, name: &str, shard: u32) -> PathBuf {
        self.folder.join(job).join(format!("{name}-{shard}"))
    }

    /// Returns the job's id once every shard has joined it.
    async fn gather(&self) -> Result<String, RendezvousError> {
        let ShardIndex { index, count } = self.shard;
        let hello = Hello {
            token: uuid::Uuid::new_v4().to_string(),
            count,
            work: self.work.clone(),
        };
        publish(&self.file("", "hello", index), &hello)?;
        let invitation_file = self.folder.join("call");
        let deadline = Instant::now() + self.timeout;
        let mut missing: Vec<u32> = (0..count).filter(|shard| *shard != index).collect();
        while Instant::now() < deadline {
            if index == 0 {
                let shards = (0..count)
                    .map(|shard| read(&self.file("", "hello", shard)))
                    .collect();
                publish_if_changed(
                    &invitation_file,
                    &Invitation {
                        job: hello.token.clone(),
                        shards,
                    },
                )?;
            }
            if let Some(Invitation { job, shards }) = read(&invitation_file)
                && shards.iter().flatten().any(|invited| *invited == hello)
            {
                publish_if_changed(&self.file(&job, "joined", index), &hello)?;
                missing = self.not_yet_joined(&job)?;
                if missing.is_empty() {
                    return Ok(job);
                }
            }
            sleep(POLL).await;
        }
        Err(RendezvousError::Absent {
            missing,
            folder: self.folder.clone(),
            timeout: self.timeout,
        })
    }

    fn not_yet_joined(&self, job: &str) -> Result<Vec<u32>, RendezvousError> {
        let mut missing = Vec::new();
        for shard in 0..self.shard.count {
            match read::<Hello>(&self.file(job, "joined", shard)) {
                None => missing.push(shard),
                Some(theirs) if theirs.count == self.shard.count && theirs.work == self.work => {}
                Some(_) => return Err(RendezvousError::OtherJob(shard)),
            }
        }
        Ok(missing)
    }

    /// Returns when `shard` reached the barrier, in microseconds since 1970.
    async fn wait_for(&self, job: &str, barrier: &str, shard: u32) -> Result<u64, RendezvousError> {
        let mut last_beat = None::<u64>;
        let mut last_change = Instant::now();
        loop {
            // Read first, so that a shard that arrives and then leaves is not taken for one that
            // never came.
            let left = read(&self.file(job, "left", shard));
            if let Some(arrived) = read(&self.file(job, barrier, shard)) {
                return Ok(arrived);
            }
            if let Some(why) = left {
                return Err(RendezvousError::Left { shard, why });
            }
            let beat = read(&self.file(job, "pulse", shard));
            if beat != last_beat {
                last_beat = beat;
                last_change = Instant::now();
            } else if last_change.elapsed() > self.timeout {
                return Err(RendezvousError::Silent {
                    shard,
                    timeout: self.timeout,
                });
            }
            sleep(POLL).await;
        }
    }
}

struct JoinedJob {
    rendezvous: Rendezvous,
    id: String,
}

/// The other shards, if there are any.
#[derive(Default)]
pub struct Peers {
    job: Option<JoinedJob>,
    barriers_passed: Cell<u64>,
}

impl Peers {
    pub async fn join(rendezvous: Rendezvous) -> Result<Self, RendezvousError> {
        let id = rendezvous.gather().await?;
        let heartbeat = rendezvous.file(&id, "pulse", rendezvous.shard.index);
        let period = (rendezvous.timeout / 10).min(MAX_HEARTBEAT_PERIOD);
        // A run can be far longer than the timeout, so a shard shows that it lives. The thread ends
        // with the process.
        std::thread::spawn(move || {
            for beat in 0u64.. {
                let _ = publish(&heartbeat, &beat);
                std::thread::sleep(period);
            }
        });
        Ok(Self {
            job: Some(JoinedJob { rendezvous, id }),
            barriers_passed: Cell::new(0),
        })
    }

    pub fn index(&self) -> ShardIndex {
        self.job
            .as_ref()
            .map_or(ShardIndex::ONLY, |job| job.rendezvous.shard)
    }

    pub fn shard(&self) -> Option<Shard> {
        let job = self.job.as_ref()?;
        let ShardIndex { index, count } = job.rendezvous.shard;
        Some(Shard {
            index,
            count,
            job: job.id.clone(),
        })
    }

    pub fn is_alone(&self) -> bool {
        self.job.is_none()
    }

    /// Whether this process does the server-wide checks.
    pub fn is_leader(&self) -> bool {
        self.index().index == 0
    }

    /// Waits until every shard has come this far, and returns when the last did, in microseconds
    /// since 1970.
    pub async fn barrier(&self) -> Result<u64, RendezvousError> {
        let Some(JoinedJob { rendezvous, id }) = &self.job else {
            return Ok(0);
        };
        let barrier = format!("met{}", self.barriers_passed.get());
        self.barriers_passed.update(|passed| passed + 1);
        publish(
            &rendezvous.file(id, &barrier, rendezvous.shard.index),
            &clock::to_unix(clock::now()),
        )?;
        let mut latest = 0;
        for shard in 0..rendezvous.shard.count {
            latest = latest.max(rendezvous.wait_for(id, &barrier, shard).await?);
        }
        Ok(latest)
    }

    /// The moment at which every shard starts its load. Their wall clocks must agree, as they do
    /// under NTP.
    pub async fn agree_on_start(&self) -> Result<Option<Micros>, RendezvousError> {
        if self.is_alone() {
            return Ok(None);
        }
        let start = clock::from_unix(self.barrier().await? + START_DELAY);
        let now = clock::now();
        Ok(Some(start.clamp(now, now + START_DELAY)))
    }

    /// Tells the others not to wait.
    pub fn leave(&self, why: &str) {
        if let Some(JoinedJob { rendezvous, id }) = &self.job {
            let _ = publish(&rendezvous.file(id, "left", rendezvous.shard.index), &why);
        }
    }
}
