//! What has been learned of how one server treats its connections.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::clock::Micros;

/// A connection that waits for its request holds one of a small server's threads, so this is short.
const MIN_LEAD_TIME: Micros = 20_000;
/// A server may close a connection that has waited much longer than this for its first request.
const MAX_LEAD_TIME: Micros = 3_000_000;

#[derive(Default)]
pub struct ServerHabits {
    /// Connections that carried another request, less those that were closed after their reply.
    reuse_balance: AtomicI64,
    last_opened_in: AtomicU64,
}

impl ServerHabits {
    pub fn note_reused(&self) {
        self.reuse_balance.fetch_add(1, Relaxed);
    }

    pub fn note_closed_after_reply(&self) {
        self.reuse_balance.fetch_sub(1, Relaxed);
    }

    /// llama.cpp closes after each streamed reply, without saying that it will. Reusing its
    /// connections would race that close, and send most requests twice.
    pub(super) fn keeps_alive(&self) -> bool {
        self.reuse_balance.load(Relaxed) >= 0
    }

    pub(super) fn note_opened_in(&self, time: Micros) {
        self.last_opened_in.store(time, Relaxed);
    }

    /// How long before its time a request should get a connection, so that a new one is open by
    /// then even if the handshake is slow.
    pub fn lead_time(&self) -> Micros {
        (MIN_LEAD_TIME + 3 * self.last_opened_in.load(Relaxed)).min(MAX_LEAD_TIME)
    }
}
