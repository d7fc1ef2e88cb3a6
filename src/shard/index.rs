//! Which shard of how many this process is.

pub const MAX_SHARDS: u32 = 1024;

/// The variables with a shard's index and the number of shards, under each scheduler.
const SCHEDULER_VARIABLES: [(&str, &str); 3] = [
    ("JOB_COMPLETION_INDEX", "JOB_COMPLETIONS"),
    ("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

#[derive(Debug, thiserror::Error)]
#[error(
    "give --shard I/N, with I from 0 to N - 1 and N at most {MAX_SHARDS}, or run under a \
     Kubernetes Indexed Job or Slurm"
)]
pub struct ShardIndexError;

#[derive(Clone, Copy)]
pub struct ShardIndex {
    pub index: u32,
    pub count: u32,
}

impl ShardIndex {
    pub const ONLY: Self = Self { index: 0, count: 1 };

    /// From `I/N` if that is given, and otherwise from the scheduler's variables.
    pub fn find(given: Option<&str>) -> Result<Self, ShardIndexError> {
        let shard = match given {
            Some(text) => Self::parse(text),
            None => Self::from_scheduler(),
        };
        shard
            .filter(|shard| shard.index < shard.count && shard.count <= MAX_SHARDS)
            .ok_or(ShardIndexError)
    }

    fn parse(text: &str) -> Option<Self> {
        let (index, count) = text.split_once('/')?;
        Some(Self {
            index: index.parse().ok()?,
            count: count.parse().ok()?,
        })
    }

    fn from_scheduler() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
        let (index, count) = SCHEDULER_VARIABLES
            .iter()
            .find_map(|(index, count)| number(index).zip(number(count)))?;
        // A job array may count from 1.
        let first = number("SLURM_ARRAY_TASK_MIN").unwrap_or(0);
        Some(Self {
            index: index.checked_sub(first)?,
            count,
        })
    }
}
