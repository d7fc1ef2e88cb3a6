//! How long the reader's sockets may have gone unattended.

use super::clock::{Micros, TIMER_SLACK};

/// A wait that returns within this time found its sockets ready, and did not sleep.
const IMMEDIATE: Micros = 100;

/// One wait for sockets to become ready.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    pub began: Micros,
    /// When it should end if nothing arrives.
    pub due: Micros,
    pub ended: Micros,
}

impl Wait {
    /// The earliest time from which bytes that this wait reported may have been waiting for the
    /// reader.
    ///
    /// Nothing shows directly that a thread was kept from running. So every wait has a timeout, and
    /// one that ends well after it was due proves that the thread was away.
    pub fn unattended_since(self, previous: Wait) -> Micros {
        if self.ended - self.began < IMMEDIATE {
            // The bytes came at some time while the reader was busy with the previous round.
            previous.ended
        } else if self.ended > self.due + TIMER_SLACK {
            // The absence began at some point before the wait was due. Take the middle.
            self.began.midpoint(self.due)
        } else {
            self.ended
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_and_an_absence_count_and_an_idle_wait_does_not() {
        let previous = Wait {
            began: 0,
            due: 10_000,
            ended: 1_000,
        };
        let since = |ended| {
            Wait {
                began: 30_000,
                due: 40_000,
                ended,
            }
            .unattended_since(previous)
        };
        assert_eq!(since(30_010), 1_000);
        assert_eq!(since(36_000), 36_000);
        assert_eq!(since(90_000), 35_000);
    }
}
