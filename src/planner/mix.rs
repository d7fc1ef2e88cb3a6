//! Which workload each request of a run comes from, and how many requests there are.

use super::arrivals::Arrivals;
use super::cell::Cell;
use super::dealing::deal;

/// Every number up to ten divides it, so small whole weights come out exactly.
const CYCLE_LEN: usize = 2520;

#[derive(Clone, Copy)]
pub struct MixEntry {
    /// Which of the cell's workloads sends the request.
    pub workload: usize,
    /// How many of that workload's requests came before.
    pub ordinal: u64,
}

pub struct Mix {
    /// Requests in the run, where that is known before it starts.
    pub requests: Option<u64>,
    /// The fewest requests in which every workload has its share.
    pub round_len: u64,
    cycle: Vec<MixEntry>,
    /// Each workload's requests in one cycle.
    per_cycle: Vec<u64>,
}

impl Mix {
    pub fn new(cell: &Cell, seed: u64, rep: u32) -> Self {
        let weights = cell.weights();
        let total_weight = cell.total_weight();
        let owed =
            |workload: usize, requests: usize| requests as f64 * weights[workload] / total_weight;
        let workloads = 0..weights.len();
        let cycle_len = if workloads.len() == 1 { 1 } else { CYCLE_LEN };
        let mut per_cycle = vec![0; workloads.len()];
        let mut cycle = Vec::new();
        for workload in deal(&weights).take(cycle_len) {
            cycle.push(MixEntry {
                workload,
                ordinal: per_cycle[workload],
            });
            per_cycle[workload] += 1;
        }
        let is_nearly_whole = |share: f64| share > 0.9 && (share - share.round()).abs() < 0.1;
        let is_fair = |len: &usize| {
            workloads
                .clone()
                .all(|workload| is_nearly_whole(owed(workload, *len)))
        };
        Self {
            requests: cell
                .requests()
                .or_else(|| scheduled_requests(cell, seed, rep)),
            round_len: (1..CYCLE_LEN).find(is_fair).unwrap_or(CYCLE_LEN) as u64,
            cycle,
            per_cycle,
        }
    }

    pub fn entry(&self, index: u64) -> MixEntry {
        let cycle_len = self.cycle.len() as u64;
        let MixEntry { workload, ordinal } = self.cycle[(index % cycle_len) as usize];
        MixEntry {
            workload,
            ordinal: index / cycle_len * self.per_cycle[workload] + ordinal,
        }
    }
}

fn scheduled_requests(cell: &Cell, seed: u64, rep: u32) -> Option<u64> {
    let seconds = cell.duration()?.as_secs_f64();
    let arrivals = Arrivals::new(cell, seed, rep)?;
    Some(arrivals.take_while(|due| *due < seconds).count() as u64)
}
