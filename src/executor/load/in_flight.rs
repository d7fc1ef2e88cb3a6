//! Counts the requests in flight and their output, for the progress line and for background
//! streams.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Traffic {
    /// Requests in flight.
    pub open: AtomicU64,
    /// Those of them that have had no output yet.
    pub silent: AtomicU64,
    /// Tokens so far, or events where the server gives no running count.
    pub tokens: AtomicU64,
}

/// Counts one request as open until it is dropped, and as silent until its first output.
pub struct InFlight {
    traffic: Arc<Traffic>,
    tokens: u64,
}

impl InFlight {
    pub fn new(traffic: Arc<Traffic>) -> Self {
        // In this order, a reader of both counts never takes the request for one that has output.
        traffic.silent.fetch_add(1, Relaxed);
        traffic.open.fetch_add(1, Relaxed);
        Self { traffic, tokens: 0 }
    }

    pub fn advance_to(&mut self, tokens: u64) {
        if self.tokens == 0 && tokens > 0 {
            self.traffic.silent.fetch_sub(1, Relaxed);
        }
        self.traffic.tokens.fetch_add(tokens - self.tokens, Relaxed);
        self.tokens = tokens;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.traffic.open.fetch_sub(1, Relaxed);
        if self.tokens == 0 {
            self.traffic.silent.fetch_sub(1, Relaxed);
        }
    }
}

impl Traffic {
    /// The requests in flight that have had output.
    pub fn emitting(&self) -> u64 {
        let open = self.open.load(Relaxed);
        open.saturating_sub(self.silent.load(Relaxed))
    }
}
