//! Lets events gather for a moment when they come thick and fast.
//!
//! Waking for each event costs more than reading it. The kernel stamps each arrival, so reading a little later changes
//! no timing, as long as the pause is far shorter than the gap between one stream's events.

use std::cell::Cell;
use std::time::Duration;

use super::clock::{self, Micros};

const DOZE: Duration = Duration::from_micros(250);
/// Events that wake the thread this soon after it went idle are worth gathering.
const DENSE: Micros = 100;
/// With fewer stamped reads than this since the last request, a doze would hold back refills more than it saves.
const MIN_READS: u32 = 64;

thread_local! {
    static READS_SINCE_SEND: Cell<u32> = const { Cell::new(0) };
    /// When the thread last went idle, and whether events were dense then.
    static IDLE: Cell<(Micros, bool)> = const { Cell::new((0, false)) };
    static AWAKE_UNTIL: Cell<Micros> = const { Cell::new(0) };
}

pub(super) fn note_read(by_kernel: bool) {
    READS_SINCE_SEND.set(if by_kernel {
        READS_SINCE_SEND.get().saturating_add(1)
    } else {
        0
    });
}

pub(super) fn note_send() {
    READS_SINCE_SEND.set(0);
}

/// Something on this thread is due at `time`, and must not be late.
pub(super) fn stay_awake_until(time: Micros) {
    AWAKE_UNTIL.set(AWAKE_UNTIL.get().max(time));
}

/// For a measuring runtime to call when it has nothing to do.
pub fn before_idling() {
    if IDLE.get().1 && READS_SINCE_SEND.get() >= MIN_READS && clock::now() > AWAKE_UNTIL.get() {
        std::thread::sleep(DOZE);
    }
    IDLE.set((clock::now(), false));
}

pub fn after_idling() {
    let is_dense = clock::now() - IDLE.get().0 < DENSE;
    IDLE.set((0, is_dense));
    if !is_dense {
        clock::caught_up();
    }
}
