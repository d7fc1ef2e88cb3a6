//! From TOML files, variables and `--set` to a typed plan, and to errors that point at their place.

mod diagnostic;
mod error;
mod explain;
pub mod git;
mod layer;
mod layers;
mod loaded;
mod merge;
mod overrides;
mod paths;
mod privacy;
mod references;

pub use error::{PlanError, Problem};
pub use explain::explain;
pub use layers::{Files, PlanSource};
pub use loaded::{InputHashes, LoadedPlan};
pub use overrides::Overrides;
pub use references::{Access, Dependencies};
