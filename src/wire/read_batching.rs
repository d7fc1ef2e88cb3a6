//! Decides when the reader may pause, so that it wakes once for many events.
//!
//! Waking for an event costs more than reading it. The kernel stamps each arrival, so reading a
//! little later changes no timing, as long as no stream gets two events within one pause. A pause
//! also delays noticing that a reply has ended, and with it the next request. So the reader pauses
//! only while every stream is slow and replies are long.

use super::clock::Micros;
use super::connection::ReadTimes;

pub const PAUSE: Micros = 1_000;
/// A stream whose events come closer than this is too fast to be left for a pause.
const MIN_GAP: Micros = 5 * PAUSE;
/// After a reply this long, a pause holds its slot empty for at most half a percent of the time.
const MIN_REPLY: Micros = 200 * PAUSE;

#[derive(Default)]
pub struct ReadBatching {
    no_pause_until: Micros,
}

impl ReadBatching {
    /// Takes a read from the middle of a reply. A fast stream renews the ban on pausing with each
    /// of its events.
    pub fn note_read(&mut self, read: ReadTimes) {
        if !read.by_kernel {
            self.forbid_until(read.read_at + MIN_REPLY);
        } else if read.arrived - read.previous < MIN_GAP {
            self.forbid_until(read.read_at + MIN_GAP);
        }
    }

    pub fn note_reply(&mut self, started: Micros, ended: Micros) {
        if ended - started < MIN_REPLY {
            self.forbid_until(ended + MIN_REPLY);
        }
    }

    fn forbid_until(&mut self, time: Micros) {
        self.no_pause_until = self.no_pause_until.max(time);
    }

    /// Whether to pause after a round of `reads`, for which the reader had `waited`.
    /// Where events are sparse, a pause would gather nothing and only add a wake-up.
    pub fn should_pause(&self, reads: usize, waited: Micros, now: Micros) -> bool {
        let is_dense = reads > 1 || (reads == 1 && waited < PAUSE / 2);
        is_dense && now >= self.no_pause_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(previous: Micros, arrived: Micros, by_kernel: bool) -> ReadTimes {
        ReadTimes {
            arrived,
            read_at: arrived,
            previous,
            by_kernel,
        }
    }

    #[test]
    fn only_dense_events_of_slow_streams_are_batched() {
        let mut batching = ReadBatching::default();
        batching.note_read(read(0, 20_000, true));
        assert!(batching.should_pause(8, 5_000, 20_000));
        assert!(!batching.should_pause(1, 5_000, 20_000));
        batching.note_read(read(20_000, 22_000, true));
        assert!(!batching.should_pause(8, 0, 26_000));
        assert!(batching.should_pause(8, 0, 27_000));
    }

    #[test]
    fn short_replies_and_reads_without_kernel_stamps_are_never_kept_waiting() {
        let mut after_short_reply = ReadBatching::default();
        after_short_reply.note_reply(0, 50_000);
        assert!(!after_short_reply.should_pause(8, 0, 200_000));
        let mut without_stamps = ReadBatching::default();
        without_stamps.note_read(read(0, 50_000, false));
        assert!(!without_stamps.should_pause(8, 0, 200_000));
    }
}
