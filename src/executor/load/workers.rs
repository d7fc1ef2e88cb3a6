//! The threads that carry the load.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::reply::Reply;
use crate::planner::Cell;
use crate::wire::Reader;

/// One worker keeps up with this many streams at a hundred tokens a second each.
const STREAMS_PER_WORKER: usize = 1024;
/// A guess at how long a request of an open loop lasts, to tell how many will be in flight.
const SECONDS_IN_FLIGHT: f64 = 5.0;

/// Two threads: one connects and sends, and the other reads the replies.
#[derive(Clone)]
pub struct Worker {
    pub runtime: Handle,
    pub reader: Reader<Reply>,
}

pub struct Workers {
    workers: Vec<Worker>,
    _stop: DropGuard,
}

impl Workers {
    /// Starts as many as the heaviest cell needs, up to the number of cores.
    pub fn start(cells: &[Cell]) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let needed = cells
            .iter()
            .map(|cell| workers_needed(&cell.heaviest()))
            .max()
            .unwrap_or(1);
        let stop = CancellationToken::new();
        let mut workers = Vec::new();
        for _ in 0..needed.min(cores) {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            workers.push(Worker {
                runtime: runtime.handle().clone(),
                reader: Reader::start()?,
            });
            let stopped = stop.clone().cancelled_owned();
            std::thread::Builder::new()
                .name("sender".into())
                .spawn(move || runtime.block_on(stopped))?;
        }
        Ok(Self {
            workers,
            _stop: stop.drop_guard(),
        })
    }

    pub fn for_cell(&self, cell: &Cell) -> &[Worker] {
        &self.workers[..workers_needed(cell).min(self.workers.len())]
    }
}

fn workers_needed(cell: &Cell) -> usize {
    let mut streams = cell.streams();
    if let Some(rate) = cell.rate {
        streams = streams.min((rate * SECONDS_IN_FLIGHT) as u32);
    }
    (streams as usize).div_ceil(STREAMS_PER_WORKER).max(1)
}
