//! One monotonic clock in microseconds, and its relation to the wall clock.

use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Microseconds since the process first asked the time.
pub type Micros = u64;

/// How late a timer may be on an idle machine. tokio's round up to a millisecond, twice.
pub(super) const TIMER_SLACK: Micros = 2_000;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The wall clock less the monotonic one, in nanoseconds.
static WALL_OFFSET: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(measure_offset()));

pub fn now() -> Micros {
    micros(ORIGIN.elapsed())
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

/// The thread can be preempted between the two clocks, so this takes the quickest of a few
/// readings.
fn measure_offset() -> i64 {
    let mut quickest = i64::MAX;
    let mut offset = 0;
    for _ in 0..4 {
        let before = monotonic_ns();
        let wall = wall_ns();
        let after = monotonic_ns();
        if after - before < quickest {
            quickest = after - before;
            offset = wall - before.midpoint(after);
        }
    }
    offset
}

/// Puts a kernel stamp on our clock.
///
/// The kernel stamps by the wall clock, which NTP or an operator can step at any moment. If it has
/// been stepped since the last call, nobody can say on which side of the step the stamp was taken,
/// and the answer is None.
pub(super) fn from_kernel(stamp_ns: i64, now: Micros) -> Option<Micros> {
    const MIN_STEP_NS: i64 = 50_000;
    let offset = WALL_OFFSET.load(Relaxed);
    let rough_offset = wall_ns() - now as i64 * 1000;
    if (rough_offset - offset).abs() > MIN_STEP_NS {
        let measured = measure_offset();
        if (measured - offset).abs() > MIN_STEP_NS {
            WALL_OFFSET.store(measured, Relaxed);
            return None;
        }
    }
    Micros::try_from((stamp_ns - offset) / 1000).ok()
}

/// Sleeps to within the system's timer resolution, where tokio alone would round up to a
/// millisecond.
pub async fn sleep_until(at: Micros) {
    if at > now() + TIMER_SLACK {
        tokio::time::sleep_until(instant(at - TIMER_SLACK)).await;
    }
    if at > now() {
        let sleep_the_rest =
            move || std::thread::sleep(Duration::from_micros(at.saturating_sub(now())));
        let _ = tokio::task::spawn_blocking(sleep_the_rest).await;
    }
}
