//! The threads that measure: each has a runtime of its own, and a connection never leaves the thread that opened it.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::planner::Cell;
use crate::wire::{clock, read_batching};

/// One thread keeps up with this many streams at a hundred tokens a second each.
const STREAMS_PER_THREAD: usize = 1024;
/// A guess at how long a request of an open loop lasts, to tell how many will be in flight.
const SECONDS_IN_FLIGHT: f64 = 5.0;

pub struct Workers {
    threads: Vec<Handle>,
    _dismiss: DropGuard,
}

/// How many threads a cell's load needs.
fn wanted(cell: &Cell) -> usize {
    let expected = cell
        .rate
        .map_or(u32::MAX, |rate| (rate * SECONDS_IN_FLIGHT) as u32);
    (cell.streams().min(expected) as usize)
        .div_ceil(STREAMS_PER_THREAD)
        .max(1)
}

impl Workers {
    pub fn start(cells: &[Cell]) -> io::Result<Self> {
        let (cores, dismissed) = (
            std::thread::available_parallelism().map_or(1, usize::from),
            CancellationToken::new(),
        );
        let start = |_| {
            let (runtime, dismissed) = (
                Builder::new_current_thread()
                    .on_thread_park(read_batching::before_idling)
                    .on_thread_unpark(read_batching::after_idling)
                    .enable_all()
                    .build()?,
                dismissed.clone(),
            );
            let handle = runtime.handle().clone();
            std::thread::Builder::new()
                .name("measure".into())
                .spawn(move || {
                    runtime.block_on(dismissed.run_until_cancelled(clock::heartbeat()))
                })?;
            Ok(handle)
        };
        let count = cells
            .iter()
            .map(|cell| wanted(&cell.heaviest()))
            .max()
            .unwrap_or(1)
            .min(cores);
        Ok(Self {
            threads: (0..count).map(start).collect::<io::Result<_>>()?,
            _dismiss: dismissed.drop_guard(),
        })
    }

    pub fn for_cell(&self, cell: &Cell) -> &[Handle] {
        &self.threads[..wanted(cell).min(self.threads.len())]
    }
}
