//! Times as records hold them.

/// Milliseconds, to the microsecond.
pub fn ms(micros: u64) -> f64 {
    micros as f64 / 1e3
}

pub fn micros(ms: f64) -> u64 {
    (ms * 1e3).round() as u64
}

/// The present, in RFC 3339.
pub fn time_now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}

/// A stretch of a run, in microseconds from its origin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    /// Zero if it ends before it starts.
    pub fn length(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn contains(self, other: Self) -> bool {
        self.start < other.start && other.end <= self.end
    }
}
