//! One monotonic clock in microseconds, and a record of when the client was away from it.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Microseconds since the process first asked the time.
pub type Micros = u64;

/// How late tokio's timers may be on an idle machine: they round up to a millisecond, twice.
const TIMER_SLACK: Micros = 2_000;
const HEARTBEAT: Micros = 10_000;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The wall clock less the monotonic one, in nanoseconds.
static WALL_OFFSET: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(measure_offset()));

thread_local! {
    /// When this thread's next heartbeat is due, and how late its recent ones came.
    static BEAT: Cell<(Micros, Micros)> = const { Cell::new((Micros::MAX, 0)) };
}

pub fn now() -> Micros {
    ORIGIN.elapsed().as_micros() as Micros
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

pub fn instant(at: Micros) -> tokio::time::Instant {
    (*ORIGIN + Duration::from_micros(at)).into()
}

/// A time as microseconds since 1970, to compare with other machines.
pub fn to_unix(at: Micros) -> u64 {
    at.saturating_add_signed(WALL_OFFSET.load(Relaxed) / 1000)
}

pub fn from_unix(unix: u64) -> Micros {
    unix.saturating_add_signed(-WALL_OFFSET.load(Relaxed) / 1000)
}

fn monotonic_ns() -> i64 {
    ORIGIN.elapsed().as_nanos() as i64
}

fn wall_ns() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_nanos() as i64)
}

/// The best of a few readings, since the thread can be preempted between the two clocks.
fn measure_offset() -> i64 {
    let reading = |_| {
        let (before, wall, after) = (monotonic_ns(), wall_ns(), monotonic_ns());
        (after - before, wall - before.midpoint(after))
    };
    (0..4).map(reading).min().map_or(0, |(_, offset)| offset)
}

/// A kernel stamp, which is wall-clock time, on our clock. None if the wall clock has just been stepped.
pub fn from_kernel(stamp_ns: i64, now: Micros) -> Option<Micros> {
    const STEP_NS: i64 = 50_000;
    let offset = WALL_OFFSET.load(Relaxed);
    if (wall_ns() - now as i64 * 1000 - offset).abs() > STEP_NS {
        let measured = measure_offset();
        if (measured - offset).abs() > STEP_NS {
            WALL_OFFSET.store(measured, Relaxed);
            return None;
        }
    }
    Micros::try_from((stamp_ns - offset) / 1000).ok()
}

/// Sleeps to within the system's timer resolution, where tokio alone would round up to a millisecond.
pub async fn sleep_until(at: Micros) {
    if at > now() + TIMER_SLACK {
        tokio::time::sleep_until(instant(at - TIMER_SLACK)).await;
    }
    super::read_batching::stay_awake_until(at + TIMER_SLACK);
    if at > now() {
        let rest = move || std::thread::sleep(Duration::from_micros(at.saturating_sub(now())));
        let _ = tokio::task::spawn_blocking(rest).await;
    }
}

/// Runs beside the measured requests. A beat that comes late shows that they were kept waiting too.
pub async fn heartbeat() -> std::convert::Infallible {
    let mut late: Micros = 0;
    loop {
        let due = now() + HEARTBEAT;
        BEAT.set((due, late));
        tokio::time::sleep_until(instant(due)).await;
        // A backlog outlasts the beat that found it, by about as long as that beat was late.
        late = now()
            .saturating_sub(due)
            .max(BEAT.get().1.saturating_sub(HEARTBEAT));
    }
}

/// The thread has had to wait for its sockets, so nothing is left of a backlog that an earlier beat found.
pub(super) fn caught_up() {
    BEAT.set((BEAT.get().0, 0));
}

/// How long this thread had been kept from its sockets, as far as its heartbeat shows.
pub fn away(now: Micros) -> Micros {
    let (due, last_late) = BEAT.get();
    let late = now.saturating_sub(due).max(last_late);
    // The absence began at some point in the period before the beat was due: take the middle.
    if late > TIMER_SLACK {
        late + HEARTBEAT / 2
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn catching_up_ends_an_old_absence_but_not_a_present_one() {
        BEAT.set((100_000, 30_000));
        assert_eq!(away(95_000), 30_000 + HEARTBEAT / 2);
        caught_up();
        assert_eq!((away(95_000), away(120_000)), (0, 20_000 + HEARTBEAT / 2));
    }
}
