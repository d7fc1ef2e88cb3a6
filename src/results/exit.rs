//! The exit codes.

use strum::IntoEnumIterator;

/// Later variants outrank earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Exit {
    Passed,
    Inconclusive,
    Failed,
    NoMeasurement,
    WrongInput,
    Interrupted,
}

impl Exit {
    pub fn from_code(code: u8) -> Option<Self> {
        Self::iter().find(|exit| exit.code() == code)
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::WrongInput => 2,
            Self::NoMeasurement => 3,
            Self::Inconclusive => 4,
            Self::Interrupted => 130,
        }
    }
}
