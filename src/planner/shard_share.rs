//! One shard's part of a run.

/// The slots are dealt out to the shards, and each request goes with its slot.
#[derive(Clone, Copy)]
pub struct ShardShare {
    pub shard: u32,
    pub shards: u32,
    pub streams: u32,
}

impl ShardShare {
    pub fn sends(self, index: u64) -> bool {
        let slot = (index % u64::from(self.streams)) as u32;
        slot % self.shards == self.shard
    }

    pub fn slots(self) -> usize {
        (self.shard..self.streams)
            .step_by(self.shards as usize)
            .len()
    }
}
