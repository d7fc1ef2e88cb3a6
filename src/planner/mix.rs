//! Which workload each request of a run comes from, how many there are, and which shard sends it.

use super::{Arrivals, Cell};

/// Every number up to ten divides it, so small whole weights come out exactly.
const CYCLE: usize = 2520;

pub struct Mix {
    /// Requests in the run, where that is known before it starts.
    pub requests: Option<u64>,
    /// The fewest requests in which every part has its share.
    pub round: u64,
    /// For each request of one cycle: its part, and how many of that part came before.
    cycle: Vec<(usize, u64)>,
    per_cycle: Vec<u64>,
}

impl Mix {
    pub fn new(cell: &Cell, seed: u64, rep: u32) -> Self {
        let scheduled = || {
            let seconds = cell.duration()?.as_secs_f64();
            Some(
                Arrivals::new(cell, seed, rep)?
                    .take_while(|due| *due < seconds)
                    .count() as u64,
            )
        };
        // Always taking the part that is furthest behind its share spreads each evenly, with no luck involved.
        let (total, mut per_cycle) = (
            cell.parts.iter().map(|part| part.weight).sum::<f64>(),
            vec![0; cell.parts.len()],
        );
        let next = |sent: usize| {
            let behind = |part: &usize| {
                (sent + 1) as f64 * cell.parts[*part].weight / total - per_cycle[*part] as f64
            };
            let part = (0..cell.parts.len())
                .rev()
                .max_by(|a, b| behind(a).total_cmp(&behind(b)))
                .unwrap_or_default();
            per_cycle[part] += 1;
            (part, per_cycle[part] - 1)
        };
        let cycle = (0..if cell.parts.len() == 1 { 1 } else { CYCLE })
            .map(next)
            .collect();
        let is_fair = |len: &usize| {
            cell.parts
                .iter()
                .map(|part| *len as f64 * part.weight / total)
                .all(|share| share > 0.9 && (share - share.round()).abs() < 0.1)
        };
        let round = (1..CYCLE).find(is_fair).unwrap_or(CYCLE) as u64;
        Self {
            requests: cell.requests().or_else(scheduled),
            round,
            cycle,
            per_cycle,
        }
    }

    /// The part that sends a request, and the request's place among that part's.
    pub fn part_of(&self, index: u64) -> (usize, u64) {
        let (part, before) = self.cycle[(index % self.cycle.len() as u64) as usize];
        (
            part,
            index / self.cycle.len() as u64 * self.per_cycle[part] + before,
        )
    }
}

/// One shard's part of a run. The slots are dealt out, and each request goes with its slot.
#[derive(Clone, Copy)]
pub struct ShardShare {
    pub shard: u32,
    pub shards: u32,
    pub streams: u32,
}

impl ShardShare {
    pub fn has(self, index: u64) -> bool {
        (index % u64::from(self.streams)) as u32 % self.shards == self.shard
    }

    pub fn lanes(self) -> usize {
        (self.streams / self.shards + u32::from(self.shard < self.streams % self.shards)) as usize
    }
}
