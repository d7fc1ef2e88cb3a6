//! From TOML files, variables and `--set` to a typed plan, and to errors that point at their place.

mod diagnostic;
mod error;
pub mod git;
mod layer;
mod layer_stack;
mod loaded_plan;
mod lookup;
mod merge;
mod overrides;
mod paths;
mod privacy;
mod references;
mod serde_messages;

pub use error::{PlanError, Problem};
pub use layer_stack::{Files, PlanSource};
pub use loaded_plan::{InputHashes, LoadedPlan};
pub use lookup::{Access, Dependencies};
pub use overrides::Overrides;
pub use serde_messages::explain;
